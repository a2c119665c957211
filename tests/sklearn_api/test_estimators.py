import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import boundjax as bj
from boundjax._sklearn.search import CertifiedSearch
from boundjax._sklearn.selectors import CertifiedClassifier, CertifiedRegressor


@dataclasses.dataclass(frozen=True)
class LeastSquares:
    """A class in NumPy, so that the many shapes of scikit-learn's checks compile little."""

    def fit(self, data, *, loss, key):
        x, y = map(np.asarray, data)
        targets = y if loss.labels is None else np.eye(len(loss.labels))[y]
        return np.linalg.lstsq(np.c_[x, np.ones(len(x))], targets)[0]

    def apply(self, params, x):
        return np.c_[x, np.ones(len(x))] @ params


@pytest.fixture
def hasty_compiler():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.parametrize(
    "estimator",
    [
        CertifiedClassifier([LeastSquares()], method=bj.Holdout(inequality="hoeffding")),
        CertifiedRegressor([LeastSquares()], method=bj.Holdout(inequality="hoeffding")),
        CertifiedSearch(GaussianNB(), {"var_smoothing": [1e-6]}, inequality="hoeffding"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_checks_pass(estimator, hasty_compiler):
    statuses = [check["status"] for check in check_estimator(estimator, on_skip=None)]
    assert statuses.count("passed") >= 45


def messy_table():
    """Text, gaps, a category for each row, and a label that two columns decide."""
    rng = np.random.default_rng(0)
    colour, size = rng.choice(["red", "green", "blue"], 200), rng.normal(size=200)
    table = pd.DataFrame({"colour": colour, "size": size, "tag": [f"t{i}" for i in range(200)]})
    table.loc[::17, "size"] = np.nan
    table.loc[::31, "colour"] = None
    return table, pd.Series(np.where((colour == "red") | (size > 1.5), "ripe", "raw"))


TABLE, Y = messy_table()
NEW = pd.DataFrame({"tag": ["new", "t1"], "size": [np.nan, 0.0], "colour": ["red", "mauve"]})
ENCODER = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["colour", "tag"]),
    (SimpleImputer(), ["size"]),
    sparse_threshold=1,
)


def test_select_reads_a_messy_table_through_a_preprocessor_fitted_on_the_fit_rows():
    result = bj.select([bj.Logistic(1.0)], (TABLE, Y), preprocess=ENCODER)
    assert result.predict(NEW)[0] == "ripe"
    assert result.bound < 0.3
    np.testing.assert_array_equal(result.outputs(TABLE.iloc[:, ::-1]), result.outputs(TABLE))
    assert result.params["weights"].size == 4 + 160 + 1  # Colours and a gap, tags, the size.
    assert not hasattr(ENCODER, "transformers_")
    with pytest.raises(ValueError, match=r"lacks the columns \['size'\]"):
        result.predict(NEW.drop(columns="size"))


@pytest.mark.parametrize(
    "estimator",
    [
        CertifiedClassifier([bj.Logistic(1.0)], preprocess=ENCODER),
        CertifiedClassifier([make_pipeline(ENCODER, LogisticRegression())]),
        CertifiedSearch(make_pipeline(ENCODER, LogisticRegression()), {}),
    ],
)
def test_the_estimators_read_it_too_and_agree_with_a_pipeline_on_the_same_rows(estimator):
    fitted = pickle.loads(pickle.dumps(clone(estimator).fit(TABLE, Y)))
    assert fitted.feature_names_in_.tolist() == ["colour", "size", "tag"]
    assert fitted.classes_.tolist() == ["raw", "ripe"]
    result = bj.select([make_pipeline(ENCODER, LogisticRegression())], (TABLE, Y))
    np.testing.assert_allclose(
        fitted.predict_proba(NEW), result.params.predict_proba(NEW), atol=0.02
    )
    assert fitted.predict(NEW).tolist() == result.predict(NEW).tolist()
    assert fitted.bound_ == result.bound


def test_a_messy_table_with_no_preprocessor_is_told_to_use_one():
    for table in (TABLE, TABLE[["size"]]):
        with pytest.raises(ValueError, match="preprocess="):
            CertifiedClassifier([bj.Stumps()]).fit(table, Y)


def test_a_label_seen_only_in_validation_has_a_column_and_is_never_predicted():
    rows = np.arange(200.0)[:, None]
    trained = bj.select([GaussianNB()], (rows, np.arange(200))).params.classes_
    y = np.where(rows[:, 0] < 100, "a", "c")
    y[np.setdiff1d(np.arange(200), trained)[0]] = "b"
    model = CertifiedClassifier([LeastSquares()]).fit(rows, y)
    probabilities = model.predict_proba(rows)
    assert probabilities.shape == (200, 3) and not probabilities[:, 1].any()
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(rows))


def test_a_regressor_in_a_pipeline_clips_as_certified():
    x = np.linspace(0, 1, 200)[:, None]
    regressor = CertifiedRegressor([LeastSquares()], loss=bj.losses.Absolute(0.0, 1.0))
    model = make_pipeline(FunctionTransformer(np.square), regressor).fit(x, x[:, 0] ** 2)
    assert model.predict([[0.5], [3.0]]) == pytest.approx([0.25, 1])
    assert regressor.bound_ == regressor.certificate_.bound < 0.1
    with pytest.raises(ValueError, match="no loss for a regressor"):
        regressor.set_params(loss=bj.losses.ZeroOne()).fit(x, x[:, 0])


def test_a_loss_of_the_users_still_classifies():
    loss = bj.losses.Bounded(lambda scores, y: jnp.argmax(scores, axis=1) != y)
    x = np.linspace(0, 1, 200)[:, None]
    model = CertifiedClassifier([LeastSquares()], loss=loss).fit(
        x, np.where(x[:, 0] > 0.5, "b", "a")
    )
    assert model.predict([[0.0], [1.0]]).tolist() == ["a", "b"]
