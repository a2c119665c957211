import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boundjax as bj
from boundjax._numerics import factors


def test_batched_solves_and_their_gradients_are_those_of_jax():
    rng = np.random.default_rng(0)
    roots, right = rng.normal(size=(3, 5, 8)), rng.normal(size=(3, 5, 2))

    def by_factors(matrix, right):
        factor = factors.cholesky(matrix)
        return factors.solve_lower(factor, factors.solve_lower(factor, right), transposed=True)

    def total(solve, roots, right):
        return jnp.sin(jax.vmap(solve)(roots @ roots.mT, right)).sum()

    measure = jax.jit(jax.value_and_grad(total, (1, 2)), static_argnums=0)
    ours, theirs = (
        jax.tree.leaves(measure(f, roots, right)) for f in (by_factors, jnp.linalg.solve)
    )
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.skipif(not factors.BATCHES_DEADLOCK, reason="This jaxlib takes batches safely.")
def test_lapack_is_never_handed_a_batch():
    x = np.random.default_rng(0).normal(size=(2, 2, 40, 3))

    def bounds(x):
        ridges = [bj.KernelRidge(1.0, 1.0, centres=centres) for centres in (4, 40)]
        family = [bj.Ridge(1.0), bj.Kernel(1.0, 1.0), *ridges]
        values = bj.select(family, (x, x[:, 0]), loss=bj.losses.Squared())
        return values.bound + bj.select([bj.Logistic(1.0)], (x, x[:, 0] > 0), labels=2).bound

    text = jax.jit(jax.vmap(jax.vmap(bounds))).trace(x).lower(lowering_platforms=("cpu",)).as_text()
    calls = re.findall(r"@lapack_s(\w+)_ffi.*?: \(tensor<([\dx]+)xf32>", text)
    assert {name for name, _ in calls} == {"gesdd", "potrf", "trsm"}
    assert all(shape.count("x") == 1 for _, shape in calls)
