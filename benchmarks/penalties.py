"""Certificates on the training rows, against hold-out, for a linear model and a small network.

    python benchmarks/penalties.py --data FOLDER [--tables NAME ...] [--models linear network trees]

Each table is shuffled and cut to 5,000 rows. The rows beyond those, if any, give the test error.
Hold-out's certificate is the mean over ten splits.
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np

import boundjax as bj

ROWS, SPLITS = 5000, 10
COUNTING = bj.SRM(inequality="counting")
LINEAR = [bj.Logistic(1.0, standardize=True)]
NETWORK = [bj.MLP((16,), standardize=True)]
# For each model, its family and the methods to compare on it.
JOBS = {
    "linear": (
        LINEAR,
        {"Occam": bj.Occam(), "Holdout": bj.Holdout(), "counting": COUNTING, "SRM": bj.SRM()},
    ),
    "network": (NETWORK, {"Occam": bj.Occam(), "Holdout": bj.Holdout(), "SRM": bj.SRM()}),
    "stumps": ([bj.Stumps()], {"counting": COUNTING, "SRM": bj.SRM()}),
    "trees": (bj.families.classifiers(COUNTING), {"counting": COUNTING, "Holdout": bj.Holdout()}),
}


def tables(folder: Path, names: list[str] | None):
    for path in sorted(folder.glob("*.npz")):
        arrays = np.load(path)
        if "y" in arrays and arrays["y"].dtype.kind == "i" and path.stem in (names or [path.stem]):
            order = np.random.default_rng(0).permutation(len(arrays["y"]))
            yield path.stem, arrays["x"][order], arrays["y"][order]


def report(family, method, x: np.ndarray, y: np.ndarray) -> str:
    start = time.perf_counter()
    options = {"method": method, "loss": bj.losses.ZeroOne(), "labels": np.unique(y)}
    try:
        result = bj.select(family, (x[:ROWS], y[:ROWS]), **options)
    except ValueError:  # Some bounds are for two labels only.
        return "-"
    bounds = [result.bound]
    if isinstance(method, bj.Holdout):  # Its bound depends much on the split.
        for seed in range(1, SPLITS):
            key = jax.random.key(seed)
            bounds.append(bj.select(family, (x[:ROWS], y[:ROWS]), key=key, **options).bound)
    text = bj.bounds.format_up(np.mean(bounds), 3)
    if isinstance(method, bj.Occam):
        bits, seconds = result.certificate.inputs["bits"], time.perf_counter() - start
        test = (
            f", test {np.mean(result.predict(x[ROWS:]) != y[ROWS:]):.3f}" if len(y) > ROWS else ""
        )
        text += (
            f" (train {result.certificate.empirical:.3f}{test}, {bits:.0f} bits, {seconds:.0f} s)"
        )
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="*")
    parser.add_argument("--models", nargs="*", default=list(JOBS), choices=list(JOBS))
    parser.add_argument("--methods", nargs="*")
    arguments = parser.parse_args()
    for name, x, y in tables(arguments.data, arguments.tables):
        for model in arguments.models:
            family, methods = JOBS[model]
            wanted = {key: methods[key] for key in arguments.methods or methods if key in methods}
            cells = (f"{key} {report(family, method, x, y)}" for key, method in wanted.items())
            print(f"{name:12} {model:8}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
