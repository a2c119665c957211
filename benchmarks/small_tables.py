"""`Progressive`, `Holdout(folds=5)` and `Stack`, each against the default `Holdout`.

    python benchmarks/small_tables.py --data FOLDER [--only progressive|folds|stack]

Each `NAME.npz` there holds `x` and `y`. A table is cut to a few rows, and up to 5,000 others, or
else a fifth of them all, are test rows.
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
from scipy.stats import gmean

import boundjax as bj


def tables(folder: Path, kinds: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The tables whose targets are of one of these kinds: `i` for labels, `f` for values."""
    found = {}
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            if "y" in file and file["y"].dtype.kind in kinds:
                found[path.stem] = file["x"], file["y"]
    return found


def cut(x, y, rows: int, seed: int):
    order = np.random.default_rng(seed).permutation(len(y))
    train, test = np.split(order, [min(rows, round(0.8 * len(y)))])
    return (x[train], y[train]), (x[test[:5000]], y[test[:5000]])


def measure(family, table, rows: int, seed: int, **options) -> tuple[float, float, float]:
    """The certificate, the test error with no target clipped, and the seconds for `select`."""
    train, (x, y) = cut(*table, rows, seed)
    start = time.perf_counter()
    result = bj.select(family, train, key=jax.random.key(seed), progress=False, **options)
    bound, seconds = float(result.bound), time.perf_counter() - start
    predictions = result.predict(x)
    error = np.mean(predictions != y if y.dtype.kind == "i" else (predictions - y) ** 2.0)
    return bound, float(error), seconds


def show(name: str, *columns) -> None:
    print(f"| {name} |", " | ".join(f"{value:.3g}" for value in columns), "|", flush=True)


def progressive(folder: Path, seeds: int) -> None:
    print("| table | certificate: Holdout | Progressive | test: Holdout | Progressive | s | s |")
    family, means, times = bj.families.regressors, [], []
    for name, table in tables(folder, "f").items():
        runs = np.array(
            [
                [measure(family(m), table, 1500, seed, method=m) for seed in range(seeds)]
                for m in (bj.Holdout(), bj.Progressive())
            ]
        )
        means.append(runs[..., :2].mean(axis=1).T.ravel() / table[1].var())
        times.append(runs[..., 2])
        show(name, *means[-1], *times[-1][:, 0])
    mean, seconds = gmean(means), np.sum(times, axis=0)
    show("geometric mean", *mean)
    print(f"Ratios: certificate {mean[1] / mean[0]:.3f}, test error {mean[3] / mean[2]:.3f}")
    ratios = [part[1].sum() / part[0].sum() for part in np.split(seconds, [1], axis=1)]
    print("Time: {:.2f} on a table's first call, {:.2f} on later ones".format(*ratios))


def folds(folder: Path, seeds: int) -> None:
    print("| table | gap: Holdout | with folds | test: Holdout | with folds |")
    family = [bj.Logistic(p, standardize=True) for p in np.geomspace(1e-2, 1e2, 8)] + [
        bj.KernelRidge(h, p, standardize=True) for h in (0.5, 1.0, 2.0) for p in (0.01, 0.1, 1, 10)
    ]
    means = []
    for name, table in tables(folder, "i").items():
        bounds, errors, _ = np.mean(
            [
                [measure(family, table, 400, seed, method=method) for seed in range(seeds)]
                for method in (bj.Holdout(), bj.Holdout(folds=5))
            ],
            axis=1,
        ).T
        means.append([*(bounds - errors), *errors])
        show(name, *means[-1])
    show("mean", *np.mean(means, axis=0))


def stack(folder: Path, seeds: int) -> None:
    for kind, family in (("f", bj.families.regressors()), ("i", bj.families.classifiers())):
        print("| table | test: family | with its stack | certificate: family | with its stack |")
        means = []
        for name, table in tables(folder, kind).items():
            bounds, errors, _ = np.mean(
                [
                    [measure(each, table, 1500, seed) for seed in range(seeds)]
                    for each in (family, [*family, bj.Stack(family)])
                ],
                axis=1,
            ).T / (table[1].var() if kind == "f" else 1)
            means.append([*errors, *bounds])
            show(name, *means[-1])
        show("mean", *np.mean(means, axis=0))


def run_parts(description: str | None, **parts) -> None:
    """Run the parts that the command line asks for, each on its folder and number of seeds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        print(f"\n{name}")
        parts[name](arguments.data, arguments.seeds)


if __name__ == "__main__":
    run_parts(__doc__, progressive=progressive, folds=folds, stack=stack)
