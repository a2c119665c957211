"""`Monitor` and forward splits, on rows that drift or depend on each other."""

import jax
import jax.numpy as jnp
import numpy as np

import boundjax as bj
from boundjax.extend import pytree
from boundjax.losses import ZeroOne

from .trials import DELTA, Cell

LOOKS, BATCH = 60, 10
ROWS = LOOKS * BATCH
SEEN = BATCH * np.arange(1, LOOKS + 1)


def watched(name: str, stream) -> Cell:
    """A reader looks after every batch. `stream` gives the errors and each one's chance."""
    monitor = bj.Monitor(delta=DELTA)

    def look(state, batch):
        state = monitor.update(state, batch)
        return state, monitor.certificate(state).bound

    def trial(key):
        errors, chances = stream(key)
        risks = chances.cumsum()[SEEN - 1] / SEEN
        bounds = jax.lax.scan(look, monitor.init(), errors.reshape(LOOKS, BATCH))[1]
        binomial = bj.bounds.binomial_inverse(errors.cumsum()[SEEN - 1], SEEN, DELTA)
        return (bounds, risks), (binomial, risks)

    return Cell(f"Monitor: {name}", "the binomial bound at every look", trial, least_trials=200)


def independent(chances):
    return lambda key: (jax.random.bernoulli(key, chances), jnp.asarray(chances))


def chain(after_one: float, after_zero: float):
    def row(last, coin):
        chance = jnp.where(last, after_one, after_zero)
        return coin < chance, (coin < chance, chance)

    return lambda key: jax.lax.scan(row, False, jax.random.uniform(key, (ROWS,)))[1]


@pytree
class Nearest:
    """It gives the label of the nearest training row."""

    def fit(self, data, *, loss, key):
        return data

    def apply(self, rows, x):
        return 2.0 * rows[1][jnp.abs(x - rows[0].T).argmin(axis=1)] - 1


def split_forwards(name: str, series) -> Cell:
    """`series` gives the labels, and the chance that each is 1 given those before it."""
    x = np.arange(ROWS, dtype=np.float32)[:, None]

    def trial(key):
        y, chances = series(key)
        options = {"loss": ZeroOne(), "labels": 2, "delta": DELTA, "key": key}
        forward, shuffled = (
            bj.select([Nearest()], (x, y.astype(int)), time=time, **options)
            for time in (np.arange(ROWS), False)
        )
        later = np.arange(ROWS * 4 // 5, ROWS)
        risk = jnp.abs(forward.predict(x[later]) - chances[later]).mean()
        return (forward.bound, risk), (shuffled.bound, risk)

    return Cell(f"Holdout in time: {name}", "a random split", trial)


CELLS = [
    watched("a reader who stops at the luckiest look", independent(np.full(ROWS, 0.3))),
    watched("a risk that drifts", independent(np.linspace(0.2, 0.6, ROWS))),
    watched("errors in bursts", chain(0.7, 0.2)),
    split_forwards("a label that drifts", independent(0.5 + 0.49 * np.sin(np.arange(ROWS) / 20))),
    split_forwards("labels in spells", chain(0.95, 0.05)),
]
