"""Numbers that 32 bits cannot hold: each gives the right certificate, or an error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boundjax as bj
from boundjax.losses import Absolute, Bounded, Squared

X = np.random.default_rng(0).normal(size=(200, 1))
WIDE = np.int64(2**32 + 1000)


def test_wide_integer_losses_and_ends_count_as_floats():
    losses = np.full(100, WIDE)
    expected = bj.certify(losses.astype(float), high=2.0 * WIDE).bound
    assert WIDE < float(expected) < 2 * WIDE
    for found in (
        bj.certify(losses, high=2 * WIDE).bound,
        bj.select_losses(losses[None], model_axis=0, high=2 * WIDE).bound,
        jax.jit(lambda high: bj.certify(losses, high=high).bound)(2.0 * WIDE),
        bj.bounds.holdout_certificate(
            losses, delta=0.05, high=2 * WIDE, inequality="betting"
        ).bound,
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert bj.bounds.upper_mean(losses) >= float(WIDE)
    assert 0.5 < bj.bounds.binomial_inverse(WIDE // 2, WIDE, 0.05) < 0.501


def test_a_wide_integer_end_of_a_loss_counts_as_a_float():
    y = np.random.default_rng(1).integers(WIDE, size=len(X))
    bounds = [
        bj.select([bj.Ridge(1.0)], (X, y), loss=Absolute(0.0, high)).bound
        for high in (WIDE, int(WIDE), float(WIDE))
    ]
    assert bounds[0] == bounds[1] == bounds[2] > WIDE / 4


def test_wide_integers_never_reach_a_users_loss_wrapped_around():
    too_small = Bounded(lambda outputs, y: outputs < y)
    family = [bj.Finite(lambda quota, x: jnp.full(len(x), quota), [0.0])]
    y = np.where(X[:, 0] > 0, 3_000_000_000, 0)
    for labels in (None, [0, 3_000_000_000]):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            bj.select(family, (X, y), loss=too_small, labels=labels)


@pytest.mark.parametrize("first", [3_000_000_000, 2.0**24])
def test_labels_that_jax_would_change_work_outside_jit_only(first):
    y = first + (X[:, 0] > 0)
    result = bj.select([bj.Stumps()], (X, y))
    assert np.mean(result.predict(X) != y) < result.bound < 0.2
    with pytest.raises(ValueError, match="Number them from 0"):
        jax.jit(result.predict)(X)


@pytest.mark.parametrize("unit", [1e-19, 1.5e18])
def test_a_range_near_the_ends_of_float32_is_refused(unit):
    with pytest.raises(ValueError, match="other units"):
        bj.select([bj.Ridge(1.0)], (X, unit * X[:, 0]), loss=Squared())
    high = 40 * unit**2
    losses = np.full(100, high / 2)
    with pytest.raises(ValueError, match="other units"):
        bj.certify(losses, high=high)
    void = jax.jit(lambda high: bj.certify(losses, high=high))(high)
    assert void.status == bj.Status.BAD_RANGE and void.bound == np.inf
