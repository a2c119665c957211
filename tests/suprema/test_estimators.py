"""The public estimators: inputs, streaming, gradients, transformations and bad values."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.tree_util import Partial
from scipy import sparse

from boundjax import _suprema as cx
from boundjax._api.matrices import rademacher_finite, rademacher_linear
from boundjax._contracts.complexity import Complexity
from boundjax._numerics.keys import library_key
from boundjax._numerics.resources import Resources
from boundjax._suprema import finite

KEY = jax.random.key(5)
DRAWS = 40
OPTIONS = {"draws": DRAWS, "key": KEY}
CHUNKED = {"draws": DRAWS, "key": library_key(KEY, "signs"), "resources": Resources(2**13)}
MATRIX = np.random.default_rng(0).standard_normal((13, 77), np.float32)


def sigma(n, draws=DRAWS):
    return np.asarray(cx.signs(library_key(KEY, "signs"), draws, n), float)


def finite_suprema(values, draws=DRAWS):
    n = np.shape(values)[1]
    return (sigma(n, draws) @ np.asarray(values, float).T).max(axis=1) / n


@pytest.mark.parametrize(
    "values",
    [
        MATRIX,
        MATRIX.tolist(),
        pd.DataFrame(MATRIX).astype("Float64"),
        MATRIX.astype(jnp.bfloat16),
        MATRIX > 0,
        np.where(MATRIX > 0, 127, -128).astype(np.int8),
        (MATRIX * 1e12).astype(np.int64),
    ],
    ids=["float32", "lists", "pandas", "bfloat16", "bool", "int8", "int64"],
)
def test_finite_takes_any_matrix(values):
    result, exact = rademacher_finite(values, **OPTIONS), finite_suprema(values)
    np.testing.assert_allclose(result.suprema, exact, rtol=1e-5, atol=1e-7)
    assert result.stderr == pytest.approx(exact.std(ddof=1) / DRAWS**0.5, rel=1e-4)
    assert abs(float(result.mean) - exact.mean()) <= result.rounding


def test_two_levels_are_counted_and_a_third_is_noticed(monkeypatch):
    monkeypatch.setattr(finite, "_WORTH_COUNTING", 0)
    errors = np.random.default_rng(1).random((21, 301)) < 0.4
    blank_corner, stray = errors.astype(np.float32), errors.astype(np.float32)
    blank_corner[:16] = 0
    stray[20, 300] = 50
    for values in (errors - 0.5, 3.0 - 5 * errors, blank_corner, 1 - blank_corner, stray):
        result = rademacher_finite(values.astype(np.float32), **OPTIONS)
        np.testing.assert_allclose(result.suprema, finite_suprema(values), rtol=1e-6, atol=1e-7)
        # Only counting has next to no rounding.
        assert (result.rounding < 4e-6) == (values is not stray)


def test_enumerated_stumps_equal_the_walk_to_the_last_bit():
    x, positive = MATRIX.T[:, :2].round(1), MATRIX[2] > 0
    above = np.array([column > cut for column in x.T for cut in np.unique(column)])
    losses = (np.concatenate([above, ~above]) != positive) - 0.5
    walked = cx.stump_suprema(x, positive, **CHUNKED)
    np.testing.assert_array_equal(rademacher_finite(losses, **OPTIONS).suprema, walked.suprema)


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_memory_maps_stream_through_a_small_cap(dtype, tmp_path):
    values = np.lib.format.open_memmap(tmp_path / "values.npy", "w+", dtype, (19, 1001))
    values[:] = np.random.default_rng(2).standard_normal(values.shape).clip(0) * 3
    streamed = rademacher_finite(values, memory=2**14, **OPTIONS)
    np.testing.assert_allclose(streamed.suprema, finite_suprema(values), rtol=1e-5, atol=1e-7)
    for norm, dual in ((1, np.inf), (np.inf, 1)) if dtype is bool else ((2, 2),):
        exact = 2 * np.linalg.norm(sigma(1001) @ values.T, dual, axis=1) / 1001
        streamed = rademacher_linear(values.T, radius=2, norm=norm, memory=2**14, **OPTIONS)
        np.testing.assert_allclose(streamed.suprema, exact, rtol=1e-5)
        assert abs(float(streamed.mean) - exact.mean()) <= streamed.rounding < 1e-2


def rbf(bandwidth, a, b):
    return jnp.exp(-jnp.square((a[:, None] - b) / bandwidth).sum(axis=-1))


def squashed(weights, x):
    return jnp.tanh(x @ weights)


SIGNS, CELL = jnp.asarray(sigma(77), jnp.float32), np.arange(77) % 4


# Each pair is ours in small chunks, and n times the same suprema from the whole sign matrix.
DIFFERENTIABLE = {
    "finite": (
        lambda x: rademacher_finite(x.T, memory=2**13, **OPTIONS),
        lambda x: (SIGNS @ x).max(axis=1),
    ),
    "linear": (
        lambda x: rademacher_linear(x, radius=x[0, 0] ** 2, memory=2**13, **OPTIONS),
        lambda x: x[0, 0] ** 2 * jnp.linalg.norm(SIGNS @ x, axis=1),
    ),
    "models": (
        lambda x: cx.model_suprema(Partial(squashed), x[:9], x, centre=0, half_range=1, **CHUNKED),
        lambda x: (SIGNS @ jnp.tanh(x @ x[:9].T)).max(axis=1),
    ),
    "kernel": (
        lambda x: cx.kernel_suprema(Partial(rbf, 4 + x[0, 0]), x, 1.0, **CHUNKED),
        lambda x: jnp.sqrt(((SIGNS @ rbf(4 + x[0, 0], x, x)) * SIGNS).sum(axis=1)),
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_match_the_plain_formula(name):
    ours, plain = DIFFERENTIABLE[name]
    gradient = jax.jit(jax.grad(lambda x: ours(x).mean))
    expected = jax.jit(jax.grad(lambda x: plain(x).mean() / 77))(MATRIX.T)
    np.testing.assert_allclose(gradient(MATRIX.T), expected, rtol=1e-3, atol=1e-6)
    assert np.isfinite(gradient(0 * MATRIX.T)).all()


def test_vmap_over_keys_and_data():
    keys, stack = jax.random.split(KEY, 2), jnp.stack([MATRIX, -2 * MATRIX])
    mapped = jax.vmap(lambda v, key: rademacher_finite(v, draws=DRAWS, key=key))(stack, keys)
    each = [rademacher_finite(v, draws=DRAWS, key=key) for v, key in zip(stack, keys, strict=True)]
    np.testing.assert_allclose(mapped.mean, [result.mean for result in each], rtol=1e-5)
    assert mapped.stderr.shape == mapped.rounding.shape == (2,)
    assert f"[{each[0].mean:.4g} {each[1].mean:.4g}]" in str(mapped)


def test_one_draw_and_an_analytic_bound_print_plainly():
    result = Complexity(jnp.array([0.25]), "upper", upper=0.5)
    assert str(result) == (
        "Rademacher complexity 0.25 ± 0 (1 draw, suprema bounded from above); at most 0.5"
    )


def test_float64_is_used_when_the_user_has_it():
    with jax.enable_x64():
        values = np.random.default_rng(3).standard_normal((5, 77))
        result = rademacher_finite(jnp.asarray(values), memory=2**13, **OPTIONS)
        np.testing.assert_allclose(result.suprema, finite_suprema(values), rtol=1e-12)


def test_bad_values_under_jit_give_infinity():
    whole = CHUNKED | {"resources": Resources()}
    positive = MATRIX[0] > 0

    @jax.jit
    def estimates(x):
        fires = Partial(lambda threshold, x: x[:, 0] > threshold)
        results = [
            rademacher_finite(x.T, **OPTIONS),
            rademacher_linear(x, norm=1, **OPTIONS),
            cx.model_suprema(fires, jnp.arange(3.0), x, centre=0.5, half_range=0.5, **whole),
            cx.stump_suprema(x, positive, **whole),
            cx.interval_suprema(x[:, 0], positive, 0, **whole),
            cx.partition_suprema(CELL, x, 4, **whole),
            cx.regression_partition_suprema(CELL, x[:, 0], 4, power=2, **whole),
            cx.kernel_suprema(Partial(rbf, 1.0), x, 1.0, **whole),
        ]
        return jnp.array([[r.mean.min(), r.stderr.min(), r.rounding] for r in results])

    x = np.random.default_rng(4).random((77, 3), np.float32)
    assert np.isfinite(estimates(x)).all()
    for bad in (np.nan, np.inf, -np.inf):
        x[50, 0] = bad
        assert np.isposinf(estimates(x)).all()


def test_a_negative_radius_under_jit_gives_infinity():
    assert jax.jit(lambda r: rademacher_linear(MATRIX, radius=r, **OPTIONS).mean)(-1.0) == np.inf


def with_nan():
    values = MATRIX.copy()
    values[3, 9] = np.nan
    return values


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rademacher_finite([1.0, 2.0]), ValueError, r"values .* \[functions, rows\]"),
        (lambda: rademacher_finite(np.ones((0, 3))), ValueError, "non-empty"),
        (lambda: rademacher_finite([[1], [1, 2]]), TypeError, "dense matrix"),
        (lambda: rademacher_finite(sparse.eye(3)), TypeError, "dense matrix"),
        (lambda: rademacher_finite([["a"]]), TypeError, "real numbers"),
        (lambda: rademacher_finite([[1j]]), TypeError, "real numbers"),
        (lambda: rademacher_finite(with_nan(), **OPTIONS), ValueError, r"values\[3, 9\] is nan"),
        (lambda: rademacher_linear(with_nan(), **OPTIONS), ValueError, r"x\[3, 9\] is nan"),
        (lambda: rademacher_finite(MATRIX * 5e37, **OPTIONS), ValueError, "rescale values"),
        (lambda: rademacher_finite(MATRIX, draws=0), ValueError, "draws must lie"),
        (lambda: rademacher_finite(MATRIX, draws=10**9), ValueError, "draws must lie"),
        (lambda: rademacher_finite(MATRIX, draws=2.5), TypeError, "draws must be"),
        (lambda: rademacher_finite(MATRIX, memory=0), ValueError, "memory is in bytes"),
        (lambda: rademacher_finite(MATRIX, mesh=4), TypeError, "mesh must be"),
        (lambda: rademacher_linear(np.broadcast_to(0.0, (2**30, 1))), ValueError, "rows"),
        (lambda: rademacher_linear(MATRIX, norm=3), ValueError, "norm must be"),
        (lambda: rademacher_linear(MATRIX, radius=-1), ValueError, "radius must be finite"),
        (lambda: rademacher_linear(MATRIX, radius=[1, 2]), ValueError, "one number"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
