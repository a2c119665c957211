import os
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from problems import two_labels, values
from scipy import stats
from sklearn import metrics, model_selection
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj
from boundjax._sklearn import parallel as trials
from boundjax._sklearn.search import CertifiedSearch
from boundjax._sklearn.selectors import CertifiedClassifier, CertifiedRegressor

_rng = np.random.default_rng(0)
X = _rng.normal(size=(200, 2))
VALUES = X.sum(axis=1) + 0.5 * _rng.normal(size=200)
Y = np.where(VALUES > 0, "yes", "no")
TRAIN, VALIDATE = np.arange(160), np.arange(160, 200)
OWN_SPLIT = [(TRAIN, VALIDATE)]
GRID = {"C": [1e-6, 1.0]}


class Witness(DummyClassifier):
    """Remembers what it was fitted on, and where."""

    def fit(self, X, y, sample_weight=None):
        self.rows_, self.weights_, self.process_ = X, sample_weight, os.getpid()
        return super().fit(X, y)


class LocatedTree(DecisionTreeClassifier):
    def fit(self, X, y):
        self.process_ = os.getpid()
        return super().fit(X, y)


def search(**options):
    return CertifiedSearch(LogisticRegression(), GRID, **options)


def test_it_agrees_with_grid_search_on_the_same_split_and_with_clopper_pearson():
    grids = [GRID, {"fit_intercept": [False]}]
    options = {"cv": OWN_SPLIT, "return_train_score": True}
    ours = CertifiedSearch(LogisticRegression(), grids, **options).fit(X, Y)
    theirs = model_selection.GridSearchCV(LogisticRegression(), grids, **options).fit(X, Y)
    table, expected = pd.DataFrame(ours.cv_results_), pd.DataFrame(theirs.cv_results_)
    shared = [name for name in expected if not name.endswith("_time")]
    pd.testing.assert_frame_equal(table[shared], expected[shared])
    assert set(expected) <= set(table)
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)

    errors = (ours.predict(X[VALIDATE]) != Y[VALIDATE]).sum()
    exact = stats.beta.ppf(1 - 0.05 / 3, errors + 1, 40 - errors)
    assert exact <= ours.bound_ < exact + 1e-4
    assert ours.score(X[VALIDATE], Y[VALIDATE]) == ours.best_score_ == 1 - errors / 40


def test_it_makes_the_split_and_the_certificate_that_select_makes():
    ours = search().fit(X, Y)
    result = bj.select([LogisticRegression(C=c) for c in GRID["C"]], (X, Y))
    np.testing.assert_array_equal(ours.cv_results_["bound"], result.bounds)
    np.testing.assert_array_equal(ours.best_estimator_.coef_, result.params.coef_)
    np.testing.assert_array_equal(ours.predict(X), ours.selection_.predict(X))
    np.testing.assert_array_equal(ours.predict_proba(X), result.params.predict_proba(X))
    assert not hasattr(CertifiedSearch(SVC(), {}), "predict_proba")


def test_the_split_ignores_the_labels_and_cuts_weights_with_their_rows():
    def fitted(y, **options):
        model = CertifiedSearch(Witness(), {}, **options)
        return model.fit(X, y, sample_weight=X[:, 0]).best_estimator_

    first = fitted(Y)
    np.testing.assert_array_equal(first.weights_, first.rows_[:, 0])
    assert len(first.rows_) == 160
    for cv in (5, 0.2, model_selection.KFold(5), model_selection.ShuffleSplit(test_size=40)):
        np.testing.assert_array_equal(fitted(Y[::-1], cv=cv).rows_, first.rows_)
    with pytest.warns(UserWarning, match="stratified split voids"):
        stratified = fitted(Y, cv=model_selection.StratifiedKFold(5))
    np.testing.assert_array_equal(stratified.rows_, first.rows_)
    assert not np.array_equal(fitted(Y, random_state=1).rows_, first.rows_)


GROUPS = np.arange(200) // 4


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (model_selection.KFold(5, shuffle=True, random_state=3), None),
        (model_selection.ShuffleSplit(test_size=40, train_size=100, random_state=3), None),
        (model_selection.GroupKFold(5, shuffle=True, random_state=3), GROUPS),
        (model_selection.GroupShuffleSplit(random_state=3), GROUPS),
    ],
)
def test_a_seeded_splitter_or_its_generator_gives_its_own_first_split(cv, groups):
    first = next(cv.split(X, Y, groups))
    for given in (cv, iter([first])):
        model = CertifiedSearch(Witness(), {}, cv=given).fit(X, Y, groups=groups)
        np.testing.assert_array_equal(model.best_estimator_.rows_, X[first[0]])


