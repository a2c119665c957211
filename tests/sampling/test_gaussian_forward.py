"""Sampled pre-activations have the law of whole draws, and are used only where they may be."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from boundjax._sampling import gaussian_forward
from boundjax._sampling.gaussian import Gaussian
from boundjax._sampling.gaussian_forward import sampled_forward

DRAWS = 20_000
ROW = np.array([1.0, 0.9, 1.1, 0.8], np.float32)
OFFSETS = np.arange(4, dtype=np.float32)


def normals_drawn(apply, mean, row):
    """How many normal numbers one draw takes."""
    counted = []

    def counting(key, count):
        counted.append(count)
        return jnp.zeros(count)

    forward = sampled_forward(apply, Gaussian(mean, 0.0), row)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gaussian_forward, "standard_normals", counting)
        jax.eval_shape(forward, jax.random.key(0), row)
    return sum(counted)


def convolution(w, x):
    return jax.lax.conv(jnp.tile(x, 5)[:, None], w.reshape(1, 1, 16), (1,), "VALID")[:, 0]


def recurrence(w, x):
    return jax.lax.scan(lambda state, step: (state + step @ w, None), x, jnp.stack([x, x]))[0]


# Each is linear in a 4 × 4 matrix, and is listed with the number of normals that it should take.
LINEAR = {
    "dense": (lambda w, x: x @ w + OFFSETS, 4),
    "transposed": (lambda w, x: jnp.einsum("oi,bi->bo", w.T.reshape(4, 2, 2).reshape(4, 4), x), 4),
    "on the left, under jit": (jax.jit(lambda w, x: jax.vmap(lambda row: w @ row)(x)), 4),
    "convolution": (convolution, 16),
    "patches": (lambda w, x: (jnp.stack([x, 2 * x], 1) @ w).reshape(1, -1), 16),
    "tied": (lambda w, x: x @ w + x @ w.T, 16),
    "tied inside jit": (jax.jit(lambda w, x: x @ w - 2 * x @ w), 16),
    "tied across jit": (lambda w, x: jax.jit(jnp.dot)(x, w) - 2 * x @ w, 16),
    "tied after a transpose": (lambda w, x: (lambda t: x @ t - 2 * x @ t)(w.T), 16),
    "returned twice": (lambda w, x: sum(x @ t for t in jax.jit(lambda w: (w, w))(w)), 16),
    "repeated": (lambda w, x: jnp.einsum("bi,kio->bko", x, jnp.broadcast_to(w, (2, 4, 4))), 16),
    "recurrence": (recurrence, 16),
    "embedding": (lambda w, x: w[x.astype(int)].sum(axis=1), 16),
}


def test_outputs_have_the_exact_mean_and_covariance():
    mean, log_scale = 0.5 * np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)

    @jax.jit
    def run(keys):
        def of(apply):
            forward = sampled_forward(apply, Gaussian(mean, log_scale), ROW)
            outputs = jax.vmap(forward, (0, None))(keys, ROW).reshape(DRAWS, -1)
            slopes = jax.jacfwd(apply)(mean, ROW[None]).reshape(-1, 16)
            return outputs, apply(mean, ROW[None]).ravel(), slopes

        return {name: of(apply) for name, (apply, _) in LINEAR.items()}

    results = jax.device_get(run(jax.random.split(jax.random.key(0), DRAWS)))
    for name, (outputs, centre, slopes) in results.items():
        covariance = (slopes * np.exp(2 * log_scale.ravel())) @ slopes.T
        spread = np.sqrt(np.diag(covariance))
        assert (abs(outputs.mean(axis=0) - centre) < 0.03 * spread).all(), name
        assert (abs(np.cov(outputs.T) - covariance) < 0.04 * np.outer(spread, spread)).all(), name


@pytest.mark.parametrize("name", LINEAR)
def test_only_a_matrix_used_once_on_one_vector_takes_the_shortcut(name):
    apply, expected = LINEAR[name]
    assert normals_drawn(apply, np.zeros((4, 4), np.float32), ROW) == expected


def test_half_precision_is_drawn_whole():
    assert normals_drawn(lambda w, x: x @ w, jnp.zeros((4, 4), jnp.bfloat16), ROW) == 16
    rounding = lambda w, x: x @ w.astype(jnp.float16).astype(float)  # noqa: E731
    assert normals_drawn(rounding, jnp.zeros((4, 4)), ROW) == 16


def test_dense_layers_of_flax_and_equinox_are_recognised():
    def zeros(shapes):
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    key = jax.random.key(0)
    model = nn.Sequential([nn.Dense(30), nn.relu, nn.Dense(3)])
    mean = zeros(jax.eval_shape(model.init, key, ROW[None]))
    assert normals_drawn(model.apply, mean, ROW) == 2 * 33

    network = eqx.filter_eval_shape(eqx.nn.MLP, 4, 3, 30, 1, key=key)
    shapes, rest = eqx.partition(network, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))
    apply = lambda w, x: jax.vmap(eqx.combine(w, rest))(x)  # noqa: E731
    assert normals_drawn(apply, zeros(shapes), ROW) == 2 * 33


def test_a_deep_network_matches_draws_made_in_numpy():
    rng = np.random.default_rng(0)
    mean = [rng.standard_normal(shape, np.float32) for shape in [(4, 3), (3,), (3, 2), (2,)]]

    def apply(w, x):
        return jax.nn.relu(x @ w[0] + w[1]) @ (w[2] @ w[3])

    forward = sampled_forward(apply, Gaussian(mean, -0.5), ROW)
    keys = jax.random.split(jax.random.key(0), DRAWS)
    outputs = np.asarray(jax.jit(jax.vmap(forward, (0, None)))(keys, ROW))[:, 0]
    w = [leaf + np.exp(-0.5) * rng.standard_normal((DRAWS, *leaf.shape)) for leaf in mean]
    expected = np.einsum("di,dij,dj->d", np.maximum(ROW @ w[0] + w[1], 0), w[2], w[3])
    for level in np.quantile(expected, [0.05, 0.3, 0.7, 0.95]):
        assert np.mean(outputs <= level) == pytest.approx(np.mean(expected <= level), abs=0.02)


def test_the_noise_is_normal_out_to_its_tails():
    noise = np.asarray(gaussian_forward.standard_normals(jax.random.key(0), count=400_000), float)
    assert stats.kstest(noise, "norm").pvalue > 1e-3
    for tail in (noise > 3.5, noise < -3.5):
        assert stats.binomtest(int(tail.sum()), len(noise), stats.norm.sf(3.5)).pvalue > 1e-3
