"""Minimisers and suprema against every model of the class, listed by brute force."""

import itertools

import jax
import numpy as np
import pytest

import boundjax as bj
from boundjax._numerics.keys import library_key
from boundjax._suprema import signs
from boundjax.losses import Absolute, Squared, ZeroOne

ROWS, DRAWS = 13, 37
KEY = jax.random.key(3)


def tied(seed, labels=2):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(ROWS) % labels)
    return rng.integers(0, 6, (ROWS, 2)).astype(np.float32), y


def stumps(x):
    above = [column > cut for column in x.T for cut in np.arange(-0.5, 6)]
    return np.array(above + [~side for side in above])


def unions(x, k):
    patterns = np.array(list(itertools.product([0, 1], repeat=6)))
    runs = (np.diff(patterns, prepend=0) == 1).sum(axis=1)
    return patterns[runs <= k][:, x[:, 1].astype(int)]


def labellings(cell, choices):
    return np.array(list(itertools.product(choices, repeat=3)))[:, cell]


def prunings(first, size, labels):
    """(leaves, outputs on the full-depth leaves) for each pruning of a subtree."""
    yield from ((1, [label] * size) for label in range(labels))
    if size > 1:
        sides = (list(prunings(start, size // 2, labels)) for start in (first, first + size // 2))
        yield from ((a + b, left + right) for (a, left), (b, right) in itertools.product(*sides))


def thirds(x):
    return (x[:, 0] // 2).astype(int)


def check(model_class, data, losses, loss=ZeroOne(), tolerance=1e-6):  # noqa: B008
    sigma = np.asarray(signs(library_key(KEY, "signs"), DRAWS, ROWS), float)
    expected = (sigma @ (losses - float(loss.range[1]) / 2).T).max(axis=1) / ROWS
    complexity = bj.rademacher(model_class, data, loss=loss, draws=DRAWS, key=KEY)
    assert complexity.kind == "exact"
    np.testing.assert_allclose(complexity.suprema, expected, atol=tolerance)

    data = bj.Split(None, data)  # A tree has been grown already, on other rows.
    result = bj.select([model_class], data, method=bj.SRM(DRAWS, "sharp"), loss=loss, key=KEY)
    assert result.certificate.empirical == pytest.approx(
        losses.mean(axis=1).min(), abs=tolerance + 1e-5
    )
    assert result.certificate.inputs["complexity"] >= expected.mean() - 1e-7


@pytest.mark.parametrize("seed", range(8))
def test_stumps(seed):
    x, y = tied(seed)
    check(bj.Stumps(), (x, y), stumps(x) != y)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("k", [0, 2])
def test_intervals(k, seed):
    x, y = tied(seed)
    check(bj.Intervals(k, feature=1), (x, y), unions(x, k) != y)


@pytest.mark.parametrize("seed", range(8))
def test_intervals_that_share_a_pass_each_keep_their_own_k(seed):
    x, y = tied(seed)
    result = bj.select(
        [bj.Intervals(k, 1) for k in (1, 3, 2)], (x, y), method=bj.SRM(DRAWS, "sharp"), key=KEY
    )
    for position, k in enumerate((1, 3, 2)):
        losses = unions(x, k) != y
        sampled = bj.rademacher_finite(losses - 0.5, draws=DRAWS, key=KEY).mean
        assert result.empirical_risks[position] == pytest.approx(losses.mean(1).min(), abs=1e-6)
        assert result.certificates.inputs["complexity"][position] == pytest.approx(
            float(sampled), abs=1e-5
        )


def shifted(threshold, x):
    return x[:, 0] - threshold


@pytest.mark.parametrize("seed", range(3))
def test_finite(seed):
    x, y = tied(seed)
    finite = bj.Finite(shifted, [0.5, 2.0, 4.5])
    outputs = x[:, 0] - finite.params[:, None]
    check(finite, (x, y), (outputs > 0) != y)
    check(finite, (x, y), (outputs.clip(0, 2) - y) ** 2, Squared(0, 2), 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_partition_with_three_labels(seed):
    x, y = tied(seed, labels=3)
    check(bj.Partition(thirds, 3), (x, y), labellings(thirds(x), range(3)) != y)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", [Squared(0, 2), Absolute(0, 2)], ids=repr)
def test_partition_with_values(loss, seed):
    x, y = tied(seed, labels=3)
    errors = np.abs(labellings(thirds(x), np.linspace(0, 2, 41)) - y)
    check(bj.Partition(thirds, 3), (x, y), errors**loss.power, loss, 1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("leaves", [3, 6])
def test_prunings(leaves, seed):
    x, y = tied(seed)
    tree = bj.Pruning(leaves, depth=3).shape(tied(seed + 100), loss=ZeroOne())
    tables = np.array([table for size, table in prunings(0, 8, 2) if size <= leaves])
    check(tree, (x, y), tables[:, tree.cell_of(x)] != y)


def test_a_threshold_separates_neighbouring_floats_and_extremes():
    one = np.float32(1)
    for pair in ([one, np.nextafter(one, 2 * one)], [-3e38, 3e38], [3e38, 3.4e38]):
        x, y = np.array(pair, np.float32)[:, None], np.array([0, 1])
        for model_class in (bj.Stumps(), bj.Intervals(1)):
            params = model_class.fit((x, y), loss=ZeroOne())
            assert model_class.apply(params, x).tolist() == [-1, 1]


def test_ready_families_find_a_checkerboard():
    x = np.random.default_rng(0).uniform(size=(3000, 2))
    y = (x[:, 0] > 0.5) & (x[:, 1] > 0.5)
    grids = bj.select(
        bj.families.histograms((1, 2, 32), (0, 1)), (x, y), method=bj.SRM(32), loss=ZeroOne()
    )
    assert grids.model_class.bins == 2 and grids.certificate.n == 2700
    trees = bj.select(bj.families.prunings((1, 3, 8), 3), (x, y), method=bj.SRM(32), loss=ZeroOne())
    assert trees.index == 1 and trees.bound < 0.15


def test_a_cell_out_of_range_fails_and_is_not_clamped():
    with pytest.raises(ValueError, match="No candidate"):
        bj.select([bj.Partition(thirds, 2)], tied(0), method=bj.SRM(DRAWS, "sharp"), loss=ZeroOne())
