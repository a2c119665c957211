"""What a race asks for, what it proves, and what it keeps when it is stopped."""

import functools
import math
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, special

import boundjax as bj
from benchmarks.coverage_suite.comparison_cells import errors
from boundjax._methods import racing
from boundjax._methods.racing import Race
from boundjax.bounds._differences import racing_bets

ROWS = 400
LOSSES = errors(np.random.default_rng(0), np.array([0.7, 0.2, 0.21, 0.4]), ROWS, 0.6)


class Scorer:
    """Records what it is asked for. Its call number `at` is passed through `fault`."""

    def __init__(self, fault=None, at=None):
        self.calls, self.fault, self.at = [], fault, at

    def __call__(self, candidate, rows):
        self.calls.append((candidate, rows.tolist()))
        losses = LOSSES[candidate, rows]
        return self.fault(losses) if len(self.calls) == self.at else losses

    @property
    def asked(self):
        return [(candidate, row) for candidate, rows in self.calls for row in rows]


def race(score=None, **options):
    return bj.race(score or Scorer(), range(4), ROWS, **options)


@functools.cache
def undisturbed(regret):
    return race(regret=regret)


def raising(error):
    def fault(_):
        raise error

    return fault


def assert_same(found, expected):
    assert str(found) == str(expected)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_a_race_is_the_textbook_procedure_with_exact_wealths():
    weights, scorer = np.array([0.1, 0.3, 0.3, 0.2]), Scorer()
    result = race(scorer, prior=weights, batch_size=50)
    order = [row for candidate, row in scorer.asked if candidate == result.index]

    def limit(a, b, rows):
        nats = math.log((1 - weights[b]) / (0.05 * weights[a]))
        bets, shares = np.asarray(racing_bets(ROWS, np.float32(nats)), float)
        gains = np.log1p(-np.outer(bets, LOSSES[a, rows] - LOSSES[b, rows])).sum(axis=1)

        def excess(mean):
            return special.logsumexp(gains - len(rows) * np.log1p(-bets * mean), b=shares) - nats

        return optimize.brentq(excess, -1, 1)

    running, limits, expected = [0, 1, 2, 3], 1 - np.eye(4), []
    for n in range(50, len(order) + 1, 50):
        expected += [(candidate, order[n - 50 : n]) for candidate in running]
        for a, b in ((a, b) for a in running for b in running if a != b):
            limits[a, b] = min(limits[a, b], limit(a, b, order[:n]))
        running = [b for b in running if limits[:, b].min() >= 0]

    assert scorer.calls == expected
    assert np.flatnonzero(result.contenders).tolist() == running == [1, 2]
    excess = np.asarray(result.regrets) - limits[:, running].max(axis=1)
    assert (excess >= 0).all() and excess.max() < 1e-4
    assert sorted(order) == list(range(ROWS)) != order
    assert (result.stopped, result.scores_used) == ("rows", len(scorer.asked))
    assert f"used {len(scorer.asked):,} of 1,600 scores" in str(result)
    paid = tuple(np.transpose(scorer.asked))
    np.testing.assert_array_equal(result.scores[paid], LOSSES[paid])


def test_it_stops_at_the_first_look_that_reaches_the_regret():
    result = race(regret=0.1)
    assert result.stopped == "regret" and result.regret <= 0.1
    with pytest.raises(KeyboardInterrupt) as caught:
        race(regret=0.1, score=Scorer(raising(KeyboardInterrupt), len(calls_of(regret=0.1))))
    assert caught.value.result.n == result.n - 32 and caught.value.result.regret > 0.1


def calls_of(**options):
    race(scorer := Scorer(), **options)
    return scorer.calls


def test_a_lone_candidate_needs_no_score():
    result = bj.race(scorer := Scorer(), {"only": 0}, ROWS)
    assert (result.name, result.regret, scorer.calls) == ("only", 0, [])
    assert "no candidate has a lower true risk than only" in str(result)


