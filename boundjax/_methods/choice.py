"""Choosing among candidates on validation rows, at the scale of their own losses (D1).

The least bound charges a small prior weight by the loss's whole range. For a regression that is
often fifty times the noise, and so the simplest class would always win.
"""

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._data.losses import padded_losses
from boundjax._data.rows import Rows
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, array_module
from boundjax._numerics.rounding import as_float
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.status import Status
from boundjax.bounds import Certificate

SCALED_RULE = (
    "the empirical risk + s · ln(1/q) / n, where s is the best class's variance of the loss over "
    "its mean"
)


def scaled_criterion(
    certificates: Certificate, losses: Array, q: Array, shares: Array | None = None
) -> jax.Array:
    """Each candidate's mean loss, plus the price of its weight q.

    Args:
        certificates: The candidates' certificates.
        losses: A row of losses for each candidate.
        q: The candidates' weights.
        shares: How much each column of `losses` counts. By default they all count equally.
    """
    is_eligible, best = _leader(q, certificates.status, certificates.empirical)
    # Only this row is needed, and the whole matrix may be large.
    losses, n = padded_losses(array_module(losses, best).asarray(losses)[best])
    xp = array_module(shares)
    shares = xp.pad(np.ones(n, float_dtype()) if shares is None else shares, (0, len(losses) - n))
    numbers = certificates.empirical, certificates.n, certificates.low, certificates.high
    return _criterion(losses, shares, q, is_eligible, best, *numbers)


@compiled()
def _leader(q: Array, status: jax.Array, empirical: jax.Array) -> tuple[Array, jax.Array]:
    """Which candidates may be chosen, and the one of those with the least mean loss."""
    is_eligible = (q > 0) & (status == Status.OK)
    return is_eligible, jnp.argmin(jnp.where(is_eligible, empirical, jnp.inf))


@compiled()
def _criterion(
    losses: Array,
    shares: Array,
    q: Array,
    is_eligible: Array,
    best: jax.Array,
    empirical: jax.Array,
    n: jax.Array,
    low: jax.Array,
    high: jax.Array,
) -> jax.Array:
    # Shares of the range keep the squares from overflowing.
    span = high[best] - low[best]
    unit = jnp.where(shares > 0, (as_float(losses) - low[best]) / span, 0)
    mean = jnp.average(unit, weights=shares)
    variance = jnp.average(jnp.square(unit - mean), weights=shares)
    scale = jax.lax.stop_gradient(jnp.where(mean > 0, span * (variance / mean), 0))
    price = -jnp.log(jnp.where(is_eligible, q, 1)) / jnp.maximum(n, 1)
    return jnp.where(is_eligible, empirical + scale * price, jnp.inf)


def row_shares(rows: Rows) -> Array:
    """Each row's share of a mean loss, given its group, its weight and any subgroup."""
    shares: Array = np.ones(len(rows.y), float_dtype())
    if rows.groups is not None:
        shares = shares / np.bincount(rows.groups)[rows.groups].astype(float_dtype())
    for factor in (rows.weights, rows.covariates):
        shares = shares if factor is None else shares * factor
    return shares / array_module(shares).maximum(shares.sum(), np.finfo(float_dtype()).tiny)
