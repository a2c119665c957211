"""The same moments give the same predictions, in any unit, zone and container."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj

X = pd.DataFrame({"t": pd.date_range("2023", periods=200, unit="s")}, index=np.arange(200)[::-1])
Y = np.arange(200) >= 100
SPANS = X - X.min()
TREE = [DecisionTreeClassifier()]


def forms(x):
    kind = x["t"].dtype.kind
    fine = x.astype(f"{kind}8[ns]")
    tables = [x, fine, pl.from_pandas(fine), pa.table({"t": x["t"].to_numpy()})]
    arrays = [fine.to_numpy(), list(fine.to_numpy()), x.to_numpy().astype(f"{kind}8[h]")]
    return tables + arrays + ([pl.from_pandas(x).cast(pl.Date)] if kind == "M" else [])


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("x", [X, SPANS])
def test_every_unit_and_container_predicts_alike(x):
    for fitted in forms(x):
        result = pickle.loads(pickle.dumps(bj.select(TREE, (fitted, Y), time=False)))
        expected = result.predict(fitted)
        assert np.mean(expected == Y) > 0.95
        for given in forms(x):
            assert (result.predict(given) == expected).all()


@pytest.mark.parametrize("method", [bj.Holdout(), bj.Progressive(stages=2)])
def test_the_sides_of_a_split_may_differ_in_unit(method):
    data = bj.Split((X[::2], Y[::2]), (X[1::2].astype("M8[ms]"), Y[1::2]))
    result = bj.select(TREE, data, method=method, loss=bj.losses.Brier(), time=False)
    assert result.certificate.empirical < 0.05


def hour(x):
    return (x["t"] if x.ndim == 2 else x).dt.hour.to_frame()


@pytest.mark.parametrize("form", [pd.Series.to_frame, pd.Series])
def test_a_preprocessor_sees_the_zone_that_it_was_fitted_in(form):
    times = pd.Series(pd.date_range("2023", periods=200, freq="h", tz="Europe/Oslo"), name="t")
    y = times.dt.hour >= 12
    result = bj.select(TREE, (form(times), y), preprocess=FunctionTransformer(hour))
    assert (result.predict(form(times.dt.tz_convert("Asia/Tokyo").dt.as_unit("ms"))) == y).all()
    with pytest.raises(ValueError, match="without a time zone"):
        result.predict(form(times.dt.tz_localize(None)))


def test_a_time_that_the_unit_cannot_hold_is_refused():
    result = bj.select(TREE, (X.to_numpy().astype("M8[ns]"), Y))
    with pytest.raises(ValueError, match="beyond the range"):
        result.predict(np.array([["3000-01-01"]], "M8[s]"))
