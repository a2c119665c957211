"""Rows in time train on the past and certify the period after it, in any form and order."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import optimize, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import boundjax as bj
from boundjax.sklearn import CertifiedClassifier, CertifiedSearch

N, RNG = 500, np.random.default_rng(0)
ROW, SHUFFLED = np.arange(N), RNG.permutation(N)
T = pd.date_range("2020", periods=N, freq="D")
X = pd.DataFrame({"row": ROW + 0.0, "walk": RNG.normal(size=N).cumsum()})
Y = ROW // 25 % 2 == 0
DATED, INDEXED = X.assign(t=T), X.set_index(T)
NEAREST = [KNeighborsClassifier(1)]
PERIOD = "from 2021-02-04 to 2021-05-14"


class Spy(ClassifierMixin, BaseEstimator):
    """Records the rows that each of its copies is fitted on."""

    fitted: list = []  # noqa: RUF012

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        self.fitted.append(np.asarray(x)[:, 0].astype(int).tolist())
        return self

    def predict(self, x):
        return np.zeros(len(x), bool)


@pytest.fixture
def fitted():
    Spy.fitted.clear()
    return Spy.fitted


def select(x, y=Y, family=NEAREST, **options):
    return bj.select(family, (x, y), **options)


FORMS = {
    "index": (INDEXED, None),
    "periods": (X.set_index(T.to_period("D")), None),
    "intervals": (X.set_index(pd.IntervalIndex.from_arrays(T, T)), None),
    "levels": (X.set_index([ROW % 3, T]), None),
    "named level": (X.set_index([ROW % 3, T.rename("t")]), "t"),
    "text index": (X.set_index(T.astype(str)), None),
    "slashes": (X.set_index(T.strftime("%Y/%m/%d 00:00")), None),
    "no zeros": (X.assign(t=[f"{t.year}-{t.month}-{t.day}" for t in T]), None),
    "zone": (X.set_index(T.tz_localize("UTC").tz_convert("Europe/Oslo")), None),
    "column": (DATED, None),
    "dates": (X.assign(t=T.date), None),
    "polars": (pl.from_pandas(DATED), None),
    "polars, zone": (pl.from_pandas(X.assign(t=T.tz_localize("UTC"))), "t"),
    "arrow": (pa.Table.from_pandas(DATED), None),
    "array": (X.to_numpy(), T.to_numpy()),
    "list": (X.to_numpy(), list(T)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_latest_rows_certify(form):
    x, time = FORMS[form]
    result = select(x, time=time)
    assert result.certifying_rows.tolist() == ROW[400:].tolist()
    assert PERIOD in result.certificate.sentence()
    assert np.mean((result.predict(x) != Y)[400:]) == 0.5 < result.bound


@pytest.mark.parametrize(
    ("x", "order", "time"),
    [
        (INDEXED, SHUFFLED, None),
        (DATED, SHUFFLED, "t"),
        (DATED, ROW[::-1], None),
        (DATED, np.argsort(ROW % 4, kind="stable"), None),
    ],
)
def test_the_order_of_the_rows_does_not_matter(x, order, time):
    result = select(x.iloc[order], Y[order], time=time)
    assert order[result.certifying_rows].tolist() == ROW[400:].tolist()


def test_an_index_of_months_as_text_is_in_time():
    months = pd.period_range("1980", periods=N, freq="M").astype(str)
    assert "from 2013-05-01 to 2021-08-01" in str(select(X.set_index(months)))


@pytest.mark.parametrize("form", ["%m/%d/%Y %H:%M", "%d.%m.%Y", "%d-%b-%y"])
def test_an_index_of_dates_that_cannot_be_read_is_refused(form):
    with pytest.raises(ValueError, match=r"the index.*to_datetime.*time=False"):
        select(X.set_index(T.strftime(form)))


@pytest.mark.parametrize(
    "form", ["10.0.0.{}", "1.2.1{}", "2020-{:04}", "12-34-5678{}", "1{:03}-01"]
)
def test_other_names_of_rows_are_no_dates(form):
    assert select(X.set_axis([*map(form.format, ROW)])).certificate.theorem == "V3 binomial"


@pytest.mark.parametrize(
    "options", [{"family": [bj.Stack(NEAREST, 2)]}, {"preprocess": StandardScaler()}]
)
def test_the_dates_are_left_out_of_whatever_reads_only_numbers(options):
    result = select(DATED, **options)
    assert PERIOD in str(result) and (result.predict(DATED) == result.predict(X)).all()


@pytest.mark.parametrize(
    ("dates", "order", "time"), [(T, ROW, None), (T.astype(str), ROW, None), (T, SHUFFLED, 2)]
)
def test_a_column_of_dates_counts_in_an_array_too(dates, order, time):
    x, numbers = X.assign(t=dates).to_numpy(), make_column_transformer(("passthrough", [0, 1]))
    result = select(x[order], Y[order], time=time, preprocess=numbers)
    assert order[result.certifying_rows].tolist() == ROW[400:].tolist()


def test_the_index_of_y_counts_too():
    assert PERIOD in str(select(X.to_numpy(), pd.Series(Y, T)))


@pytest.mark.parametrize(
    ("x", "time"),
    [(INDEXED, False), (X, None), (X.assign(t=T[SHUFFLED]), None), (X.assign(t=T[0]), None)],
)
def test_other_rows_keep_their_random_split(x, time):
    options = {"preprocess": make_column_transformer(("passthrough", ["row"]))}
    result = select(x, time=time, **options)
    assert result.certificate.theorem == "V3 binomial" and result.bound < 0.2


def test_the_bound_is_that_of_the_exact_wealth_and_is_kept(tmp_path):
    result = select(DATED, family=[bj.Stumps(), bj.Logistic(1.0)])
    errors, inputs = (result.predict(DATED) != Y)[400:], result.certificate.inputs
    stakes, bets = (np.asarray(inputs[name], float) for name in ("stakes", "bets"))

    def excess(risk):
        wealths = errors.sum() * np.log1p(-stakes) - 100 * np.log1p(-stakes * risk)
        return special.logsumexp(wealths, b=bets / bets.sum()) + np.log(0.025)

    assert 0 <= result.bound - optimize.brentq(excess, 0, 1) < 1e-4
    result.save(tmp_path / "result.bjx")
    for kept in (bj.load(tmp_path / "result.bjx"), pickle.loads(pickle.dumps(result))):
        certificate = bj.Certificate.from_json(kept.certificate.to_json())
        assert PERIOD in certificate.sentence()
        assert certificate.recompute() == pytest.approx(float(result.bound))
        assert (kept.predict(DATED) == result.predict(X)).all()


def test_known_times_work_under_jit():
    def bound(x, y):
        return select(x, y, [bj.Ridge(1.0)], time=ROW).bound

    given = X[["row"]].to_numpy(), X["walk"].to_numpy()
    assert jax.jit(bound)(*given) == pytest.approx(float(bound(*given)), rel=1e-3)


@pytest.mark.parametrize(
    ("family", "method"),
    [
        ([Spy()], bj.Holdout(folds=3)),
        ([bj.Stack([Spy()], 3)], bj.Holdout()),
        ([bj.Mapped(lambda x: x, bj.Stack([Spy()], 3))], bj.Holdout()),
    ],
)
def test_folds_go_forward_and_keep_equal_times_together(family, method, fitted):
    select(X.iloc[SHUFFLED], Y[SHUFFLED], family, method=method, time=SHUFFLED // 30)
    assert sorted(map(sorted, fitted)) == [list(range(end)) for end in (90, 180, 300, 390)]


def test_a_split_must_go_forward():
    def split(x, fit, certify, **options):
        sides = ((x.iloc[rows], Y[rows]) for rows in (fit, certify))
        return bj.select(NEAREST, bj.Split(*sides), **options)

    assert PERIOD in str(split(DATED, ROW[:400], ROW[400:]))
    assert PERIOD in str(split(X, ROW[:400], ROW[400:], time=(T[:400], T[400:].as_unit("s"))))
    for x, order, time in [(INDEXED, SHUFFLED, None), (X, ROW, ROW // 30)]:
        with pytest.raises(ValueError, match="no earlier"):
            split(x, order[:400], order[400:], time=time)


def test_a_copy_has_the_same_time_and_a_series_may_repeat_itself():
    thrice = np.repeat(ROW, 3)
    assert select(INDEXED.iloc[thrice], Y[thrice]).certificate.n == 100
    cycle = np.tile(ROW[:50], 10)
    search = CertifiedSearch(NEAREST[0], {}).fit(X.iloc[cycle].set_index(T), Y[cycle])
    assert search.certificate_.n == 100


@pytest.mark.parametrize("slope", [1, -1])
def test_the_forecast_of_a_trend_is_not_clipped(slope):
    y = slope * ROW + RNG.normal(size=N)
    result = select(INDEXED[:400], y[:400], [LinearRegression()], loss=bj.losses.Absolute())
    assert np.abs(result.predict(X[400:]) - y[400:]).mean() < 1.5


def test_a_pipeline_that_picks_columns_still_gets_the_dates():
    picks = make_column_transformer(("passthrough", ["row"]), ("drop", ["t"]))
    assert "t" in select(DATED, family=[make_pipeline(picks, *NEAREST)]).params.feature_names_in_


def test_a_measure_says_that_it_assumes_independence():
    sentence = select(INDEXED, measure=bj.measures.Recall(True)).certificate.sentence()
    assert PERIOD in sentence and "if those rows are independent" in sentence


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": bj.SRM()}, "Holdout.*time=False"),
        ({"method": bj.Progressive()}, "Holdout.*time=False"),
        ({"method": bj.Holdout(inequality="binomial")}, "time=False"),
        ({"groups": ROW // 5}, "no groups.*time=False"),
        ({"time": T.where(ROW != 7)}, "row 7 is missing"),
        ({"time": T.strftime("%d/%m/%Y")}, "cannot be read"),
        ({"time": [*T[:1].tz_localize("UTC"), *T[1:]]}, "zones"),
        ({"time": np.zeros(N)}, "one time"),
        ({"time": T[1:]}, "499 entries"),
        ({"time": "when"}, "no column"),
        ({"time": True}, "column's name"),
        ({"time": pd.Series(ROW, T)[::-1]}, "another order"),
    ],
)
def test_what_has_no_proof_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        select(INDEXED, **options)


def test_claims_that_need_independent_rows_are_refused():
    result = select(INDEXED)
    with pytest.raises(ValueError, match="Monitor"):
        result.compare()
    with pytest.raises(ValueError, match="Monitor"):
        result.certify_other(result.predict, X + 0.5)


@pytest.mark.parametrize(
    "cv", [TimeSeriesSplit(gap=7), TimeSeriesSplit(3, test_size=40, max_train_size=100)]
)
def test_a_search_takes_the_last_split_of_a_time_series_split(cv, fitted):
    *_, (training, validation) = cv.split(X)
    for x, order in [(X, ROW), (INDEXED, SHUFFLED)]:
        search = CertifiedSearch(Spy(), {}, cv=cv).fit(x.iloc[order], Y[order])
        assert fitted.pop() == training.tolist()
        assert (search.certificate_.theorem, search.certificate_.n) == ("S2", len(validation))


@pytest.mark.parametrize(
    "estimator",
    [
        CertifiedSearch(NEAREST[0], {}, cv=KFold(shuffle=True, random_state=0), folds=2),
        CertifiedClassifier([*NEAREST, bj.Stumps()]),
    ],
)
def test_the_estimators_split_forwards(estimator):
    assert PERIOD in estimator.fit(DATED, Y).certificate_.sentence()
    assert estimator.bound_ > 1 - estimator.score(DATED[400:], Y[400:]) >= 0.5
    assert estimator.fit(INDEXED, Y, time=False).bound_ < 0.2
