"""Convex fits against scikit-learn and SciPy."""

import jax
import numpy as np
import pytest
from problems import three_labels, values
from scipy.optimize import minimize
from sklearn import datasets, kernel_ridge, linear_model, preprocessing

import boundjax as bj
from boundjax.losses import Ramp, Squared, ZeroOne


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_logistic_matches_scikit_learn_on_unscaled_data(load):
    x, y = load(return_X_y=True)
    penalties = (100.0, 1.0)
    result = bj.select([bj.Logistic(p) for p in penalties], bj.Split((x, y), (x[:9] + 1, y[:9])))
    for penalty, params in zip(penalties, result.fits, strict=True):
        peer = linear_model.LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-10)
        expected = peer.fit(x, y).coef_.T.squeeze()
        assert np.abs(params["weights"] - expected).max() < 0.01 * np.abs(expected).max()
        scores = bj.Logistic(penalty).apply(params, x)
        np.testing.assert_allclose(scores, peer.decision_function(x), atol=0.03, rtol=0.01)


@pytest.mark.parametrize("shape", [(200, 6), (10, 50)])
@pytest.mark.parametrize("penalty", [0.01, 30.0])
def test_ridge_matches_scikit_learn_on_unscaled_data(shape, penalty):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=shape) * np.geomspace(0.1, 100, shape[1]) + 40).astype(np.float32)
    y = (x[:, 0] * 5 + x[:, -1] + rng.normal(size=len(x))).astype(np.float32)
    params = bj.Ridge(penalty).fit((x, y), loss=Squared())
    peer = linear_model.Ridge(penalty).fit(x.astype(float), y.astype(float))
    np.testing.assert_allclose(params["weights"], peer.coef_, atol=2e-4, rtol=1e-3)
    assert params["intercept"] == pytest.approx(peer.intercept_, abs=0.02)


def test_standardize_is_scikit_learns_scaler_and_survives_a_constant_column():
    x, y = values()
    x = np.c_[x * [1, 100, 0.01], np.full(len(x), 0.1)].astype(np.float32)
    ridge = bj.Ridge(20.0, standardize=True)
    scaled = preprocessing.scale(x.astype(float))
    expected = linear_model.Ridge(20).fit(scaled, y).predict(scaled)
    np.testing.assert_allclose(ridge.apply(ridge.fit((x, y), loss=Squared()), x), expected, 1e-5)


@pytest.mark.parametrize(("centres", "tolerance"), [(200, 1e-3), (64, 0.1)])
def test_kernel_ridge_matches_scikit_learn(centres, tolerance):
    x, y = values()
    ours = bj.KernelRidge(2.0, 0.5, centres=centres)
    peer = kernel_ridge.KernelRidge(alpha=0.5, kernel="rbf", gamma=1 / 8).fit(x, y - y.mean())
    outputs = ours.apply(ours.fit((x, y), loss=Squared()), x)
    assert np.abs(outputs - y.mean() - peer.predict(x)).mean() < tolerance


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_linear_reaches_scipys_constrained_minimum(norm):
    x, y = three_labels()
    y = y % 2

    def risk(w):
        shortfall = np.maximum(1.25 - (2 * y - 1) * (x @ w[:3] + w[3]), 0)
        return np.where(shortfall < 0.5, shortfall**2, shortfall - 0.25).mean()

    inside = {"type": "ineq", "fun": lambda w: 0.8 - np.linalg.norm(w, norm)}
    best = minimize(risk, np.full(4, 0.01), constraints=inside, method="COBYLA", tol=1e-8).fun
    params = bj.Linear(0.8, norm).fit((x, y), loss=Ramp())
    found = np.append(params["weights"], params["intercept"])
    assert np.linalg.norm(found, norm) <= 0.8
    assert risk(found) <= best + 1e-3


def test_a_kernel_fit_lies_in_its_ball_and_its_norm_is_never_understated():
    x, _ = three_labels()
    y = (np.linalg.norm(x[:, :2], axis=1) > 1.2).astype(int)
    family = [bj.Kernel(1.0, radius, centres=64) for radius in (1.0, 20.0)]
    result = bj.select(family, (x, y), method=bj.SRM(inequality="sharp"))
    for ball, params in zip(family, result.fits, strict=True):
        centres, weights = (np.asarray(params[name], float) for name in ("centres", "weights"))
        gram = np.exp(-np.square(centres[:, None] - centres).sum(axis=2) / 2)
        exact = np.sqrt(weights @ gram @ weights + float(params["intercept"]) ** 2)
        assert 0.9 * ball.radius < exact <= ball.norm_of(params, loss=ZeroOne()) <= ball.radius
    assert ((family[1].apply(result.fits[1], x) > 0) != y).mean() < 0.03


@pytest.mark.parametrize(
    ("make", "data", "loss"),
    [(bj.Logistic, three_labels(), bj.losses.Brier()), (bj.Ridge, values(), Squared(40, 60))],
)
def test_the_gradient_in_the_penalty_is_that_of_the_answer(make, data, loss):
    @jax.jit
    def bound(penalty):
        return bj.select([make(penalty)], data, method=bj.Holdout(0.5, "kl"), loss=loss).bound

    assert jax.grad(bound)(20.0) == pytest.approx(float((bound(22.0) - bound(18.0)) / 4), rel=0.02)
