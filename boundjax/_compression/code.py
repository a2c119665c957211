"""The code for a model's weights. Each function gives −ln p, for a p that sums to at most 1.

An array of weights is `centre + step × k`, where k is an array of integers and the step is
2^(exponent / 2). Where there are several ways to code something, p is their mixture, which costs
at most the logarithm of their number over the best.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from boundjax._numerics.pytrees import Array
from boundjax._numerics.rounding import as_float, epsilon, round_up, upper_sum

MAX_LEVEL = 2**15
"""The largest size of an integer k."""

MAX_EXPONENT = 200

_USUAL_EXPONENT = -1
_EXPONENT_SPREAD = 2
# Arrays of at least this size may also be coded by how often each of the first few sizes occurs.
_CLUSTERED_FROM, _CLUSTERS = 256, 15


def step_sizes(exponents: jax.Array) -> jax.Array:
    return jnp.exp2(exponents / 2)


def code_nats(arrays: Sequence[jax.Array], exponents: jax.Array) -> jax.Array:
    """The length in nats, from above, of these arrays of integers and their steps."""
    anchor = max(range(len(arrays)), key=lambda position: arrays[position].size)
    used = jnp.stack([array.any() for array in arrays])
    return round_up(
        sum(map(array_nats, arrays), exponent_nats(exponents, used, anchor)), 16 + len(arrays)
    )


def exponent_nats(exponents: jax.Array, used: jax.Array, anchor: int) -> jax.Array:
    """One array's exponent is coded outright, and each other's by its difference from that.

    An array of zeros is the same model at every step, so its exponent is free.
    """
    difference = exponents - exponents[anchor]
    chance = (difference == 0) / 2 + _integer_chance(difference, _EXPONENT_SPREAD) / 2
    others = used & (jnp.arange(len(exponents)) != anchor)
    first = _integer_chance(exponents[anchor] - _USUAL_EXPONENT, _EXPONENT_SPREAD)
    return -jnp.log(first) - jnp.log(chance).sum(where=others)


def integer_nats(values: Array) -> jax.Array:
    """Integers that are kept as they are, such as counters and indices."""
    return round_up(
        upper_sum(-jnp.log(_integer_chance(as_float(values).ravel(), 1))) + 1e-3 * values.size
    )


def array_nats(levels: jax.Array) -> jax.Array:
    """Which entries are not 0, and then their signs and their sizes."""
    sizes = jnp.abs(levels)
    count = as_float(jnp.count_nonzero(sizes))
    return _pattern_nats(sizes > 0) + count * math.log(2) + _size_nats(sizes, count)


def _integer_chance(value: jax.Array, spread: int) -> jax.Array:
    """A heavy-tailed distribution on the integers. Each side telescopes to at most a half."""
    distance = jnp.abs(as_float(value)) + spread
    return spread / 2 / distance / (distance + 1)


def _pattern_nats(used: jax.Array) -> jax.Array:
    count = jnp.count_nonzero(used)
    scattered = _subset_nats(count, used.size)
    if used.ndim < 2 or used.shape[-1] in (1, used.size):
        return scattered
    # In a pruned layer whole inputs and units are unused, so it pays to name the others first.
    matrix = used.reshape(-1, used.shape[-1])
    rows, columns = (jnp.count_nonzero(matrix.any(axis=axis)) for axis in (1, 0))
    lines = _subset_nats(rows, len(matrix)) + _subset_nats(columns, matrix.shape[1])
    return _mixture(scattered, lines + _subset_nats(count, rows * columns))


def _size_nats(sizes: jax.Array, count: jax.Array) -> jax.Array:
    # Sizes are geometric, with a uniform prior on the ratio, which integrates to a beta function.
    geometric = _beta_nats(count, upper_sum(jnp.maximum(sizes - 1, 0).ravel()))
    if sizes.size < _CLUSTERED_FROM:
        return geometric
    # Here each size has a chance of its own, under a Dirichlet prior of 1/2 for each.
    tallies = as_float((sizes.reshape(-1, 1) == jnp.arange(1, _CLUSTERS + 1)).sum(axis=0))
    above = jnp.append(jnp.full(_CLUSTERS, 0.5), count + _CLUSTERS / 2)
    clustered = _log_gamma_ratio(above, jnp.append(tallies + 0.5, _CLUSTERS / 2))
    return _mixture(geometric, jnp.where(sizes.max() <= _CLUSTERS, clustered, jnp.inf))


def _subset_nats(chosen: jax.Array, total: jax.Array | int) -> jax.Array:
    """One subset, when its size is uniform and so is the subset given its size."""
    return _beta_nats(as_float(chosen), as_float(total - chosen))


def _beta_nats(ones: jax.Array, zeros: jax.Array) -> jax.Array:
    """−ln B(ones + 1, zeros + 1)."""
    return _log_gamma_ratio(jnp.stack([ones + zeros + 2, 1]), jnp.stack([ones + 1, zeros + 1]))


def _log_gamma_ratio(above: jax.Array, below: jax.Array) -> jax.Array:
    """Σ ln Γ(above) − Σ ln Γ(below), raised by more than rounding can have lowered it."""
    terms = gammaln(jnp.stack([above, below]))
    return (terms[0] - terms[1]).sum() + 16 * epsilon() * (jnp.abs(terms) + 16).sum()


def _mixture(first: jax.Array, second: jax.Array) -> jax.Array:
    return math.log(2) - jnp.logaddexp(-first, -second)
