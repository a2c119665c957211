"""Every part of the code has a total mass of at most 1, by enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from boundjax._compression import code
from boundjax._compression.layout import Layout


def mass(nats):
    return np.exp(-np.asarray(nats, float)).sum()


def every_array(shape, largest):
    values = itertools.product(range(-largest, largest + 1), repeat=int(np.prod(shape)))
    return np.array(list(values), float).reshape(-1, *shape)


@pytest.mark.parametrize(
    ("shape", "largest", "least"),
    [((), 5000, 0.99), ((2,), 100, 0.97), ((4,), 6, 0.7), ((2, 3), 2, 0.3)],
)
def test_arrays(shape, largest, least):
    assert least < mass(jax.jit(jax.vmap(code.array_nats))(every_array(shape, largest))) <= 1


def test_patterns_of_a_matrix():
    patterns = np.array(list(itertools.product([False, True], repeat=12))).reshape(-1, 3, 4)
    assert 0.5 < mass(jax.jit(jax.vmap(code._pattern_nats))(patterns)) <= 1


def test_clustered_sizes():
    sizes = np.zeros((40**3, 256))
    sizes[:, :3] = list(itertools.product(range(1, 41), repeat=3))
    assert 0.9 < mass(jax.jit(jax.vmap(lambda s: code._size_nats(s, jnp.float32(3))))(sizes)) <= 1


@pytest.mark.parametrize("second_is_used", [True, False])
def test_steps(second_is_used):
    span = range(-code.MAX_EXPONENT, code.MAX_EXPONENT + 1)
    # An array of zeros gives one model at every step, and so is counted once.
    pairs = np.array(list(itertools.product(span, span if second_is_used else [0])), float)
    nats = jax.vmap(lambda pair: code.exponent_nats(pair, jnp.array([True, second_is_used]), 0))(
        pairs
    )
    # The first exponent's chances sum to 5/6, and the second's to 1/2 + 5/12, but for their tails.
    whole = 5 / 6 * (11 / 12 if second_is_used else 1)
    assert whole - 0.02 < mass(nats) <= whole


def test_integers_that_are_not_weights():
    assert 0.7 < mass(jax.vmap(code.integer_nats)(np.arange(-9999, 10_000))) <= 1


@pytest.mark.parametrize("size", [10, 10**4, 10**6])
def test_rounding_never_shortens_a_code(size):
    levels = np.random.default_rng(size).integers(17, 99, size) * (np.arange(size) % 7 == 0)
    used, extra = np.count_nonzero(levels), (levels[levels > 0] - 1).sum()
    exact = (
        used * np.log(2)
        - special.betaln(used + 1, size - used + 1)
        - special.betaln(used + 1, extra + 1)
    )
    exact += np.log(2) * (size >= 256)
    assert exact <= jax.jit(code.array_nats)(levels.astype(float)) <= 1.01 * exact


def test_everything_in_a_model_is_paid_for_or_replaced():
    plain = {"w": jnp.ones(2)}
    assert Layout(plain).fixed_nats == 0 and Layout(plain | {"b": 0.5}).size == 3
    assert Layout(plain | {"mask": np.ones(100, bool)}).fixed_nats >= 100 * np.log(2)
    assert Layout(plain | {"index": np.arange(100)}).fixed_nats >= special.gammaln(101)
    assert Layout(plain | {"act": abs, "bias": 0.123456789}).fixed_nats >= 9 * np.log(10)
    rebuilt = Layout(plain | {"key": jax.random.key(7)}).model(jnp.ones(2))
    assert not jax.random.key_data(rebuilt["key"]).any()
    with pytest.raises(TypeError, match=r"params\['z'\] is of type complex64"):
        Layout(plain | {"z": jnp.ones(2, jnp.complex64)})
