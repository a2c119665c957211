"""Arithmetic that rounds upwards, so that a computed bound is never below its exact value.

An "ulp" here is a relative step of the float type's epsilon, which is twice the error of one
rounding. Magnitudes under 1e-30 are out of scope, as XLA flushes subnormal numbers to zero.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from boundjax._numerics.compiling import compiled

_BLOCK = 16
# In any order, a block's sum takes 15 roundings; the cast to float and the push take one each.
_BLOCK_ULPS = 9


def as_float(value: ArrayLike) -> jax.Array:
    """`value` in JAX's default float type, which is float32 unless the user has enabled x64."""
    return jnp.asarray(value, dtype=float)


def epsilon() -> float:
    """The gap between 1 and the next number of the default float type."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _push(value: jax.Array, ulps: int) -> jax.Array:
    step = ulps * epsilon()
    return value * jnp.where(value < 0, 1 - step, 1 + step)


@_push.defjvp
def _push_jvp(ulps: int, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return _push(primals[0], ulps), tangents[0]


@jax.custom_jvp
def with_gradient_of(value: jax.Array, smooth: jax.Array) -> jax.Array:
    """`value`, differentiated as if it were `smooth`, whose own value is never computed."""
    return value


@with_gradient_of.defjvp
def _with_gradient_of_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return with_gradient_of(*primals), tangents[1]


@compiled("ulps")
def round_up(value: ArrayLike, ulps: int = 8) -> jax.Array:
    """Raise a computed number slightly, to make up for rounding errors that may have lowered it.

    Args:
        value: The result of a computation in floating point. Zero and infinities stay as they are.
        ulps: How many steps of ε to add. Each covers about two roundings, if nothing cancelled.

    Returns:
        `value + ulps · ε · |value|`, where ε is the float type's epsilon. Its gradient is 1.

    >>> float(bj.bounds.round_up(0.7)) > 0.7 > float(jnp.float32(0.7))
    True
    """
    return _push(as_float(value), ulps)


def round_down(value: ArrayLike, ulps: int = 8) -> jax.Array:
    """The mirror image of `round_up`."""
    return round_up(value, -ulps)


def upper_total(*terms: ArrayLike) -> jax.Array:
    """The sum of a few short formulas, each rounded up first, so that they may cancel."""
    return functools.reduce(jnp.add, (round_up(term) for term in terms))


@compiled()
def log_inverse(probability: ArrayLike) -> jax.Array:
    """An upper bound on ln(1/probability), even if the cast to float32 rounded it up."""
    probability = as_float(probability)
    is_zero = probability <= 0
    value = round_up(-jnp.log(jnp.where(is_zero, 1, probability)), 4)
    return jnp.where(is_zero, jnp.inf, value + jnp.where(probability < 1, epsilon(), 0))


@compiled()
def root(value: ArrayLike) -> jax.Array:
    """The square root, with a gradient of zero, and not NaN, at zero and at infinity."""
    value = as_float(value)
    at_edge = (value == 0) | (value == jnp.inf)
    edge = jax.lax.stop_gradient(jnp.abs(value))
    return jnp.where(at_edge, edge, jnp.sqrt(jnp.where(at_edge, 1, value)))


def upper_sum(values: jax.Array) -> jax.Array:
    """An upper bound on the sum over the last axis, whatever order XLA adds in.

    The values are summed in a tree of blocks. Each level raises its inputs by more than a block's
    sum can lose, which also stops the compiler from merging the levels into one long sum.
    """
    *batch, length = values.shape
    while True:
        width = min(length, _BLOCK)
        length = -(-length // width)
        padding = [(0, 0)] * len(batch) + [(0, length * width - values.shape[-1])]
        blocks = jnp.pad(round_up(values, _BLOCK_ULPS), padding).reshape(*batch, length, width)
        values = blocks.sum(-1)
        if length == 1:
            return values[..., 0]


def sum_error(length: int) -> float:
    """The largest excess of `upper_sum` over `length` values, relative to their absolute sum."""
    levels = max(1, math.ceil(math.log(length, _BLOCK) + 1e-9))
    return 2 * _BLOCK_ULPS * levels * epsilon()


def lower_shares(weights: jax.Array, usable: jax.Array) -> tuple[jax.Array, float]:
    """ρ and a slack, such that each weight's exact share of the total is in [ρ, (1 + slack) ρ].

    The total is over the last axis. Where the weights are not `usable`, they stay as they are.
    """
    total = jnp.where(usable, round_up(upper_sum(weights), 2), 1)
    return weights / total[..., None], sum_error(weights.shape[-1]) + 4 * epsilon()


@compiled("axis")
def upper_mean(values: ArrayLike, axis: int = -1) -> jax.Array:
    """Average losses so that rounding cannot make the result too low.

    It is too high by at most about 1e-5 of the mean magnitude, for up to 10⁸ values in float32.

    Args:
        values: Numbers, or booleans, which are counted exactly.
        axis: The axis to average over; it holds fewer than 2³¹ values.

    Returns:
        A mean that is never below the exact mean, nor above the largest value.

    >>> 0.07 <= float(bj.bounds.upper_mean(jnp.arange(100) < 7)) < 0.0700001
    True
    """
    values = jnp.moveaxis(jnp.asarray(values), axis, -1)
    return upper_mean_of_first(values, check_length("values", values.shape[-1]))


def upper_mean_of_first(values: jax.Array, count: int | jax.Array) -> jax.Array:
    """`upper_mean` of the first `count` values on the last axis. The rest are padding."""
    real = (
        values
        if isinstance(count, int) and count == values.shape[-1]
        else values * (jnp.arange(values.shape[-1]) < count)
    )
    if values.dtype == bool:
        return jnp.minimum(round_up(as_float(real.sum(-1, dtype=jnp.int32)) / count, 3), 1)
    mean = round_up(upper_sum(as_float(real)) / count, 3)
    return with_gradient_of(jnp.minimum(mean, as_float(values).max(-1)), mean)


def check_length(name: str, n: int) -> int:
    """Refuse an axis that is empty, or too long to count in int32."""
    if not 0 < n < 2**31:
        raise ValueError(f"`{name}` has {n} rows. Pass at least one, and fewer than 2**31.")
    return n


def to_unit(loss: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """Map a loss in [low, high] to [0, 1], rounding up."""
    unit = round_up((loss - low) / (high - low), 3)
    return with_gradient_of(jnp.clip(unit, 0, 1), unit)


def from_unit(unit: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """Map a risk in [0, 1] back to [low, high], rounding up."""
    loss = round_up(low, 2) + round_up((high - low) * unit, 3)
    return with_gradient_of(jnp.minimum(loss, high), loss)


def per_row(nats: jax.Array, n: ArrayLike) -> jax.Array:
    """nats / n rounded up, with a gradient of zero, and not NaN, where `nats` is infinite."""
    endless = nats == jnp.inf
    return jnp.where(endless, jnp.inf, round_up(jnp.where(endless, 0, nats) / n, 4))


def safe_sqrt(value: jax.Array) -> jax.Array:
    """The root of the positive part, with gradient zero at zero. NaN stays NaN."""
    vanishes = value <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, value)))


def exp_remainder(t: jax.Array) -> jax.Array:
    """eᵗ − 1 − t, by its series near 0, where the subtraction would lose every digit."""
    near = abs(t) < 0.5
    small = jnp.where(near, t, 0)
    last_power = 9 if epsilon() > 1e-10 else 16
    coefficients = [1 / math.factorial(power) for power in range(last_power, 1, -1)]
    series = functools.reduce(lambda total, term: total * small + term, coefficients, 0 * small)
    return jnp.where(near, small**2 * series, jnp.expm1(t) - t)


def stored_as(weights: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Round weights to a type. XLA may skip a bare cast, and so score a model that nobody gets."""
    rounded = weights.astype(dtype)
    return rounded if rounded.dtype == weights.dtype else jax.lax.optimization_barrier(rounded)
