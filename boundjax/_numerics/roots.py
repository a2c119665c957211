"""Finding the risk at which a test starts to reject, by bisection, and differentiating it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from boundjax._numerics.pytrees import unfolded
from boundjax._numerics.rounding import round_up
from boundjax._numerics.settings import prefers_wide_steps, refuse_tpu, standard_promotion

# The tests are written so that each rounding moves the root by about an ulp of the root.
_ROOT_ULPS = 16
_BITS_AT_ONCE = 5


def bisect(rejects: Callable[[jax.Array], jax.Array], start: jax.Array) -> jax.Array:
    """The least float in (start, 1] that is rejected, or 1, for a test that is monotone in it.

    Positive floats sort as their bit patterns do, so halving those finds a root of any magnitude
    to the last bit. A test that meets NaN must answer False, which moves the result up.
    """
    refuse_tpu()
    bits = jnp.finfo(start.dtype).bits
    integer = jnp.dtype(f"int{bits}")

    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        below, above = bracket
        middle = (below + above + 1) >> 1
        rejected = rejects(jax.lax.bitcast_convert_type(middle, start.dtype))
        return jnp.where(rejected, below, middle), jnp.where(rejected, middle, above)

    def narrow(below: jax.Array, above: jax.Array) -> tuple[jax.Array, jax.Array]:
        # A GPU tests many points at once in the time that it takes to test one.
        step = (above - below + 2**_BITS_AT_ONCE - 1) >> _BITS_AT_ONCE
        counts = jnp.arange(1, 2**_BITS_AT_ONCE, dtype=integer).reshape(-1, *[1] * start.ndim)
        points = jnp.minimum(below + counts * step, above)
        rejected = jax.vmap(rejects)(jax.lax.bitcast_convert_type(points, start.dtype))
        above = jnp.where(rejected, points, above).min(axis=0)
        return jnp.maximum(below, above - step), above

    below = jax.lax.bitcast_convert_type(unfolded(start), integer)
    above = jax.lax.bitcast_convert_type(jnp.ones_like(start), integer)
    if prefers_wide_steps():
        for _ in range(-(-(bits - 2) // _BITS_AT_ONCE)):
            below, above = narrow(below, above)
    else:
        _, above = jax.lax.fori_loop(0, bits - 2, halve, (below, above))
    return jax.lax.bitcast_convert_type(above, start.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def solve(excess: Callable[..., jax.Array], *args: jax.Array) -> jax.Array:
    """The scalar risk in (0, 1] where the increasing `excess(risk, *args)` turns positive."""
    return bisect(lambda risk: excess(risk, *args) > 0, jnp.full((), 1e-18, args[0].dtype))


@solve.defjvp
@standard_promotion()
def _solve_jvp(
    excess: Callable[..., jax.Array], args: tuple, tangents: tuple
) -> tuple[jax.Array, jax.Array]:
    # The implicit function theorem. Where the root is pinned at 1, nothing moves it.
    risk = solve(excess, *args)
    slope, partials = jax.grad(lambda r, a: excess(r, *a), argnums=(0, 1))(risk, args)
    tangent = jnp.zeros_like(risk)
    for partial, change in zip(partials, tangents, strict=True):
        rate = -partial / slope
        tangent += jnp.sum(jnp.where((risk < 1) & jnp.isfinite(rate), rate, 0) * change)
    return risk, tangent


def outward(risk: jax.Array, valid: jax.Array | bool = True) -> jax.Array:
    """Raise a root by more than rounding can have lowered it. Return 1 where invalid."""
    raised = round_up(risk, _ROOT_ULPS)
    # A program can also reach a TPU through its arrays or an export, where nothing can raise.
    accurate = jax.lax.platform_dependent(tpu=lambda: False, default=lambda: True)
    return jnp.where(valid & accurate & (raised < 1), raised, 1)
