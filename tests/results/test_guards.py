"""A call certifies the user's code as it is then, and the result keeps to that or refuses."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, scale

import boundjax as bj
from boundjax._numerics.pytrees import pytree
from boundjax.losses import Bounded, ZeroOne

X = np.random.default_rng(0).normal(size=(400, 2))
Y = X[:, 0] > 0
SETTINGS = {}
METHODS = pytest.mark.parametrize(
    "method", [bj.Holdout(), bj.SRM(8), bj.Gibbs()], ids=lambda method: type(method).__name__
)


@pytest.fixture(autouse=True)
def _fresh_settings():
    SETTINGS.update(column=0, tolerance=1.0, layer=np.array([1.0, 0.0]))


def by_column(cut, x):
    return x[:, SETTINGS["column"]] - cut


def by_layer(weight, x):
    score = x @ SETTINGS["layer"]
    return weight * (jax.nn.relu(score) - jax.nn.relu(-score))


def pick_column(x):
    return x[:, [SETTINGS["column"]]]


def missed(outputs, y):
    return abs(outputs - y) > SETTINGS["tolerance"]


@pytree
class OwnClass:
    def fit(self, data, *, loss, key):
        return jnp.zeros(())

    def apply(self, params, x):
        return by_column(params, x)


def error(model):
    return np.mean(model.predict(X) != Y)


@METHODS
def test_a_function_that_reads_a_global(method):
    def select():
        return bj.select([bj.Finite(by_column, [0.0])], (X, Y), method=method, loss=ZeroOne())

    first = select()
    SETTINGS["column"] = 1
    second = select()
    assert error(first) == 0 and first.bound < 0.3
    assert 0.4 < error(second) < second.bound
    if first.posterior is not None:
        assert error(first.posterior) == error(first.posterior.sample()) == 0


@METHODS
def test_an_array_that_is_changed_in_place(method):
    def select():
        return bj.select([bj.Finite(by_layer, [1.0])], (X, Y), method=method, loss=ZeroOne())

    first = select()
    assert error(first) == 0
    SETTINGS["layer"][:] = [0, 1]
    assert select().bound > 0.4 and error(first) == 0


def test_a_class_of_ones_own_under_jit_too():
    first = bj.select([OwnClass()], (X, Y), loss=ZeroOne())
    SETTINGS["column"] = 1
    assert bj.select([OwnClass()], (X, Y), loss=ZeroOne()).bound > 0.4
    assert (jax.jit(lambda result, x: result.predict(x))(first, X) == Y).all()


def test_a_loss_that_reads_a_global():
    data, family = (X, X[:, 0] + 0.5), [bj.Finite(by_column, [0.0])]
    assert bj.select(family, data, loss=Bounded(missed)).certificate.empirical == 0
    SETTINGS["tolerance"] = 0.01
    assert bj.select(family, data, loss=Bounded(missed)).certificate.empirical == 1


@pytest.mark.parametrize("certify", [bj.certify_draw, bj.certify_gaussian])
def test_a_network_that_closes_over_a_frozen_layer(certify):
    normal = bj.Gaussian(jnp.ones(()), -4.0)

    def bound():
        options = {"passes": 1} if certify is bj.certify_gaussian else {}
        found = certify(by_layer, normal, normal, (X, Y), loss=ZeroOne(), **options)
        return (found if options else found[1]).bound

    assert bound() < 0.1
    SETTINGS["layer"] = np.array([0.0, 1.0])
    assert bound() > 0.5


def test_a_copy_on_disk_refuses_a_changed_function(tmp_path):
    family = [bj.Finite(by_column, [0.0])]
    result = bj.select(family, (X, Y), loss=ZeroOne())
    SETTINGS["column"] = 1
    result.save(tmp_path / "result.bjx")
    unpickled = pickle.loads(pickle.dumps(result))
    with pytest.raises(ValueError, match="no longer computes"):
        bj.load(tmp_path / "result.bjx", family)
    with pytest.raises(RuntimeError, match="no longer computes"):
        unpickled.predict(X)
    SETTINGS["column"] = 0
    loaded = bj.load(tmp_path / "result.bjx", family)
    assert error(unpickled) == 0
    SETTINGS["column"] = 1
    assert error(unpickled) == error(loaded) == 0


def test_plain_python_that_changes_is_refused():
    step = FunctionTransformer(pick_column)
    results = [
        bj.select([bj.Stumps()], (X, Y), preprocess=step),
        bj.select([make_pipeline(step, LogisticRegression())], (X, Y)),
    ]
    SETTINGS["column"] = 1
    for result in results:
        with pytest.raises(RuntimeError, match="no longer computes"):
            result.predict(X)


def test_an_estimator_refitted_in_place_is_refused():
    search = bj.sklearn.CertifiedSearch(LogisticRegression(), {}).fit(X, Y)
    search.best_estimator_.fit(X, Y)
    for method in (search.predict, search.predict_proba):
        with pytest.raises(RuntimeError, match="refitted"):
            method(X)


def test_changing_the_params_that_were_handed_out_changes_nothing():
    result = bj.select([bj.Stumps()], (X, Y))
    result.params["sign"] *= -1
    assert error(result) < result.bound


def test_a_function_that_draws_from_numpy_is_not_certified():
    rng = np.random.default_rng(0)
    noisy = bj.Finite(lambda cut, x: x @ rng.normal(size=2), [0.0])
    with pytest.raises(ValueError, match="something else each time"):
        bj.select([noisy], (X, Y), loss=ZeroOne())


class Centring:
    def fit(self, data, *, loss, key):
        return 0.0

    def apply(self, params, x):
        return x[:, 0] - x[:, 0].mean()


@pytest.mark.parametrize(
    "job",
    [
        {"family": [LogisticRegression()], "preprocess": FunctionTransformer(scale)},
        {"family": [make_pipeline(FunctionTransformer(scale), LogisticRegression())]},
        {"family": [Centring()], "loss": ZeroOne()},
    ],
    ids=["preprocess", "pipeline", "plain class"],
)
def test_statistics_of_the_batch_are_refused(job):
    with pytest.raises(ValueError, match="another batch"):
        bj.select(data=(X, Y), **job)


def test_a_search_refuses_them_too():
    pipeline = make_pipeline(FunctionTransformer(scale), LogisticRegression())
    with pytest.raises(ValueError, match="another batch"):
        bj.sklearn.CertifiedSearch(pipeline, {}).fit(X, Y)


def test_neighbours_with_ties_are_not_taken_for_that():
    rng = np.random.default_rng(0)
    data = rng.integers(0, 2, (3000, 20)) / 1, rng.integers(0, 2, 3000)
    assert not bj.select([KNeighborsClassifier(k) for k in (1, 4)], data).failures


RARE = X[:, 0] > 1.3
BATCH_SCALED = make_pipeline(FunctionTransformer(scale), LogisticRegression())


@pytest.mark.parametrize(
    "nested",
    [
        GridSearchCV(BATCH_SCALED, {"logisticregression__C": [100]}, cv=2),
        VotingClassifier([("only", BATCH_SCALED)]),
    ],
    ids=["search", "vote"],
)
def test_a_batch_step_is_found_inside_another_estimator_with_a_rare_label(nested):
    with pytest.raises(ValueError, match="another batch"):
        bj.select([nested], (X, RARE))


def test_a_model_that_a_later_class_overwrites_is_not_certified():
    class Column:
        def __init__(self, column):
            self.column = column

        def fit(self, data, *, loss, key):
            SETTINGS["column"] = self.column
            return 0.0

        def apply(self, params, x):
            return by_column(params, np.asarray(x))

    with pytest.warns(RuntimeWarning, match="changed after it was scored"):
        result = bj.select({"first": Column(0), "second": Column(1)}, (X, Y), loss=ZeroOne())
    assert error(result) < result.bound


def after_year(sign, x):
    return jnp.where(x[:, 0] > SETTINGS["year"], sign, -sign)


def test_a_change_that_shows_only_in_the_range_of_the_data(tmp_path):
    SETTINGS["year"], years, family = 2000.0, 2000 + 10 * X, [bj.Finite(after_year, [1.0])]
    result = bj.select(family, (years, Y), loss=ZeroOne())
    result.save(tmp_path / "result.bjx")
    unpickled = pickle.loads(pickle.dumps(result))
    SETTINGS["year"] = 2005.0
    assert (copy.deepcopy(result).predict(years) == Y).all()
    with pytest.raises(RuntimeError, match="no longer computes"):
        unpickled.predict(years)
    with pytest.raises(ValueError, match="no longer computes"):
        bj.load(tmp_path / "result.bjx", family)


def test_a_callback_and_a_decode_that_change_are_refused():
    class Shifting(ZeroOne):
        def decode(self, outputs):
            return (outputs > SETTINGS["column"]).astype(int)

    def calling(cut, x):
        shape = jax.ShapeDtypeStruct(x.shape[:1], x.dtype)
        return jax.pure_callback(
            lambda x: by_column(0, np.asarray(x)), shape, x, vmap_method="sequential"
        )

    results = [
        bj.select([bj.Finite(lambda cut, x: x[:, 0], [0.0])], (X, Y), loss=Shifting()),
        bj.select([bj.Finite(calling, [0.0])], (X, Y), loss=ZeroOne()),
    ]
    assert [error(result) for result in results] == [0, 0]
    SETTINGS["column"] = 1
    for result in results:
        with pytest.raises(RuntimeError, match="no longer computes"):
            result.predict(X)


def test_a_result_keeps_to_its_precision():
    result = bj.select([bj.Finite(by_layer, [1.0])], (X, Y), loss=ZeroOne())
    with jax.enable_x64():
        assert error(result) == 0
        precise = bj.select([bj.Stumps()], (X + 1.7e9, Y))
    with pytest.raises(RuntimeError, match="64-bit"):
        precise.predict(X + 1.7e9)
