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
# A row is split into this many parts, and this many rows are summed at a time: int32 holds that.
_PARTS = 2**15

# Bet j stakes min(cap, scale · √(2 (ln(1/δ) + 1) / n) · ((1 − r)/r)^power) of its wealth. Scale 1
# and power 1/2 suit 0-1 losses, power 1 a variance that falls like r², and large scales a small
# variance. Any table is valid if its weights sum to 1 (for G6, each at least 0.05), its powers lie
# in [0, 1] and its caps are under 1. Saved certificates are recomputed with this one: a change
# needs a new JSON version.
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

_GAIN_ULPS = 32  # the error of one bet's gain on one point
_SUM_ULPS = 160  # that of a histogram's mass, a logarithm, and a sum over the grid in any order
_MIXTURE_MARGIN = 4e-6  # that of the mixture's logarithm


def histogram(losses: jax.Array) -> jax.Array:
    """Rows at each point of `GRID`, with each loss in [0, 1] split between its two neighbours.

    The split keeps the mean, or raises it, and so can only lower a concave log-wealth.
    """
    n = losses.shape[0]
    scaled = round_up(losses, 2) * CELLS**2
    cell = jnp.minimum(jnp.sqrt(jax.lax.stop_gradient(scaled)).astype(jnp.int32), CELLS - 1)
    upper = (scaled - cell**2) / (2 * cell + 1)
    smooth = jnp.zeros(CELLS + 1).at[cell].add(1 - upper).at[cell + 1].add(upper)

    # A float32 scatter would stop counting at 2²⁴, so the value comes from integers.
    parts = jnp.ceil(jnp.clip(upper, 0, 1) * _PARTS).astype(jnp.int32)
    block = jnp.arange(n) // _PARTS
    counts = jnp.zeros((CELLS + 1, -(-n // _PARTS)), jnp.int32)
    counts = counts.at[cell, block].add(_PARTS - parts).at[cell + 1, block].add(parts)
    return with_gradient_of(upper_sum(as_float(counts)) / _PARTS, smooth)


def _wealth_excess(risk: jax.Array, rows: jax.Array, n: jax.Array, nats: jax.Array) -> jax.Array:
    """ln(wealth at `risk`) − ln(1/δ), from below."""
    weights, scales, powers, caps = map(as_float, BETS.T)
    stakes = scales * jnp.sqrt(2 * (nats + 1) / n) * ((1 - risk) / risk) ** powers
    gains = jnp.minimum(stakes, caps)[:, None] * ((risk - as_float(GRID)) / (1 - risk))
    growth = jnp.log1p(gains - _GAIN_ULPS * epsilon() * jnp.abs(gains))
    log_wealth = jnp.sum(rows * (growth - _SUM_ULPS * epsilon() * jnp.abs(growth)), axis=-1)
    mixture = jax.nn.logsumexp(log_wealth + jnp.log(weights))
    return mixture - nats - _MIXTURE_MARGIN


def betting_limit(rows: jax.Array, n: ArrayLike, nats: jax.Array) -> jax.Array:
    """The betting bound of a `histogram` of n rows, at δ = exp(−nats)."""
    valid = jnp.isfinite(nats) & (nats > 0)
    return outward(solve(_wealth_excess, rows, as_float(n), jnp.where(valid, nats, 1)), valid)


@compiled()
def betting_bound(losses: ArrayLike, delta: ArrayLike) -> jax.Array:
    """The least r at which Σ_j w_j Π_i (1 + λ_j(r) (r − loss_i)) reaches 1/δ.

    With probability 1 − δ the true mean is at most this, whatever the order of the rows. It adapts
    to the variance of the losses. Bad values give 1.

    Args:
        losses: Independent losses in [0, 1] along the last axis; other axes are a batch.
        delta: The chance that the bound may fail, in (0, 1); it broadcasts with the batch.

    >>> losses = jnp.linspace(0.09, 0.11, 1000)
    >>> print(f"{betting_bound(losses, 0.05):.2f}")
    0.10
    """
    losses = jnp.atleast_1d(as_float(losses))
    n = check_length("losses", losses.shape[-1])

    def bound(row: jax.Array, nats: jax.Array) -> jax.Array:
        in_range = (row >= 0) & (row <= 1)
        limit = betting_limit(histogram(jnp.where(in_range, row, 1)), n, nats)
        return jnp.where(in_range.all(), limit, 1)

    return jnp.vectorize(bound, signature="(n),()->()")(losses, log_inverse(delta))
