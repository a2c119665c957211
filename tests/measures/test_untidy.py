"""Untidy predictions, groups and indexes give what tidy ones do, or an error with a remedy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import boundjax as bj
from boundjax import certify_predictions, measures
from boundjax.losses import Brier, ClippedCrossEntropy, Ramp, ZeroOne

ROW = np.arange(1000)
NAMES = np.array(["low", "mid", "high"])
Y, P = NAMES[ROW % 3], 0.05 + 0.85 * np.eye(3)[ROW % 3]
BRIER = 0.1**2 + 2 * 0.05**2


@pytest.mark.parametrize(
    ("y", "chances", "labels"),
    [
        (Y, pd.DataFrame(P, columns=NAMES), None),
        (Y, pd.DataFrame(P, columns=NAMES), sorted(NAMES)),
        (Y, pl.DataFrame(P, schema=["Low", "Mid", "High"]), None),
        (Y, P, list(NAMES)),
        (Y, pd.DataFrame(P), NAMES),
        (Y, pd.DataFrame(P[:, [2, 0, 1]], columns=["p_high", "p_low", "p_mid"]), None),
        (Y[ROW % 3 < 2], pd.DataFrame(P[ROW % 3 < 2], columns=NAMES), None),
        (2.0 - ROW % 3, pl.DataFrame(P, schema=["2", "1", "0"]), None),
        (ROW % 2 + 1, pl.DataFrame(0.05 + 0.85 * np.eye(3)[ROW % 2], schema=list("123")), None),
        (ROW % 2 + 1, 0.05 + 0.85 * np.eye(3)[ROW % 2], [1, 2, 3]),
        (ROW % 2 + 1, 0.05 + 0.85 * np.eye(3)[ROW % 2 + 1], 3),
        (ROW % 2, 0.05 + 0.85 * np.eye(3)[ROW % 2], None),
    ],
)
def test_columns_follow_their_names_or_the_labels(y, chances, labels):
    assert certify_predictions(y, chances, Brier(), labels=labels).empirical == pytest.approx(
        BRIER, rel=1e-4
    )


def test_scores_lone_columns_and_traced_columns_follow_too():
    ramp = certify_predictions(Y, pd.DataFrame(P, columns=NAMES), Ramp())
    assert ramp.empirical == pytest.approx(0.15, rel=1e-4)
    pets, cat = np.where(ROW % 2, "cat", "dog"), pd.Series(0.1 + 0.8 * (ROW % 2), name="cat")
    for lone in (cat, cat.to_frame(), (1 - cat).rename("dog"), (1 - cat).rename("p")):
        assert certify_predictions(pets, lone, Brier()).empirical == pytest.approx(0.01, rel=1e-4)
    second = certify_predictions(ROW % 2 + 1, cat.rename(1), Brier())
    assert second.empirical == pytest.approx(0.01, rel=1e-4)
    traced = jax.jit(lambda y, p: certify_predictions(y, p, Brier(), labels=[2, 1, 0]).empirical)
    assert traced(2 - ROW % 3, P) == pytest.approx(BRIER, rel=1e-4)


@pytest.mark.parametrize(
    ("y", "chances", "labels"),
    [
        (ROW % 2 + 1, 0.05 + 0.85 * np.eye(3)[ROW % 2], None),
        (Y, pd.DataFrame(P, columns=["p_low", "p_mid", "p_high"]), None),
        (Y, pd.DataFrame(P, columns=["low", "medium", "top"]), None),
        (ROW % 2, P[:, 0], [1, 0]),
    ],
)
def test_columns_of_unknown_labels_are_refused(y, chances, labels):
    with pytest.raises(ValueError, match="labels="):
        certify_predictions(y, chances, Brier(), labels=labels)


@pytest.mark.parametrize("form", ["0.3333", "0.33", "0.34", "float16", "bfloat16"])
def test_rounded_probabilities_are_scored_as_given(form):
    logits = np.random.default_rng(0).normal(size=(1000, 3))
    given = (
        np.full((1000, 3), float(form))
        if form[0] == "0"
        else jax.nn.softmax(jnp.asarray(logits, form))
    )
    exact = np.asarray(given).astype(float)
    for loss, expected in (
        (Brier(), np.square(exact - np.eye(3)[ROW % 3]).sum(axis=1)),
        (ClippedCrossEntropy(), -np.log(exact[ROW, ROW % 3])),
    ):
        found = certify_predictions(ROW % 3, given, loss).empirical
        assert found == pytest.approx(expected.mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("measure", "metric"),
    [(measures.BalancedAccuracy(), metrics.recall_score), (measures.MacroF1(), metrics.f1_score)],
)
def test_a_stray_answer_is_a_miss_and_no_label(measure, metric):
    called = np.where(ROW < 8, [f"unsure {row}" for row in ROW], Y)
    expected = metric(Y, called, labels=NAMES, average="macro")
    for certificate in (
        certify_predictions(Y, called, measure),
        certify_predictions(Y, called, measure, labels=NAMES),
        certify_predictions(Y, called, measure, groups=ROW),
        jax.jit(certify_predictions)(ROW % 3, np.where(ROW < 8, 7 * ROW - 9, ROW % 3), measure),
    ):
        assert 1 - certificate.empirical == pytest.approx(expected, abs=1e-5)
        assert 0.95 < certificate.score_bound < expected


def test_each_combination_of_several_columns_is_a_group():
    index, errors = pd.MultiIndex.from_arrays([Y, ROW % 50]), ROW % 7 == 0
    expected = bj.certify(errors, groups=ROW % 150).bound
    frame, wide = index.to_frame(index=False), {"a": 2**60 + ROW % 3, "b": ROW % 50 / 2}
    matrix = np.c_[ROW % 3, ROW % 50]
    for groups in (index, list(index), pd.Series(list(index)), frame, pl.DataFrame(wide), matrix):
        certificate = bj.certify(errors, groups=groups)
        assert certificate.n == 150 and certificate.bound == pytest.approx(expected)
    with pytest.raises(ValueError, match="groups has a gap"):
        bj.certify([0, 1, 0], groups=[("a", 1), ("a", np.nan), ("b", 1)])
    x = ROW[:, None] / 1000
    data = bj.Split((x[:500], errors[:500]), (x[500:], errors[500:]))
    with pytest.raises(ValueError, match="150 of the groups have rows on both sides"):
        bj.select([LogisticRegression()], data, groups=(index[:500], index[500:]))


def test_certify_takes_scores():
    certificate = bj.certify(ROW < 900, higher_is_better=True)
    assert certificate.score_bound == pytest.approx(stats.beta.ppf(0.05, 900, 101), abs=1e-4)
    assert "score is at least" in certificate.sentence()
    stars = bj.certify(1.0 + ROW % 5, low=1, high=6, higher_is_better=True, groups=ROW // 2)
    assert 2.7 < stars.score_bound < 3


@pytest.mark.parametrize("index", [[f"q{row}" for row in ROW], None])
def test_series_of_other_rows_are_refused(index):
    errors = pd.Series(ROW >= 700, index)
    for a, b in ((errors[:800], errors[200:]), (errors, errors[::-1])):
        for call, *arguments in (
            (bj.difference, a, b),
            (lambda *both: bj.compare(list(both), model_axis=0), a, b),
            (lambda *both: bj.compare(both, model_axis=1), a, b),
            (lambda a, b: bj.select_losses({"a": a, "b": b}, model_axis=0), a, b),
            (lambda a, b: bj.compare([a, a], model_axis=0, groups=b), a, b),
            (lambda a, b: bj.compare(pd.DataFrame([a, a]), model_axis=0, groups=b), a, b),
            (lambda a, b: bj.certify(a, groups=b), a, b),
            (certify_predictions, a, b, ZeroOne()),
            (lambda a, b: certify_predictions(a, a, ZeroOne(), weights=b), a, b),
            (lambda a, b: certify_predictions(a, a, measures.Subgroup(abs, ZeroOne()), x=b), a, b),
        ):
            with pytest.raises(ValueError, match="By its index"):
                call(*arguments)
    with pytest.raises(ValueError, match="other rows"):
        bj.difference(errors[:500], errors[500:])


def test_an_index_that_names_no_rows_is_paired_by_position():
    y = pd.Series(ROW % 2)
    for test in (y.sample(300, random_state=0), y[700:], y[ROW % 7 > 0]):
        weights = pd.Series([1.0, 2.0])[test]
        fresh = pd.Series(test.to_numpy())
        assert certify_predictions(test, fresh, ZeroOne(), weights=weights).empirical < 1e-6
    assert bj.compare({"a": y, "b": y * 0}, model_axis=0).name == "b"
    x, groups = pd.DataFrame({"x": ROW / 1000}), pd.Series(ROW // 4)
    fit = ROW // 4 % 2 == 0
    data = bj.Split((x[fit], y[fit]), (x[~fit], y[~fit]))
    result = bj.select([LogisticRegression()], data, groups=(groups[fit], groups[~fit]))
    assert result.certificate.n == 125
