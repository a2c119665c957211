"""An upper limit on a ratio of two means, E lost / E (lost + kept), by betting against it (M3)."""

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.roots import outward, solve
from boundjax._numerics.rounding import as_float, round_down, round_up, upper_sum
from boundjax.bounds._betting import MIXTURE_MARGIN

# Each pair is summarised on a square of the points (j / _CELLS)², in integer parts.
_CELLS = 32
_GRID = (np.arange(_CELLS + 1) / _CELLS) ** 2
_PARTS = 2**15

# Bet j stakes tanh(scale · √(2 (ln(1/δ) + 1) / n)). A scale of 2 suits the greatest variance. Saved
# certificates are recomputed with this table, so a change needs a new JSON version.
_SCALES = np.array([2.0, 3.2, 5.0, 8.0, 14.0, 28.0, 70.0, 400.0])
_WEIGHTS = np.array([0.14, 0.2, 0.2, 0.16, 0.12, 0.08, 0.06, 0.04])
_MOST_STAKED = 0.95
_GAIN_ULPS = 4
_SUM_ULPS = 128  # covers the counts, the logarithm, and a sum over each axis of the square


def pair_histogram(lost: jax.Array, kept: jax.Array, counted: jax.Array) -> jax.Array:
    """Count the `counted` pairs on a square grid, splitting each among three corners of its cell.

    The split does not lower the mean of `lost`, nor raise that of `kept`. The log wealth is concave
    in the pair, so the split can only lower it, which keeps the bound valid.
    """

    def place(values: jax.Array) -> tuple[jax.Array, jax.Array]:
        scaled = jnp.minimum(values, 1) * _CELLS**2
        cell = jnp.minimum(jnp.sqrt(scaled).astype(jnp.int32), _CELLS - 1)
        cell -= cell**2 > scaled
        return cell, (scaled - cell**2) / (2 * cell + 1) * _PARTS

    (row, up), (column, right) = place(round_up(lost, 2)), place(round_down(kept, 2))
    up, right = jnp.ceil(up).astype(jnp.int32), jnp.floor(right).astype(jnp.int32)
    both, block = jnp.minimum(up, right), jnp.arange(len(lost)) // _PARTS
    corners = {
        (0, 0): _PARTS - up - right + both,
        (1, 0): up - both,
        (0, 1): right - both,
        (1, 1): both,
    }
    counts = jnp.zeros((_CELLS + 1, _CELLS + 1, -(-len(lost) // _PARTS)), jnp.int32)
    for (down, across), parts in corners.items():
        counts = counts.at[row + down, column + across, block].add(counted * parts)
    return upper_sum(as_float(counts)) / _PARTS


def _wealth_excess(
    risk: jax.Array, pairs: jax.Array, stakes: jax.Array, fees: jax.Array, nats: jax.Array
) -> jax.Array:
    grid = as_float(_GRID)
    gains = round_down(risk * grid, _GAIN_ULPS) - round_up((1 - risk) * grid, _GAIN_ULPS)[:, None]
    growth = jnp.log1p(round_down(stakes[:, None, None] * gains, _GAIN_ULPS))
    by_row = round_down((pairs * round_down(growth, _SUM_ULPS)).sum(axis=-1), 1)
    wealths = by_row.sum(axis=-1) - fees
    return jax.nn.logsumexp(wealths + jnp.log(as_float(_WEIGHTS))) - nats - MIXTURE_MARGIN


def ratio_limit(
    pairs: jax.Array, n: jax.Array, nats: jax.Array, is_cap_seen: jax.Array
) -> jax.Array:
    """The limit from a `pair_histogram` of n rows, at δ = exp(−nats).

    If `is_cap_seen`, the weights were scaled by the largest one among these very rows. Each bet
    then pays as if that row had lost all that it could, and not won it.
    """
    valid = jnp.isfinite(nats) & (nats > 0) & (n > 0)
    nats, n = jnp.where(valid, nats, 1), as_float(jnp.maximum(n, 1))
    stakes = _MOST_STAKED * jnp.tanh(as_float(_SCALES) * jnp.sqrt(2 * (nats + 1) / n))
    fees = jnp.where(is_cap_seen, round_up(jnp.log1p(stakes) - jnp.log1p(-stakes)), 0)
    return outward(solve(_wealth_excess, pairs, stakes, fees, nats), valid)
