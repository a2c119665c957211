"""An upper limit on the mean of differences in [−1, 1], by betting against it (C1).

The wealth of a bet is bounded from below by the sums of the differences' first five powers. So
every pair of many models is summarised by a few matrix products, and a race only adds to its
sums. docs/theory.md has the proof.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.roots import outward, solve
from boundjax._numerics.rounding import as_float, epsilon, round_up, upper_sum
from boundjax._numerics.settings import full_precision

POWERS = 5

# For a fixed number of rows, each bet suits differences whose standard deviation is 1/scale. Most
# weight goes to models that disagree on 5% to 40% of the rows. The last bet is for near copies.
_WEIGHTS, _SCALES = np.array(
    [
        (0.12, 1.5),
        (0.42, 2.4),
        (0.18, 4.0),
        (0.10, 8.0),
        (0.06, 16.0),
        (0.04, 40.0),
        (0.03, 120.0),
        (0.05, 1e6),
    ]
).T
_LARGEST_BET = 0.995

# Most of a race's scores go to the closest candidates, which the smaller bets tell apart.
_RACING_WEIGHTS = np.array([0.17, 0.23, 0.17, 0.13, 0.10, 0.08, 0.06, 0.06])
_LARGEST_RACING_BET = 0.95

_WEALTH_ULPS = 32  # covers rounding in a bet, its logarithms and their products with the sums
_SHORTEST_BLOCK = 256

# The binomial theorem: (a − b)^k has a term in a^i b^j for each i + j = k.
_TERMS = np.array([(i, k - i) for k in range(2, POWERS + 1) for i in range(k + 1)])
_EXPANSION = np.array(
    [[math.comb(k, i) * (-1) ** j * (i + j == k) for i, j in _TERMS] for k in range(2, POWERS + 1)]
)

Bets = tuple[jax.Array, jax.Array]
"""Bets in (0, 1), and the share of the money that each gets."""


def fixed_bets(n: ArrayLike, nats: jax.Array) -> Bets:
    """The bets for one look at n rows."""
    stakes = as_float(_SCALES) * jnp.sqrt((2 * nats + 1) / n)
    return jnp.minimum(stakes / jnp.sqrt(1 + stakes**2), _LARGEST_BET), as_float(_WEIGHTS)


def racing_bets(most_rows: ArrayLike, nats: jax.Array) -> Bets:
    """The bets for a race, from one that suits its last row to one that suits its first.

    They must be the same at every look, so they do not depend on the rows scored so far. A saved
    race resumes with them too, so a change here must refuse to resume older files.
    """
    smallest = fixed_bets(most_rows, nats)[0][0]
    steps = as_float(np.linspace(0, 1, len(_RACING_WEIGHTS)))
    return smallest * (_LARGEST_RACING_BET / smallest) ** steps, as_float(_RACING_WEIGHTS)


def mean_limit(sums: jax.Array, n: ArrayLike, nats: jax.Array, bets: Bets) -> jax.Array:
    """The limit at δ = exp(−nats), from upper bounds on Σ d, Σ d², …, Σ d⁵ over n rows."""
    stakes, shares = bets
    gain, loss = jnp.log1p(stakes), -jnp.log1p(-stakes)
    # This is the series of −ln(1 − b d), with all later terms counted as d⁴ or d⁵.
    series = [stakes, stakes**2 / 2, stakes**3 / 3]
    series += [(loss - gain) / 2 - series[1], (loss + gain) / 2 - series[0] - series[2]]
    lost = sum(term * total for term, total in zip(series, sums, strict=True))
    start = jnp.log(shares) - lost - _rounding(stakes) * jnp.abs(sums).sum()
    valid = jnp.isfinite(nats)
    goal = round_up(jnp.where(valid, nats, 1)) + _WEALTH_ULPS * epsilon()
    return 2 * outward(solve(_wealth_excess, start, stakes, as_float(n), goal), valid) - 1


def _wealth_excess(
    position: jax.Array, start: jax.Array, stakes: jax.Array, n: jax.Array, goal: jax.Array
) -> jax.Array:
    """A lower bound on ln(wealth) − ln(1/δ), against the mean at this `position` in [−1, 1]."""
    mean = 2 * position - 1
    growth = -jnp.log1p(-stakes * mean) - _rounding(stakes) * jnp.abs(mean)
    return jax.nn.logsumexp(start + n * growth) - goal


def _rounding(stakes: jax.Array) -> jax.Array:
    """What rounding can add to the log wealth, for each unit of the differences' magnitude."""
    return _WEALTH_ULPS * epsilon() * stakes / (1 - stakes)


def centred(losses: jax.Array) -> jax.Array:
    """Losses[model, row] in [0, 1], with each row moved into [−1/2, 1/2].

    This leaves the differences as they are, and makes the terms that cancel in `power_sums` small.
    """
    return jnp.clip(losses - (losses.min(axis=0) + losses.max(axis=0)) / 2, -0.5, 0.5)


def power_sums(some: jax.Array, others: jax.Array) -> jax.Array:
    """Upper bounds on Σ (some[a] − others[b])^k, as [a, b, k − 1], from `centred` losses."""
    n = some.shape[1]
    # Summing in blocks keeps the worst rounding error near √n ulps.
    blocks = -(-n // max(_SHORTEST_BLOCK, math.isqrt(n)))
    width = -(-n // blocks)

    def in_blocks(losses: jax.Array) -> jax.Array:
        padded = jnp.pad(losses, ((0, 0), (0, blocks * width - n)))
        return padded.reshape(len(losses), blocks, width).swapaxes(0, 1)

    def add_block(total: jax.Array, block: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        left, right = (
            jnp.stack([part**power for power in range(POWERS + 1)])[powers]
            for part, powers in zip(block, _TERMS.T, strict=True)
        )
        return total + jnp.einsum("tar,tbr->tab", left, right), None

    with full_precision():
        zeros = jnp.zeros((len(_TERMS), len(some), len(others)), some.dtype)
        terms, _ = jax.lax.scan(add_block, zeros, (in_blocks(some), in_blocks(others)))
        higher = jnp.einsum("kt,tab->abk", as_float(_EXPANSION), terms)
    # The terms' magnitudes add up to Σ (|a| + |b|)^k, which is at most 2 (Σ a² + Σ b²).
    magnitude = 2 * (terms[0] + terms[2])
    higher += ((width + blocks + 2 * len(_TERMS)) * epsilon() * magnitude)[..., None]
    first = upper_sum(some)[:, None] + upper_sum(-others)
    return jnp.concatenate([first[..., None], higher], axis=-1)
