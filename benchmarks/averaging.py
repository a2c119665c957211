"""Does averaging beat selection? Test losses of four rules over one family, on small samples.

    python benchmarks/averaging.py --data FOLDER

Each run draws 200 training rows from a table of two labels or of values, and tests on up to 1,000
others. Losses are error rates, or squared errors over the targets' variance.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from certificates import load, table_names
from scipy import stats

import boundjax as bj

TRAINING_ROWS, TEST_ROWS = 200, 1000
RULES = ("average", "Gibbs draw", "SRM", "Holdout")
# The β of Bayes' rule: for noise of half the targets' variance, or for labels 27% of which flip.
BAYES_BETA = 1.0


def stump(params, x):
    feature, threshold, sign = params
    return sign * (x[:, feature] - threshold)


def family_for(columns: int, classifies: bool):
    if not classifies:
        return [bj.Ridge(penalty) for penalty in (1000.0, 100.0, 10.0, 1.0)]
    grid = np.meshgrid(np.arange(columns), np.linspace(-2, 2, 17), (-1.0, 1.0))
    return [bj.Finite(stump, tuple(axis.ravel() for axis in grid)), bj.Logistic(1.0)]


def standardised(values: np.ndarray) -> np.ndarray:
    """By the whole table, which would void a certificate: only test losses are compared here."""
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)


@jax.jit
def losses(family, loss, train, test, key):
    """The test loss of each of `RULES`; for a draw, its mean over the posterior."""
    options = {"loss": loss, "key": key, "labels": 2 if train[1].dtype.kind == "i" else None}

    def of_outputs(outputs):
        return loss(outputs, test[1]).mean()

    def of_models(result):
        pairs = zip(result.classes, result.fits, strict=True)
        return jnp.stack([of_outputs(c.apply(fit, test[0])) for c, fit in pairs])[result.index]

    posterior = bj.gibbs(family, train, beta=BAYES_BETA, particles=32, **options)
    draws = [
        jax.vmap(lambda model, member=member: of_outputs(member.apply(model, test[0])))(models)
        for member, models in zip(posterior.classes, posterior.particles, strict=True)
    ]
    mean_draw = sum(row[: len(d)] @ d for row, d in zip(posterior.weights, draws, strict=True))
    methods = bj.SRM(32, "sharp"), bj.Holdout()
    chosen = (bj.select(family, train, method=method, **options) for method in methods)
    return jnp.stack([of_outputs(posterior.outputs(test[0])), mean_draw, *map(of_models, chosen)])


def compare(x, y, runs: int) -> np.ndarray:
    classifies = y.dtype.kind == "i"
    x, y = standardised(x), y if classifies else standardised(y)
    loss = bj.losses.ZeroOne() if classifies else bj.losses.Squared(float(y.min()), float(y.max()))
    family, found = family_for(x.shape[1], classifies), []
    for seed in range(runs):
        order = np.random.default_rng(seed).permutation(len(y))[: TRAINING_ROWS + TEST_ROWS]
        train, test = ((x[part], y[part]) for part in np.split(order, [TRAINING_ROWS]))
        found.append(losses(family, loss, train, test, jax.random.key(seed)))
    return np.array(found, float)


def interval(differences: np.ndarray) -> tuple[float, float]:
    """The mean, and the half-width of its 95% t-interval over the runs."""
    return differences.mean(), stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", help="the tables' names; all by default")
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()

    print("| table | average |", " | ".join(f"{rule} − average" for rule in RULES[1:]), "|")
    print("|---" * 5 + "|")
    verdicts = []
    for name in arguments.tables or table_names(arguments.data):
        x, y = load(arguments.data, name)
        if y.dtype.kind == "i" and y.max() > 1:
            continue
        found = compare(x, y, arguments.runs)
        gaps = [interval(found[:, rule] - found[:, 0]) for rule in (1, 2, 3)]
        verdicts.append([np.sign(mean) * (abs(mean) > width) for mean, width in gaps])
        cells = " | ".join(f"{mean:+.3f} ± {width:.3f}" for mean, width in gaps)
        print(f"| {name} | {found[:, 0].mean():.3f} | {cells} |", flush=True)
    for rule, column in zip(RULES[1:], np.transpose(verdicts), strict=True):
        better, worse = (column > 0).sum(), (column < 0).sum()
        print(f"Against {rule}, the average is better on {better}, and worse on {worse} tables.")


if __name__ == "__main__":
    main()
