"""Ways in which the model in use could differ from the one that was certified."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from problems import two_labels
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import boundjax as bj
from boundjax.losses import Brier, Ramp, Squared, ZeroOne

X, Y = two_labels()
FRESH = two_labels(2000, seed=1)


def error_on_fresh_rows(model):
    return np.mean(model.predict(FRESH[0].copy()) != FRESH[1])


def test_a_candidate_that_scales_in_place_does_not_reach_the_next():
    def pipeline(c):
        return make_pipeline(StandardScaler(copy=False), LogisticRegression(C=c))

    result = bj.select([pipeline(1e-5), pipeline(100)], (X, Y))
    search = bj.sklearn.CertifiedSearch(pipeline(1), {"logisticregression__C": [1e-5, 100]})
    assert error_on_fresh_rows(result) < result.bound < 0.3
    assert error_on_fresh_rows(search.fit(X, Y)) < search.bound_ < 0.3


def test_a_preprocessor_that_works_in_place_gives_the_same_result():
    x = X.copy()
    usual, in_place = (
        bj.select([LogisticRegression()], (x, Y), preprocess=StandardScaler(copy=copy))
        for copy in (True, False)
    )
    assert (in_place.predict(x) == usual.predict(x)).all() and (x == X).all()


def test_a_preprocessor_with_batch_statistics_is_refused():
    centring = FunctionTransformer(lambda x: x - x.mean(axis=0))
    with pytest.raises(ValueError, match="another batch"):
        bj.select([bj.Stumps()], (X, Y), preprocess=centring)


class Contrary(LogisticRegression):
    def predict(self, x):
        return 1 - super().predict(x)


def test_a_search_predicts_by_the_scores_that_it_certified():
    search = bj.sklearn.CertifiedSearch(Contrary(), {}, loss=Ramp()).fit(X, Y)
    assert error_on_fresh_rows(search) < search.bound_ < 0.5


@pytest.mark.parametrize(("top", "bins"), [(41, 41), (100, 20)])
def test_values_on_a_histograms_edges_keep_their_cells(top, bins):
    x = np.arange(top + 1.0)[:, None]
    grid = bj.Histogram(bins).shape((x, None))
    cells = np.asarray(grid.cell_of(x))
    assert (jax.jit(lambda x: grid.cell_of(x))(x) == cells).all()
    assert cells.tolist() == np.minimum(x[:, 0] // (top // bins), bins - 1).tolist()


def test_kernel_ridge_is_exact_on_its_centres_however_far_apart():
    centres = np.random.default_rng(0).normal(0, 1000, (30, 10)).astype(np.float32)
    params = {"centres": centres, "weights": jnp.arange(30.0), "intercept": 0.0}
    outputs = jax.jit(bj.KernelRidge(0.1, 0.01).apply)(params, centres)
    np.testing.assert_allclose(outputs, np.arange(30), rtol=1e-6)


def test_targets_that_float32_blurs_within_the_range_are_refused():
    y = np.r_[0, 1.7e9 + np.linspace(0, 60, len(X) - 1)]
    with pytest.raises(ValueError, match="cannot be held"):
        bj.select([bj.Ridge(1.0)], (X, y), loss=Squared(1.7e9, 1.7e9 + 256))


def test_an_average_of_equal_models_is_that_model_at_any_offset():
    value = 1e7 + 5
    family = [bj.Finite(lambda c, x: c + 0 * x[:, 0], np.full(1000, value))]
    data = X, np.full(len(X), value)
    assert (bj.gibbs(family, data, beta=1.0, loss=Squared(1e7, 1e7 + 10)).predict(X) == value).all()


def test_a_late_class_is_not_shaped_on_the_certifying_rows():
    family = [*[bj.Linear(1e-3, steps=1)] * 8, bj.Linear(3.0, standardize=True)]
    with pytest.raises(ValueError, match=r"reserve=0\.1"):
        bj.select_countable(family, (X, Y), method=bj.SRM())


def test_no_params_hide_from_their_norm():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 200)), rng.integers(2, size=100)
    memorised = np.linalg.pinv(x) @ (2.0 * y - 1)

    def layer(weights):
        return {"weights": jnp.asarray(weights), "intercept": jnp.zeros(weights.shape[1:])}

    hidden = [layer(np.stack([memorised, -memorised], 1) * 1e10), layer(np.eye(2) * 1e10)]
    underflowing = layer(np.array([1e-20, -1e-20])) | {"hidden": hidden}
    assert bj.certify_params(bj.MLP((2, 2)), underflowing, (x, y), loss=ZeroOne()).bound == 1

    small = bj.Parametric(
        lambda key, x: jnp.zeros(200),
        lambda w, x: x @ w,
        projection=lambda w: w * 0.1 / jnp.maximum(jnp.linalg.norm(w), 0.1),
        complexity=lambda x: 0.1 * jnp.linalg.norm(x) / len(x),
    )
    with pytest.raises(ValueError, match="cannot be certified"):
        bj.certify_params(small, (500 * memorised).astype(np.int32), (x, y), loss=ZeroOne())

    broadcast = {"weights": jnp.zeros((200, 10)), "intercept": jnp.zeros(())}
    with pytest.raises(ValueError, match="one intercept"):
        bj.certify_params(bj.Logistic(1.0), broadcast, (x, y))


def test_descending_the_bound_of_a_draw_does_not_fit_its_noise():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(50, 200)) / 14, rng.integers(2, size=50)
    prior = bj.Gaussian(jnp.zeros(200), jnp.zeros(200))

    def certificate(posterior):
        return bj.certify_draw(lambda w, x: x @ w, posterior, prior, data, loss=Brier())[1]

    @jax.jit
    def step(posterior):
        slope = jax.grad(lambda posterior: certificate(posterior).inputs["kl"])(posterior)
        return jax.tree.map(lambda value, slope: value - 0.01 * slope, posterior, slope)

    posterior = prior
    for _ in range(100):
        posterior = step(posterior)
    # With the same noise at every step, ln(posterior / prior) at the draw falls far below 0.
    assert certificate(posterior).inputs["kl"] > -5


def test_gathered_columns_that_jit_sees_as_constants_are_not_scrambled():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(8192, 3)).astype(np.float32)
    y, key = (x[:, 0] > 0.5).astype(int), jax.random.key(0)
    grid = bj.Histogram(4, (0, 2)).shape((x, y))

    def compute(x, grid, key):
        columns = jnp.asarray(x)[:, [0, 2]]
        suprema = bj.rademacher(bj.Stumps(), (columns, y), draws=32, key=key).suprema
        return grid.cell_of(x), suprema, bj.bounds.kl_inverse(columns[:64], 0.01)

    constant = jax.jit(lambda grid, key: compute(x, grid, key))(grid, key)
    for found, expected in zip(constant, jax.jit(compute)(x, grid, key), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_preprocessors_columns_are_matched_by_name():
    records = [{"a": a, "b": b} for a, b in X[:, :2]]
    y = X[:, 0] > X[:, 1]
    result = bj.select(
        [bj.Logistic(1.0)], (records, y), preprocess=FunctionTransformer(pd.DataFrame)
    )
    reordered = [dict(reversed(record.items())) for record in records]
    assert np.mean(result.predict(reordered) != y) < result.bound < 0.3
