"""`Gibbs` against `Holdout` with the same models, on every table in a folder, and on MNIST.

    python benchmarks/certificates.py --data FOLDER

Each table gives 80% of its rows, and the rest are test rows. δ is 0.05. Every certificate is of
one deterministic model: of its error rate, or of its squared error over the targets' variance.
"""

import argparse
import time
from pathlib import Path

import jax
import mnist
import numpy as np
from selection import split

import boundjax as bj

GOALS = {
    "mushroom": 0.010,
    "svmguide1": 0.055,
    "phishing": 0.085,
    "adult": 0.170,
    "tic_tac_toe": 0.12,
}
PARTS = ("tables", "data-free", "mnist")
HEADER = (
    "| table | rows | `Gibbs` (test) | `Holdout()` (test) | `Holdout` on the same split "
    "| moved | goal | seconds |"
)


def load(folder: Path, name: str):
    with np.load(folder / f"{name}.npz") as file:
        return file["x"], file["y"]


def table_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.npz") if path.stem != "mnist")


def loss_on(result: bj.Selection, x, y) -> float:
    predictions = result.predict(x)
    if result.loss.labels is not None:
        return float(np.mean(predictions != y))
    return float(np.mean((predictions - np.clip(y, *result.loss.ends)) ** 2))


def centres_on_the_same_split(result: bj.Selection, x, y) -> float:
    """What `Holdout` certifies if it trains on the reserved rows: the priors' centres."""
    loss = result.loss
    y = y if loss.labels is None else loss.labels.encode(y)
    losses = np.stack([loss(jax.jit(c.apply)(c.centre, x), y) for c in result.classes])
    if loss.labels is not None:
        return float(bj.select_losses(losses > 0, model_axis=0).bound)
    return float(bj.select_losses(losses, model_axis=0, high=float(loss.range[1])).bound)


def compare(x, y, seed: int) -> dict[str, float]:
    (x, y), test = split(x, y, seed, most_rows=None)
    classifies = y.dtype.kind == "i"
    family = (bj.families.classifiers if classifies else bj.families.regressors)(bj.Gibbs())
    # The split that `select` would make, kept in hand for the third column.
    cut, key = round(family[0].share * len(y)), jax.random.key(seed)
    rows = bj.Split((x[:cut], y[:cut]), (x[cut:], y[cut:]))
    start = time.perf_counter()
    gibbs = bj.select(family, rows, method=bj.Gibbs(), key=key, progress=False)
    float(gibbs.bound)
    seconds = time.perf_counter() - start
    cut = round(0.8 * len(y))
    holdout = bj.select(
        [member.inner for member in family],
        bj.Split((x[:cut], y[:cut]), (x[cut:], y[cut:])),
        key=key,
        progress=False,
    )
    unit = 1.0 if classifies else float(np.var(y))
    return {
        "rows": len(y),
        "gibbs": float(gibbs.bound) / unit,
        "gibbs test": loss_on(gibbs, *test) / unit,
        "holdout": float(holdout.bound) / unit,
        "holdout test": loss_on(holdout, *test) / unit,
        "same split": centres_on_the_same_split(gibbs, *rows.certify) / unit,
        "moved": 1 - float(gibbs.certificate.inputs["fixed"]),
        "seconds": seconds,
    }


def tables(folder: Path, names: list[str], seeds: int) -> None:
    print(f"{HEADER}\n{'|---' * 8}|")
    wins = np.zeros(2, int)
    for name in names:
        runs = [compare(*load(folder, name), seed) for seed in range(seeds)]
        mean = {column: np.mean([run[column] for run in runs]) for column in runs[0]}
        up = {column: bj.bounds.format_up(value, 3) for column, value in mean.items()}
        wins += [mean["gibbs"] < mean["holdout"], mean["gibbs"] < mean["same split"]]
        print(
            f"| {name} | {mean['rows']:,.0f} | {up['gibbs']} ({mean['gibbs test']:.3f}) "
            f"| {up['holdout']} ({mean['holdout test']:.3f}) | {up['same split']} "
            f"| {mean['moved'] * seeds:.0f} of {seeds} | {GOALS.get(name, '')} "
            f"| {runs[0]['seconds']:.0f} |",
            flush=True,
        )
        jax.clear_caches()
    print(
        f"\nGibbs has the smaller certificate on {wins[0]} of {len(names)} tables, and on "
        f"{wins[1]} against Holdout on the same split."
    )


def data_free(folder: Path, names: list[str]) -> None:
    """Two labels: one linear class under N(0, I), with 2% of the rows reserved for scaling."""
    print(f"| table | sampler | `Gibbs` (test) | `Holdout()` (test) | seconds |\n{'|---' * 5}|")
    wins = []
    for name in names:
        train, test = split(*load(folder, name), 0, most_rows=None)
        if train[1].dtype.kind != "i" or train[1].max() > 1:
            continue
        is_binary = np.isin(train[0], (0, 1)).all()
        family = [bj.Logistic(1.0, standardize=not is_binary)]
        method = bj.Gibbs(reserve=0.0 if is_binary else 0.02, inequality="tail")
        start = time.perf_counter()
        gibbs = bj.select(family, train, method=method, progress=False)
        float(gibbs.bound)
        seconds = time.perf_counter() - start
        holdout = bj.select(family, train, progress=False)
        wins.append(bool(gibbs.bound < holdout.bound))
        cells = (
            f"{bj.bounds.format_up(result.bound, 3)} ({loss_on(result, *test):.3f})"
            for result in (gibbs, holdout)
        )
        sampler = gibbs.posterior.samplers[0]
        print(f"| {name} | {sampler} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)
        jax.clear_caches()
    print(f"\nGibbs has the smaller certificate on {sum(wins)} of {len(wins)} tables.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tables", nargs="+", help="the tables' names; all by default")
    parser.add_argument("--seeds", type=int, default=1, help="how many splits to average over")
    arguments = parser.parse_args()
    names = arguments.tables or table_names(arguments.data)
    if "tables" in arguments.only:
        tables(arguments.data, names, arguments.seeds)
    if "data-free" in arguments.only:
        data_free(arguments.data, names)
    if "mnist" in arguments.only:
        mnist.main(arguments.data)


if __name__ == "__main__":
    main()
