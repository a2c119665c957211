"""x as a dict or a tuple of arrays gives what the same columns give side by side."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boundjax as bj
from boundjax.losses import Squared, ZeroOne

LEVELS = np.array([-1.0, 0.5, 1.0, -0.5])


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = {"size": rng.normal(size=(rows, 2)), "token": rng.integers(4, size=rows)}
    return x, x["size"][:, 0] + LEVELS[x["token"]] + rng.normal(0, 0.1, rows)


X, Y = sample(300)
NEW, NEW_Y = sample(2000, seed=1)
LOSS = Squared(-5, 5)


def side_by_side(x):
    return np.column_stack([x["size"], x["token"]])


def init(key, x):
    return {"levels": jnp.zeros(4), "slopes": jnp.zeros(x["size"].shape[1])}


def apply(params, x):
    return x["size"] @ params["slopes"] + params["levels"][x["token"]]


OWN = bj.Parametric(init, apply, learning_rate=0.05, steps=200)


def assert_good_and_covered(result):
    error = np.mean((result.predict(NEW) - NEW_Y) ** 2)
    assert error < 0.05 and error <= result.bound


@pytest.fixture(scope="module")
def own():
    return bj.select([OWN], (X, Y), loss=LOSS)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ([bj.Ridge(1.0), bj.Ridge(9.0)], {"method": bj.Holdout(folds=2)}),
        ([bj.Ridge(1.0)], {"method": bj.Progressive(stages=2), "groups": np.arange(300) // 3}),
        ([bj.Stack([bj.Ridge(1.0), bj.Ridge(99.0)], 2)], {}),
        ([bj.Ridge(1.0)], {"method": bj.SRM(2)}),
    ],
    ids=["folds", "Progressive with groups", "Stack", "SRM"],
)
def test_a_built_in_class_reads_the_arrays_side_by_side(family, options):
    flat = bj.select(family, (side_by_side(X), Y), loss=LOSS, **options)
    for form in (dict, lambda x: tuple(x.values())):
        result = bj.select(family, (form(X), Y), loss=LOSS, **options)
        assert result.bounds == pytest.approx(np.asarray(flat.bounds), rel=1e-4)
        expected = flat.predict(side_by_side(NEW))
        np.testing.assert_allclose(result.predict(form(NEW)), expected, atol=1e-4)


def test_your_own_class_gets_the_arrays_as_they_are(own):
    assert_good_and_covered(own)
    assert own.evaluate((NEW, NEW_Y))["test"].item() < 0.05
    assert bj.extend.check_class(OWN, (X, Y), loss=LOSS)[:3] == (
        "declarations",
        "fit and apply",
        "jit",
    )


@pytest.mark.parametrize("method", [bj.Occam(steps=0), bj.Gibbs(particles=16)], ids=type)
def test_the_methods_that_certify_on_the_training_rows(method):
    result = bj.select([OWN], (X, Y), loss=LOSS, method=method)
    assert np.mean((result.predict(NEW) - NEW_Y) ** 2) <= result.bound < 50


def test_it_runs_under_jit(own):
    found = jax.jit(lambda x, y: bj.select([OWN], (x, y), loss=LOSS))(X, Y)
    assert float(found.bound) == pytest.approx(float(own.bound), rel=1e-3)
    np.testing.assert_allclose(jax.jit(own.predict)(NEW), own.predict(NEW), atol=1e-5)


def test_it_is_saved_and_pickled(own, tmp_path):
    own.save(tmp_path / "own.bjx")
    for opened in (bj.load(tmp_path / "own.bjx", [OWN]), pickle.loads(pickle.dumps(own))):
        np.testing.assert_array_equal(opened.predict(NEW), own.predict(NEW))
    changed = bj.Parametric(init, lambda params, x: -apply(params, x))
    with pytest.raises(ValueError, match="no longer computes"):
        bj.load(tmp_path / "own.bjx", [changed])


def test_another_model_is_certified_from_new_rows_only(own):
    def other(x):
        return x["size"][:, 0] + LEVELS[x["token"]]

    assert 0.01 < own.certify_other(other, NEW).bound < 3 * own.bound + 1
    with pytest.raises(ValueError, match="given to select"):
        own.certify_other(other, X)


def test_weights_of_your_own_are_certified(own):
    labels, zero_one = Y > 0, ZeroOne()
    result = bj.compress(OWN, own.params, (X, labels), loss=zero_one)
    assert np.mean(result.predict(NEW) != (NEW_Y > 0)) <= result.bound < 0.3
    assert jnp.isfinite(bj.objective(OWN, own.params, (X, Y), loss=LOSS, complexity="description"))
    gaussians = bj.Gaussian(own.params, -3.0), bj.Gaussian(init(None, X), 0.0)
    weights, drawn = bj.certify_draw(apply, *gaussians, (X, labels), loss=zero_one)
    assert np.mean((apply(weights, NEW) > 0) != (NEW_Y > 0)) <= drawn.bound < 0.3
    assert bj.certify_gaussian(apply, *gaussians, (X, labels), loss=zero_one, passes=8).bound < 0.4


def test_a_scikit_learn_estimator_of_ours_takes_them(own):
    model = bj.sklearn.CertifiedRegressor([OWN], loss=LOSS).fit(X, Y)
    assert model.score(NEW, NEW_Y) > 0.95


def test_copied_rows_are_found():
    twice = jax.tree.map(lambda leaf: np.concatenate([leaf, leaf]), (X, Y))
    assert bj.select([bj.Ridge(1.0)], twice, loss=LOSS).certificate.inputs["copies"] > 0


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"size": NEW["size"]}, "fitted on"),
        (NEW | {"token": NEW["token"][:5]}, "lengths"),
        (NEW | {"token": NEW["token"] + 0.5}, "fitted on int32"),
        (NEW | {"size": NEW["size"] * np.nan}, r"x\['size'\].*NaN"),
        (side_by_side(NEW), "fitted on"),
    ],
)
def test_rows_of_another_form_are_refused(own, x, message):
    with pytest.raises(ValueError, match=message):
        own.predict(x)
