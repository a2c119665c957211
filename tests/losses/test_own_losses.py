"""A class trains on the loss that it is given, or the result says that it did not."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

import boundjax as bj
from boundjax.losses import Bounded, Pinball

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(1000, 1))
Y = 500 + 20 * X[:, 0] + 10 * RNG.exponential(size=1000)


def pinball(outputs, y):
    return jnp.maximum(0.9 * (y - outputs), 0.1 * (outputs - y))


def capped(outputs, y):
    return jnp.minimum(pinball(outputs, y), 20)


def test_pinball_is_scikit_learns_and_keeps_its_claims():
    loss, guesses = Pinball(0.9, 480.0, 700.0), RNG.uniform(480, 700, 1000)
    assert loss(guesses, Y).mean() == pytest.approx(
        mean_pinball_loss(Y, guesses, alpha=0.9), rel=1e-4
    )
    assert loss(jnp.array([0.0]), jnp.array([1e9]))[0] == loss.range[1] == pytest.approx(198)
    assert loss.lipschitz(1) == pytest.approx(0.9)
    with pytest.raises(ValueError, match="quantile must lie"):
        bj.select([bj.Ridge(1.0)], (X, Y), loss=Pinball(90))


@pytest.mark.parametrize(
    "loss",
    [Pinball(0.9), Bounded(capped, 0, 20, surrogate=pinball, predicts="values")],
    ids=["Pinball", "Bounded"],
)
def test_classes_learn_the_quantile(loss):
    family = [
        bj.Ridge(1e-3),
        bj.MLP((4,), steps=500),
        *[bj.Histogram(4)] * isinstance(loss, Pinball),
    ]
    result = bj.select(family, (X, Y), loss=loss)
    best = QuantileRegressor(quantile=0.9, alpha=0).fit(X, Y).predict(X)
    for name in result.names:
        found = mean_pinball_loss(Y, result[name].predict(X), alpha=0.9)
        assert found < 1.05 * mean_pinball_loss(Y, best, alpha=0.9), name
    assert not result.notes


def test_the_result_says_which_class_trained_on_something_else():
    family = {"kernel": bj.Kernel(1.0, 1.0, centres=4, steps=2)}
    result = bj.select(family, (X, Y), loss=Bounded(capped, 0, 20, predicts="values"))
    assert result.loss.labels is None
    assert "kernel was trained on the squared error, and not on Bounded." in str(result)


def test_the_result_says_when_a_loss_has_no_slope():
    network = bj.Parametric(lambda key, x: jnp.zeros(1), lambda w, x: x @ w, steps=2)
    (note,) = bj.select([network], (X, Y), loss=Bounded(capped, 0, 20)).notes
    assert "may not have trained" in note
