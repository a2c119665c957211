"""Suprema of linear scores over a norm ball: the dual norm of Σ σ_i x_i."""

import math

import jax
import jax.numpy as jnp

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk, take
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.resources import Resources
from boundjax._numerics.rounding import safe_sqrt
from boundjax._suprema.driver import Rows, check_request, sharded_jit, spread
from boundjax._suprema.result import accumulated, as_real, conclude, is_real
from boundjax._suprema.sums import Plan, one_pass_plan, short_block, signed_sums
from boundjax._suprema.words import WORD, Signs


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

    def work(groups: jax.Array, signs: Signs, x: jax.Array, rows: Rows) -> tuple:
        entries = resources.memory // 64
        size = even_chunk(
            rows.count, min(short_block(n, resources), entries // max(features, WORD))
        )
        most_draws = min(4096 if resources._wide else 1024, entries // max(features, size))
        is_stored = is_real(x) and x.dtype.itemsize >= 4
        plan = one_pass_plan(
            signs, groups, (rows.count, features), resources, break_even=20, is_stored=is_stored
        )
        plan = plan or Plan(features, size, most_draws)

        def of_groups(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
            sums_of, error = signed_sums(plan, signs, groups, rows)
            sums, masses = sums_of(lambda start, size: as_real(take(x, start, size)))
            mass = jnp.where(jnp.isfinite(masses).all(), dual_norm(masses, norm), jnp.inf)
            return dual_norm(sums, norm), jnp.full(sums.shape[1], mass * error)

        return plan.map(of_groups, groups)

    signs = Signs.of(key, n, draws, resources)
    norms, error = spread(work, signs, x, in_runs=True, draws=draws, resources=resources)
    return scaled_norms(norms, error, radius, n, features)
