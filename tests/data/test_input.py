"""Data as users hold it, and bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from problems import three_labels, two_labels, values
from sklearn.svm import SVC

import boundjax as bj
from boundjax.losses import Brier, Ramp, Squared, ZeroOne

X, Y = two_labels()
FAMILY = [bj.Stumps(), bj.Logistic(1.0)]
TABLE = pd.DataFrame(X, columns=["a", "b", "c"], index=np.arange(200)[::-1])


@pytest.fixture(scope="module")
def clean():
    return bj.select(FAMILY, (X, Y))


FEATURES = {
    "lists": X.tolist(),
    "jax": jnp.asarray(X),
    "bfloat16": jnp.asarray(X, jnp.bfloat16),
    "table": TABLE,
    "nullable table": TABLE.astype("Int64"),
    "sparse": scipy.sparse.coo_matrix(X),
    "column-major": np.asfortranarray(X),
    **{name: X.astype(name) for name in ("float64", "float16", "int64", "uint8", "object")},
}


@pytest.mark.parametrize("x", FEATURES.values(), ids=FEATURES)
def test_features_in_any_form(x, clean):
    result = bj.select(FAMILY, (x, Y))
    assert result.bounds.tolist() == clean.bounds.tolist()
    assert (result.predict(x) == clean.predict(X)).all()


TEXT = np.array(["no", "yes"])[Y]
LABELS = {
    "list": Y.tolist(),
    "±1": 2 * Y - 1,
    "from 1": Y + 1,
    "huge": Y.astype(np.int64) + 2**40,
    "booleans": Y.astype(bool),
    "floats": Y / 2,
    "text": TEXT,
    "list of text": TEXT.tolist(),
    "series": pd.Series(TEXT, index=TABLE.index),
    "categories": pd.Categorical(TEXT, ["yes", "unused", "no"]),
    "nullable": pd.Series(Y, dtype="Int8"),
    "column": Y[:, None],
    "table": pd.DataFrame({"y": TEXT}),
}


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
def test_labels_in_any_form_come_back_as_spelled(y, clean):
    result = bj.select(FAMILY[:1], (X, y), [0.5])
    assert result.bound == clean.bounds[0]
    right = np.asarray(FAMILY[0].apply(clean.fits[0], X) > 0) == Y
    assert ((result.predict(X) == np.asarray(y).ravel()) == right).all()


def test_a_vector_booleans_sorted_rows_and_a_constant_column():
    def bound(x, y=Y):
        return bj.select([bj.Stumps()], (x, y), method=bj.SRM(8)).bound

    flags = X[:, :1] > 9
    assert bound(flags) == bound(flags[:, 0].astype(float)) == bound(pd.Series(flags[:, 0]))
    assert bound(np.c_[flags, np.ones(200)]) == bound(flags)
    order = np.argsort(Y)
    assert bj.select(FAMILY, (X[order], Y[order])).certificate.empirical < 0.25


def test_columns_are_matched_by_name_and_counted():
    result = bj.select(FAMILY, (TABLE, Y))
    assert (result.predict(TABLE[["c", "a", "b"]]) == result.predict(X)).all()
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        result.predict(TABLE[["a", "c"]])
    with pytest.raises(ValueError, match="same columns"):
        result.predict(X[:, :2])


class NeverTrained:
    def fit(self, data, *, loss, key):
        pytest.exit("Training began on bad input.")

    def apply(self, params, x):
        return x[:, 0]


def with_cell(rows, value):
    rows = np.array(rows, dtype=float if isinstance(value, float) else object)
    rows[(7, 1)[: rows.ndim]] = value
    return rows


def also(*members):
    return {"family": [NeverTrained(), *members]}


BAD = {
    "lengths in data differ": {"data": (X, Y[1:])},
    "must be a pair": {"data": (X, Y, Y)},
    "x and y in parentheses": {"family": {"only": NeverTrained()}, "data": X, "prior": Y},
    "has 0 rows": {"data": (X[:0], Y[:0])},
    "at least 2": {"data": (X[:1], Y[:1])},
    "row 7, column 1.*preprocess": {"data": (with_cell(X, np.nan), Y)},
    "too large.*row 7": {"data": (with_cell(X, 1e300), Y)},
    "gap.*column 'b'.*preprocess": {
        "data": (TABLE.astype("Int64").mask(TABLE == -1).assign(b=pd.NA), Y)
    },
    "text 'red'.*column 'c'.*preprocess": {"data": (TABLE.assign(c="red"), Y)},
    "column 'a'": {"data": (TABLE.assign(a=pd.Timestamp("2020-01-01")), Y)},
    "differ in length": {"data": ([[1, 2], [3]], [0, 1])},
    "y has a gap.*row 7": {"data": (X, with_cell(Y, np.nan))},
    "y has a gap, NaN": {"data": (X, [*TEXT[1:], np.nan])},
    "mix types": {"data": (X, with_cell(Y, "cat"))},
    "one-hot": {"data": (X, np.eye(2)[Y]), "loss": None},
    "fractional.*Squared": {"data": values()},
    "y holds text": {"data": (X, TEXT), "loss": Squared()},
    "Subtract a fixed offset": {"data": (X, 1e9 + Y), "loss": Squared()},
    "same rows": {"data": bj.Split((X, Y), (X, Y))},
    "trains on it": {"data": bj.Split(None, (X, Y))},
    "not in labels=": {"labels": [0, 2]},
    "family is empty": {"family": []},
    "single class in a list": {"family": bj.Stumps()},
    "select_countable": {"family": iter([NeverTrained()])},
    "make an instance": also(bj.Logistic),
    "not a model class": also(3),
    "sums to 1.2": also(bj.Stumps()) | {"prior": [0.6, 0.6]},
    "negative or NaN": also(bj.Stumps()) | {"prior": [1.5, -0.6]},
    "one weight for each": {"prior": [0.5, 0.5]},
    "has the keys": {"prior": {"other": 1}},
    "jit reorders": {"family": {"a": NeverTrained()}, "prior": bj.priors.telescoping},
    "delta must lie.*it is 0": {"delta": 0},
    "delta must lie.*it is 95": {"delta": 95},
    "delta must lie.*it is nan": {"delta": np.nan},
    "no loss": {"loss": None},
    "different losses": also(bj.Stumps(), bj.Ridge(1.0)) | {"loss": None},
    "instance from bj.losses": {"loss": ZeroOne},
    "low must be below high": {"loss": Squared(1, 0)},
    "margin must be": {"loss": Ramp(-1.0)},
    "with the parentheses": {"method": bj.SRM},
    "fraction must": {"method": bj.Holdout(1.0)},
    "inequality must be one of": {"method": bj.Holdout(inequality="magic")},
    "two values": {"method": bj.Holdout(inequality="binomial"), "loss": Brier()},
    "draws must": {"method": bj.SRM(0)},
    "JAX key": {"key": 0},
    "radius must be finite and above 0": also(bj.Linear(-1.0)),
    "centres must.*16,384": also(bj.Kernel(1.0, 1.0, centres=10**6)),
    "3 labels.*scores 2": also(bj.Stumps()) | {"data": three_labels()},
    "predicts values": also(bj.Ridge(1.0)),
    r"SRM cannot use.*bj.Holdout\(\)": {"method": bj.SRM(inequality="sharp")},
    "vc_dimension": {"family": [SVC()], "method": bj.SRM(inequality="sharp")},
    "ascent gives only a lower": {
        "family": [bj.Parametric(lambda k, x: 0.0, lambda p, x: x[:, 0])],
        "method": bj.SRM(inequality="sharp"),
    },
    r"Gibbs cannot use Tree.*bj.SRM\(inequality='counting'\)": {
        "family": [bj.Tree(2)],
        "method": bj.Gibbs(),
    },
    "No rows are reserved": {
        "family": [bj.Linear(1.0, standardize=True)],
        "method": bj.SRM(reserve=0),
    },
}


@pytest.mark.parametrize(("message", "change"), BAD.items(), ids=BAD)
def test_bad_input_is_refused_before_any_training(message, change):
    arguments = also() | {"data": (X, Y), "loss": ZeroOne()} | change
    with pytest.raises((ValueError, TypeError), match=message):
        bj.select(**arguments)


def test_too_many_rows_are_refused_without_reading_them():
    rows = np.broadcast_to(np.float32(0), (2**31,))
    with pytest.raises(ValueError, match="needs from 1 to"):
        bj.select(FAMILY, (rows, rows))


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM()], ids=lambda m: type(m).__name__)
def test_under_jit_bad_values_give_the_vacuous_bound_and_a_status(method):
    @jax.jit
    def certificate(x=X, y=Y, prior=(1.0,), delta=0.05, radius=0.1, margin=1.0):
        family, loss = [bj.Linear(radius, steps=5)], Ramp(margin)
        options = {"method": method, "loss": loss, "delta": delta, "labels": 2}
        return bj.select(family, (x, y), prior, **options).certificate

    good = {"x": X / 20, "y": Y * 1.0, "prior": (1.0,), "delta": 0.05, "radius": 0.1, "margin": 1.0}
    assert certificate(**good).status == bj.Status.OK
    for change, status in [
        ({"x": with_cell(X, np.nan)}, bj.Status.BAD_DATA),
        ({"y": with_cell(Y, np.inf)}, bj.Status.BAD_DATA),
        ({"prior": (1.5,)}, bj.Status.BAD_PRIOR),
        ({"prior": (np.nan,)}, bj.Status.BAD_PRIOR),
        ({"delta": 1.5}, bj.Status.BAD_DELTA),
        ({"radius": -1.0}, bj.Status.BAD_HYPERPARAMETER),
        ({"margin": -1.0}, bj.Status.BAD_RANGE),
    ]:
        result = certificate(**good | change)
        assert (result.bound, result.status) == (1, status), change


@pytest.mark.parametrize(
    ("message", "losses", "options"),
    [
        ("NaN or infinite in row 1", [0.1, np.nan], {}),
        (r"losses\[1\] is 1.2.*outside", [0.1, 1.2], {}),
        ("neither low", [0.0, 0.5], {"inequality": "binomial"}),
        ("select_losses", np.zeros((3, 4)), {}),
        ("shape", [], {}),
        ("q must", [0.1], {"q": 2}),
        ("numbers or booleans", ["0.1"], {}),
    ],
)
def test_certify_refuses_bad_losses(message, losses, options):
    with pytest.raises((ValueError, TypeError), match=message):
        bj.certify(losses, **options)
