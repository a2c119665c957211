"""Certificates for rows in time, which may drift and depend on each other (S1 and S2).

Both apply the wealth of P1, with weights on its bets that no loss has shaped.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.pytrees import Array
from boundjax._numerics.rounding import as_float, from_unit, log_inverse, round_up, upper_sum
from boundjax.bounds._betting import GRID, PARTS, grid_parts
from boundjax.bounds._certificate import Certificate, certify_by
from boundjax.bounds._progressive import STAKES
from boundjax.bounds._tails import summarise_losses
from boundjax.bounds._theorems import INDEPENDENT

# These favour the stakes that suit some thousands of rows. A saved state may be read with them
# later, so a change would be a second attempt on its rows.
_RUNNING_BETS = 1 / (1 + ((np.arange(len(STAKES)) - 16) / 5) ** 2)
# A regression's losses mostly lie so near 0 that it is best to stake almost everything.
_ALL_IN = len(STAKES) - 2


def empty_tally() -> jax.Array:
    """A histogram in integers, which never round: the whole rows at each point, and the parts."""
    return jnp.zeros((2, len(GRID)), jnp.int32)


def tallied(tally: jax.Array, losses: jax.Array, counts: jax.Array) -> jax.Array:
    """The tally, with those of the losses in [0, 1] for which `counts` is true."""
    added = grid_parts(losses, counts)
    bits = PARTS.bit_length() - 1
    parts = tally[1] + (added & (PARTS - 1)).sum(axis=1, dtype=jnp.int32)
    whole = tally[0] + (added >> bits).sum(axis=1, dtype=jnp.int32)
    return jnp.stack([whole + (parts >> bits), parts & (PARTS - 1)])


def running_certificate(
    tally: jax.Array, n: jax.Array, status: jax.Array, **numbers: ArrayLike
) -> Certificate:
    """The certificate of a tally of n losses, at `delta` and `q`, in the range `low` to `high`."""
    # With no rows, one of the worst loss makes the bound vacuous, and not void.
    rows = round_up(as_float(tally[0]) + as_float(tally[1]) / PARTS, 2).at[-1].add(as_float(n < 1))
    count = jnp.maximum(n, 1)
    mean = jnp.minimum(round_up(upper_sum(rows * as_float(GRID)) / as_float(count), 3), 1)
    empirical = from_unit(mean, as_float(numbers["low"]), as_float(numbers["high"]))
    certificate = _certify("S1", empirical, _RUNNING_BETS, n=count, histogram=rows, **numbers)
    return dataclasses.replace(certificate, n=jnp.maximum(n, 0)).voided(status)


def forward_certificate(
    losses: Array, n: int | jax.Array, is_zero_one: bool, **numbers: ArrayLike
) -> Certificate:
    """The certificate of the first n losses, from rows that come after all the training rows."""
    mean, summary, valid = summarise_losses(losses, n, numbers["low"], numbers["high"], "betting")
    # No variance is large enough to call for a stake below this one.
    odds = 1.5 * jnp.sqrt(2 * jnp.fmin(log_inverse(numbers["delta"]) + 1, 100) / n)
    least = jnp.minimum(odds / (1 + odds), 0.5)
    shares = jnp.where(least <= STAKES, (-np.log1p(-STAKES)) ** -0.5, 1e-3)
    bets = (shares / shares.sum()).at[_ALL_IN].add(jnp.where(is_zero_one, 0.1, 1.0))
    return _certify("S2", jnp.where(valid, mean, jnp.nan), bets, n=n, **summary, **numbers)


def _certify(label: str, empirical: jax.Array, bets: Array, **numbers: ArrayLike) -> Certificate:
    found = certify_by(label, empirical, stakes=as_float(STAKES), bets=as_float(bets), **numbers)
    needed = tuple(each for each in found.assumptions if each != INDEPENDENT)
    return dataclasses.replace(found, assumptions=needed)
