"""An upper limit on a mean by betting against it, for losses of low variance.

A candidate risk r is rejected once a fixed mixture of constant bets has multiplied its stake by
1/δ. The wealth does not depend on the order of the rows, and grows with r. docs/theory.md has the
proof.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax._numerics.roots import outward, solve
from boundjax._numerics.rounding import (
    as_float,
    check_length,
    epsilon,
    log_inverse,
    round_up,
    upper_sum,
    with_gradient_of,
)

# Losses are summarised on the points (j / CELLS)², which crowd near 0, as squared errors do.
CELLS = 128
GRID = (np.arange(CELLS + 1) / CELLS) ** 2
# Each row counts as this many integer parts. Summing this many rows at a time fits in int32.
PARTS = 2**15

# Bet j stakes min(cap, scale · √(2 (ln(1/δ) + 1) / n) · ((1 − r)/r)^power) of its wealth. Scale 1
# and power 1/2 suit 0-1 losses, power 1 suits a variance that falls like r², and large scales suit
# a small variance. Any table is valid if its weights sum to 1, its powers lie in [0, 1] and its
# caps are under 1. The single-particle bound (G6) also needs each weight to be at least 0.05. Saved
# certificates are recomputed with this table, so a change needs a new JSON version.
_ALL_IN = 1 - 2**-14
BETS = np.array(
    [
        # weight, scale, power, cap
        (0.20, 0.95, 0.50, _ALL_IN),
        (0.32, 0.90, 0.75, 0.985),
        (0.06, 0.85, 1.00, 0.99),
        (0.18, 1.75, 0.60, 0.975),
        (0.08, 4.50, 0.55, _ALL_IN),
        (0.11, 11.0, 0.70, _ALL_IN),
        (0.05, 50.0, 0.50, _ALL_IN),
    ]
)

_GAIN_ULPS = 32  # covers rounding in one bet's gain on one point
_SUM_ULPS = 160  # covers the histogram's counts, the logarithm, and the sum over the grid
MIXTURE_MARGIN = 4e-6  # covers rounding in the mixture's logarithm


def histogram(losses: jax.Array, count: int | jax.Array | None = None) -> jax.Array:
    """Count the losses at each point of `GRID`, splitting each between its two neighbours.

    The split keeps the mean or raises it. The log wealth is concave and decreasing in the loss, so
    the split can only lower it, which keeps the bound valid.
    """
    is_real = True if count is None else jnp.arange(len(losses)) < count  # The rest are padding.
    cell, upper = _placed(losses)
    smooth = jnp.zeros(CELLS + 1).at[cell].add(1 - upper).at[cell + 1].add(upper)
    # A float32 scatter would stop counting at 2²⁴, so the value comes from integers.
    return with_gradient_of(upper_sum(as_float(grid_parts(losses, is_real))) / PARTS, smooth)


def grid_parts(losses: jax.Array, is_real: bool | jax.Array) -> jax.Array:
    """The parts of rows at each point of `GRID`, with a column for each block of rows."""
    n, (cell, upper) = len(losses), _placed(losses)
    parts = jnp.ceil(jnp.clip(upper, 0, 1) * PARTS).astype(jnp.int32)
    block = jnp.arange(n) // PARTS
    counts = jnp.zeros((CELLS + 1, -(-n // PARTS)), jnp.int32)
    counts = counts.at[cell, block].add(is_real * (PARTS - parts))
    return counts.at[cell + 1, block].add(is_real * parts)


def _placed(losses: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The point of `GRID` below each loss, and the share of the loss that goes to the next one."""
    scaled = round_up(losses, 2) * CELLS**2
    cell = jnp.minimum(jnp.sqrt(jax.lax.stop_gradient(scaled)).astype(jnp.int32), CELLS - 1)
    return cell, (scaled - cell**2) / (2 * cell + 1)


def _wealth_excess(
    risk: jax.Array, points: jax.Array, rows: jax.Array, n: jax.Array, nats: jax.Array
) -> jax.Array:
    """A lower bound on ln(wealth) − ln(1/δ), for the bets against `risk`."""
    weights, scales, powers, caps = map(as_float, BETS.T)
    stakes = scales * jnp.sqrt(2 * (nats + 1) / n) * ((1 - risk) / risk) ** powers
    gains = jnp.minimum(stakes, caps)[:, None] * ((risk - points) / (1 - risk))
    growth = jnp.log1p(gains - _GAIN_ULPS * epsilon() * jnp.abs(gains))
    ulps = _SUM_ULPS + max(len(points) - len(GRID), 0)
    log_wealth = jnp.sum(rows * (growth - ulps * epsilon() * jnp.abs(growth)), axis=-1)
    mixture = jax.nn.logsumexp(log_wealth + jnp.log(weights))
    return mixture - nats - MIXTURE_MARGIN


def betting_limit(
    rows: jax.Array, n: ArrayLike, nats: jax.Array, points: Array = GRID
) -> jax.Array:
    """The betting bound at δ = exp(−nats), of n rows of which `rows` lie at each of `points`."""
    valid = jnp.isfinite(nats) & (nats > 0)
    given = as_float(points), rows, as_float(n), jnp.where(valid, nats, 1)
    return outward(solve(_wealth_excess, *given), valid)


@compiled()
def betting_bound(losses: ArrayLike, delta: ArrayLike) -> jax.Array:
    """Bound the true mean of losses in [0, 1], tightly when their variance is small.

    The betting bound (V3) tests each candidate risk r by betting, row after row, that the loss
    falls below r. The result is the least r at which the bets multiply their stake by 1/δ. It does
    not depend on the order of the rows.

    Args:
        losses: Independent losses in [0, 1] along the last axis; other axes are a batch.
        delta: The chance that the bound may fail, in (0, 1); it broadcasts with the batch.

    Returns:
        A number that is at least the true mean with probability 1 − δ. Invalid values give 1.

    >>> losses = jnp.linspace(0.09, 0.11, 1000)
    >>> print(f"{bj.bounds.betting_bound(losses, 0.05):.2f}")
    0.10
    """
    losses = jnp.atleast_1d(as_float(losses))
    n = check_length("losses", losses.shape[-1])

    def bound(row: jax.Array, nats: jax.Array) -> jax.Array:
        in_range = (row >= 0) & (row <= 1)
        limit = betting_limit(histogram(jnp.where(in_range, row, 1)), n, nats)
        return jnp.where(in_range.all(), limit, 1)

    return jnp.vectorize(bound, signature="(n),()->()")(losses, log_inverse(delta))
