"""`certify_other`, against the triangle inequality and SciPy's binomial limit."""

import numpy as np
import pytest
from problems import two_labels, values
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB

import boundjax as bj
from boundjax.losses import Absolute, Brier, Pinball, Squared

X, Y = two_labels()
TEXT, NEW = np.where(Y, "yes", "no"), two_labels(250, seed=1)[0]


def test_the_error_rate_grows_by_the_limit_on_disagreement():
    search = bj.sklearn.CertifiedSearch(GaussianNB(), {}, refit=True, delta=0.02)
    with pytest.warns(UserWarning, match="certify_other"):
        search.fit(X, TEXT)
    other = search.refitted_estimator_
    certificate = search.selection_.certify_other(other.predict, NEW, delta=0.01)
    differ = (other.predict(NEW) != search.predict(NEW)).sum()
    exact = search.bound_ + stats.beta.ppf(0.99, differ + 1, 250 - differ)
    assert differ and exact <= certificate.bound == pytest.approx(exact, 1e-4)
    sentence = certificate.sentence()
    assert "97%" in sentence and "0.02 + 0.01 = 0.03" in sentence and "new to both" in sentence
    assert bj.Certificate.from_json(certificate.to_json()).recompute() == certificate.bound


@pytest.mark.parametrize(
    ("loss", "power", "slope"),
    [(Squared(40, 60), 2, 1), (Absolute(40, 60), 1, 1), (Pinball(0.2, 40, 60), 1, 0.8)],
)
def test_a_regressors_roots_add(loss, power, slope):
    result, new = bj.select([LinearRegression()], values(), loss=loss), values(250, seed=1)[0]
    gaps = abs((result.predict(new) + 2).clip(40, 60) - result.predict(new))
    distance = bj.certify(slope * gaps**power, high=slope * 20**power).bound
    found = result.certify_other(lambda x: result.predict(x) + 2, new).bound
    exact = (result.bound ** (1 / power) + distance ** (1 / power)) ** power
    assert found == pytest.approx(float(exact), 1e-3)


def test_brier_takes_probabilities():
    result = bj.select([GaussianNB()], (X, TEXT), loss=Brier())
    found = result.certify_other(lambda x: np.full((len(x), 2), 0.5), NEW)
    exact = np.mean((result.params.predict_proba(NEW)[:, 1] - 0.5) ** 2)
    assert found.empirical == pytest.approx(exact, 1e-3) and found.bound > 0.25
    with pytest.raises(TypeError, match="must be numbers"):
        result.certify_other(result.predict, NEW)


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, {"predict": lambda x: np.zeros(len(x))}, "none of the labels"),
        ({}, {"predict": lambda x: ["no"]}, "Give one a row"),
        ({}, {"predict": lambda x: np.where(x[:, 0] > x[:, 0].mean(), "yes", "no")}, "batch"),
        ({}, {"delta": 0.95}, "sum to under 1"),
        ({"groups": np.arange(200) // 2}, {}, "pass the groups"),
        ({"measure": bj.measures.Recall("yes")}, {}, "for a mean loss"),
        ({"loss": bj.losses.Ramp()}, {}, "and not Ramp"),
    ],
)
def test_bad_input_names_its_cause(options, given, message):
    result = bj.select([GaussianNB()], (X, TEXT), **options)
    with pytest.raises(ValueError, match=message):
        result.certify_other(**{"predict": result.predict, "x": NEW} | given)
