"""Measures, weights and groups in `select`, `certify`, `select_losses` and `CertifiedSearch`."""

import pickle

import numpy as np
import pytest
from problems import two_labels, values
from sklearn import metrics, model_selection
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB

import boundjax as bj
from boundjax import measures
from boundjax.sklearn import CertifiedSearch

X, Y = two_labels()
TEXT = np.where(Y, "fraud", "fine")
GROUPS = np.array([f"patient {row % 47}" for row in range(200)])
NUMBERED = np.column_stack([np.arange(200), X])


def test_the_measure_chooses_and_is_certified_for_what_predict_does():
    family = [bj.Stumps(), DummyClassifier(strategy="constant", constant="fraud")]
    for measure, index in ((measures.Recall("fraud"), 1), (measures.FScore("fraud"), 0)):
        result = bj.select(family, (X, TEXT), measure=measure)
        rows = result.certifying_rows
        alone = bj.certify_predictions(TEXT[rows], result.predict(X[rows]), measure, q=0.5)
        assert (result.index, result.bound) == (index, alone.bound)
        assert alone.sentence() in str(result) and "at least" in result._repr_html_()
    test = result.evaluate((X, TEXT))["test"].iloc[0]
    assert 1 - test == pytest.approx(metrics.f1_score(Y, result.predict(X) == "fraud"), abs=1e-5)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


@pytest.mark.parametrize(
    "measure", [measures.AUC("fine"), measures.Subgroup(lambda x: x[:, 2] > 5)], ids=["AUC", "own"]
)
def test_a_result_saves_and_plots(measure, tmp_path):
    result = bj.select([bj.Stumps()], (X, TEXT), measure=measure)
    result.save(tmp_path / "result.bjx")
    loaded = bj.load(tmp_path / "result.bjx")
    assert str(loaded) == str(result) and (loaded.predict(X) == result.predict(X)).all()
    assert measure.describe().split()[-1] in loaded.plot().get_xlabel()


def test_auc_reads_an_estimators_scores():
    result = bj.select([LogisticRegression()], (X, TEXT), measure=measures.AUC("fine"))
    rows = result.certifying_rows
    exact = metrics.roc_auc_score(Y[rows], result.params.decision_function(X[rows]))
    assert 1 - result.certificate.empirical == pytest.approx(exact, abs=1e-5)


def test_a_quantile_clips_no_target():
    x, y = values()
    data = bj.Split((x[:100], y[:100]), (x[100:], y[100:] + 1000))
    result = bj.select([LinearRegression()], data, measure=measures.ErrorQuantile(0.5))
    assert 999 < result.bound < 1002
    vacuous = bj.select([LinearRegression()], data, measure=measures.ErrorQuantile(0.999))
    assert "too few" in str(vacuous) and np.isfinite(vacuous.plot().get_xlim()).all()


def test_a_mask_and_weights_follow_their_rows():
    mask, weights = X[:, 2] > 5, 1.0 + X[:, 1]
    measure = measures.Subgroup(mask)
    result = bj.select([GaussianNB()], (X, Y), measure=measure, weights=weights, max_weight=20.0)
    rows = result.certifying_rows
    exact = np.average(result.predict(X[rows]) != Y[rows], weights=(mask * weights)[rows])
    assert exact > 0 and np.isclose(result.certificate.empirical, exact, 1e-4)
    search = CertifiedSearch(GaussianNB(), {}, scoring=measure).fit(X, Y)
    exact = np.average(search.predict(X[rows]) != Y[rows], weights=mask[rows])
    assert [exact, -exact] == pytest.approx(
        [float(search.certificate_.empirical), search.best_score_], 1e-4
    )


class Spy(LinearRegression):
    """Records the rows that it is trained on, by the numbers in their first column."""

    def fit(self, x, y):
        SEEN.append(set(x[:, 0]))
        return super().fit(x, y)


SEEN = []


@pytest.mark.parametrize(
    ("method", "stacked", "count"),
    [
        (bj.Holdout(folds=3), False, 9),
        (bj.Holdout(), True, 9),
        (bj.Progressive(stages=2), False, 38),
    ],
)
def test_no_split_fold_or_stage_divides_a_group(method, stacked, count):
    SEEN.clear()
    family = [bj.Stack([Spy()], 2)] if stacked else [Spy()]
    result = bj.select(family, (NUMBERED, X[:, 0] ** 2), method=method, groups=GROUPS)
    assert len(SEEN) >= 3 and result.certificate.n == count
    for rows in [*SEEN, result.certifying_rows]:
        inside = np.isin(np.arange(200), list(rows))
        assert not set(GROUPS[inside]) & set(GROUPS[~inside])
    assert "a random row of a new group" in str(result)
    assert not any("rows are independent" in each for each in result.certificate.assumptions)


