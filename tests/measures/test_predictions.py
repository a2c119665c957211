"""`certify_predictions`, against scikit-learn's metrics and SciPy's intervals."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import boundjax as bj
from boundjax import certify_predictions, measures
from boundjax.losses import Absolute, Brier, Squared, ZeroOne

RNG = np.random.default_rng(0)
NAMES = np.array(["fine", "fraud", "odd"])
INDEX = RNG.choice(3, 240, p=[0.6, 0.3, 0.1])
GUESS = np.where(RNG.uniform(size=240) < 0.8, INDEX, RNG.integers(3, size=240))
Y, CALLED = NAMES[INDEX], NAMES[GUESS]
SCORES = (INDEX == 1) + RNG.integers(3, size=240)
WEIGHTS, GROUPS = RNG.uniform(0.5, 2, 240), RNG.integers(50, size=240)


def of_fraud(metric, **options):
    return lambda y, called, **given: metric(y == "fraud", called == "fraud", **options, **given)


METRICS = {
    measures.Precision("fraud"): of_fraud(metrics.precision_score),
    measures.Recall("fraud"): of_fraud(metrics.recall_score),
    measures.Specificity("fraud"): of_fraud(metrics.recall_score, pos_label=False),
    measures.FScore("fraud"): of_fraud(metrics.f1_score),
    measures.FScore("fraud", 2.0): of_fraud(metrics.fbeta_score, beta=2),
    measures.BalancedAccuracy(): metrics.balanced_accuracy_score,
    measures.MacroF1(): functools.partial(metrics.f1_score, average="macro"),
}


@pytest.mark.parametrize("measure", METRICS, ids=repr)
def test_the_empirical_value_is_scikit_learns(measure):
    certificate = certify_predictions(pd.Series(Y, dtype="category"), CALLED.tolist(), measure)
    assert 1 - certificate.empirical == pytest.approx(METRICS[measure](Y, CALLED), abs=1e-5)
    assert 0.4 < certificate.score_bound < 1 - certificate.empirical
    assert 0 <= 1 - float(certificate.bound) - float(certificate.score_bound) < 1e-6


@pytest.mark.parametrize("measure", [measures.FScore("fraud"), measures.MacroF1()], ids=repr)
def test_groups_and_weights_are_scikit_learns_sample_weights(measure):
    certificate = certify_predictions(Y, CALLED, measure, weights=WEIGHTS, groups=GROUPS)
    weights = WEIGHTS / np.bincount(GROUPS)[GROUPS]
    expected = METRICS[measure](Y, CALLED, sample_weight=weights)
    assert 1 - certificate.empirical == pytest.approx(expected, abs=1e-5)
    assert certificate.n <= 50 and "new group" in certificate.sentence()
    again = bj.Certificate.from_json(certificate.to_json())
    assert str(again) == str(certificate) and again.recompute() == pytest.approx(certificate.bound)


def test_recall_and_f1_have_clopper_and_pearsons_limit():
    actual, called = Y == "fraud", CALLED == "fraud"
    hits, rows, either = (actual & called).sum(), actual.sum(), (actual | called).sum()
    recall = certify_predictions(Y, CALLED, measures.Recall("fraud"), q=0.5)
    exact = stats.beta.ppf(0.025, hits, rows - hits + 1)
    assert exact - 1e-4 < recall.score_bound <= exact
    claim = f"recall for 'fraud' is at least {int(1e4 * recall.score_bound) / 1e4:.4f}"
    assert recall.sentence() == f"With confidence 95%, {claim} ({rows} rows)."
    jaccard = stats.beta.ppf(0.05, hits, either - hits + 1)
    found = certify_predictions(Y, CALLED, measures.FScore("fraud")).score_bound
    assert 0 <= 2 * jaccard / (1 + jaccard) - found < 1e-4


def test_many_labels_share_one_bet_and_beat_a_split_of_delta():
    y = np.arange(1000) % 20
    called = np.where(np.arange(1000) < 100, (y + 1) % 20, y)
    split = stats.beta.ppf(1 - 0.05 / 20, 6, 45)
    assert 0.115 < certify_predictions(y, called, measures.BalancedAccuracy()).bound < split / 2


def test_a_label_with_no_rows_counts_at_its_worst():
    certificate = certify_predictions(Y, Y, measures.BalancedAccuracy(), labels=[*NAMES, "new"])
    assert certificate.empirical == 0 and 0.25 < certificate.bound < 0.35


def test_auc_counts_ties_as_a_half_and_ranks_in_float64():
    exact = metrics.roc_auc_score(Y == "fraud", SCORES)
    pairs = (Y == "fraud").sum()
    for scores in (SCORES, 1 + 1e-12 * SCORES):
        certificate = certify_predictions(Y, scores, measures.AUC("fraud"))
        assert 1 - certificate.empirical == pytest.approx(exact, abs=1e-5)
    divergence = stats.entropy([1 - exact, exact], [certificate.bound, 1 - certificate.bound])
    assert certificate.n == pairs and divergence == pytest.approx(np.log(20) / pairs, rel=1e-3)


@pytest.mark.parametrize(
    ("measure", "why"),
    [
        (measures.Precision("fraud"), "no row was predicted to be 'fraud'"),
        (measures.Recall("fraud"), "no row has the label 'fraud'"),
        (measures.Subgroup(np.zeros(240, bool), ZeroOne()), "belongs to the subgroup"),
    ],
)
def test_a_measure_with_no_rows_is_vacuous_and_says_why(measure, why):
    certificate = certify_predictions(["fine"] * 240, ["fine"] * 240, measure)
    assert (certificate.bound, certificate.n, certificate.status) == (1, 0, 0)
    assert "vacuous" in certificate.sentence() and why in certificate.sentence()


def test_a_subgroup_or_a_loss_is_certify_on_its_rows():
    x = pd.DataFrame({"age": RNG.integers(100, size=240)})
    old, errors = (x["age"] > 60).to_numpy(), abs(SCORES - INDEX).clip(max=2)
    measure = measures.Subgroup(lambda x: x["age"] > 60, Absolute(0, 3))
    found = certify_predictions(INDEX, SCORES, measure, x=x).bound
    assert found == pytest.approx(float(bj.certify(errors[old], high=3).bound), rel=1e-4)
    assert certify_predictions(Y, CALLED, ZeroOne()).bound == bj.certify(Y != CALLED).bound
    chances = RNG.uniform(size=240)
    brier = certify_predictions(np.where(old, "b", "a"), chances, Brier()).empirical
    assert brier == pytest.approx(metrics.brier_score_loss(old, chances), rel=1e-4)


def test_it_works_under_jit_and_vmap_and_voids_bad_values():
    def certify(y, called, scores, groups):
        return [
            certify_predictions(y, called, measures.Recall(1), groups=groups),
            certify_predictions(y, called, measures.MacroF1()),
            certify_predictions(y, scores, measures.AUC(1)),
        ]

    scores = np.stack([SCORES, np.where(INDEX == 2, np.nan, SCORES)])
    batched = jax.jit(jax.vmap(certify, (None, None, 0, None)))(INDEX, GUESS, scores, 7 * GROUPS)
    for traced, known in zip(batched, certify(INDEX, GUESS, SCORES, GROUPS), strict=True):
        assert np.isclose(traced.bound[0], known.bound, 1e-4) and traced.n[0] == known.n
    assert batched[2].bound[1] == 1 and batched[2].status[1] != 0


class Overcounted(measures.Ratio):
    def parts(self, rows):
        return 2.0 * (rows.y != rows.predictions), 1.0 + 0 * rows.y


class Own(measures.Recall):
    def certify(self, rows, *, delta, q):
        return bj.certify(rows.y != rows.predictions, delta=delta, q=q)


def test_a_measure_of_ones_own_is_checked():
    assert certify_predictions(Y, CALLED, Overcounted()).status == bj.Status.BAD_LOSSES
    assert certify_predictions(Y, CALLED, Own("odd")).bound == bj.certify(Y != CALLED).bound
    with pytest.raises(ValueError, match="no proof for it on rows that come in groups"):
        certify_predictions(Y, CALLED, Own("odd"), groups=GROUPS)


def above_the_mean(x):
    return x > x.mean()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"measure": measures.Recall("Fraud")}, "not among the labels"),
        ({"measure": measures.Recall(1)}, "all be text, or all numbers"),
        ({"measure": "recall"}, "instance from bj.measures"),
        ({"measure": measures.FScore("odd", 0.0)}, "beta must be"),
        ({"predictions": CALLED[1:]}, "239 predictions for 240"),
        ({"predictions": [None, *CALLED[1:]]}, "gap"),
        ({"y": INDEX, "predictions": WEIGHTS, "measure": measures.Recall(1)}, "threshold"),
        ({"labels": ["fine", "fraud"]}, "not in labels="),
        ({"measure": measures.AUC("fraud")}, "must be numbers"),
        ({"measure": measures.AUC("fraud"), "groups": GROUPS}, "no proof"),
        ({"measure": measures.ErrorQuantile(0.9), "weights": WEIGHTS}, "no proof"),
        ({"groups": GROUPS[1:]}, "239 entries"),
        ({"groups": [np.nan, *GROUPS[1:]]}, "Give each row a group"),
        ({"weights": -WEIGHTS}, "negative"),
        ({"weights": WEIGHTS, "max_weight": 1.0}, "above max_weight"),
        ({"measure": measures.Subgroup(above_the_mean, ZeroOne())}, "Pass x="),
        ({"measure": measures.Subgroup(above_the_mean, ZeroOne()), "x": WEIGHTS}, "another batch"),
        ({"y": INDEX, "predictions": SCORES, "measure": Squared()}, "range"),
        ({"y": INDEX > 0, "predictions": SCORES, "measure": Brier()}, "takes probabilities"),
    ],
)
def test_bad_input_names_its_cause(given, message):
    usual = {"y": Y, "predictions": CALLED, "measure": measures.Recall("fraud")}
    with pytest.raises((ValueError, TypeError), match=message):
        certify_predictions(**usual | given)