def test_the_key_sets_the_order():
    first, again, other = (calls_of(regret=0.5, key=jax.random.key(seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_scores_in_other_units_run_the_same_race():
    expected, options = race(), {"low": 1, "high": 5, "higher_is_better": True}
    found = race(lambda candidate, rows: 5 - 4 * LOSSES[candidate, rows], **options)
    assert (found.index, found.scores_used) == (expected.index, expected.scores_used)
    assert np.asarray(found.regrets) == pytest.approx(4 * np.asarray(expected.regrets), abs=1e-4)


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, jax.device_put])
def test_score_may_return_any_container_and_overwrite_its_indices(container):
    def score(candidate, rows):
        losses = container(LOSSES[candidate, rows].astype(bool))
        rows[:] = 0
        return losses

    assert_same(race(score, regret=0.1), undisturbed(0.1))


@pytest.mark.parametrize(
    ("fault", "kind", "message", "kept"),
    [
        (raising(KeyboardInterrupt), bj.Interrupted, "race was interrupted", 0),
        (raising(ConnectionError("quota")), ConnectionError, "quota", 0),
        (raising(SystemExit("bye")), SystemExit, "bye", 0),
        (lambda losses: losses[1:], ValueError, r"shape \(31,\) for 32", 0),
        (lambda losses: losses.mean(), ValueError, r"shape \(\) for 32", 0),
        (lambda losses: None, TypeError, "NoneType", 0),
        (lambda losses: losses.astype(str), TypeError, "does not hold numbers", 0),
        (lambda losses: [None, *losses[1:]], ValueError, "nan on row", 31),
        (lambda losses: [7, *losses[1:]], ValueError, r"7 on row.*outside \[0, 1\]", 31),
    ],
)
def test_a_fault_keeps_what_was_paid_for_and_the_race_resumes(fault, kind, message, kept, tmp_path):
    with pytest.raises(kind, match=message) as caught:
        race(first := Scorer(fault, at=11), regret=0.1)
    partial = caught.value.result
    assert partial.scores_used == 10 * 32 + kept
    assert partial.stopped == ("interrupted" if kind is bj.Interrupted else "failed")
    assert kind is bj.Interrupted or "`resume`" in caught.value.__notes__[0]
    assert (np.array([0.5, 0, 0.01, 0.2]) <= partial.regrets).all()

    partial.save(tmp_path / "race.bjx")
    resumed = race(second := Scorer(), regret=0.1, resume=bj.load(tmp_path / "race.bjx"))
    assert_same(resumed, undisturbed(0.1))
    assert len(set(first.asked) & set(second.asked)) == 32 - kept
    assert len(second.asked) == resumed.scores_used - partial.scores_used


def test_ctrl_c_while_a_batch_is_judged_loses_nothing(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(bj.Interrupted) as caught:
        patch.setattr(Race, "_limits", lambda *_: raising(KeyboardInterrupt)(None))
        race()
    partial = caught.value.result
    assert (partial.n, partial.scores_used, partial.regret) == (0, 4 * 32, 1)
    assert_same(race(regret=0.1, resume=partial), undisturbed(0.1))


def test_a_finished_race_goes_on_to_a_smaller_regret_in_other_batches():
    earlier = race(first := Scorer(), regret=0.15, key=jax.random.key(3))
    before = pickle.loads(pickle.dumps(earlier))
    later = race(second := Scorer(), batch_size=45, resume=earlier)
    assert not set(first.asked) & set(second.asked)
    assert {candidate for candidate, _ in second.calls} == {*np.flatnonzero(earlier.contenders)}
    assert later.regret < earlier.regret and not earlier.contenders.all()
    assert_same(earlier, before)


def test_a_race_takes_more_rows_and_keeps_the_bets_of_its_first(monkeypatch, tmp_path):
    first, later, planned = Scorer(), Scorer(), set()
    limits = racing.racing_limits

    def recorded(*given, most_rows, **named):
        planned.add(most_rows)
        return limits(*given, most_rows=most_rows, **named)

    monkeypatch.setattr(racing, "racing_limits", recorded)
    earlier = bj.race(first, range(4), 100)
    bj.race(later, range(4), 250, resume=earlier).save(tmp_path / "race.bjx")
    result = race(later, resume=bj.load(tmp_path / "race.bjx"))
    asked = first.asked + later.asked
    assert planned == {100} and len(set(asked)) == len(asked) == result.scores_used
    assert result.n == ROWS and result.regrets.sum() < earlier.regrets.sum()
    np.testing.assert_array_equal(result.scores[result.index], LOSSES[result.index])
    assert later.calls[0][1] != list(range(100, 132))
    with pytest.raises(ValueError, match="at least as many"):
        bj.race(later, range(4), 99, resume=earlier)


def test_an_exception_that_takes_no_attribute_still_hands_over_the_result():
    class Sealed(Exception):
        result = property(lambda self: "mine")

    with pytest.raises(RuntimeError, match="Sealed") as caught:
        race(Scorer(raising(Sealed()), at=3))
    assert caught.value.result.scores_used == 64
    assert isinstance(caught.value.__cause__, Sealed)


@pytest.mark.parametrize(
    "change",
    [
        {"delta": 0.1},
        {"high": 2},
        {"higher_is_better": True},
        {"prior": [0.1] * 4},
        {"names": "abcd"},
    ],
)
def test_a_race_does_not_resume_under_other_rules(change):
    with pytest.raises(ValueError, match=f"{next(iter(change))} = .*pass the same"):
        race(resume=race(regret=1), **change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score": LOSSES}, "bj.compare"),
        ({"candidates": "prompt"}, "list or a dict"),
        ({"candidates": []}, "empty"),
        ({"rows": range(ROWS)}, r"len\(rows\)"),
        ({"rows": 0}, "rows must be"),
        ({"regret": math.nan}, "regret must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"key": 0}, "JAX key"),
        ({"resume": "race.bjx"}, "result of bj.race"),
    ],
)
def test_bad_arguments_raise_before_anything_is_scored(change, message):
    scorer = Scorer()
    with pytest.raises((TypeError, ValueError), match=message):
        bj.race(**{"score": scorer, "candidates": range(4), "rows": ROWS, **change})
    assert not scorer.calls


def test_a_field_of_more_pairs_than_are_judged_at_once():
    risks = np.append(np.full(39, 0.9), 0.1)
    result = bj.race(lambda risk, rows: np.full(len(rows), risk), risks, ROWS)
    assert np.flatnonzero(result.contenders).tolist() == [39]
    assert len(set(result.regrets.tolist()[:39])) == 1 and result.regrets[0] > 0.8
