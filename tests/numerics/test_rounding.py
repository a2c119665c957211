import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from boundjax._numerics.rounding import lower_shares
from boundjax.bounds import format_up, round_up, upper_mean
from tests.bounds.exact import assert_just_above


@pytest.mark.parametrize("n", [1, 17, 100_003])
def test_upper_mean_is_just_above_the_exact_mean(n):
    rng = np.random.default_rng(n)
    one_giant = np.full(n, 5e-8)
    one_giant[::16] = 1  # each small value is lost if it is added to a giant
    rows = [rng.uniform(size=n), np.full(n, 0.1), one_giant, -(rng.uniform(size=n) ** 9)]
    values = np.array(rows, np.float32)
    means = [math.fsum(row) / n for row in values.tolist()]
    assert_just_above(upper_mean(values), means, rtol=1e-5, atol=0)


def test_upper_mean_allows_for_cancellation_along_any_axis():
    values = np.random.default_rng(0).normal(size=(1000, 50)).astype(np.float32)
    values = np.concatenate([values, -values[::-1]])
    assert_just_above(upper_mean(values, axis=0), 0, atol=1e-5)


def test_upper_mean_counts_past_the_last_integer_of_float32():
    flags = np.ones(2**24 + 1001, bool)
    flags[:7] = False
    assert Fraction(float(upper_mean(flags))) >= Fraction(flags.size - 7, flags.size)


def test_upper_mean_stays_within_the_values_and_keeps_its_gradient():
    assert upper_mean(jnp.ones(40, bool)) == 1
    mean, slopes = jax.jit(jax.value_and_grad(upper_mean))(jnp.ones(40))
    assert mean == 1
    np.testing.assert_allclose(slopes, 1 / 40, rtol=1e-6)
    assert np.isnan(upper_mean(jnp.ones(40).at[3].set(np.nan)))


def test_upper_mean_refuses_lengths_that_it_cannot_count():
    for n in (0, 2**31):
        with pytest.raises(ValueError, match=f"`values` has {n} rows"):
            jax.eval_shape(upper_mean, jax.ShapeDtypeStruct((n,), bool))


@pytest.mark.parametrize("n", [1, 17, 5000])
def test_exact_shares_lie_between_the_lower_shares_and_their_slack(n):
    weights = (np.random.default_rng(n).uniform(0.01, 1, size=(3, n)) ** 9).astype(np.float32)
    exact = weights / np.array([[math.fsum(row)] for row in weights.tolist()])
    shares, slack = jax.jit(lower_shares)(weights, np.ones(3, bool))
    shares, slack = np.asarray(shares, float), float(slack)
    assert (shares <= exact).all() and (exact <= shares * (1 + slack)).all()
    assert slack < 1e-5


def test_round_up_moves_every_finite_number_but_zero():
    values = np.array([-np.inf, -3, -1e-20, 0, 1e-20, 1, 2 - 2**-23, np.inf], np.float32)
    raised, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda x: round_up(x, ulps=1))))(values)
    np.testing.assert_array_equal(raised > values, np.isfinite(values) & (values != 0))
    np.testing.assert_allclose(raised, values, rtol=3e-7)
    np.testing.assert_array_equal(slopes, 1)


def test_numpy_constants_may_be_mapped_inside_jit():
    values = np.array([0.25, 0.5])
    assert_just_above(jax.jit(lambda: jax.vmap(round_up)(values))(), values)
    assert_just_above(jax.jit(lambda: jax.vmap(upper_mean)(values[:, None]))(), values)


def test_format_up_never_prints_less():
    rng = np.random.default_rng(0)
    for value in (rng.normal(size=500) * 10 ** rng.uniform(-12, 12, 500)).astype(np.float32):
        assert float(value) <= float(format_up(value)) <= value + 1.001e-3 * abs(value)
    printed = [format_up(value) for value in (0.0, 0.1, 0.99991, 12345.1, np.inf)]
    assert printed == ["0", "0.1000", "1.000", "12350", "inf"]
