"""Everything works for users who have made JAX's promotion rules strict."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import three_labels, values

import boundjax as bj
from boundjax.losses import Brier


@pytest.fixture(autouse=True)
def _strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM(8), bj.Gibbs(particles=4)], ids=str)
def test_every_method(method, tmp_path):
    x, y = values()
    result = bj.select([bj.Ridge(1.0, standardize=True), bj.Histogram(3)], (x, y), method=method)
    result.save(tmp_path / "result.bjx")
    loaded = bj.load(tmp_path / "result.bjx").simplest(0.0, by="bound")
    assert "confidence 95%" in str(loaded) and np.isfinite(loaded.predict(x)).all()


def test_the_parts_of_a_training_loop_and_their_gradients():
    (x, y), member = three_labels(), bj.Logistic(1.0)
    params = member.fit((x, y), loss=Brier())

    def total(params, p):
        own = Brier()(member.apply(params, x), y).mean()
        bounds = bj.bounds.kl_inverse(p, 0.1) + bj.bounds.betting_bound(jnp.full(9, p), 0.1)
        return own + bounds + bj.objective(member, params, (x, y))

    slopes = jax.jit(jax.grad(total, (0, 1)))(params, 0.2)
    assert all(np.isfinite(slope).all() and slope.any() for slope in jax.tree.leaves(slopes))
