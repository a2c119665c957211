"""Suprema of linear scores over a norm ball: the dual norm of Σ σ_i x_i."""

import math

import jax
import jax.numpy as jnp

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.resources import Resources
from boundjax._numerics.rounding import safe_sqrt
from boundjax._suprema import products
from boundjax._suprema.driver import (
    Rows,
    check_request,
    map_groups,
    prefers_wide_steps,
    sharded_jit,
    spread,
    take,
)
from boundjax._suprema.result import accumulated, as_real, conclude
from boundjax._suprema.words import WORD, seed_of, sign_words


def check_norm(norm: float) -> None:
    """Raise unless `norm` names a ball whose dual norm is known."""
    if isinstance(norm, jax.core.Tracer) or norm not in (1, 2, math.inf):
        raise ValueError(f"norm must be 1, 2 or math.inf (static under jit), but is {norm!r}.")


@compiled("norm")
def dual_norm(vectors: jax.Array, norm: float) -> jax.Array:
    """sup of w·v over ‖w‖ ≤ 1, along the first axis. Its gradient at zero is zero."""
    sizes = vectors * jnp.sign(vectors)
    if norm == math.inf:
        return sizes.sum(axis=0)
    if norm == 1:
        return sizes.max(axis=0)
    # Scaled, so that the squares neither overflow nor vanish.
    scale = jax.lax.stop_gradient(sizes.max(axis=0))
    # XLA multiplies by the reciprocal, which must not be subnormal.
    scale = jnp.where(scale > 0, jnp.minimum(scale, jnp.finfo(scale.dtype).max / 16), 1)
    return scale * safe_sqrt(jnp.square(vectors / scale).sum(axis=0))


@compiled("n", "features")
def scaled_norms(
    norms: jax.Array, error: jax.Array, radius: Scalar, n: int, features: int
) -> Complexity:
    """The suprema, from the dual norms of the signed sums and of the sums' errors."""
    error += accumulated(features + 4) * norms
    return conclude(radius * (norms / n), radius * (error / n), valid=jnp.asarray(radius) >= 0)


@sharded_jit("norm")
def linear_suprema(
    x: jax.Array, radius: Scalar, norm: float, *, draws: int, key: jax.Array, resources: Resources
) -> Complexity:
    """sup over ‖w‖ ≤ radius of Σ σ_i w·x_i / n."""
    n, features = x.shape
    check_request(n, draws, resources)
    check_norm(norm)

    def work(groups: jax.Array, seed: jax.Array, x: jax.Array, rows: Rows) -> tuple:
        entries = resources.memory // 64
        most_rows = min(products.real_block_rows(n), entries // max(features, WORD))
        depth = even_chunk(rows.count, most_rows)
        most_draws = min(1024, entries // max(features, depth))
        # A wide step is a stack of matmuls, so that none sums more rows, and rounds worse.
        entry_bytes = (8 * depth + 32 * features) * max(most_draws, WORD) + 32 * depth * features
        most_stacked = resources.memory // entry_bytes if prefers_wide_steps() else 1
        stacked = even_chunk(rows.count // depth, most_stacked)
        size = stacked * depth

        def of_groups(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
            def term(start: jax.Array, numbers: jax.Array, counted: jax.Array) -> tuple:
                block = jnp.where(counted[:, None], as_real(take(x, start, size)), 0)
                words = sign_words(seed, numbers, groups)
                if stacked == 1:
                    sums = products.real_product(block.T, words)
                else:
                    stacks = (part.reshape(stacked, depth, -1) for part in (block, words))
                    sums = jax.vmap(lambda b, w: products.real_product(b.T, w))(*stacks).sum(axis=0)
                return sums, jnp.abs(jax.lax.stop_gradient(block)).sum(axis=0)

            sums, masses = rows.sum(term, size)
            mass = jnp.where(jnp.isfinite(masses).all(), dual_norm(masses, norm), jnp.inf)
            error = mass * products.real_error(depth, stacked + rows.additions(size))
            return dual_norm(sums, norm), jnp.full(sums.shape[1], error)

        return map_groups(of_groups, groups, most_draws)

    norms, error = spread(work, seed_of(key), x, draws=draws, resources=resources)
    return scaled_norms(norms, error, radius, n, features)
