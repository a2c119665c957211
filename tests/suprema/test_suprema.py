"""Every supremum against brute-force enumeration, draw by draw, with ties and odd sizes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from jax.tree_util import Partial
from scipy import stats

from boundjax import _suprema as cx
from boundjax._numerics.resources import Resources
from boundjax._suprema import products, stumps, words

KEY = jax.random.key(3)
DRAWS = 70
# The small cap forces several overlapping blocks of rows, models, features and draws.
SMALL = 2**14


@pytest.fixture(params=[False, True], ids=["cpu", "gpu"])
def options(request):
    """The arguments for the programs of either kind of device, both of which run on any."""

    def for_memory(memory=2**28):
        return {"draws": DRAWS, "key": KEY, "resources": Resources(memory, None, request.param)}

    return for_memory


def sigma(n):
    return np.asarray(cx.signs(KEY, DRAWS, n, True), float)


def brute_force(losses):
    losses = np.asarray(losses, float)
    return (sigma(losses.shape[1]) @ losses.T).max(axis=1) / losses.shape[1]


def assert_matches(result, exact, rounding=1e-4):
    np.testing.assert_allclose(result.suprema, exact, rtol=2e-5, atol=1e-6)
    error = np.abs(np.asarray(result.mean, float) - exact.mean(axis=-1))
    assert np.all(error <= result.rounding)
    assert result.rounding < rounding


def test_words_are_jax_threefry():
    rng = np.random.default_rng(0)
    seed, counters = (rng.integers(2**32, size=size, dtype=np.uint32) for size in (2, (2, 50)))
    ours = jax.jit(words.threefry)(seed, *counters)
    np.testing.assert_array_equal(ours, threefry_2x32(seed, counters))


def test_an_independent_sign_depends_on_its_key_and_position_only():
    signs = cx.signs(KEY, 256, 1000, True)
    np.testing.assert_array_equal(cx.signs(KEY, DRAWS, 101), signs[:DRAWS, :101])
    for other in (jax.random.key(4), jax.random.key(3, impl="rbg")):
        assert abs(np.mean(signs == cx.signs(other, 256, 1000, True)) - 0.5) < 0.005


def test_independent_signs_are_fair_and_uncorrelated():
    signs = np.asarray(cx.signs(KEY, 256, 1000, True), float)
    assert set(np.unique(signs)) == {-1, 1}
    for side in (signs, signs.T):
        length = side.shape[1]
        scores = np.append((side @ side.T)[np.triu_indices(len(side), 1)], side.sum(axis=1))
        assert 1e-4 < stats.chi2.cdf((scores**2).sum() / length, len(scores)) < 1 - 1e-4
        assert np.abs(scores).max() < 6 * np.sqrt(length)


@pytest.mark.parametrize("product", ["counted", "integer", "full"])
def test_each_platforms_product_at_odd_sizes(product):
    rng = np.random.default_rng(1)
    packed = rng.integers(2**32, size=(101, 3), dtype=np.uint32)
    signs = 2.0 * np.unpackbits(packed.view(np.uint8), axis=1, bitorder="little") - 1
    values, tolerance = {
        "counted": (rng.random((7, 101)) < 0.4, 0),
        "integer": (rng.integers(-128, 128, (7, 101), np.int8), 0),
        "full": (rng.standard_normal((7, 101), np.float32), 2.0**-22),
    }[product]
    error = jax.jit(getattr(products, f"{product}_product"))(values, packed) - values @ signs
    assert np.abs(error).max() <= tolerance * np.abs(values).sum(axis=1).max()


def misclassified(weights, data):
    return (data[0] @ weights > 0) != data[1]


def ramp(weights, data):
    return jnp.clip(1 - (2 * data[1] - 1) * (data[0] @ weights), 0, 2)


@pytest.mark.parametrize(("losses", "centre"), [(misclassified, 0.5), (ramp, 1.0)])
def test_models(losses, centre, options):
    rng = np.random.default_rng(2)
    data = rng.standard_normal((101, 3), np.float32), rng.random(101) < 0.5
    models = rng.standard_normal((37, 3), np.float32)
    result = cx.model_suprema(
        Partial(losses), models, data, centre=centre, half_range=centre, **options(SMALL)
    )
    assert_matches(result, brute_force(np.array([losses(w, data) for w in models]) - centre))


def stump_losses(x, positive):
    above = [column > cut for column in x.T for cut in np.unique(column)]
    return (np.array(above + [~side for side in above]) != positive) - 0.5


@pytest.mark.parametrize(("n", "memory"), [(1, 2**28), (101, 2**28), (101, SMALL)])
def test_stumps(n, memory, options):
    rng = np.random.default_rng(3)
    for levels in (1, 2, 5, 1000):  # With few levels, ties span whole runs of rows.
        x = rng.integers(levels, size=(n, 5)) * rng.choice([-1.0, 1.0], (n, 5))  # Has -0.0 too.
        positive = rng.random(n) < 0.4
        result = cx.stump_suprema(x.astype(np.float32), positive, **options(memory))
        assert_matches(result, brute_force(stump_losses(x, positive)), rounding=1e-5)


def test_stumps_on_a_walk_that_only_climbs(options):
    """Labels that follow one draw's signs push the int8 summaries to their limits."""
    x = np.repeat(np.arange(101, dtype=np.float32)[:, None] // 45, 5, axis=1)
    for positive in (sigma(101)[0] > 0, sigma(101)[0] < 0):
        result = cx.stump_suprema(x, positive, **options())
        assert_matches(result, brute_force(stump_losses(x, positive)))
        assert result.suprema[0] == pytest.approx(0.5)


def test_intervals(options):
    rng = np.random.default_rng(4)
    for levels in (1, 3, 9):
        rank, positive = rng.integers(levels, size=101), rng.random(101) < 0.4
        labellings = np.array(list(itertools.product([0, 1], repeat=levels)))
        counts = (np.diff(labellings, prepend=0) == 1).sum(axis=1)
        losses = (labellings[:, rank] != positive) - 0.5
        exact = np.array([brute_force(losses[counts <= k]) for k in range(5)])
        feature = np.where(rank == 0, rng.choice([-0.0, 0.0], 101), rank).astype(np.float32)
        assert_matches(cx.interval_suprema(feature, positive, 4, **options(SMALL)), exact)


def test_no_intervals_and_more_than_the_rows_can_use(options):
    feature, positive = np.arange(3.0), np.array([True, False, False])
    np.testing.assert_allclose(
        cx.interval_suprema(feature, positive, 6, **options()).suprema[2:], 0.5
    )
    none = cx.interval_suprema(feature, positive, 0, **options())
    assert_matches(none, brute_force([positive - 0.5])[None])


def test_partitions(options):
    rng = np.random.default_rng(5)
    cell, values = rng.integers(-1, 6, 101), rng.uniform(-0.5, 0.5, (101, 3)).astype(np.float32)
    cell[cell == 2] = 1  # An empty cell.
    inside = (cell >= 0) & (cell < 5)
    losses = [
        inside * values[np.arange(101), np.array(labels)[cell % 5]]
        for labels in itertools.product(range(3), repeat=5)
    ]
    assert_matches(cx.partition_suprema(cell, values, 5, **options(SMALL)), brute_force(losses))


@pytest.mark.parametrize("power", [1, 2])
def test_regression_partitions(power, options):
    rng = np.random.default_rng(6)
    cell, target = rng.integers(-1, 6, 101), rng.integers(17, size=101) / 16
    cell[cell == 2] = 1
    losses = np.abs(np.linspace(0, 1, 4097)[:, None] - target) ** power - 0.5
    exact = sum(brute_force(losses * (cell == c)) for c in range(5))
    assert np.any(exact > sum(brute_force(losses[[0, -1]] * (cell == c)) for c in range(5)) + 1e-3)
    result = cx.regression_partition_suprema(cell, target, 5, power=power, **options(SMALL))
    assert_matches(result, exact)


def prunings(first, size):
    """Every way to cover these leaves of the full tree, as lists of (first, size)."""
    yield [(first, size)]
    if size > 1:
        half = size // 2
        for left, right in itertools.product(prunings(first, half), prunings(first + half, half)):
            yield left + right


@pytest.mark.parametrize(
    ("depth", "max_leaves", "memory"), [(3, 10, 2**28), (4, 5, SMALL), (0, 2, 2**28)]
)
def test_prunings(depth, max_leaves, memory, options):
    rng = np.random.default_rng(7)
    leaf = rng.integers(2**depth, size=101)
    values = rng.uniform(-0.5, 0.5, (101, 3)).astype(np.float32)
    signs, exact = sigma(101), np.full((max_leaves, DRAWS), -np.inf)
    for pruning in prunings(0, 2**depth):
        masks = [(leaf >= first) & (leaf < first + size) for first, size in pruning]
        total = sum(((signs * mask) @ values).max(axis=1) for mask in masks) / 101
        exact[len(pruning) - 1 :] = np.maximum(exact[len(pruning) - 1 :], total)
    assert_matches(cx.pruning_suprema(leaf, values, depth, max_leaves, **options(memory)), exact)


@pytest.mark.parametrize(
    ("norm", "dual", "memory"), [(1, np.inf, 2**28), (2, 2, SMALL), (np.inf, 1, SMALL)]
)
def test_linear_balls(norm, dual, memory, options):
    x = np.random.default_rng(8).standard_normal((101, 5), np.float32)
    for scale in (1.0, 1e-25, 1e25):
        exact = 0.7 * np.linalg.norm(sigma(101) @ x, dual, axis=1) / 101
        result = cx.linear_suprema(x * np.float32(scale), 0.7 / scale, norm, **options(memory))
        assert_matches(result, exact, rounding=1e-3)


def rbf(bandwidth, a, b):
    return jnp.exp(-jnp.square((a[:, None] - b) / bandwidth).sum(axis=-1) / 2)


def test_kernel_balls(options):
    x = np.random.default_rng(9).standard_normal((101, 3), np.float32)
    signs, gram = sigma(101), np.asarray(rbf(1.5, x, x), float)
    exact = 2 * np.sqrt(((signs @ gram) * signs).sum(axis=1)) / 101
    result = cx.kernel_suprema(Partial(rbf, 1.5), x, 2.0, **options(SMALL))
    assert_matches(result, exact, rounding=1e-3)


def test_rounding_is_small_and_holds_on_a_million_rows():
    n = 10**6
    values = np.random.default_rng(10).uniform(-0.5, 0.5, (n, 2)).astype(np.float32)
    result = cx.model_suprema(
        Partial(lambda column, rows: rows[:, column]),
        jnp.arange(2),
        values,
        centre=0.0,
        half_range=0.5,
        draws=4,
        key=KEY,
        resources=Resources(),
    )
    exact = (np.asarray(cx.signs(KEY, 4, n, True), float) @ values).max(axis=1) / n
    assert_matches(result, exact, rounding=5e-5)


@pytest.mark.parametrize("n", [4097, 70_001], ids=["two passes", "three passes"])
def test_the_radix_sort_orders_every_kind_of_float(n):
    rng = np.random.default_rng(11)
    x = rng.standard_normal((4, n), np.float32)
    x[1], x[2] = x[1].round(), x[2] * 10.0 ** rng.integers(-30, 30, n)
    x[3] = 1 + rng.integers(n, size=n) * 2.0**-23
    order, cuts = jax.jit(stumps.sorted_cuts)(x)
    np.testing.assert_array_equal(np.sort(order), np.tile(np.arange(n), (4, 1)))
    np.testing.assert_array_equal(np.take_along_axis(x, np.asarray(order), 1), np.sort(x))
    np.testing.assert_array_equal(cuts, np.diff(np.sort(x), append=np.inf) > 0)
