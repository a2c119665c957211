"""The loss of `predict` on the certifying rows is the certificate's empirical risk, always."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj
from boundjax._contracts.particles import Particles
from boundjax.losses import Bounded, Squared, ZeroOne

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 9, (240, 2))
LABELS = np.where(CODES[:, 0] % 2, "odd", "even")
NAMES = ["a", "b"]

DTYPES = {"float64": CODES / 10, "float32": np.float32(CODES / 10), "int64": CODES + 10**9}
CONTAINERS = {
    "numpy": np.array,
    "list": np.ndarray.tolist,
    "csr": scipy.sparse.csr_matrix,
    "pandas": lambda x: pd.DataFrame(x, columns=NAMES),
    "polars": lambda x: pl.DataFrame(x, NAMES, orient="row"),
    "pyarrow": lambda x: pa.table(dict(zip(NAMES, x.T, strict=True))),
}


class ReadsZerosAsGaps(ClassifierMixin, BaseEstimator):
    """Like XGBoost, it treats the zeros of a sparse matrix otherwise than a dense one's."""

    def fit(self, x, y):
        self.tree_ = DecisionTreeClassifier(random_state=0).fit(self.read(x), y)
        return self

    def predict(self, x):
        return self.tree_.predict(self.read(x))

    def read(self, x):
        return (
            np.where(x.toarray() == 0, 99, x.toarray())
            if scipy.sparse.issparse(x)
            else np.asarray(x)
        )


class Plain:
    """Not a pytree, and its `apply` mixes the rows of a batch unless they come one at a time."""

    def fit(self, data, *, loss, key):
        return jnp.ones(2)

    def apply(self, params, x):
        return (x - x.mean(axis=0) / 2) @ params - 0.33

    def particles(self, data, *, loss, key, request):
        return Particles(jnp.eye(2), jnp.full(2, -0.7), fixed=True)


def one_hot():
    return make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())


def above(cut, x):
    return x[:, 0] - cut


def side(x):
    return x[:, 0] > 0.45


def each_class(result):
    return [dataclasses.replace(result, index=np.array(i)) for i in range(len(result.names))]


def assert_predict_is_certified(result, x, y):
    assert not result.failures
    for one, empirical in zip(each_class(result), result.empirical_risks, strict=True):
        assert np.mean(one.predict(x) != y) == pytest.approx(float(empirical), abs=1e-5), one.name


def split(make, x):
    return bj.Split((make(x[:120]), LABELS[:120]), (make(x[120:]), LABELS[120:]))


@pytest.mark.filterwarnings("ignore:Column .* cannot be held")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("container", CONTAINERS)
def test_estimators_beside_a_jax_class(container, dtype):
    data = split(CONTAINERS[container], DTYPES[dtype])
    family = [bj.Stumps(), ReadsZerosAsGaps(), *[one_hot()] * (container != "csr")]
    result = bj.select(family, data)
    assert_predict_is_certified(result, *data.certify)
    assert_predict_is_certified(pickle.loads(pickle.dumps(result)), *data.certify)
    alone = bj.select(family[1:], data)
    np.testing.assert_allclose(alone.empirical_risks, result.empirical_risks[1:], atol=1e-6)


EXACT = [bj.Stumps(), bj.Finite(above, [0.25, 0.45]), bj.Partition(side, 2), bj.Histogram(3)]
JOBS = {
    "Holdout": [
        *EXACT,
        bj.Logistic(1.0, standardize=True),
        bj.KernelRidge(1.0, 0.1),
        bj.MLP((4,), steps=9),
    ],
    "SRM": [*EXACT, bj.Intervals(2), bj.Pruning(2, depth=2)],
    "counting": [*EXACT, bj.Tree(3, depth=2), bj.Mapped(jnp.sin, bj.Stumps())],
    "Occam": [bj.Mapped(jnp.sin, bj.Linear(9.0, steps=9))],
    "Gibbs": [*EXACT, bj.Centred(bj.Logistic(1.0), steps=2)],
}


@pytest.mark.filterwarnings("ignore:Column .* cannot be held")
@pytest.mark.parametrize("name", JOBS)
def test_jax_classes_under_each_method(name, tmp_path):
    method = {
        "Holdout": bj.Holdout(),
        "SRM": bj.SRM(8),
        "counting": bj.SRM(inequality="counting"),
        "Occam": bj.Occam(steps=0),
        "Gibbs": bj.Gibbs(particles=5),
    }[name]
    for make, x in zip(CONTAINERS.values(), [*DTYPES.values()] * 2, strict=True):
        data = split(make, x)
        result = bj.select(JOBS[name], data, method=method, loss=ZeroOne())
        assert_predict_is_certified(result, *data.certify)
    result.save(tmp_path / "result.bjx", models="all")
    assert_predict_is_certified(bj.load(tmp_path / "result.bjx", JOBS[name]), *data.certify)


