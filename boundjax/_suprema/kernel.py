"""Suprema over a kernel's ball, radius √(σᵀKσ) / n, from blocks of K on and above its diagonal."""

import math

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk, fold_blocks, take
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.resources import Resources
from boundjax._numerics.rounding import safe_sqrt
from boundjax._suprema.driver import check_request, map_groups, sharded_jit, spread
from boundjax._suprema.products import RealSums
from boundjax._suprema.result import accumulated, all_finite, as_real, conclude
from boundjax._suprema.words import WORD, seed_of, sign_words, unpack_signs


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
    size = even_chunk(
        n, min(4096 if resources._wide else 512, math.isqrt(resources.memory // (2 * entry_bytes)))
    )
    blocks = math.ceil(n / size)

    def work(groups: jax.Array, shared: tuple) -> tuple[jax.Array, jax.Array]:
        seed, kernel, x = shared
        dtype = as_real(kernel(x[:1], x[:1])).dtype
        real = RealSums.of(dtype, resources)

        def of_groups(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
            def words(start: jax.Array) -> jax.Array:
                return sign_words(seed, start + jnp.arange(size), groups)

            def add_strip(state: tuple, top: jax.Array, fresh_rows: jax.Array) -> tuple:
                def add_block(strip: tuple, left: jax.Array, fresh: jax.Array) -> tuple:
                    def added() -> tuple:
                        gram = as_real(kernel(take(x, top, size), take(x, left, size)))
                        gram = jnp.where(left == top, gram, 2 * gram)
                        gram = jnp.where(fresh_rows[:, None] & fresh, gram, 0)
                        sums = real.product(gram, words(left))
                        return strip[0] + sums, strip[1] + real.masses(gram).sum()

                    return jax.lax.cond(left >= top, added, lambda: strip)

                empty = jnp.zeros((size, WORD * len(groups)), dtype), jnp.zeros((), dtype)
                sums, mass = fold_blocks(add_block, empty, n, size)
                error = real.error(size, blocks) * mass
                error += accumulated(size + blocks) * jnp.abs(sums).sum(axis=0)
                square = (sums * unpack_signs(words(top), dtype)).sum(axis=0)
                return state[0] + square, state[1] + jax.lax.stop_gradient(error)

            zeros = jnp.zeros(WORD * len(groups), dtype)
            return fold_blocks(add_strip, (zeros, zeros), n, size)

        return map_groups(
            of_groups,
            groups,
            min(4096 if resources._wide else 2048, resources.memory // (64 * size)),
        )

    squares, error = spread(work, (seed_of(key), kernel, x), draws=draws, resources=resources)
    roots = safe_sqrt(squares)
    error = safe_sqrt(squares + error) * (1 + accumulated(4)) - roots
    valid = all_finite(x) & (radius >= 0)
    return conclude(radius * (roots / n), radius * (error / n), valid=valid)
