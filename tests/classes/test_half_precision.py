"""Half-precision weights train as float32 does, and are certified as they are stored."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boundjax as bj
from boundjax._numerics.rounding import stored_as
from boundjax.losses import ZeroOne

HALVES = pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
X = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
Y = X[:, 0] > X[:, 1]


def line(dtype, **options):
    def apply(w, x):
        assert w.dtype == dtype
        return x @ w

    return bj.Parametric(lambda key, x: jnp.array([-1, 1], dtype), apply, **options)


@HALVES
def test_steps_below_the_spacing_of_the_weights_add_up(dtype):
    half, full = (
        line(each, learning_rate=2e-4).fit((X, Y), loss=ZeroOne(), key=jax.random.key(0))
        for each in (dtype, jnp.float32)
    )
    assert half.dtype == dtype and full[0] > -0.7
    np.testing.assert_allclose(half.astype(float), full, atol=0.005)


@HALVES
def test_the_compiler_cannot_skip_the_rounding(dtype):
    rounded = jax.jit(lambda w: stored_as(w, dtype).astype(float) - 1)(jnp.full(3, 1 + 2.0**-14))
    assert not rounded.any()


@pytest.mark.parametrize(
    ("wrap", "method"),
    [(None, bj.Holdout()), (None, bj.Occam()), (None, bj.Gibbs()), (bj.Centred, bj.Gibbs())],
    ids=["Holdout", "Occam", "Gibbs", "Centred"],
)
def test_the_certified_model_is_the_one_that_predicts(wrap, method, brief_search):
    member = line(jnp.bfloat16, steps=3000, sampler="gaussian")
    result = bj.select([wrap(member) if wrap else member], (X, Y), method=method, loss=ZeroOne())
    rows = np.asarray(result.certifying_rows)
    wrong = (X @ np.asarray(result.params, np.float32) > 0) != Y
    assert result.params.dtype == jnp.bfloat16 and result.bound < 0.2
    assert result.certificate.empirical == pytest.approx(wrong[rows].mean(), abs=1e-5)
