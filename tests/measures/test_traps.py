"""Ordinary input that would give a false certificate if it were taken at face value."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import three_labels, values
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import boundjax as bj
from boundjax import certify_predictions, measures
from boundjax.losses import Squared, ZeroOne
from boundjax.sklearn import CertifiedSearch

X, Y = values()
TWO = bj.Progressive(stages=2)


def test_a_lone_label_implies_an_unseen_one():
    certificate = certify_predictions([False] * 200, [False] * 200, measures.BalancedAccuracy())
    assert 0.45 < certificate.score_bound <= 0.5 and "only 2 labels" in certificate.sentence()


@pytest.mark.parametrize("called", [["Ill", "well"], ["yes", "no"]])
def test_predictions_in_another_spelling_are_refused(called):
    with pytest.raises(ValueError, match="Spell them alike"):
        certify_predictions(["ill", "well"], called, measures.Specificity("ill"))


def test_under_jit_scores_and_an_unknown_positive_label_are_void():
    def statuses(y):
        given = ((0.6 + y / 4, 1), (1.0 * y, 2), (1.0 * y, 1))
        return [certify_predictions(y, p, measures.Specificity(k)).status for p, k in given]

    assert jax.jit(statuses)(jnp.arange(20) % 2) == [bj.Status.BAD_LABELS] * 2 + [0]


def test_values_that_float32_would_blur_are_refused():
    class Within(measures.Ratio):
        reads = "values"

        def parts(self, rows):
            return abs(rows.y - rows.predictions) > 10, jnp.ones_like(rows.y, bool)

    y = 1.7e9 + np.arange(200.0)
    with pytest.raises(ValueError, match="losing its variation"):
        certify_predictions(y, y + 15, Within())


def test_series_in_another_order_are_refused():
    table = pd.DataFrame({"x": X[:, 0], "y": Y > 50, "group": np.arange(200) // 4})
    mixed, model = table.sample(frac=1, random_state=0), LogisticRegression()
    data, mask = (mixed[["x"]], mixed["y"]), measures.Subgroup(table["x"] > 0)
    for call in (
        lambda: bj.select([model], data, groups=table["group"]),
        lambda: bj.select([model], data, weights=table["group"]),
        lambda: bj.select([model], data, measure=mask),
        lambda: CertifiedSearch(model, {}).fit(*data, groups=table["group"]),
        lambda: bj.certify(mixed["y"], groups=table["group"]),
        lambda: certify_predictions(mixed["y"], table["y"], ZeroOne()),
    ):
        with pytest.raises(ValueError, match="another order"):
            call()


def test_sentences_keep_the_clipping_and_name_the_cap():
    assert "clipped to [0, 51]" in certify_predictions(Y, Y + 5, Squared(0, 51)).sentence()
    weights = np.where(Y > 50, 2.0, 1000.0)
    recall = certify_predictions(Y > 50, Y > 51, measures.Recall(True), weights=weights)
    assert "weights cut to 2," in recall.sentence()


def test_an_auc_among_many_labels_is_that_of_the_log_odds():
    x, y = three_labels()
    search = CertifiedSearch(LogisticRegression(), {}, scoring=measures.AUC(1))
    result = search.set_params(cv=[(np.arange(100), np.arange(100, 200))]).fit(x, y).selection_
    exact = metrics.roc_auc_score(y[100:] == 1, search.predict_proba(x[100:])[:, 1])
    assert metrics.roc_auc_score(y[100:] == 1, result.log_odds(x[100:], 1)) == pytest.approx(exact)
    assert np.allclose([search.best_score_, 1 - result.certificate.empirical], exact, atol=1e-5)


def test_a_score_bound_that_unclipped_targets_refute_is_withheld():
    options = {"scoring": "neg_mean_squared_error", "loss": Squared(0, 51)}
    assert np.isnan(CertifiedSearch(LinearRegression(), {}, **options).fit(X, Y).score_bound_)


def test_a_mask_scores_no_other_rows():
    search = CertifiedSearch(LinearRegression(), {}, scoring=measures.Subgroup(Y > 50)).fit(X, Y)
    with pytest.raises(ValueError, match="mask is for the rows"):
        search.score(X, Y)


def lengths(text):
    return text.str.len().to_frame()


def test_stages_get_the_rows_in_the_container_that_predict_gets():
    masked = np.ma.masked_equal(np.where(X > 1, -999, X), -999)
    result = bj.select(
        [make_pipeline(SimpleImputer(), LinearRegression())], (masked, Y), method=TWO
    )
    assert np.mean((result.predict(masked) - Y) ** 2) < result.bound
    text = pd.Series(["a" * round(value) for value in Y])
    model = make_pipeline(FunctionTransformer(lengths), LinearRegression())
    assert bj.select([model], (text, Y), method=TWO).certificate.empirical < 0.2
    sides = pl.DataFrame({"x": Y[:50].astype(int)}), pl.DataFrame({"x": Y[50:].astype(float)})
    data = bj.Split((sides[0], Y[:50]), (sides[1], Y[50:]))
    assert bj.select([LinearRegression()], data, method=TWO).certificate.empirical < 1
    sides = [pd.DataFrame({"x": pd.Categorical([0, last] * 50)}) for last in (1, 2)]
    with pytest.raises(ValueError, match="other categories"):
        bj.select(
            [LinearRegression()], bj.Split((sides[0], Y[:100]), (sides[1], Y[100:])), method=TWO
        )


def test_progressive_checks_convexity_and_spends_only_the_priors_total():
    class Wrapping(bj.extend.Method):
        def fit_share(self, wanted):
            return 0.2

        def run(self, problem):
            return TWO.run(problem)

    with pytest.raises(ValueError, match="convex"):
        bj.select([LogisticRegression()], (X, Y > 50), method=Wrapping())
    whole, part = (bj.select([LinearRegression()], (X, Y), [q], method=TWO) for q in (1, 0.01))
    assert part.bound > 1.5 * whole.bound and part.certificate.recompute() == part.bound


def test_certifying_another_model_on_the_training_rows_is_refused():
    result = bj.select([LinearRegression()], (X, Y))
    with pytest.raises(ValueError, match="were given to select"):
        result.certify_other(result.predict, X)
