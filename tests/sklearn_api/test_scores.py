"""A search scores what it certifies, and `score_bound_` bounds that score or is NaN."""

import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB

import boundjax as bj
from boundjax import losses, measures
from boundjax._sklearn.search import CertifiedSearch
from boundjax._sklearn.selectors import CertifiedClassifier

_rng = np.random.default_rng(0)
X = _rng.normal(size=(200, 2))
VALUES = X.sum(axis=1) + _rng.normal(size=200)
Y = np.where(VALUES > 0, "stay", "churn")
WEIGHTS = _rng.uniform(size=200)
HALVES = [(np.arange(100), np.arange(100, 200))]
SGD = SGDClassifier(loss="modified_huber", random_state=0)


def fitted(estimator, y=Y, x=X, **options):
    return CertifiedSearch(estimator, {}, cv=HALVES, **options).fit(x, y)


@pytest.mark.parametrize(
    ("scorer", "same"),
    [
        (make_scorer(metrics.f1_score, pos_label="churn"), measures.FScore("churn")),
        (make_scorer(metrics.fbeta_score, pos_label="stay", beta=2), measures.FScore("stay", 2)),
        (make_scorer(metrics.recall_score, pos_label="churn"), measures.Recall("churn")),
        (
            make_scorer(metrics.precision_score, pos_label="stay", zero_division=0.0),
            measures.Precision("stay"),
        ),
        (make_scorer(metrics.f1_score, average="macro", pos_label=None), "f1_macro"),
        (make_scorer(metrics.accuracy_score, normalize=True), None),
        (get_scorer("f1_macro"), measures.MacroF1()),
        (get_scorer("balanced_accuracy"), measures.BalancedAccuracy()),
        (get_scorer("roc_auc"), measures.AUC("stay")),
    ],
    ids=str,
)
def test_a_scorer_acts_as_its_measure_with_or_without_weights(scorer, same):
    model, other = fitted(SGD, scoring=scorer), fitted(SGD, scoring=same)
    assert (model.bound_, model.score_bound_) == (other.bound_, other.score_bound_)
    for weights in (None, WEIGHTS):
        expected = scorer(model.best_estimator_, X, Y, sample_weight=weights)
        assert [model.score(X, Y, weights), other.score(X, Y, weights)] == pytest.approx(
            [expected] * 2, abs=1e-5
        )


@pytest.mark.parametrize(
    ("scorer", "cause"),
    [
        (get_scorer("f1_weighted"), "average='weighted'"),
        (get_scorer("recall_macro"), "average='macro'"),
        (make_scorer(metrics.fbeta_score, beta=2, average="macro"), "average='macro'"),
        (make_scorer(metrics.f1_score, average="macro", labels=np.array(["stay"])), "labels="),
        (make_scorer(metrics.precision_score, zero_division=1), "zero_division=1"),
        (make_scorer(metrics.balanced_accuracy_score, adjusted=True), "adjusted=True"),
        (make_scorer(metrics.mean_squared_error), "greater_is_better=False"),
        (make_scorer(metrics.roc_auc_score), "needs response_method"),
        (make_scorer(metrics.f1_score, pos_label="gone"), "one is 'gone'"),
        (lambda model, x, y: 1.0, "cannot be certified"),
    ],
)
def test_a_scorer_that_means_something_else_is_refused(scorer, cause):
    with pytest.raises(ValueError, match=cause):
        fitted(SGD, scoring=scorer)


@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [
        (SGD, "roc_auc"),
        (SGD, make_scorer(metrics.roc_auc_score, response_method="predict_proba")),
        (GaussianNB(var_smoothing=0), "roc_auc"),
    ],
)
def test_one_score_is_certified_scored_and_evaluated(estimator, scoring):
    # One label hardly varies in the training rows, so that probabilities saturate.
    x = np.where(((Y == "churn") & (np.arange(200) < 100))[:, None], X / 10, X)
    x = X if estimator is SGD else x
    model = pickle.loads(pickle.dumps(fitted(estimator, x=x, scoring=scoring)))
    result, held = model.selection_, (x[100:], Y[100:])
    found = [
        model.score(*held),
        1 - result.certificate.empirical,
        1 - result.evaluate(held)["test"].item(),
        metrics.roc_auc_score(held[1] == "stay", result.log_odds(held[0], "stay")),
    ]
    assert found == pytest.approx([get_scorer(scoring)(model.best_estimator_, *held)] * 4, abs=1e-5)


