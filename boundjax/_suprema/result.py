"""The result of a Monte Carlo estimate, and the rounding analysis that all estimates share."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.pytrees import PyTree, Scalar

# The relative error of one float32 operation. Work in float64 only does better.
UNIT_ROUNDOFF = 2.0**-24


def accumulated(operations: int | jax.Array) -> Scalar:
    """Bound a sum's error, as a share of Σ |terms|, given the most roundings that a term meets."""
    if isinstance(operations, jax.Array):
        return jnp.expm1(operations * UNIT_ROUNDOFF)
    return math.expm1(min(operations * UNIT_ROUNDOFF, 64.0))


def all_finite(tree: PyTree) -> jax.Array:
    """Whether no leaf holds a NaN or an infinity."""
    leaves = [leaf for leaf in jax.tree.leaves(tree) if is_real(leaf)]
    return jnp.array([everywhere(jnp.isfinite(leaf)) for leaf in leaves], bool).all()


def everywhere(condition: jax.Array) -> jax.Array:
    """`condition.all()`, but as a reduction of two operands, which XLA runs with no scratch."""
    count = jnp.atleast_1d(condition).astype(jnp.int32)
    one = np.int32(1)
    both = jax.lax.reduce(
        (count, 1 - count),
        (one, np.int32(0)),
        lambda a, b: (a[0] & b[0], a[1] | b[1]),
        (count.ndim - 1,),
    )
    return (both[0] > both[1]).all()


def is_real(leaf: PyTree) -> bool:
    """Whether a leaf has a floating-point type."""
    return jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)


def as_real(values: jax.Array) -> jax.Array:
    """Convert to float32, unless the values are float64 already."""
    return values if values.dtype == jnp.float64 else values.astype(jnp.float32)


def conclude(
    suprema: jax.Array,
    error: Scalar = 0.0,
    *,
    valid: jax.Array | bool = True,
    kind: str = "exact",
) -> Complexity:
    """Wrap suprema whose signed sums are off by at most `error`, which may vary with the draw.

    Adds the rounding of their last scaling and of their mean. Whatever is not `valid`, or not
    finite, becomes infinite: unlike NaN, that loses every comparison with a real bound.
    """
    sizes, error = jax.lax.stop_gradient((jnp.abs(suprema), jnp.mean(error)))
    draws = suprema.shape[-1]
    rounding = error + accumulated(draws + 8) * sizes.mean(axis=-1).max()
    # The bound is itself rounded, and hardware may flush the least numbers to zero.
    rounding = rounding * (1.01 + accumulated(draws)) + 4 * np.finfo(np.float32).tiny
    valid &= jnp.isfinite(rounding)
    return Complexity(jnp.where(valid, suprema, jnp.inf), kind, jnp.where(valid, rounding, jnp.inf))