def test_a_splitter_that_would_divide_groups_gives_its_seed_and_size():
    def fitted(**options):
        return CertifiedSearch(Witness(), {}, **options).fit(X, Y, groups=GROUPS)

    seeded = fitted(cv=model_selection.KFold(5, shuffle=True, random_state=3)).best_estimator_
    np.testing.assert_array_equal(seeded.rows_, fitted(random_state=3).best_estimator_.rows_)
    assert fitted(cv=model_selection.LeavePGroupsOut(10)).certificate_.n == 10


def test_a_refit_is_announced_and_kept_apart():
    with pytest.warns(UserWarning, match="no certificate"):
        model = CertifiedSearch(Witness(), {}, refit=True).fit(X, Y)
    assert (len(model.best_estimator_.rows_), len(model.refitted_estimator_.rows_)) == (160, 200)
    assert not hasattr(model.set_params(refit=False).fit(X, Y), "refitted_estimator_")


def test_regression_is_clipped_and_scored_as_certified():
    loss = bj.losses.Squared(-1.0, 1.0)
    model = CertifiedSearch(Ridge(), {"alpha": [1e4, 1.0]}, cv=OWN_SPLIT, loss=loss).fit(X, VALUES)
    assert np.abs(model.best_estimator_.predict(X)).max() > 1 == np.abs(model.predict(X)).max()
    error = metrics.mean_squared_error(VALUES[VALIDATE].clip(-1, 1), model.predict(X[VALIDATE]))
    assert -model.best_score_ == pytest.approx(error, 1e-5)
    assert error < model.bound_ < 4
    model.set_params(loss=None).fit(X, VALUES)
    r2 = metrics.r2_score(VALUES[VALIDATE], model.predict(X[VALIDATE]))
    assert model.best_score_ == pytest.approx(r2)


def test_the_brier_score_is_scikit_learns():
    model = search(scoring="neg_brier_score", cv=OWN_SPLIT).fit(X, Y)
    second = model.predict_proba(X[VALIDATE])[:, 1]
    expected = metrics.brier_score_loss(Y[VALIDATE] == "yes", second)
    assert -model.best_score_ == pytest.approx(expected, 1e-5)


def test_a_failing_candidate_is_reported_and_loses_whatever_its_score():
    model = CertifiedSearch(LogisticRegression(), {"C": [-1.0, 1.0]}, error_score=9)
    with pytest.warns(RuntimeWarning, match="1 of 2 candidates failed.*C=-1"):
        results = model.fit(X, Y).cv_results_
    assert model.best_params_ == {"C": 1.0}
    assert (results["mean_test_score"][0], results["bound"][0]) == (9, 1)
    assert results["rank_test_score"].tolist() == [2, 1]
    assert "'C' parameter" in results["failure"][0] and results["failure"][1] is None
    with pytest.raises(ValueError, match="'C' parameter"):
        model.set_params(error_score="raise").fit(X, Y)


class OldParallel(trials.Parallel):
    """As before joblib 1.3, it has no `return_as`."""

    def __init__(self, n_jobs, pre_dispatch, verbose):
        super().__init__(n_jobs=n_jobs, pre_dispatch=pre_dispatch, verbose=verbose)


@pytest.mark.parametrize("parallel", [trials.Parallel, OldParallel])
def test_an_interrupt_keeps_the_finished_fits(parallel, monkeypatch):
    monkeypatch.setattr(trials, "Parallel", parallel)

    class Impatient(DummyClassifier):
        def fit(self, X, y):
            if self.strategy == "uniform":
                raise KeyboardInterrupt
            return super().fit(X, y)

    with pytest.raises(bj.Interrupted) as caught:
        CertifiedSearch(Impatient(), {"strategy": ["prior", "uniform"]}).fit(X, Y)
    assert caught.value.result.name == "strategy=prior"
    assert list(caught.value.result.failures) == ["strategy=uniform"]


def test_jobs_run_in_other_processes():
    model = CertifiedSearch(LocatedTree(splitter="random"), {"max_depth": [2, 5]})
    alone, shared = model.fit(X, Y), clone(model).set_params(n_jobs=2).fit(X, Y)
    assert alone.best_estimator_.process_ == os.getpid() != shared.best_estimator_.process_
    np.testing.assert_array_equal(alone.predict_proba(X), shared.predict_proba(X))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_jobs_run_under_the_multiprocessing_backend():
    model = CertifiedSearch(LocatedTree(), {"max_depth": range(1, 10)})
    with joblib.parallel_backend("multiprocessing", n_jobs=2):
        shared = clone(model).fit(X, Y)
    assert shared.best_estimator_.process_ != os.getpid()
    np.testing.assert_array_equal(shared.cv_results_["bound"], model.fit(X, Y).cv_results_["bound"])


