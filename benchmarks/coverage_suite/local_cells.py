"""The local Rademacher penalty (L1, L2) and tuning (L3), with learners that memorise noise."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import boundjax as bj
from boundjax.extend import pytree
from boundjax.losses import Absolute, ZeroOne

from .faults import NO_CONFIDENCE, Fault
from .measure_cells import memorised_groups
from .selection_cells import lookup
from .trials import DELTA, Cell
from .worlds import World, grid, pure_noise, selection_cell

DRAWS, LOSS = 32, Absolute(0, 1)
# The absolute error is linear in a prediction here, so averaging hides no miss.
COINS = World(grid(), np.array([0, 1], np.float32), np.full((512, 2), 0.5))


def as_if_all_draws_were_new_rows(certificate):
    changed = {"histogram": DRAWS, "stakes": DRAWS**-0.5}
    inputs = {name: value * changed.get(name, 1) for name, value in certificate.inputs.items()}
    return dataclasses.replace(certificate, n=DRAWS * certificate.n, inputs=inputs).recompute()


@pytree
class Table:
    """Its hyperparameters are its predictions, so tuning can memorise any rows that it sees."""

    odds: jax.Array

    def fit(self, data, *, loss, key):
        return jnp.zeros(())

    def apply(self, params, x):
        odds = self.odds[((x[:, 0] + 1) / 2 * len(self.odds)).astype(int)]
        return odds / (1 + odds)


def tuned_on_noise(key):
    data, tuned = COINS.sample(key, 101), bj.Tuned(Table(jnp.ones(128)), steps=20, learning_rate=1)
    options = {"method": bj.SRM(2), "loss": LOSS, "delta": DELTA, "key": key}

    def objective(logs):
        return bj.local_objective(Table(jnp.exp(logs)), data, loss=LOSS, key=key)

    flattered = Table(jnp.exp(-5 * jnp.sign(jax.grad(objective)(jnp.zeros(128)))))
    return tuple((bj.select([each], data, **options).bound, 0.5) for each in (tuned, flattered))


@pytree
class Brittle:
    """It is right on every row but the marked ones, where it fails."""

    def fit(self, data, *, loss, key):
        return jnp.zeros(())

    def apply(self, params, x):
        return jnp.where(x[:, 0] > 0, jnp.nan, params)


def failing_draws(key):
    rows, risk = 40, 0.12
    marked = jax.random.bernoulli(key, risk, (rows,))
    options = {"method": bj.SRM(DRAWS), "loss": LOSS, "delta": DELTA, "key": key}
    sound = bj.select([Brittle()], (1.0 * marked, jnp.zeros(rows)), **options).bound
    keys = jax.random.split(jax.random.fold_in(key, 1), DRAWS)
    fails = jax.vmap(lambda key: jax.random.permutation(key, marked)[: rows // 2].any())(keys)
    unsound = jnp.where(fails.all(), 1, bj.certify(np.zeros(rows // 2, bool), delta=DELTA).bound)
    return (sound, risk), (unsound, risk)


CELLS = [
    selection_cell(
        "local: the average of a class that memorises noise, odd n",
        Fault("the rows of all draws counted", as_if_all_draws_were_new_rows),
        COINS,
        101,
        [lookup(64)],
        bj.SRM(DRAWS),
        loss=LOSS,
    ),
    selection_cell(
        "local: the error rate of a class that memorises noise, odd n",
        NO_CONFIDENCE,
        pure_noise(),
        101,
        [lookup(64)],
        bj.SRM(4, "local"),
        loss=ZeroOne(),
    ),
    Cell("local: a tuned class, pure noise", "tuned on the certifying rows", tuned_on_noise),
    Cell("local: draws that fail", "the failed draws dropped", failing_draws),
    memorised_groups(bj.SRM(2)),
]
