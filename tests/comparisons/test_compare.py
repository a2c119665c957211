"""`difference` and `compare`, as users call them."""

import dataclasses
import pickle
import re

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest

import boundjax as bj
from benchmarks.coverage_suite import comparison_cells
from boundjax._numerics import compiling
from boundjax._results import comparison
from boundjax._results.difference import differenced

# The second and the third are close, and the first is far behind.
ERRORS = comparison_cells.errors(np.random.default_rng(0), np.array([0.6, 0.2, 0.22]), 250, 0.6)
NAMES = ["poor", "good", "close"]


def assert_same(found, expected):
    assert str(found) == str(expected)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_the_poor_candidate_is_beaten_and_the_regrets_cover_the_truth():
    result = bj.compare(ERRORS, model_axis=0, names=NAMES)
    assert result.contenders.tolist() == [False, True, True]
    assert result.regret == result.regrets.min() == result.regrets[result.index]
    assert (np.array([0.4, 0, 0.02]) < result.regrets).all()
    assert (result.regrets < np.array([0.55, 0.12, 0.12])).all()
    assert np.asarray(result.empirical) == pytest.approx(ERRORS.mean(axis=1))


def test_a_regret_is_the_end_of_an_interval_at_that_candidates_share_of_delta():
    weights = [0.2, 0.5, 0.1]
    result = bj.compare(ERRORS, weights, model_axis=0)
    for a, b in ((1, 2), (2, 1)):
        level = 0.05 * weights[a] / (1 - weights[b])
        end = bj.difference(ERRORS[a], ERRORS[b], delta=2 * level).high
        assert float(result.regrets[a]) == pytest.approx(float(end), abs=2e-5)


def test_a_candidate_of_no_weight_is_never_chosen_but_may_be_the_best():
    result = bj.compare(ERRORS, [1, 0, 0], model_axis=0)
    assert (result.index, result.contenders.all()) == (0, True)
    assert result.regret > 0.35
    assert result.regrets[1:].tolist() == [1, 1]


def test_copies_all_contend_and_a_vacuous_tie_goes_to_the_least_mean():
    copies = bj.compare(ERRORS[[1, 1, 1]], model_axis=0)
    assert (copies.index, copies.contenders.all()) == (0, True)
    assert 0 < copies.regret < 0.03
    vacuous = bj.compare([[1.0], [0.0], [1.0]], model_axis=0, delta=1e-9)
    assert (vacuous.index, vacuous.regret) == (1, 1)


def test_scores_in_other_units_give_the_same_comparison():
    expected = bj.compare(ERRORS, model_axis=0)
    found = bj.compare(5 - 4 * ERRORS, model_axis=0, low=1.0, high=5.0, higher_is_better=True)
    assert (found.index, found.contenders.tolist()) == (expected.index, [False, True, True])
    assert np.asarray(found.regrets) == pytest.approx(4 * np.asarray(expected.regrets), rel=1e-3)
    assert np.asarray(found.empirical) == pytest.approx(5 - 4 * ERRORS.mean(axis=1))
    assert "true mean score" in found.sentence()


def test_a_difference_that_float32_cannot_see_is_still_covered():
    low = 2.0**20  # Here float32 counts in eighths.
    a, b = np.full(250, low + 0.56), np.full(250, low + 0.44)
    assert 0.12 <= bj.difference(a, b, low=low, high=low + 1.0).high < 1


def test_any_container_gives_the_result_of_clean_floats():
    expected = bj.compare(ERRORS, model_axis=0, names=NAMES)
    columns = dict(zip(NAMES, ERRORS.astype(bool), strict=True))
    for losses in (ERRORS.astype(bool), ERRORS.astype(int).tolist(), jnp.array(ERRORS, "bfloat16")):
        assert_same(bj.compare(losses, model_axis=0, names=NAMES), expected)
    for table in (pd.DataFrame(columns).convert_dtypes(), pl.DataFrame(columns)):
        assert_same(bj.compare(table, model_axis=1), expected)
        assert_same(bj.difference(table["poor"], table["good"]), bj.difference(*ERRORS[:2]))
    assert_same(bj.compare(pd.DataFrame(ERRORS, NAMES), model_axis=0), expected)


def test_many_row_counts_share_a_program_and_the_padding_counts_for_nothing():
    bj.compare(ERRORS, model_axis=0)
    before = compiling._kept.cache_info().misses
    for n in range(1, 250, 19):
        result = bj.compare(ERRORS[:, :n], model_axis=0)
        assert np.asarray(result.empirical) == pytest.approx(ERRORS[:, :n].mean(axis=1))
    assert compiling._kept.cache_info().misses == before


