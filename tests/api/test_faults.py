"""Faults that published code has, each with the right value."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from problems import halves, two_labels, values
from scipy import special, stats
from sklearn.preprocessing import StandardScaler

import boundjax as bj
from boundjax._contracts.outputs import row_outputs
from boundjax.losses import Squared, ZeroOne
from tests.bounds import exact
from tests.bounds.exact import assert_just_above

X, Y = two_labels()


def test_no_errors_in_twenty():
    assert 1 - 0.05 ** (1 / 20) <= bj.certify(np.zeros(20, bool)).bound < 0.1392


def test_seven_errors_in_a_hundred_count_as_seven():
    bound = bj.certify(np.arange(100.0) < 7).bound
    assert stats.beta.isf(0.05, 8, 93) <= bound < stats.beta.isf(0.05, 8, 93) + 1e-4


def test_auto_goes_by_the_dtype_and_never_by_the_values():
    errors = np.arange(100) < 7
    assert "binomial" in bj.certify(errors).theorem
    assert "betting" in bj.certify(errors.astype(float)).theorem


def test_reserved_rows_are_not_counted():
    reserved, (x, y) = halves(X[:100], Y[:100])
    assert (
        bj.select([bj.Stumps()], (X[:100], Y[:100]), method=bj.SRM(8, reserve=0.5)).certificate.n
        == 50
    )
    result = bj.select(
        [bj.Stumps()], bj.Split((reserved[0], 1 - reserved[1]), (x, y)), method=bj.SRM(8)
    )
    assert result.certificate.n == 50
    assert result.certificate.empirical == pytest.approx((result.predict(x) != y).mean())


def test_chunks_of_rows_change_nothing():
    results = [row_outputs(lambda w, x: x @ w, jnp.arange(3.0), X[:101], c) for c in (1, 50, 101)]
    assert all((result == X[:101] @ np.arange(3)).all() for result in results)


def test_a_model_cannot_see_the_other_rows_of_its_batch():
    ranks = bj.Finite(lambda _, x: x[:, 0] - x[:, 0].mean(), [0.0])
    result = bj.select([ranks], (X, Y), method=bj.SRM(8), loss=ZeroOne())
    assert result.certificate.empirical == pytest.approx(Y.mean())


def test_equal_candidates_pay_once_and_ties_go_to_q_then_to_order():
    errors = np.tile(np.arange(100) < 10, (5, 1))
    result = bj.select_losses(errors, model_axis=0)
    assert result.index == 0
    assert result.bound == pytest.approx(stats.beta.isf(0.05 / 5, 11, 90), rel=1e-3)
    hopeless = bj.select_losses(np.ones((100, 4), bool), [0.1, 0.3, 0.3, 0.2], model_axis=1)
    assert hopeless.bounds.tolist() == [1] * 4 and hopeless.index == 1


def test_a_nan_candidate_loses_and_all_nan_is_an_error():
    losses = pd.DataFrame(np.tile([np.nan, 0.2, 0.3], (100, 1)), columns=["a", "b", "c"])
    with pytest.warns(RuntimeWarning, match="a: "):
        result = bj.select_losses(losses, model_axis=1)
    assert result.name == "b" and list(result.failures) == ["a"]
    with pytest.raises(ValueError, match="No candidate"):
        bj.select_losses(losses * np.nan, model_axis=1)
    traced = jax.jit(lambda v: bj.select_losses(v, model_axis=1))(losses.to_numpy() * np.nan)
    assert traced.bound == 1 and traced.certificate.status == bj.Status.BAD_LOSSES


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM(8)], ids=lambda m: type(m).__name__)
def test_an_outlier_among_the_certifying_rows_moves_nothing(method):
    fit, (x, y) = halves(*values())
    family = [bj.Ridge(1.0, standardize=True), bj.Histogram(4), bj.Pruning(2, depth=2)]

    def shaped(x, y):
        split = bj.Split(fit, (x, y))
        result = bj.select(family, split, method=method, preprocess=StandardScaler())
        trained = result.fits if isinstance(method, bj.Holdout) else ()
        scaler = result._features.preprocess.scale_
        return jax.tree.leaves((result.classes, result.loss, result.weights, trained, scaler))

    wild = shaped(np.r_[x[1:], [[1e6] * 3]], np.r_[y[1:], 1e6].astype(np.float32))
    for before, after in zip(shaped(x, y), wild, strict=True):
        np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM(8)], ids=lambda m: type(m).__name__)
@pytest.mark.parametrize("new", [-5, 1, 9])
def test_a_label_only_among_the_certifying_rows_is_an_error(method, new):
    fit, (x, y) = halves(X, 2 * Y)
    y = np.where(np.arange(100) < 30, new, y)
    result = bj.select([bj.Stumps()], bj.Split(fit, (x, y)), method=method)
    assert set(result.predict(x)) == {0, 2}
    assert 0.3 <= result.certificate.empirical == pytest.approx((result.predict(x) != y).mean())


def test_a_traced_label_out_of_range_is_not_clamped():
    fit, (x, y) = halves(X, Y)
    select = jax.jit(lambda y: bj.select([bj.Stumps()], bj.Split(fit, (x, y)), labels=2).bound)
    assert select(y + 2) == 1


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM()], ids=lambda m: type(m).__name__)
def test_ten_rows_and_fifty_columns(method):
    x = np.random.default_rng(0).normal(size=(10, 50))
    for family, loss in (([bj.Logistic(1.0)], None), ([bj.Ridge(1e-6)], Squared(0, 1))):
        certificate = bj.select(
            family, (x, np.arange(10) % 2), method=method, loss=loss
        ).certificate
        assert certificate.status == 0 and 0.5 < certificate.bound <= 1


@pytest.mark.parametrize("derive", [lambda k: k, lambda k: jax.random.split(k)[1]])
def test_signs_are_unrelated_to_data_made_with_the_same_key(derive):
    key = jax.random.key(0)
    rows = jax.random.rademacher(derive(key), (64, 4096), float)
    assert bj.rademacher_finite(rows, draws=64, key=key).suprema.max() < 6 / np.sqrt(4096)


DELTA, Q = 0.03, np.array([0.7, 0.25, 0.05])
CUTS = np.array([[3.0, 6.0], [8.0, 9.0], [11.0, 14.0]])


def select_cuts(data, method):
    """A selection among three classes of two thresholds, with unequal weights."""
    family = [bj.Finite(lambda t, x: x[:, 0] - t - 0.5, cuts) for cuts in CUTS]
    result = bj.select(family, data, prior=Q, method=method, loss=ZeroOne(), delta=DELTA)
    saved = bj.Certificate.from_json(result.certificates.to_json())
    np.testing.assert_allclose(saved.delta, DELTA, rtol=1e-6)
    np.testing.assert_allclose(saved.recompute(), result.bounds, rtol=1e-6)
    return result


def errors_of_cuts(x, y):
    return ((x[:, 0] > CUTS[..., None]) != y).sum(axis=-1)


def test_shares_of_delta_add_up_in_holdout():
    fit, certify = halves(X, Y)
    result = select_cuts(bj.Split(fit, certify), bj.Holdout())
    shares = sum(result.certificates.shares.values())
    np.testing.assert_allclose(shares, Q * DELTA, rtol=1e-5)
    assert shares.sum() == pytest.approx(DELTA, rel=1e-5)
    errors = errors_of_cuts(*certify)[np.arange(len(Q)), errors_of_cuts(*fit).argmin(axis=1)]
    n = len(certify[1])
    assert_just_above(result.bounds, stats.beta.isf(Q * DELTA, errors + 1, n - errors), rtol=1e-4)


def test_shares_of_delta_add_up_in_srm():
    draws, n = 8, len(Y)
    result = select_cuts((X, Y), bj.SRM(draws))
    shares = sum(result.certificates.shares.values())
    np.testing.assert_allclose(shares, Q * DELTA, rtol=1e-5)
    assert shares.sum() == pytest.approx(DELTA, rel=1e-5)
    # The complexity depends on the signs that were drawn, but not on δ.
    fit = errors_of_cuts(X, Y).min(axis=1) / n + 2 * result.certificates.inputs["complexity"]
    confidence = np.sqrt(2 * (1 + 1 / draws) * np.log(1 / (Q * DELTA)) / n)
    assert_just_above(result.bounds, fit + confidence, rtol=1e-4)


def mean_risk_bound(beta, delta):
    """G2 for the Gibbs posterior over all six thresholds."""
    errors, prior = errors_of_cuts(X, Y).ravel(), np.repeat(Q / 2, 2)
    posterior = special.softmax(np.log(prior) - beta * errors)
    kl = stats.entropy(posterior, prior)
    return exact.pac_bayes(posterior @ errors / len(Y), kl, len(Y), delta)


def test_shares_of_delta_add_up_in_gibbs_by_kl():
    """All bounds rest on one event, which has the whole of δ. A model pays its share through KL."""
    result = select_cuts((X, Y), bj.Gibbs(0.1, inequality="kl"))
    np.testing.assert_allclose(sum(result.certificates.shares.values()), DELTA, rtol=1e-5)
    shares = DELTA * np.exp(-result.certificates.inputs["kl"])
    np.testing.assert_allclose(shares, Q / 2 * DELTA, rtol=1e-4)
    assert 2 * shares.sum() == pytest.approx(DELTA, rel=1e-4)
    least = errors_of_cuts(X, Y).min(axis=1) / len(Y)
    assert_just_above(result.bounds, exact.pac_bayes(least, 0, len(Y), Q / 2 * DELTA), rtol=1e-4)
    mean = result.posterior.expected_certificate
    assert_just_above(mean.bound, mean_risk_bound(0.1, DELTA), rtol=1e-4)


def test_shares_of_delta_add_up_in_gibbs_by_tails():
    """The classes share nine tenths of δ, and the mean risk has what they leave."""
    result = select_cuts((X, Y), bj.Gibbs(0.1, inequality="tail"))
    shares = sum(result.certificates.shares.values())
    np.testing.assert_allclose(shares, 0.9 * Q * DELTA, rtol=1e-5)
    errors = errors_of_cuts(X, Y).min(axis=1)
    tails = stats.beta.isf(0.9 * Q * DELTA / 2, errors + 1, len(Y) - errors)
    assert_just_above(result.bounds, tails, rtol=1e-4)
    mean = result.posterior.expected_certificate
    assert_just_above(mean.bound, mean_risk_bound(0.1, 0.1 * DELTA), rtol=1e-4)
