"""Suprema over a kernel's ball, radius √(σᵀKσ) / n, from half the blocks of K.

K is symmetric. So the rows are cut into an odd number of strips, which are laid round a circle, and
each strip meets only itself and the half of the others that follow it.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import fold_blocks
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.resources import Resources
from boundjax._numerics.rounding import safe_sqrt
from boundjax._suprema.driver import Rows, check_request, sharded_jit, spread
from boundjax._suprema.result import accumulated, all_finite, as_real, conclude
from boundjax._suprema.sums import Plan, one_pass_plan, signed_sums
from boundjax._suprema.words import WORD, Signs, unpack_signs

# On a CPU, the tables for this many rows of K stay in the cache.
_STRIP = 64


def _strips(n: int, most: int) -> tuple[int, int, int]:
    """The number of strips, their width of at most `most` rows, and the rows that each meets."""
    count = math.ceil(n / most) | 1
    width = math.ceil(n / count)
    width = width if count == 1 else min(most, width + -width % 16)
    return count, width, (count + 1) // 2 * width


@sharded_jit()
def kernel_suprema(
    kernel: Partial,
    x: jax.Array,
    radius: Scalar,
    *,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> Complexity:
    """sup of Σ σ_i f(x_i) / n over the ball of a symmetric `kernel(a, b) -> [len(a), len(b)]`.

    `rounding` takes the Gram matrix as the kernel computes it.
    """
    n = len(x)
    check_request(n, draws, resources)
    # A kernel may well make every difference of two rows before it sums over the features.
    entry_bytes = 64 + 8 * math.prod(x.shape[1:])
    side = max(
        1, min(4096 if resources._wide else 512, math.isqrt(resources.memory // (2 * entry_bytes)))
    )

    def work(groups: jax.Array, shared: tuple) -> tuple[jax.Array, jax.Array]:
        signs, kernel, x = shared
        dtype = as_real(kernel(x[:1], x[:1])).dtype
        strips, width, reach = _strips(n, side if resources._wide else min(side, _STRIP))
        plan = one_pass_plan(
            signs,
            groups,
            (reach, strips * width),
            resources,
            break_even=24,
            strip=width,
            entry_bytes=entry_bytes,
        )
        if plan is None:
            strips, width, reach = _strips(n, side)
            most_draws = min(4096 if resources._wide else 2048, resources.memory // (64 * width))
            plan = Plan(width, width, most_draws)
        elif not resources._wide:
            # In a loop, XLA lays out the strip's features once, and the kernel then vectorises.
            plan = dataclasses.replace(plan, rows=min(plan.rows, math.ceil(reach / 2)))

        def of_groups(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
            def add_strip(state: tuple, top: jax.Array, _: jax.Array) -> tuple:
                rows, own = Rows(reach, top, n, period=strips * width), top + jnp.arange(width)

                def block(start: jax.Array, size: int) -> jax.Array:
                    others = rows.numbers(start, size)
                    gram = as_real(kernel(*(x.at[at].get(mode="clip") for at in (others, own))))
                    is_own = start + jnp.arange(size)[:, None] < width
                    return jnp.where(own < n, jnp.where(is_own, gram, 2 * gram), 0)

                sums_of, error = signed_sums(plan, signs, groups, rows)
                sums, masses = sums_of(block)
                error = error * masses.sum() + accumulated(width + strips) * jnp.abs(sums).sum(
                    axis=0
                )
                square = (sums * unpack_signs(signs.words(own, groups), dtype)).sum(axis=0)
                return state[0] + square, state[1] + jax.lax.stop_gradient(error)

            zeros = jnp.zeros(WORD * len(groups), dtype)
            return fold_blocks(add_strip, (zeros, zeros), strips * width, width)

        return plan.map(of_groups, groups)

    shared = Signs.of(key, n, draws, resources), kernel, x
    squares, error = spread(work, shared, in_runs=True, draws=draws, resources=resources)
    roots = safe_sqrt(squares)
    error = safe_sqrt(squares + error) * (1 + accumulated(4)) - roots
    valid = all_finite(x) & (radius >= 0)
    return conclude(radius * (roots / n), radius * (error / n), valid=valid)