def test_select_ranks_by_the_same_score_and_an_average_by_probabilities():
    split, auc = bj.Split((X[:100], Y[:100]), (X[100:], Y[100:])), measures.AUC("stay")
    result = bj.select([SGD], split, measure=auc)
    assert result.bound == fitted(SGD, scoring=auc).bound_
    expected = result.params.decision_function(X)
    assert np.asarray(result.log_odds(X, "stay")) == pytest.approx(expected, 1e-5)
    stacked = bj.select([bj.Stack([SGD])], split, measure=auc)
    is_certain = result.params.predict_proba(X)[:, 1] == 1
    assert np.ptp(stacked.log_odds(X[is_certain], "stay")) == 0 < np.ptp(expected[is_certain])


def test_a_released_search_gets_the_score_that_it_certified():
    model = fitted(SGD, scoring="roc_auc")
    old = bj.Learner(SGD, labels=model.selection_.loss.labels, scores=True)
    del vars(old)["ranks"]
    vars(model.selection_)["classes"] = (old,)
    assert pickle.loads(pickle.dumps(model)).score(X[100:], Y[100:]) == model.best_score_


@pytest.mark.parametrize(
    ("model", "is_own"),
    [
        (lambda each: CertifiedSearch(each, {}, scoring="neg_brier_score"), True),
        (lambda each: CertifiedSearch(each, {}, loss=losses.ClippedCrossEntropy()), True),
        (lambda each: CertifiedSearch(each, {}, scoring="roc_auc", loss=losses.Brier()), True),
        (lambda each: CertifiedClassifier([each], loss=losses.Brier()), True),
        (lambda each: CertifiedSearch(each, {}, loss=losses.Ramp()), False),
    ],
)
def test_labels_are_the_estimators_unless_others_are_certified(model, is_own):
    model = model(FixedThresholdClassifier(LogisticRegression(), threshold=0.1)).fit(X, Y)
    expected = np.where(model.predict_proba(X)[:, 1] >= (0.1 if is_own else 0.5), "stay", "churn")
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("scoring", "scorer"),
    [
        (None, "r2"),
        ("neg_mean_absolute_error",) * 2,
        (make_scorer(metrics.mean_squared_error, greater_is_better=False),) * 2,
    ],
)
def test_an_unclipped_score_has_no_bound(scoring, scorer):
    model = fitted(Ridge(), VALUES, scoring=scoring)
    expected = get_scorer(scorer)(model, X, 9 * VALUES, sample_weight=WEIGHTS)
    assert model.score(X, 9 * VALUES, WEIGHTS) == pytest.approx(expected)
    assert np.isnan(model.score_bound_)


def test_a_clipped_score_has_one():
    model = fitted(Ridge(), VALUES, loss=losses.Squared(-3.0, 3.0))
    errors = (model.predict(X) - (9 * VALUES).clip(-3, 3)) ** 2
    expected = -np.average(errors, weights=WEIGHTS)
    assert model.score(X, 9 * VALUES, WEIGHTS) == pytest.approx(expected, 1e-5)
    assert model.score_bound_ == -model.bound_


def grouped(count=1000):
    """A tenth of the groups have ten rows labelled 0, and the others one row labelled 1."""
    is_large = np.random.default_rng(0).uniform(size=count) < 0.1
    groups = np.repeat(np.arange(count), np.where(is_large, 10, 1))
    return np.arange(len(groups), dtype=float)[:, None], 1 - is_large[groups], groups


@pytest.mark.parametrize(("scoring", "truth"), [(None, 9 / 19), ("f1", 9 / 14)])
def test_groups_need_a_limit_on_their_size_for_a_bound_by_row(scoring, truth):
    x, y, groups = grouped()
    always = DummyClassifier(strategy="constant", constant=1)
    model = CertifiedSearch(always, {}, scoring=scoring, cv=0.5).fit(x, y, groups=groups)
    assert np.isnan(model.score_bound_) and 1 - model.bound_ > 0.8
    bound = model.set_params(max_group_size=10).fit(x, y, groups=groups).score_bound_
    assert truth - 0.15 < bound < truth

    # The choice is paid for: a candidate's bound is that for the failure probability q · δ.
    assert (paid := model.set_params(prior=[0.1]).fit(x, y, groups=groups).score_bound_) < bound
    model.set_params(prior=None, delta=0.005).fit(x, y, groups=groups)
    assert model.score_bound_ == pytest.approx(paid, abs=1e-5)
    with pytest.raises(ValueError, match="A group has 10 rows"):
        model.set_params(max_group_size=9).fit(x, y, groups=groups)


def test_the_bound_by_row_is_close_to_the_binomial_one_for_groups_of_equal_rows():
    y, groups = np.repeat(np.arange(200) % 10 > 0, 3), np.arange(600) // 3
    halves = [(np.arange(300), np.arange(300, 600))]
    model = CertifiedSearch(DummyClassifier(), {}, cv=halves, max_group_size=3)
    model.fit(np.arange(600.0)[:, None], y, groups=groups)
    exact = 1 - stats.beta.ppf(0.95, 11, 90)
    assert exact - 0.05 < model.score_bound_ < exact
