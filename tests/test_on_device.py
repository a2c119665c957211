"""What a GPU's arithmetic could break, checked against float64 on whichever device JAX has.

The features are 1000 ± 1. TF32 keeps 11 bits, and so would round them to steps of a half.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import boundjax as bj

ROWS = 2000
X = (1000 + np.random.default_rng(0).normal(size=(ROWS, 16))).astype(np.float32)
Y = X[:, 0] > X[:, 1]
WEIGHTS = np.zeros((8, 16), np.float32)
WEIGHTS[:, 0], WEIGHTS[np.arange(8), np.arange(1, 9)] = 1, -1


def errors_in_float64(weights):
    return np.mean((X.astype(float) @ np.asarray(weights, float) > 0) != Y)


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM(), bj.Gibbs()], ids=str)
def test_each_method_certifies_and_predicts_at_full_precision(method):
    family = [bj.Finite(lambda weights, x: x @ weights, WEIGHTS)]
    data = bj.Split((X[:500] + 1, Y[:500]), (X, Y))
    result = bj.select(family, data, method=method, loss=bj.losses.ZeroOne())
    assert errors_in_float64(WEIGHTS[0]) == 0
    assert result.certificate.empirical < 1e-3
    assert np.mean(result.predict(X) != Y) < 1e-3
    assert result.bound < 0.15


def test_a_training_loop_ends_with_a_true_certificate():
    x, model_class, optimizer = X - 1000, bj.Logistic(1.0), optax.adam(0.05)

    @jax.jit
    def step(params, state):
        gradient = jax.grad(bj.objective, argnums=1)(
            model_class, params, (x, Y), complexity="description", labels=2
        )
        update, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, update), state

    params = {"weights": jnp.zeros(16), "intercept": jnp.zeros(())}
    state = optimizer.init(params)
    for _ in range(200):
        params, state = step(params, state)
    result = bj.compress(model_class, params, (x, Y))
    fresh = np.random.default_rng(1).normal(size=(100_000, 16)).astype(np.float32)
    assert np.mean(result.predict(fresh) != (fresh[:, 0] > fresh[:, 1])) <= result.bound < 0.1
