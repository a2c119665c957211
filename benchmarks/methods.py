"""The three methods on real tables with the simplest classes, each beside its test error.

    python benchmarks/methods.py --data FOLDER

Each table gives 80% of its rows, and the rest are test rows.
"""

import argparse
from pathlib import Path

import numpy as np
from selection import split

import boundjax as bj

CLASSIFICATION = ("mushroom", "spambase", "svmguide1", "adult")


def stump(params, x):
    feature, threshold, sign = params
    return sign * (2.0 * (x[:, feature] > threshold) - 1)


def quantile_stumps(x) -> bj.Finite:
    """Thresholds at the distinct quantiles of each column of reserved rows, in both directions."""
    stumps = [
        (feature, threshold, sign)
        for feature, column in enumerate(x.T)
        for threshold in np.unique(np.quantile(column, np.linspace(0, 1, 41)[:-1]))
        for sign in (-1.0, 1.0)
    ]
    return bj.Finite(stump, tuple(map(np.array, zip(*stumps, strict=True))))


def load(folder: Path, name: str):
    with np.load(folder / f"{name}.npz") as file:
        return split(file["x"], file["y"], seed=0, most_rows=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data

    print("Certificate (test error)\n\n| table | commoner label | Holdout | SRM | Gibbs |")
    print("|---" * 5 + "|")
    for name in CLASSIFICATION:
        (x, y), (x_test, y_test) = load(folder, name)
        cut = len(y) // 20
        reserved = bj.Split((x[:cut], y[:cut]), (x[cut:], y[cut:]))
        results = [
            bj.select([bj.Stumps(), *(bj.Logistic(p) for p in (10.0, 1.0, 0.1))], (x, y)),
            bj.select([bj.Stumps()], (x, y), method=bj.SRM()),
            bj.select(
                [quantile_stumps(x[:cut])], reserved, method=bj.Gibbs(), loss=bj.losses.ZeroOne()
            ),
        ]
        cells = (
            f"{bj.bounds.format_up(r.bound, 3)} ({np.mean(r.predict(x_test) != y_test):.3f})"
            for r in results
        )
        print(f"| {name} | {min(y.mean(), 1 - y.mean()):.3f} |", " | ".join(cells), "|", flush=True)

    train, (x_test, y_test) = load(folder, "concrete")
    result = bj.select([bj.Ridge(p, standardize=True) for p in (1e3, 1e2, 10.0, 1.0, 0.1)], train)
    print(
        f"\nconcrete\n{result}\nTest error: {np.mean((result.predict(x_test) - y_test) ** 2):.1f}"
    )


if __name__ == "__main__":
    main()
