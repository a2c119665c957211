"""Gradient ascent against closed forms and enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from optax import projections

from boundjax import _suprema as cx
from boundjax._numerics.resources import Resources

KEY = jax.random.key(6)
OPTIONS = {"draws": 21, "key": KEY, "resources": Resources()}
X = np.random.default_rng(0).standard_normal((90, 30), np.float32)


def scores(weights, x):
    return x @ weights


def start(size, key):
    return size * jax.random.normal(key, (30,))


def into_ball(projection):
    return lambda radius, weights: projection(weights, radius)


BALLS = {
    1: (into_ball(projections.projection_l1_ball), np.inf),
    2: (into_ball(projections.projection_l2_ball), 2),
    np.inf: (into_ball(projections.projection_linf_ball), 1),
}


def climb(x, radius, norm, size=1.0, **options):
    project = Partial(BALLS[norm][0], radius)
    return cx.ascent_suprema(Partial(scores), Partial(start, size), project, x, **OPTIONS | options)


def closed_form(x, radius, norm):
    sums = np.asarray(cx.signs(KEY, 21, 90), float) @ x
    return radius * np.linalg.norm(sums, BALLS[norm][1], axis=1) / 90


@pytest.mark.parametrize("norm", BALLS)
def test_reaches_the_closed_form_at_any_scale(norm):
    for radius in (1e-4, 1.0, 1e6):
        for scale in (1e-8, 1e8, np.logspace(-3, 3, 30)):
            for size in (0.0, 1.0):
                x = (X * scale).astype(np.float32)
                result = climb(x, radius, norm, size)
                share = result.suprema / closed_form(x, radius, norm)
                assert share.min() > 0.99, (radius, scale, size)
                assert share.max() < 1.001, (radius, scale, size)
    assert result.kind == "lower"


def test_gradients_in_small_chunks_are_those_of_the_closed_form():
    def climbed(x, radius):
        return climb(x, radius, 2, resources=Resources(2**18)).mean

    def exact(x, radius):
        return radius * jnp.linalg.norm(cx.signs(KEY, 21, 90) @ x, axis=1).mean() / 90

    found, expected = (jax.jit(jax.value_and_grad(f, (0, 1)))(X, 2.0) for f in (climbed, exact))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-5)


def test_a_surrogate_is_climbed_but_the_values_are_reported():
    def labels(weights, x):
        return jnp.sign(x @ weights) / 2

    def found(surrogate):
        project = Partial(BALLS[2][0], 3.0)
        parts = Partial(labels), Partial(start, 1.0), project, X
        return cx.ascent_suprema(*parts, surrogate=surrogate, **OPTIONS).suprema

    guided = found(Partial(lambda weights, x: 100 * jnp.tanh(x @ weights)))
    np.testing.assert_allclose(guided * 90, np.round(guided * 90), atol=1e-4)
    assert guided.max() <= 0.5
    assert guided.mean() > found(None).mean() + 0.15
