import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import brier_score_loss, log_loss

from boundjax import priors
from boundjax.losses import (
    Absolute,
    Bounded,
    Brier,
    ClippedCrossEntropy,
    Ramp,
    Squared,
    ZeroOne,
)

rng = np.random.default_rng(0)
ON_SCORES = [Ramp(0.5), Brier(), ClippedCrossEntropy(0.01)]


def test_values_agree_with_scikit_learn():
    scores, y = rng.normal(size=(50, 3)), rng.integers(0, 3, 50)
    assert Brier()(scores, y).mean() == pytest.approx(brier_score_loss(y, softmax(scores, 1)), 1e-5)
    assert ClippedCrossEntropy(1e-9)(scores, y).mean() == pytest.approx(
        log_loss(y, softmax(scores, 1)), 1e-5
    )
    score, y = scores[:, 0], y % 2
    assert Brier()(score, y).mean() == pytest.approx(brier_score_loss(y, expit(score)), 1e-5)


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("loss", ON_SCORES, ids=repr)
def test_range_and_lipschitz_constant_hold_and_are_not_far_off(loss, width):
    scores = jnp.asarray(rng.normal(size=(4000, width)) * rng.choice([0.3, 3, 100], (4000, 1)))
    y = rng.integers(0, max(width, 2), 4000)
    values = loss(scores, y)
    assert loss.range[0] <= values.min() and values.max() <= loss.range[1]
    steepest = jnp.linalg.norm(jax.grad(lambda s: loss(s, y).sum())(scores), axis=1).max()
    assert 0.5 * loss.lipschitz(width) <= steepest <= loss.lipschitz(width) * (1 + 1e-5)


@pytest.mark.parametrize("width", [1, 2, 4])
def test_surrogate_lies_above_ramp_above_zero_one_even_at_ties(width):
    scores, y = rng.integers(-4, 5, (500, width)) / 2, rng.integers(0, max(width, 2), 500)
    assert (Ramp().surrogate(scores, y) >= Ramp()(scores, y)).all()
    assert (Ramp()(scores, y) >= ZeroOne()(scores, y)).all()
    assert (ZeroOne().errors(scores, y) == (ZeroOne().decode(scores) != y)).all()


@pytest.mark.parametrize("loss", [ZeroOne(), *ON_SCORES], ids=repr)
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_with_no_score_costs_the_most(loss, label):
    assert loss(jnp.array([[0.0, 0.0, 9.0]]), jnp.array([label])) == loss.range[1]


def test_a_nan_score_is_an_error_for_either_label():
    assert ZeroOne().errors(jnp.full(2, jnp.nan), jnp.array([0, 1])).all()


def test_regression_clips_both_sides_and_takes_a_column():
    outputs, y = jnp.array([[-5.0], [3.0], [20.0]]), jnp.array([1.0, 50.0, 11.0])
    assert Squared(0, 10)(outputs, y).tolist() == [1, 49, 0]
    assert Absolute(0, 10)(outputs, y).tolist() == [1, 7, 0]
    with pytest.raises(ValueError, match=r"Squared needs.*low and high"):
        Squared()(outputs, y)


def test_own_loss_cannot_mix_rows():
    centred = Bounded(lambda outputs, y: outputs - outputs.mean(), -1, 1)
    assert centred(jnp.array([0.2, 0.9]), jnp.zeros(2)).tolist() == [0, 0]


@pytest.mark.parametrize("prior", [priors.telescoping, priors.inverse_square])
def test_unending_priors_sum_to_at_most_one_and_agree_when_traced(prior):
    assert 0.6 < prior.weights(10**6).sum() <= 1
    assert jax.jit(prior.weight)(100_000) == pytest.approx(prior.weight(100_000), rel=1e-6)
    with pytest.raises(ValueError, match="counting from 0"):
        prior.weight(-1)


def test_priors_have_the_stated_weights():
    assert priors.telescoping.weights(3).tolist() == [1 / 2, 1 / 6, 1 / 12]
    assert priors.inverse_square.weights(2).tolist() == [1 / 4, 1 / 9]
    with pytest.raises(ValueError, match="telescoping"):
        priors.uniform.weight(0)