def test_under_jit_and_vmap_bad_values_give_a_vacuous_result_with_its_status():
    losses = np.stack([ERRORS] * 6)
    losses[1, 0, 7], losses[2, 0, 7] = np.nan, 1.5
    prior, delta, high = np.full((6, 3), 1 / 3), np.full(6, 0.05), np.ones(6)
    delta[3], high[4], prior[5] = 1.5, -1, 0.9

    @jax.jit
    @jax.vmap
    def both(losses, prior, delta, high):
        options = {"delta": delta, "high": high}
        result = bj.compare(losses, prior, model_axis=0, **options)
        return result, result.regret, bj.difference(losses[0], losses[1], **options)

    results, regret, intervals = both(losses, prior, delta, high)
    causes = ["OK", "BAD_LOSSES", "BAD_LOSSES", "BAD_DELTA", "BAD_RANGE", "BAD_PRIOR"]
    assert [bj.Status(status).name for status in results.status.tolist()] == causes
    assert intervals.status.tolist() == [*results.status.tolist()[:5], 0]
    assert regret.tolist()[1:] == results.regret.tolist()[1:] == [1, 1, 1, np.inf, 1]
    assert np.asarray(results.contenders)[1:].all()
    assert intervals.high.tolist()[1:5] == (-intervals.low).tolist()[1:5] == [1, 1, 1, np.inf]

    eager, interval = bj.compare(ERRORS, model_axis=0), bj.difference(*ERRORS[:2])
    assert np.asarray(results.regrets)[0] == pytest.approx(np.asarray(eager.regrets), abs=1e-5)
    assert np.asarray(intervals.low)[0] == pytest.approx(float(interval.low), abs=1e-5)
    assert "batched" in str(results) and "batched" in str(intervals)
    with pytest.raises(TypeError, match="batched"):
        _ = results.name
    for void in jax.tree.map(lambda leaf: np.asarray(leaf)[3, ...], (results, intervals)):
        assert "could not be certified. delta" in str(void)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bj.difference([0, 1], [0, np.nan]), r"b\[1\] is NaN"),
        (lambda: bj.difference([0, 2], [0, 1]), r"a\[1\] is 2.*Set low and high"),
        (lambda: bj.difference([0, 1], [0, 1, 1]), "same rows"),
        (lambda: bj.difference(ERRORS, ERRORS), "a has shape.*bj.compare"),
        (lambda: bj.difference(pd.Series([0, 1]), pd.Series([0, 1])[::-1]), "another order"),
        (lambda: bj.difference([0], [1], delta=5), "delta"),
        (lambda: bj.compare([[0, 1], [np.inf, 1]], model_axis=0), r"losses\[1, 0\] is NaN or inf"),
        (lambda: bj.compare(ERRORS, model_axis=2), "model_axis"),
        (lambda: bj.compare(ERRORS, [1, 1, 1], model_axis=0), "sums to 3"),
        (lambda: bj.compare(ERRORS, model_axis=0, higher_is_better="no"), "higher_is_better"),
    ],
)
def test_bad_known_values_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_sentence_rounds_outwards_and_names_the_better_model():
    for a, b, is_score, finding in [
        (0, 1, False, "so b is better"),
        (1, 0, False, "so a is better"),
        (0, 1, True, "so a is better"),
        (1, 0, True, "so b is better"),
        (1, 2, False, "does not show"),
    ]:
        interval = bj.difference(ERRORS[a], ERRORS[b], higher_is_better=is_score)
        low, high = map(float, re.search(r"between (\S+) and (\S+)", str(interval)).groups())
        assert 0 <= float(interval.low) - low < 1e-4 and 0 <= high - float(interval.high) < 1e-4
        assert finding in str(interval)


def test_groups_are_called_groups():
    options = {"delta": 0.05, "low": 0.0, "high": 1.0, "unit": "groups"}
    assert "(250 groups)" in str(differenced(*ERRORS[:2], **options))
    assert "250 groups" in str(comparison.compared(ERRORS, np.ones(3) / 3, (*NAMES,), **options))


def test_names_stay_text_in_a_terminal_a_page_and_a_plot():
    matplotlib.use("agg")
    names = ["\x1b[2Jclear", "<script>x</script>", r"$\broken{$"]
    result = bj.compare(ERRORS, model_axis=0, names=names)
    assert "\x1b" not in str(result)
    assert "<script>" not in result._repr_html_()
    ax = result.plot()
    ax.figure.canvas.draw()
    assert [bar.get_width() for bar in ax.patches] == result.regrets.tolist()
    frame = result.to_frame()
    assert list(frame) == ["q", "n", "empirical", "regret", "contender", "chosen"]
    assert frame.index[frame.chosen].tolist() == [result.name]
    assert frame.regret.tolist() == result.regrets.tolist()


def test_results_are_saved_and_pickled(tmp_path):
    compared = bj.compare(ERRORS, model_axis=0, names=NAMES)
    for result in (compared, bj.difference(*ERRORS[:2], higher_is_better=True)):
        result.save(tmp_path / "result.bjx")
        assert_same(bj.load(tmp_path / "result.bjx"), result)
        assert_same(pickle.loads(pickle.dumps(result)), result)
    comparison.write_plain(dataclasses.replace(compared, names=("one",)), tmp_path / "bad.bjx")
    with pytest.raises(ValueError, match="damaged"):
        bj.load(tmp_path / "bad.bjx")
