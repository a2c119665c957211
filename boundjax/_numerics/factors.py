"""Matrix factorisations and solves that are safe under `vmap`.

Before 0.11.2, jaxlib's LAPACK calls hand a batch to the thread pool that they run on, and wait. If
every core is in such a call, they deadlock. On those versions we pass one matrix at a time.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from boundjax._numerics.pytrees import T
from boundjax._numerics.settings import standard_promotion

BATCHES_DEADLOCK = jax.__version_info__ < (0, 11, 2)


def _one_at_a_time(function: Callable[..., T], **options: object) -> Callable[..., T]:
    def call(*arrays: jax.Array) -> T:
        return function(*arrays, **options)

    return jax.custom_batching.sequential_vmap(call) if BATCHES_DEADLOCK else call


def constant_svd(matrix: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The thin SVD, through which no gradient passes."""
    return _one_at_a_time(jnp.linalg.svd, full_matrices=False)(jax.lax.stop_gradient(matrix))


def solve_lower(factor: jax.Array, right: jax.Array, *, transposed: bool = False) -> jax.Array:
    """The x with `factor @ x = right`, or `factor.T @ x = right`, for a lower-triangular factor."""

    def solve(trans: int, _: object, values: jax.Array) -> jax.Array:
        return _one_at_a_time(solve_triangular, lower=True, trans=trans)(factor, values)

    return jax.lax.custom_linear_solve(
        lambda x: jnp.matmul(factor.T if transposed else factor, x, precision="highest"),
        right,
        functools.partial(solve, int(transposed)),
        functools.partial(solve, int(not transposed)),
    )


@jax.custom_jvp
def cholesky(matrix: jax.Array) -> jax.Array:
    """The lower-triangular factor of a symmetric matrix."""
    return _one_at_a_time(jax.lax.linalg.cholesky, symmetrize_input=False)(matrix)


@cholesky.defjvp
@standard_promotion()
def _cholesky_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    factor = cholesky(*primals)
    whitened = solve_lower(factor, solve_lower(factor, *tangents).T)
    lower_half = jnp.tril(whitened) - jnp.diag(jnp.diag(whitened)) / 2
    return factor, jnp.matmul(factor, lower_half, precision="highest")
