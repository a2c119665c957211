"""Input that users really have, which must give the right result or a clear error."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from problems import three_labels, two_labels, values
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import SVC

import boundjax as bj
from boundjax.losses import Brier, Ramp, ZeroOne

X, Y = two_labels()
TEXT = np.array(["no", "yes"])[Y]
LOSSES = {"a": np.arange(100) % 5 == 0, "b": np.arange(100) % 50 == 0}


@pytest.mark.parametrize(
    ("table", "theorem"),
    [
        (pd.DataFrame(LOSSES).astype("boolean"), "binomial"),
        (pd.DataFrame(LOSSES).astype({"a": "Float64", "b": "Int64"}), "betting"),
        (pd.DataFrame(LOSSES).astype({"a": float}), "betting"),
        (pa.table(LOSSES), "binomial"),
        (pl.DataFrame(LOSSES), "binomial"),
    ],
)
def test_losses_in_any_table(table, theorem):
    result = bj.select_losses(table, model_axis=1)
    clean = bj.select_losses(np.array([*LOSSES.values()]), model_axis=0, inequality=theorem)
    assert result.names == ("a", "b") and result.bounds.tolist() == clean.bounds.tolist()


def test_a_table_whose_column_names_repeat_is_read_by_position():
    family, table = [bj.Stumps(), LogisticRegression()], pd.DataFrame(X, columns=[0, 0, 1])
    assert bj.select(family[:1], (table, Y)).bound == bj.select(family[:1], (X, Y)).bound


def test_labels_of_numpys_string_type():
    y = TEXT.astype(np.dtypes.StringDType())
    result = bj.select([bj.Stumps(), LogisticRegression()], (X, y))
    model = bj.sklearn.CertifiedClassifier([bj.Stumps(), LogisticRegression()]).fit(X, y)
    expected = bj.select([bj.Stumps(), LogisticRegression()], (X, TEXT)).predict(X).tolist()
    assert result.predict(X).tolist() == model.predict(X).tolist() == expected


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA], ids=str)
def test_a_gap_among_text_labels(gap):
    y = [*TEXT[:7].tolist(), gap, *TEXT[8:].tolist()]
    for fit in (
        lambda x, y: bj.select([bj.Stumps()], (x, y)),
        bj.sklearn.CertifiedClassifier([bj.Stumps()]).fit,
        bj.sklearn.CertifiedSearch(LogisticRegression(), {}).fit,
    ):
        with pytest.raises(ValueError, match=r"gap.* in row 7"):
            fit(X, y)
    with pytest.raises(ValueError, match="labels has a gap"):
        bj.select([bj.Stumps()], (X, TEXT), labels=["no", "yes", gap])


def test_a_series_prior_goes_by_its_index():
    def weights(prior):
        return bj.select_losses(pd.DataFrame(LOSSES), prior, model_axis=1).weights.tolist()

    assert (
        weights(pd.Series({"b": 0.25, "a": 0.75}))
        == weights(pd.Series([0.75, 0.25]))
        == [0.75, 0.25]
    )
    with pytest.raises(ValueError, match="has the keys"):
        weights(pd.Series({"b": 0.25, "c": 0.75}))


@pytest.mark.parametrize("factor", [1e19, 1e-20, 1e35, 1e-33])
def test_standardising_undoes_any_scale(factor):
    family = [bj.Logistic(1.0, standardize=True)]
    assert bj.select(family, (X * factor, Y)).bound == bj.select(family, (X, Y)).bound


@pytest.mark.parametrize("missing", [0, 5])
def test_a_column_that_float32_flattens(missing):
    times = 1.7e9 + np.random.default_rng(0).uniform(0, 60, len(Y))
    times[:missing] = 0
    with pytest.warns(UserWarning, match="Column 'time' of x cannot be held"):
        bj.select([bj.Stumps()], (pd.DataFrame({"a": X[:, 0], "time": times, "c": 0.1}), Y))


def test_preprocess_is_fitted_as_a_pipeline_fits_it():
    pytest.importorskip("sklearn", "1.9")  # Before that, the encoder takes no splitter.
    x, encoder = np.c_[np.arange(len(Y)), X[:, 0]], TargetEncoder(cv=KFold(3))
    apart = bj.select([LogisticRegression()], (x, Y), preprocess=encoder)
    together = bj.select([make_pipeline(encoder, LogisticRegression())], (x, Y))
    np.testing.assert_allclose(apart.params.coef_, together.params[-1].coef_)


def test_preprocess_is_seeded_by_the_key():
    def weights(seed):
        options = {"preprocess": RBFSampler(n_components=3), "key": jax.random.key(seed)}
        return bj.select([LogisticRegression()], (X, Y), **options).params.coef_.tolist()

    assert weights(0) == weights(0) != weights(1)


def test_margins_are_no_probabilities_and_pairs_no_labels():
    with pytest.raises(ValueError, match="CalibratedClassifierCV"):
        bj.select([SVC()], (X, Y), loss=Brier())
    assert bj.select([CalibratedClassifierCV(SVC())], (X, Y), loss=Brier()).bound < 0.3
    pairs = make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo"))
    with pytest.raises(ValueError, match="decision_function_shape='ovr'"):
        bj.select([pairs], three_labels(), loss=Ramp())
    pairs.set_params(svc__decision_function_shape="ovr")
    assert bj.select([pairs], three_labels(), loss=Ramp()).bound < 0.6


@pytest.mark.parametrize("method", [bj.SRM(inequality="sharp"), bj.Gibbs()], ids=["SRM", "Gibbs"])
def test_a_regression_pipeline_gets_only_a_hint_that_works(method):
    family = [make_pipeline(StandardScaler(), LinearRegression())]
    with pytest.raises(
        ValueError, match=r"It works with bj\.Holdout\(\) or bj\.SRM\(\)\.$"
    ) as caught:
        bj.select(family, values(), method=method)
    assert "vc_dimension" not in str(caught.value) and "Centred" not in str(caught.value)
    assert not bj.select(family, values()).failures


def test_the_other_hints_work_when_followed():
    with pytest.raises(ValueError, match="vc_dimension=d"):
        bj.select([LogisticRegression()], (X, Y), method=bj.SRM(inequality="sharp"))
    assert not bj.select([bj.Learner(LogisticRegression(), 4)], (X, Y), method=bj.SRM()).failures
    members, method = [bj.Intervals(1), bj.Linear(1.0, steps=2)], bj.Gibbs(particles=3)
    for member in members:
        with pytest.raises(ValueError, match=r"bj\.Centred"):
            bj.select([member], (X, Y), method=method)
    centred = [bj.Centred(member, steps=1) for member in members]
    assert not bj.select(centred, (X, Y), method=method).failures


def test_numbers_that_float32_cannot_hold_raise():
    for delta in (1e-40, 1 - 1e-9):
        with pytest.raises(ValueError, match="cannot tell from"):
            bj.certify([False] * 9, delta=delta)
    for width in (30, 90):
        with pytest.raises(ValueError, match="too narrow"):
            bj.certify(np.full(9, 1e9), low=1e9, high=1e9 + width)


def test_a_low_confidence_is_printed_as_it_is():
    assert "confidence 0.001%" in bj.certify([False] * 9, delta=0.99999).sentence()


def test_escape_codes_do_not_reach_the_terminal():
    class Shouting:
        def fit(self, x, y):
            raise RuntimeError("\x1b[2J\x07gone")

        predict = fit

    with pytest.warns(RuntimeWarning) as caught:
        result = bj.select({"\x1b[31m": Shouting(), "stumps": bj.Stumps()}, (X, Y))
    with pytest.raises(ValueError, match="gone") as raised:
        bj.select({"\x1b[31m": Shouting()}, (X, Y), loss=ZeroOne())
    for text in (result, caught[0].message, raised.value, *result.failures.values()):
        assert "gone" in str(text) and "\x1b" not in str(text) and "\x07" not in str(text)
