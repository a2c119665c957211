"""Pairwise independent signs, and their sums in one pass, against the explicit product."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from jax.tree_util import Partial
from scipy import linalg, stats

import boundjax as bj
from boundjax import _suprema as cx
from boundjax._numerics.keys import library_key
from boundjax._numerics.resources import Resources
from boundjax._suprema import sums, words

USERS_KEY = jax.random.key(11)
KEY = library_key(USERS_KEY, "signs")
# These rows have tables of 256 draws, and the draws fill two and a part of a third.
ROWS, DRAWS = 1801, 600
X = np.random.default_rng(0).standard_normal((ROWS, 11), np.float32)
CELL = np.random.default_rng(1).integers(-1, 5, ROWS)
SIGNS = jnp.asarray(cx.signs(KEY, DRAWS, ROWS), jnp.float32)


@pytest.fixture(autouse=True)
def _even_for_small_work(monkeypatch):
    monkeypatch.setattr(sums, "_WORTH_A_TABLE", 0)


@pytest.fixture
def transforms(monkeypatch):
    """The shapes of the tables that are transformed while the test traces."""
    shapes, transform = [], sums.walsh_hadamard
    monkeypatch.setattr(sums, "walsh_hadamard", lambda t: shapes.append(t.shape) or transform(t))
    jax.clear_caches()
    return shapes


def test_any_two_draws_are_independent_over_all_the_bits_of_a_row():
    random = np.add.outer([0, 2**31], np.arange(128)).astype(np.uint32).reshape(-1, 1)
    packed = words._walsh_words(random, jnp.arange(4))
    signs = np.asarray(words.unpack_signs(packed, jnp.int32))
    # Two signs with zero means and a zero product take their four values equally often.
    np.testing.assert_array_equal(signs.sum(axis=0), 0)
    np.testing.assert_array_equal(signs.T @ signs, 256 * np.eye(128))


def test_each_row_of_each_table_has_random_bits_of_its_own():
    tables, rows = np.meshgrid(2**31 + np.arange(3), np.arange(ROWS), indexing="ij")
    left, right = threefry_2x32(jax.random.key_data(KEY), np.uint32([tables, rows]))
    random = np.asarray(left ^ right, np.int64)
    expected = [(2 * (r >> 31) - 1) * linalg.hadamard(256)[:, r % 256] for r in random]
    np.testing.assert_array_equal(SIGNS, np.concatenate(expected)[:DRAWS])
    for fewer in (70, 256):
        np.testing.assert_array_equal(cx.signs(KEY, fewer, ROWS), SIGNS[:fewer])


@pytest.mark.parametrize("buckets", [32, 256])
def test_the_transform_is_the_product_with_hadamards_matrix(buckets):
    tables = np.random.default_rng(2).integers(-(2**20), 2**20, (2, buckets, 3), np.int32)
    np.testing.assert_array_equal(sums.walsh_hadamard(tables), linalg.hadamard(buckets) @ tables)


def public(draws, key, resources):
    return {"draws": draws, "key": USERS_KEY, "memory": resources.memory, "mesh": resources.mesh}


def squashed(weights, x):
    return jnp.tanh(x @ weights)


def rbf(a, b):
    return jnp.exp(-jnp.square(a[:, None, :2] - b[:, :2]).sum(axis=-1))


def as_int8(x):
    return (x * 60).clip(-128, 127).astype(np.int8)


# Each pair is ours, and n times the same suprema from the whole matrix of signs.
EXACT = {
    "boolean": (
        lambda x, **o: bj.rademacher_finite(x.T > 0, **public(**o)),
        lambda x, s: (s @ (x > 0)).max(axis=1),
    ),
    "int8": (
        lambda x, **o: bj.rademacher_finite(as_int8(x.T), **public(**o)),
        lambda x, s: (s @ as_int8(x)).max(axis=1),
    ),
}
REAL = {
    "finite": (
        lambda x, **o: bj.rademacher_finite(x.T, **public(**o)),
        lambda x, s: (s @ x).max(axis=1),
    ),
    "linear": (
        lambda x, **o: bj.rademacher_linear(x, **public(**o)),
        lambda x, s: ((s @ x) ** 2).sum(axis=1) ** 0.5,
    ),
    "partition": (
        lambda x, **o: cx.partition_suprema(CELL, x[:, :3], 4, **o),
        lambda x, s: sum(((s * (c == CELL)) @ x[:, :3]).max(axis=1) for c in range(4)),
    ),
    "kernel": (
        lambda x, **o: cx.kernel_suprema(Partial(rbf), x, 1.0, **o),
        lambda x, s: ((s @ rbf(x, x)) * s).sum(axis=1) ** 0.5,
    ),
}
WORK = EXACT | REAL


def options(memory=2**28, mesh=None, wide=False, draws=DRAWS):
    return {"draws": draws, "key": KEY, "resources": Resources(memory, mesh, wide, True)}


def assert_matches(name, result):
    exact = np.asarray(WORK[name][1](X.astype(float), np.asarray(SIGNS, float))) / ROWS
    if name in EXACT:
        np.testing.assert_array_equal(np.round(result.suprema * ROWS), np.round(exact * ROWS))
    np.testing.assert_allclose(result.suprema, exact, rtol=1e-5, atol=1e-7)
    assert np.abs(result.suprema - exact).mean() <= result.rounding < 1e-3 * exact.mean()


@pytest.mark.parametrize("name", WORK)
def test_one_pass_gives_the_explicit_product(name, transforms):
    # The small cap cuts the rows, the columns and the draws into overlapping steps.
    for settings in (options(wide=True), options(2**20 if name == "kernel" else 2**17)):
        transforms.clear()
        assert_matches(name, WORK[name][0](jnp.asarray(X), **settings))
        assert transforms


@pytest.mark.parametrize("name", REAL)
def test_gradients_are_those_of_the_explicit_product(name):
    ours, plain = REAL[name]
    found = jax.jit(jax.grad(lambda x: ours(x, **options(2**20)).mean))(X)
    expected = jax.jit(jax.grad(lambda x: plain(x, SIGNS).mean() / ROWS))(X)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def test_computed_losses_and_their_gradient(transforms):
    x = np.tile(X[:, :3], (2, 1))
    signs = jnp.asarray(cx.signs(KEY, DRAWS, len(x)), jnp.float32)

    def ours(models):
        return cx.model_suprema(
            Partial(squashed), models, x, centre=0, half_range=1, **options()
        ).mean

    def plain(models):
        return (signs @ squashed(models.T, x)).max(axis=1).mean() / len(x)

    found, expected = (jax.jit(jax.value_and_grad(f))(X[:19, 3:6]) for f in (ours, plain))
    assert transforms
    for part, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(part, right, rtol=1e-3, atol=1e-7)


def test_a_model_that_never_wins_cannot_spoil_the_gradient():
    def mean(models, x):
        losses = Partial(lambda scale, x: jnp.tanh(scale * x))
        return cx.model_suprema(losses, models, x, centre=0, half_range=1, **options()).mean

    # The last model's values are those of the one before, so it loses every tie.
    x, models = np.abs(np.tile(X[:, 0], 2)) + 1, jnp.array([-0.5, 1e3, jnp.inf])
    slopes = jax.grad(mean, 1)(models, x)
    np.testing.assert_allclose(slopes, jax.grad(mean, 1)(models[:2], x), atol=1e-9, equal_nan=False)


@pytest.mark.parametrize(
    ("name", "axes"),
    [("boolean", {"rows": 4}), ("partition", {"rows": 2, "draws": 2}), ("linear", {"draws": 3})],
)
def test_a_mesh_changes_nothing(name, axes):
    devices = jax.devices()[: np.prod([*axes.values()])]
    if len(devices) < 3:
        pytest.skip("needs four devices")
    mesh = jax.make_mesh(tuple(axes.values()), tuple(axes), devices=devices)
    assert_matches(name, WORK[name][0](X, **options(mesh=mesh)))


@pytest.mark.parametrize("name", ["boolean", "linear"])
def test_streamed_tiles_see_the_same_signs(name, transforms):
    x = np.random.default_rng(3).standard_normal((50_001, 12), np.float32)
    result = WORK[name][0](x, **options(2**19))
    exact = WORK[name][1](x, np.asarray(cx.signs(KEY, DRAWS, len(x)), np.float32)) / len(x)
    np.testing.assert_allclose(result.suprema, exact, rtol=1e-5)
    assert transforms


def test_vmap_over_keys_and_data():
    keys, stack = jax.random.split(KEY), jnp.stack([X, X[::-1]])
    found = jax.vmap(lambda x, key: bj.rademacher_linear(x, draws=256, key=key))(stack, keys)
    signs = np.asarray(cx.signs(library_key(keys[1], "signs"), 256, ROWS), float)
    np.testing.assert_allclose(
        found.suprema[1], REAL["linear"][1](X[::-1], signs) / ROWS, rtol=1e-5
    )


@pytest.mark.parametrize("n", [150, 383, 1000])
def test_walks_see_the_same_signs_even_on_padded_rows(n):
    x, y = np.arange(n) % 3, X[:n, 0] > 0
    labellings = np.unpackbits(np.arange(8, dtype=np.uint8)[:, None], axis=1)[:, 5:]
    signs = np.asarray(cx.signs(KEY, 100, n), float)
    signed = signs @ ((labellings[:, x] != y) - 0.5).T / n
    for model_class, left_out in ((bj.Intervals(1), [5]), (bj.Stumps(), [2, 5])):
        found = bj.rademacher(model_class, bj.Split(None, (x * 1.0, y)), draws=100, key=USERS_KEY)
        np.testing.assert_allclose(found.suprema, np.delete(signed, left_out, 1).max(1), atol=1e-7)


def test_the_rounding_bound_counts_the_fullest_bucket():
    """Every bucket starts with a large value, beside which the later ones are lost."""
    n, draws = 2**18, 32
    signs = np.asarray(cx.signs(KEY, draws, n), float)
    x = np.where(np.arange(n) < 2048, 1, 0.99 * 2.0**-23) * signs[0]
    found = bj.rademacher_linear(jnp.asarray(x[:, None]), draws=draws, key=USERS_KEY)
    lost = abs(signs[0] @ x) / n - float(found.suprema[0])
    assert 50 * 2.0**-24 * np.abs(x).mean() < lost <= found.rounding < 1e-4 * np.abs(x).mean()


def test_bad_values_give_infinity():
    estimate = jax.jit(lambda x: [ours(x, **options()).mean for ours, _ in REAL.values()])
    for bad in (np.nan, np.inf):
        assert np.isposinf(estimate(jnp.asarray(X).at[1700, 0].set(bad))).all()


@pytest.mark.parametrize("n", [20, 200, 400, 3100])
def test_the_error_is_that_of_independent_draws_and_the_interval_covers(n):
    """For rows that are all 1, a supremum is |Σ σ| / n, whose moments the binomial gives."""
    trials, draws, heads = 1500, 512, np.arange(n + 1)
    mean = stats.binom.pmf(heads, n, 0.5) @ np.abs(2 * heads - n) / n
    variance = (1 / n - mean**2) / draws
    estimate = functools.partial(bj.rademacher_linear, jnp.ones((n, 1)), draws=draws)
    found = jax.lax.map(lambda key: estimate(key=key), jax.random.split(KEY, trials))
    errors = np.asarray(found.mean) - mean
    assert abs(errors.mean()) < 4 * np.sqrt(variance / trials)
    assert np.mean(errors**2) == pytest.approx(variance, rel=0.15)
    assert np.mean(found.stderr**2) == pytest.approx(variance, rel=0.03)
    assert 0.93 < np.mean(np.abs(errors) <= 2 * found.stderr) < 0.975


def test_independent_draws_on_request():
    signs = np.asarray(cx.signs(KEY, DRAWS, ROWS, True), float)
    # Four draws of a table, whose numbers cancel, have a product of 1 on every row.
    assert np.ptp(SIGNS[:4].prod(axis=0)) == 0
    assert abs(signs[:4].prod(axis=0).mean()) < 0.1
    asked = {"draws": DRAWS, "key": USERS_KEY, "independent": True}
    for name, found in (
        ("linear", bj.rademacher_linear(X, **asked)),
        ("finite", bj.rademacher_finite(X.T, **asked)),
    ):
        np.testing.assert_allclose(found.suprema, REAL[name][1](X, signs) / ROWS, atol=1e-6)


@functools.partial(jax.jit, static_argnums=1)
def jitted_estimate(losses, draws, key):
    return bj.rademacher_finite(losses, draws=draws, key=key)


class TwoConstants(bj.Stumps):
    """A class of the user's, whose suprema come from the public estimate."""

    def suprema(self, data, *, loss, draws, key, resources):
        return jitted_estimate(jnp.stack([data[1] - 0.5, 0.5 - data[1]]), draws, key)


@pytest.mark.parametrize("model_class", [bj.Stumps(), TwoConstants()], ids=["ours", "the user's"])
def test_srm_has_independent_draws_where_estimates_do_not(model_class):
    y = X[:, 0] > 0
    data, settings = (
        bj.Split(None, (np.zeros(ROWS), y)),
        {"key": USERS_KEY, "loss": bj.losses.ZeroOne()},
    )
    key = library_key(KEY, "signs") if isinstance(model_class, TwoConstants) else KEY

    def exact(independent):
        signs = np.asarray(cx.signs(key, 64, ROWS, independent), float)
        return pytest.approx(np.abs(signs @ (y - 0.5)).mean() / ROWS, abs=5e-5)

    assert exact(True).expected != exact(False)
    assert bj.rademacher(model_class, data, draws=64, **settings).mean == exact(False)
    result = bj.select([model_class], data, method=bj.SRM(64), repeats="real", **settings)
    assert result.certificate.theorem == "R5"
    assert result.certificate.inputs["complexity"] == exact(True)