def test_a_group_counts_as_one_row_of_its_mean_loss():
    errors = np.stack([X[:, 0] > 15, X[:, 1] > 9])
    means = [
        [each[np.equal(GROUPS, group)].mean() for group in np.unique(GROUPS)] for each in errors
    ]
    result = bj.select_losses(errors, model_axis=0, groups=GROUPS)
    assert np.allclose(result.bounds, bj.select_losses(means, model_axis=0).bounds, 1e-4)
    alone = bj.certify(errors[0], groups=GROUPS.tolist(), q=0.5)
    assert np.isclose(alone.bound, result.bound) and alone.theorem == "V3 betting"


def test_scores_choose_the_highest():
    right = np.stack([X[:, 0] > 15, X[:, 1] > 3])
    result = bj.select_losses(right, model_axis=0, higher_is_better=True)
    assert (result.index, result.bound) == (1, bj.select_losses(~right, model_axis=0).bound)
    stars = bj.select_losses(1.0 + 4 * right, model_axis=0, low=1, high=5, higher_is_better=True)
    assert 3.8 < stars.score_bound < 1 + 4 * right[1].mean() and "at least" in str(stars)


@pytest.mark.parametrize(
    "scoring", ["f1", "f1_macro", "precision", "recall", "balanced_accuracy", "roc_auc", "accuracy"]
)
def test_a_search_scores_as_grid_search_does(scoring):
    split = [(np.arange(100), np.arange(100, 200))]
    given = LogisticRegression(), {"C": [1e-4, 1e-3, 1.0]}
    ours = CertifiedSearch(*given, scoring=scoring, cv=split).fit(X, Y)
    theirs = model_selection.GridSearchCV(*given, scoring=scoring, cv=split).fit(X, Y)
    scores = ours.cv_results_["mean_test_score"]
    assert scores == pytest.approx(theirs.cv_results_["mean_test_score"], abs=1e-12)
    assert 1 - ours.cv_results_["empirical_risk"] == pytest.approx(scores, abs=1e-5)
    assert ours.score(X[100:], Y[100:]) == ours.best_score_ > ours.score_bound_ > 0.6
    assert ours.score_bound_ == pytest.approx(1 - ours.bound_, abs=1e-6)


def test_a_search_splits_by_group():
    SEEN.clear()
    options = {"cv": model_selection.GroupKFold(4), "scoring": "neg_mean_absolute_error"}
    search = CertifiedSearch(Spy(), {}, folds=2, **options).fit(
        NUMBERED, X[:, 0] ** 2, groups=GROUPS
    )
    assert search.certificate_.n in (11, 12) and np.isnan(search.score_bound_)
    for rows in SEEN:
        inside = np.isin(np.arange(200), list(rows))
        assert not set(GROUPS[inside]) & set(GROUPS[~inside])
    with pytest.raises(ValueError, match=r"measures.FScore\('fraud'\)"):
        CertifiedSearch(GaussianNB(), {}, scoring="f1").fit(X, TEXT)


HALVES = bj.Split((X[:100], Y[:100]), (X[100:], Y[100:]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": bj.SRM(), "measure": measures.Recall(1)}, r"Use method=bj.Holdout\(\)"),
        ({"method": bj.Progressive(), "weights": X[:, 0]}, "not with weights"),
        ({"method": bj.Gibbs(), "groups": GROUPS}, "no proof for groups"),
        ({"method": bj.Holdout(inequality="binomial"), "groups": GROUPS}, "not 0 or 1"),
        ({"method": bj.Holdout(inequality="kl"), "measure": measures.MacroF1()}, "own inequality"),
        ({"measure": measures.AUC(1), "groups": GROUPS}, "no proof"),
        ({"measure": measures.Recall("fraud")}, "not among the labels"),
        ({"measure": measures.Recall(1), "loss": bj.losses.Squared()}, "is for labels"),
        ({"data": HALVES, "groups": (GROUPS[:100], GROUPS[100:])}, "on both sides"),
        ({"data": HALVES, "groups": GROUPS}, "on both sides"),
        ({"groups": np.zeros(200)}, "1 group"),
    ],
)
def test_what_has_no_proof_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        bj.select(**{"family": [bj.Stumps()], "data": (X, Y)} | given)


def test_a_method_of_ones_own_gets_no_groups():
    class Own(bj.Holdout):
        def run(self, problem):
            return super().run(problem)

    with pytest.raises(ValueError, match="Own has no proof for groups"):
        bj.select([bj.Stumps()], (X, Y), method=Own(), groups=GROUPS)
