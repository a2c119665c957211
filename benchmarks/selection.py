"""`select` with the ready families against five-fold `GridSearchCV`, on every table in a folder.

    python benchmarks/selection.py --data FOLDER

Each `NAME.npz` there holds `x` and `y`, with integer labels or float targets.
"""

import argparse
import dataclasses
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import boundjax as bj

MOST_ROWS = 10_000

FIRST_CALL = """
import time, numpy as np, boundjax as bj
x = np.random.default_rng(0).normal(size=(1000, 20))
start = time.perf_counter()
float(bj.select(bj.families.{}(), (x, {})).bound)
print(time.perf_counter() - start)
"""


@dataclasses.dataclass
class Table:
    """One table's results: `runs` has a row a seed, with the columns named in `compare`."""

    name: str
    rows: int
    classifies: bool
    runs: dict[str, np.ndarray]

    def mean(self, column: str) -> float:
        return float(self.runs[column].mean())


def split(x, y, seed, most_rows=MOST_ROWS):
    order = np.random.default_rng(seed).permutation(len(y))[:most_rows]
    train, test = np.split(order, [round(0.8 * len(order))])
    return (x[train], y[train]), (x[test], y[test])


def peer(classifies: bool, columns: int, seed: int) -> GridSearchCV:
    gammas = [0.1 / columns, 1 / columns, 10 / columns]
    if classifies:
        grid = [
            {"model": [LogisticRegression(max_iter=1000)], "model__C": [0.01, 0.1, 1, 10]},
            {"model": [SVC()], "model__C": [1, 10, 100], "model__gamma": gammas},
        ]
    else:
        scaled_svr = TransformedTargetRegressor(SVR(), transformer=StandardScaler())
        grid = [
            {"model": [Ridge()], "model__alpha": [0.1, 1, 10, 100]},
            {
                "model": [scaled_svr],
                "model__regressor__C": [0.1, 1, 10],
                "model__regressor__gamma": gammas,
            },
        ]
    return GridSearchCV(
        Pipeline([("scale", StandardScaler()), ("model", None)]),
        grid,
        scoring="accuracy" if classifies else "neg_mean_squared_error",
        cv=KFold(5, shuffle=True, random_state=seed),
        n_jobs=2,
    )


def compare(x, y, seed: int) -> dict[str, float]:
    classifies = y.dtype.kind == "i"
    train, (x_test, y_test) = split(x, y, seed)

    def error(model) -> float:
        predictions = model.predict(x_test)
        return np.mean(predictions != y_test if classifies else (predictions - y_test) ** 2)

    start = time.perf_counter()
    search = peer(classifies, x.shape[1], seed).fit(*train)
    middle = time.perf_counter()
    family = bj.families.classifiers() if classifies else bj.families.regressors()
    result = jax.block_until_ready(bj.select(family, train, key=jax.random.key(seed)))
    end = time.perf_counter()
    return {
        "peer error": error(search),
        "error": error(result),
        "bound": float(result.bound),
        "peer time": middle - start,
        "time": end - middle,
    }


def measure(path: Path, seeds: int) -> Table:
    with np.load(path) as file:
        x, y = file["x"], file["y"]
    jax.clear_caches()  # The first seed pays for all compilation, whatever ran before.
    runs = [compare(x, y, seed) for seed in range(seeds)]
    columns = {column: np.array([run[column] for run in runs]) for column in runs[0]}
    return Table(path.stem, len(y), y.dtype.kind == "i", columns)


def summarise(tables: list[Table]) -> None:
    def say(label: str, values: list[float], form: str) -> None:
        if values:
            print(f"{label}: {np.mean(values):{form}}")

    labelled = [t for t in tables if t.classifies]
    large = [t for t in tables if t.rows >= 4000]
    say(
        "test error minus the peer's, points",
        [100 * (t.mean("error") - t.mean("peer error")) for t in labelled],
        "+.2f",
    )
    say(
        "mean squared error over the peer's",
        [t.mean("error") / t.mean("peer error") for t in tables if not t.classifies],
        ".3f",
    )
    say(
        "certificate minus test error on 2,000 rows or more, points",
        [100 * (t.mean("bound") - t.mean("error")) for t in labelled if t.rows >= 2000],
        ".2f",
    )
    if large:
        peer_time = sum(t.mean("peer time") for t in large)
        first = sum(t.runs["time"][0] for t in large) / peer_time
        later = sum(t.runs["time"][1:].mean() for t in large) / peer_time
        print(f"time over the peer's on 4,000 rows or more: {first:.2f} with compilation, ", end="")
        print(f"{later:.2f} once compiled")
    for family, y in (("classifiers", "x[:, 0] > 0"), ("regressors", "x[:, 0]")):
        seconds = subprocess.check_output([sys.executable, "-c", FIRST_CALL.format(family, y)])
        print(f"first call on 1,000 rows in a new process, {family}: {float(seconds):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5, choices=range(2, 100), metavar="N")
    parser.add_argument("--only", nargs="*", help="the names of the tables to run")
    arguments = parser.parse_args()
    paths = [
        path
        for path in sorted(arguments.data.glob("*.npz"))
        if "x" in np.load(path) and path.stem in (arguments.only or [path.stem])
    ]
    if not paths:
        parser.error(f"{arguments.data} holds no such .npz file with the arrays x and y")

    print("| table | rows | peer's error | error | bound | peer, s | first, s | later, s |")
    print("|---" * 8 + "|")
    tables = []
    for path in paths:
        tables.append(table := measure(path, arguments.seeds))
        errors = " | ".join(f"{table.mean(c):.4g}" for c in ("peer error", "error", "bound"))
        times = table.mean("peer time"), table.runs["time"][0], table.runs["time"][1:].mean()
        rows, seconds = min(table.rows, MOST_ROWS), " | ".join(f"{t:.1f}" for t in times)
        print(f"| {table.name} | {rows:,} | {errors} | {seconds} |", flush=True)
    print()
    summarise(tables)


if __name__ == "__main__":
    main()
