"""Looking at the candidates that were not chosen, and at the rows that certified them."""

import matplotlib
import numpy as np
import pytest
from problems import two_labels

import boundjax as bj

X, Y = two_labels()
TEST = two_labels(500, seed=1)
FAMILY = {"stumps": bj.Stumps(), "interval": bj.Intervals(1, feature=2)}


@pytest.fixture(scope="module")
def result():
    return bj.select(FAMILY, (X, Y))


def test_any_candidate_is_a_predictor_with_its_certificate(result):
    other, rows = result["interval"], result.certifying_rows
    assert result.name == "stumps" and other.name == result[-1].name == "interval"
    assert other.bound == result.bounds[1] and len(set(rows.tolist())) == 40
    assert np.mean(other.predict(X[rows]) != Y[rows]) == pytest.approx(
        float(other.certificate.empirical), abs=1e-5
    )
    with pytest.raises(KeyError, match="The names are"):
        result["stump"]


def test_a_failed_candidate_has_no_predictor_and_no_test_risk():
    with pytest.warns(RuntimeWarning):
        result = bj.select(FAMILY | {"broken": bj.Intervals(1, feature=9)}, (X, Y))
    with pytest.raises(ValueError, match="broken has no certificate"):
        result["broken"]
    expected = [np.mean(result[name].predict(TEST[0]) != TEST[1]) for name in FAMILY]
    np.testing.assert_allclose(result.evaluate(TEST)["test"], [*expected, np.nan])


def test_the_terms_add_up_to_the_penalty():
    frame = bj.select(FAMILY, (X, Y), method=bj.SRM(8)).to_frame()
    np.testing.assert_allclose(
        frame["complexity"] + frame["confidence"], frame["penalty"], rtol=1e-4
    )


def test_methods_are_plotted_against_all_their_rows_with_test_risks(result):
    matplotlib.use("agg")
    curves = {"Holdout": [result], "SRM": [bj.select(FAMILY, (X, Y), method=bj.SRM(8))]}
    lines = bj.plots.certificate_against_n(curves, rows="all", test=TEST).lines
    assert {x for line in lines for x in line.get_xdata()} == {200}
    assert lines[2].get_ydata().tolist() == [np.mean(result.predict(TEST[0]) != TEST[1])]


def test_the_stumps_prior_is_uniform_on_the_reserved_rows_quantiles():
    result = bj.select([bj.Stumps()], (X, Y), method=bj.Gibbs())
    reserved, models = np.delete(X, result.certifying_rows, axis=0), result.posterior.particles[0]
    assert result.certificate.n == 180 and result.bound < 0.4
    for column in range(3):
        cuts = np.asarray(models["threshold"])[np.asarray(models["feature"]) == column]
        assert sorted(cuts) == sorted([*reserved[:, column]] * 2)
    assert bj.select([bj.Stumps()], (X, Y), method=bj.SRM(8)).certificate.n == 200
