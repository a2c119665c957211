"""Rows that are not as fresh as a certificate needs them to be."""

import warnings

import numpy as np
import pandas as pd
import pytest
from problems import halves, two_labels
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import boundjax as bj
from boundjax._data.suspicions import warn_if_copied
from boundjax._numerics.pytrees import pytree
from boundjax.losses import ZeroOne

X, Y = two_labels()
SCALER, MODEL = StandardScaler().fit(X), LogisticRegression().fit(X, Y)
RNG = np.random.default_rng(0)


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
def test_a_fitted_part_is_an_assumption_and_without_a_split_a_warning(name):
    job = FITTED[name]() | {"loss": ZeroOne()}
    with pytest.warns(UserWarning, match="already fitted") as caught:
        assert mentions_earlier_fits(bj.select(data=(X, Y), **job))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert mentions_earlier_fits(bj.select(data=bj.Split(*halves(X, Y)), **job))


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_a_copy_forgets_is_no_earlier_fit():
    family = [MODEL, make_pipeline(SCALER, MODEL), bj.Histogram(2), Shifted()]
    assert not mentions_earlier_fits(bj.select(family, (X, Y), preprocess=SCALER))


def test_a_search_warns_unless_it_is_given_the_split():
    search = bj.sklearn.CertifiedSearch(FrozenEstimator(MODEL), {})
    with pytest.warns(UserWarning, match="already fitted"):
        search.fit(X, Y)
    with warnings.catch_warnings(action="error", category=UserWarning):
        search.set_params(cv=[(np.arange(100), np.arange(100, 200))]).fit(X, Y)


def test_a_wrapper_that_does_not_shape_gets_no_capacity():
    inner = bj.Logistic(1.0, standardize=True)

    class Wrapper:
        fit, apply, capacity = map(staticmethod, (inner.fit, inner.apply, inner.capacity))

    with pytest.raises(ValueError, match="scaling is not fixed yet"):
        bj.select([Wrapper()], (X, Y), method=bj.SRM(), loss=ZeroOne())


def test_copied_rows_are_reported_by_select():
    x, y = np.tile(RNG.normal(size=(50, 3)), (10, 1)), np.tile(RNG.integers(2, size=50), 10)
    with pytest.warns(UserWarning, match="450 of the 500 rows are copies"):
        bj.select([LogisticRegression()], (x, y))


COPIED = {
    "one column": np.tile(RNG.normal(size=50), 10),
    "each twice": np.repeat(RNG.normal(size=(300, 4)), 2, axis=0),
    "rounded": np.tile(RNG.normal(size=(150, 4)).round(1), (3, 1)),
    "oversampled": RNG.normal(size=(500, 2))[np.r_[:500, RNG.integers(50, size=400)]],
    "a rare label": RNG.normal(size=(1040, 2))[np.r_[:1040, 1000 + RNG.integers(40, size=960)]],
    "objects": np.tile(RNG.normal(size=(20, 2)), (25, 1)).astype(object),
    "documents": [f"This is the text of document number {number}, in full." for number in range(50)]
    * 10,
    "table": pd.DataFrame(np.tile(RNG.normal(size=(50, 2)), (10, 1))).assign(text="a"),
}
AGES = RNG.integers(18, 90, 2000)
NATURAL = {
    "bits": RNG.integers(2, size=(2000, 6)),
    "codes": RNG.integers(1, 10, (2000, 1)) / 10,
    "a grid": RNG.integers(30, size=(5000, 3)) / 7,
    "one column twice": np.c_[AGES, 2026 - AGES],
    "many zeros": RNG.normal(size=(2000, 3)) * (RNG.uniform(size=(2000, 1)) < 0.5),
    "words": ["red", "green", "blue"] * 100,
    "counts": RNG.geometric(0.02, (2000, 1)),
    "tied one-hot columns": np.eye(40)[RNG.integers(40, size=2000)],
}


@pytest.mark.parametrize("name", COPIED | NATURAL)
def test_repeats_are_told_from_copies(name, recwarn):
    x = (COPIED | NATURAL)[name]
    warn_if_copied([(x, np.zeros(len(x)))])
    assert len(recwarn) == (name in COPIED)
