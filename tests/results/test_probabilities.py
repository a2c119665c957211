"""`predict_proba`, against scikit-learn's."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import boundjax as bj

X = np.random.default_rng(0).normal(size=(300, 2))
Y = np.array(["a", "b", "c"])[np.digitize(X[:, 0] + X[:, 1] ** 3 / 3, [-0.5, 0.5])]
SPLIT = bj.Split((X[:200], Y[:200]), (X[200:], Y[200:]))


@pytest.mark.parametrize("member", [bj.Logistic(1.0), LogisticRegression()], ids=type)
def test_the_probabilities_are_those_of_logistic_regression(member):
    expected = LogisticRegression().fit(*SPLIT.fit).predict_proba(X)
    np.testing.assert_allclose(bj.select([member], SPLIT).predict_proba(X), expected, atol=3e-3)


def test_an_estimator_that_was_ranked_keeps_its_probabilities():
    result = bj.select([LogisticRegression()], (X, Y == "c"), measure=bj.measures.AUC(True))
    np.testing.assert_allclose(result.predict_proba(X), result.params.predict_proba(X), atol=1e-6)


def test_an_average_takes_a_batch_of_no_rows():
    result = bj.select([bj.Logistic(1.0)], (X, Y), method=bj.SRM(2), loss=bj.losses.Brier())
    assert (result.predict(X[:0]).shape, result.predict_proba(X[:0]).shape) == ((0,), (0, 3))


def test_two_labels_have_two_columns_and_jit_changes_nothing():
    result = bj.select([bj.Logistic(1.0)], (X, Y == "c"))
    chances = result.predict_proba(X)
    assert np.array_equal(chances.argmax(axis=1), result.predict(X))
    np.testing.assert_allclose(jax.jit(result.predict_proba)(X), chances, atol=1e-6)


@pytest.mark.parametrize(
    ("member", "y"), [(bj.Stumps(), Y == "c"), (LinearSVC(), Y), (bj.Ridge(1.0), X[:, 0])]
)
def test_a_model_without_probabilities_is_refused(member, y):
    with pytest.raises(ValueError, match="gives no probabilities"):
        bj.select([member], (X, y)).predict_proba(X)