def test_a_plain_class_predicts_as_gibbs_scored_it():
    data = split(np.array, DTYPES["float64"])
    result = bj.select([Plain()], data, method=bj.Gibbs(), loss=ZeroOne())
    assert_predict_is_certified(result, *data.certify)


def test_new_rows_are_put_into_the_container_that_was_certified():
    sparse = bj.select([ReadsZerosAsGaps()], (scipy.sparse.csr_matrix(CODES), LABELS))
    assert (sparse.predict(CODES) == LABELS).all()
    narrow = bj.select([one_hot()], (DTYPES["float32"], LABELS))
    assert (narrow.predict(DTYPES["float64"]) == LABELS).all()
    tables = [CONTAINERS["pandas"](DTYPES[dtype]) for dtype in ("float32", "float64")]
    assert (bj.select([one_hot()], (tables[0], LABELS)).predict(tables[1]) == LABELS).all()
    dense = bj.select([ReadsZerosAsGaps()], (CODES.tolist(), LABELS))
    assert (dense.predict(scipy.sparse.csr_matrix(CODES)) == LABELS).all()


def test_coarser_floats_are_refused_only_where_they_matter():
    result = bj.select(
        {"codes": one_hot(), "tree": DecisionTreeClassifier()}, (DTYPES["float64"], LABELS)
    )
    assert (result["tree"].predict(DTYPES["float32"]) == LABELS).all()
    with pytest.raises(ValueError, match="rounding changes"):
        result["codes"].predict(DTYPES["float32"])


def test_the_classifier_passes_on_the_table():
    by_name = make_pipeline(make_column_transformer((OneHotEncoder(), ["a"])), LogisticRegression())
    table = CONTAINERS["pandas"](DTYPES["float64"])
    model = bj.sklearn.CertifiedClassifier([bj.Stumps(), by_name]).fit(table, LABELS)
    assert model.best_index_ == 1 and (model.predict(table) == LABELS).all()


@pytest.mark.parametrize(
    "x",
    [
        CODES[:, 0] / 1,
        CODES[:, 0].tolist(),
        pd.Series(CODES[:, 0]),
        pa.array(CODES[:, 0]),
        pa.chunked_array([CODES[:, 0]]),
    ],
)
def test_a_vector_is_a_column_for_an_estimator_that_needs_one(x):
    result = bj.select([bj.Stumps(), DecisionTreeClassifier()], (x, LABELS))
    assert (result.predict(x) == LABELS).all()


def test_an_estimator_that_takes_a_vector_keeps_it():
    class Line:
        def fit(self, x, y):
            self.coefficients = np.polyfit(x, y, 1)

        def predict(self, x):
            return np.polyval(self.coefficients, x)

    x = np.linspace(0, 1, 100)
    result = bj.select([Line()], (x, 2 * x), loss=Squared(0, 2))
    np.testing.assert_allclose(result.predict(x), 2 * x, atol=1e-6)


def recording(seen, function):
    def record(*arguments):
        seen.append(jax.default_matmul_precision.value)
        return function(*arguments)

    return record


def test_the_users_code_is_certified_and_run_at_full_precision():
    seen, data = [], (DTYPES["float32"], CODES[:, 0] % 2)
    plain = Plain()
    plain.apply = recording(seen, lambda w, x: x @ w - 0.33)
    for method in (bj.Holdout(), bj.Gibbs()):
        bj.select([plain], data, method=method, loss=ZeroOne()).predict(data[0])
    kernel = bj.Kernel(1.0, 1.0, kernel=recording(seen, lambda a, b: a @ b.T), centres=2, steps=1)
    network = bj.Parametric(
        lambda key, x: jnp.ones(2),
        lambda w, x: x @ w,
        steps=0,
        complexity=recording(seen, jnp.mean),
    )
    loss = Bounded(recording(seen, lambda o, y: jnp.tanh(abs(o - y))), lipschitz_constant=1.0)
    jax.eval_shape(
        lambda: bj.select([kernel, network], data, method=bj.SRM(inequality="sharp"), loss=loss)
    )
    assert len(seen) > 6 and set(seen) == {"highest"}


def test_bare_weights_come_with_their_precision():
    data, normal = (DTYPES["float32"], LABELS), bj.Gaussian(jnp.zeros(2), 0.0)
    _, drawn = bj.certify_draw(lambda w, x: x @ w, normal, normal, data, loss=ZeroOne())
    for certificate in (drawn, bj.select([bj.Stumps()], data).certificate):
        assert any("highest" in sentence for sentence in certificate.assumptions)
