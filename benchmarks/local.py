"""The local Rademacher penalty against `Holdout`, and `Tuned` against cross-validation.

    python benchmarks/local.py --data FOLDER [--only curves|tables|tuning]

Each table is cut to 1,500 rows, and squared errors are divided by the target's variance. Times are
those of a repeated call, which has nothing to compile.
"""

import time
from pathlib import Path

import choice
import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import gmean
from small_tables import cut, measure, run_parts, show, tables

import boundjax as bj

ROWS = 1500
LOCAL = bj.SRM(inequality="local")
SQUARED = bj.losses.Squared()
SETTINGS = [(h, penalty) for h in (0.5, 1.0, 2.0, 4.0) for penalty in (0.001, 0.03, 1.0)]


def curves(folder: Path, seeds: int) -> None:
    print("| curve | test error over the best degree's, on 100 rows | 300 | 1,000 |")
    for name, curve in choice.CURVES.items():
        prior, sizes = bj.priors.telescoping, (100, 300, 1000)
        show(name, *(choice.ratio(curve, n, prior, 10 * seeds, method=LOCAL)[0] for n in sizes))


def against_holdout(folder: Path, seeds: int) -> None:
    for kind, family in (("f", bj.families.regressors), ("i", bj.families.classifiers)):
        print("| table | certificate: Holdout | local | test: Holdout | local | time ratio |")
        for name, table in tables(folder, kind).items():
            methods, keys = (bj.Holdout(), LOCAL), [*range(seeds), seeds - 1]
            runs = np.array(
                [[measure(family(m), table, ROWS, key, method=m) for key in keys] for m in methods]
            )
            means = runs[:, :-1, :2].mean(axis=1).T.ravel() / (table[1].var() if kind == "f" else 1)
            show(name, *means, runs[1, -1, 2] / runs[0, -1, 2])


def matern(bandwidth, penalty):
    return bj.KernelRidge(bandwidth, penalty, kernel="matern", standardize=True)


@jax.jit
def predictions(member, train, x, key):
    loss = SQUARED.with_ends_of(train[1])
    return loss.decode(member.apply(member.fit(train, loss=loss, key=key), x))


def by_folds(train, x, key):
    """The setting with the least five-fold error, fitted again on all the rows."""
    folds = np.arange(len(train[1]) // 5 * 5).reshape(5, -1)

    def error(member, held):
        rest = np.setdiff1d(folds, held)
        found = predictions(member, (train[0][rest], train[1][rest]), train[0][held], key)
        return np.mean((found - train[1][held]) ** 2)

    grid = [matern(*setting) for setting in SETTINGS]
    return predictions(min(grid, key=lambda m: sum(error(m, f) for f in folds)), train, x, key)


def by_descent(train, x, key):
    return predictions(bj.Tuned(matern(jnp.ones(1), 0.1)), train, x, key)


def tuning(folder: Path, seeds: int) -> None:
    def run(choose, table, seed):
        (train, (x, y)), start = cut(*table, ROWS, seed), time.perf_counter()
        error = np.mean((np.asarray(choose(train, x, jax.random.key(seed))) - y) ** 2)
        return error / table[1].var(), time.perf_counter() - start

    print("| table | test: five folds | Tuned | ratio | time ratio |")
    ratios = []
    for name, table in tables(folder, "f").items():
        runs = np.array([[run(c, table, s) for s in range(seeds)] for c in (by_folds, by_descent)])
        errors = runs[..., 0].mean(axis=1)
        ratios.append(errors[1] / errors[0])
        show(name, *errors, ratios[-1], runs[1, -1, 1] / runs[0, -1, 1])
    print(f"The geometric mean of the ratios is {gmean(ratios):.3f}.")


if __name__ == "__main__":
    run_parts(__doc__, curves=curves, tables=against_holdout, tuning=tuning)
