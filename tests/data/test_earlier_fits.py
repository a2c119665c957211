"""Rows that are not as fresh as a certificate needs them to be."""

import warnings

import numpy as np
import pytest
from problems import halves, two_labels
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import boundjax as bj
from boundjax._numerics.pytrees import pytree
from boundjax.losses import ZeroOne

X, Y = two_labels()
SCALER, MODEL = StandardScaler().fit(X), LogisticRegression().fit(X, Y)


@pytree
class Shifted:
    middle: object = None

    def reserve(self):
        return 0.2 if self.middle is None else 0.0

    def shape(self, data, *, loss, key):
        return self if self.middle is not None else Shifted(data[0][:, 0].mean())

    def fit(self, data, *, loss, key):
        return 0.0

    def apply(self, params, x):
        return x[:, 0] - self.middle


def shaped(member):
    return bj.select([member], (X, Y), loss=ZeroOne()).classes


FITTED = {
    "frozen": lambda: {"family": [FrozenEstimator(MODEL)]},
    "frozen step": lambda: {
        "family": [make_pipeline(FrozenEstimator(SCALER), LogisticRegression())]
    },
    "frozen preprocess": lambda: {"family": [bj.Stumps()], "preprocess": FrozenEstimator(SCALER)},
    "closure": lambda: {
        "family": [bj.Stumps()],
        "preprocess": FunctionTransformer(lambda x: SCALER.transform(x)),
    },
    "default": lambda: {
        "family": [bj.Stumps()],
        "preprocess": FunctionTransformer(lambda x, s=[SCALER]: s[0].transform(x)),
    },
    "centred": lambda: {"family": shaped(bj.Centred(bj.Stumps()))},
    "histogram": lambda: {"family": shaped(bj.Histogram(2))},
    "scaler": lambda: {"family": [bj.Logistic(1.0, standardize=True).shape((X, Y))]},
    "own class": lambda: {"family": shaped(Shifted())},
}


def mentions_earlier_fits(result):
    return any("fitted before this call" in text for text in result.certificate.assumptions)


@pytest.mark.parametrize("name", FITTED)
def test_a_fitted_part_is_an_assumption_and_without_a_split_an_error(name):
    job = FITTED[name]() | {"loss": ZeroOne()}
    with pytest.raises(ValueError, match=r"already fitted.*bj\.Split"):
        bj.select(data=(X, Y), **job)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert mentions_earlier_fits(bj.select(data=bj.Split(*halves(X, Y)), **job))


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_a_copy_forgets_is_no_earlier_fit():
    family = [MODEL, make_pipeline(SCALER, MODEL), bj.Histogram(2), Shifted()]
    assert not mentions_earlier_fits(bj.select(family, (X, Y), preprocess=SCALER))


def test_a_search_refuses_it_unless_it_is_given_the_split():
    search = bj.sklearn.CertifiedSearch(FrozenEstimator(MODEL), {})
    with pytest.raises(ValueError, match="already fitted"):
        search.fit(X, Y)
    with warnings.catch_warnings(action="error", category=UserWarning):
        search.set_params(cv=[(np.arange(100), np.arange(100, 200))]).fit(X, Y)


def test_a_wrapper_that_does_not_shape_gets_no_capacity():
    inner = bj.Logistic(1.0, standardize=True)

    class Wrapper:
        fit, apply, capacity = map(staticmethod, (inner.fit, inner.apply, inner.capacity))

    with pytest.raises(ValueError, match="scaling is not fixed yet"):
        bj.select([Wrapper()], (X, Y), method=bj.SRM(), loss=ZeroOne())