def test_text_and_steps_in_the_grid_reach_a_pipeline_and_survive_a_pickle():
    documents = [f"{label} word{row}" for row, label in enumerate(Y)]
    pipeline = make_pipeline(CountVectorizer(), DummyClassifier())
    grid = {"dummyclassifier": [DummyClassifier(), LogisticRegression()]}
    model = pickle.loads(pickle.dumps(CertifiedSearch(pipeline, grid).fit(documents, Y)))
    assert model.predict(["no thanks", "yes please"]).tolist() == ["no", "yes"]
    assert len(model.best_estimator_[0].vocabulary_) == 160 + 2
    assert not hasattr(grid["dummyclassifier"][1], "coef_")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scoring": "average_precision"}, "cannot be certified"),
        ({"scoring": ["accuracy", "f1"]}, "cannot be certified"),
        ({"scoring": "neg_mean_squared_error"}, "no loss for a classifier"),
        ({"scoring": "accuracy", "loss": bj.losses.Brier()}, "differ"),
        ({"cv": model_selection.GroupKFold()}, "Pass groups="),
        ({"cv": type("Mine", (model_selection.KFold,), {})()}, "ignores the labels"),
        ({"cv": model_selection.LeaveOneGroupOut()}, "one row or group"),
        ({"cv": model_selection.LeaveOneOut()}, "one row or group"),
        ({"cv": iter([])}, "used up"),
        ({"cv": OWN_SPLIT * 2}, "holds 2 splits"),
        ({"cv": [(TRAIN, [199, -1])]}, "listed twice"),
        ({"cv": [(TRAIN, [159, 160])]}, "also a training row"),
        ({"cv": 1}, "leaves no rows"),
        ({"refit": "f1"}, "validation chooses"),
        ({"error_score": "ignore"}, "error_score"),
        ({"param_grid": []}, "param_grid is empty"),
        ({"param_grid": {"colour": [1]}}, "Invalid parameter 'colour'"),
        ({"prior": [0.9, 0.9]}, "sum must be at most 1"),
        ({"estimator": SVC(kernel="precomputed")}, "precomputed"),
        ({"estimator": KMeans()}, "classifier or a regressor"),
    ],
)
def test_what_cannot_be_certified_is_refused(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        search().set_params(**options).fit(X, Y)


def test_score_never_clips_the_targets():
    x, y = values()
    search = CertifiedSearch(Ridge(), {}, scoring="neg_mean_squared_error").fit(x, y)
    assert search.score(x, y + 100) == pytest.approx(-np.mean((search.predict(x) - y - 100) ** 2))


def test_a_grid_that_fills_the_last_step():
    grid = {"m": [LogisticRegression(), DummyClassifier()]}
    search = CertifiedSearch(Pipeline([("m", "passthrough")]), grid).fit(*two_labels())
    assert search.best_index_ == 0 and search.predict_proba(two_labels()[0]).shape == (200, 2)


def test_metadata_is_routed():
    (x, y), weights = two_labels(), np.arange(200.0)
    plain = CertifiedSearch(LogisticRegression(), {}).fit(x, y, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        inner = LogisticRegression().set_fit_request(sample_weight="w")
        search = CertifiedSearch(Pipeline([("m", inner)]), {})
        assert (
            search.fit(x, y, w=weights).best_estimator_[0].coef_ == plain.best_estimator_.coef_
        ).all()
        for params in ({}, {"w": weights}):
            scores = cross_validate(search, x, y, cv=2, params=params, error_score="raise")
            assert scores["test_score"].min() > 0.7


class Grouping(Witness):
    def fit(self, X, y, groups=None):
        self.groups_ = groups
        return super().fit(X, y)


@pytest.mark.parametrize(
    "model",
    [
        CertifiedSearch(Witness(), {}),
        CertifiedSearch(Witness(), {}, cv=model_selection.GroupKFold(5)),
        make_pipeline(CertifiedSearch(Witness(), {})),
        CertifiedClassifier([Witness()]),
        CertifiedRegressor([DummyRegressor()]),
    ],
)
@pytest.mark.filterwarnings("ignore:Support for sample_weight")
def test_routed_groups_reach_the_certificate(model):
    options = {"cv": model_selection.GroupKFold(2), "return_estimator": True}
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(model, X, 1 * (VALUES > 0), params={"groups": GROUPS}, **options)
    assert np.isfinite(found["test_score"]).all()
    for fitted in found["estimator"]:
        fitted = fitted[-1] if isinstance(fitted, Pipeline) else fitted
        assert fitted.certificate_.n == 5 and "groups" in fitted.certificate_.sentence()


def test_an_estimator_that_requests_groups_gets_those_of_its_rows():
    with sklearn.config_context(enable_metadata_routing=True):
        model = CertifiedSearch(Grouping().set_fit_request(groups=True), {}, cv=OWN_SPLIT)
        fitted = model.fit(X, Y, groups=GROUPS + 7).best_estimator_
    np.testing.assert_array_equal(fitted.groups_, GROUPS[TRAIN] + 7)
