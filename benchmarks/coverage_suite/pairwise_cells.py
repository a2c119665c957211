"""A default estimate, whose draws are independent only in pairs, certified by hand with H2."""

import jax
import jax.numpy as jnp

import boundjax as bj
from boundjax.losses import ZeroOne

from .faults import NO_COMPLEXITY
from .trials import DELTA, certificate_cell

ROWS, CELLS_OF_X, DRAWS = 2000, 256, 256


def memorised_noise(key):
    """Each cell gets its commoner label. The labels are pure noise, so the true risk is a half."""
    x_key, y_key, sign_key = jax.random.split(key, 3)
    x = jax.random.randint(x_key, (ROWS,), 0, CELLS_OF_X)
    y = jax.random.randint(y_key, (ROWS,), 0, 2)
    errors = 0.5 - jnp.abs(jnp.zeros(CELLS_OF_X).at[x].add(y - 0.5)).sum() / ROWS
    table = bj.Partition(lambda x: x[:, 0].astype(int), CELLS_OF_X)
    found = bj.rademacher(table, (x, y), loss=ZeroOne(), labels=2, draws=DRAWS, key=sign_key)
    certificate = bj.bounds.rademacher_certificate(
        errors, found.mean + found.rounding, n=ROWS, draws=DRAWS, delta=DELTA
    )
    return [(certificate, 0.5)]


CELLS = [certificate_cell("certificate H2, by hand", NO_COMPLEXITY, memorised_noise)]
