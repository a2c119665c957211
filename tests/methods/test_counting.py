"""The counting bound against SciPy, and each growth function against enumeration."""

import bisect
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import three_labels, two_labels
from scipy import optimize, stats
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj
from boundjax._numerics.labels import Labels
from boundjax.bounds._counting import ghost_limit
from boundjax.losses import Brier, ZeroOne

COUNTING = bj.SRM(inequality="counting")
X, Y = two_labels()


def exact_limit(errors, n, nats):
    ghosts = 16 * n

    def is_rare(j):
        terms = np.arange(max(errors - 20_000, 0), errors + 1)
        return (
            np.logaddexp.reduce(stats.hypergeom.logpmf(terms, n + ghosts, errors + j, n)) <= -nats
        )

    return min(bisect.bisect_left(range(ghosts + 1), True, 16 * errors, key=is_rare) / ghosts, 1)


@pytest.mark.parametrize("n", [1, 7, 100, 5000, 10**6])
def test_the_limit_is_never_below_the_exact_one_and_is_close(n):
    rng, limit = np.random.default_rng(n), jax.jit(ghost_limit)
    for share in (0, 0, 0.01, 0.2, 0.5, 0.9, 1):
        errors, nats = round(share * n), float(np.exp(rng.uniform(0.5, 6)))
        exact = exact_limit(errors, n, nats)
        assert exact <= limit(errors, float(n), nats) <= exact * (1 + 2e-3) + 1 / (16 * n)


def test_select_pays_for_the_growth_function_or_the_size():
    finite = bj.Finite(lambda cut, x: x[:, 0] - cut, np.arange(20.0))
    stump = bj.Learner(DecisionTreeClassifier(max_depth=1), vc_dimension=4)
    result = bj.select([bj.Stumps(), finite, stump], (X, Y), [0.5, 0.25, 0.25], method=COUNTING)
    errors = [int((result[i].predict(X) != Y).sum()) for i in range(3)]
    sauer = sum(math.comb(3400, i) for i in range(5))
    expected = [
        exact_limit(errors[0], 200, np.log(2 * (2 * 3 * 3400) / 0.025)),
        stats.beta.isf(0.0125 / 20, errors[1] + 1, 200 - errors[1]),
        exact_limit(errors[2], 200, np.log(2 * sauer / 0.0125)),
    ]
    assert (result.bounds >= np.array(expected)).all()
    np.testing.assert_allclose(result.bounds, expected, rtol=3e-3)
    np.testing.assert_allclose(result.certificates.recompute(), result.bounds, rtol=1e-6)


def growth(member, x, labels=2):
    loss = ZeroOne(labels=Labels.of(range(labels)))
    return np.exp(float(member.log_growth(len(x), jnp.asarray(x, float), loss))) * (1 + 1e-5)


def tree_labellings(x, rows, leaves, labels):
    """Each way in which a tree can label these rows, as a set of (row, label) pairs."""
    found = {frozenset((row, label) for row in rows) for label in range(labels)}
    for column in x.T if leaves > 1 else ():
        for cut in np.unique(column[rows])[:-1]:
            sides = rows[column[rows] <= cut], rows[column[rows] > cut]
            for left in range(1, leaves):
                parts = (
                    tree_labellings(x, s, k, labels)
                    for s, k in zip(sides, (left, leaves - left), strict=True)
                )
                found |= {a | b for a, b in itertools.product(*parts)}
    return found


def is_separable(x, labels):
    rows = np.c_[x, np.ones(len(x))] * np.where(labels, -1, 1)[:, None]
    return optimize.linprog(
        np.zeros(rows.shape[1]), rows, -np.ones(len(x)), bounds=(None, None)
    ).success


POINTS = {
    "distinct": np.random.default_rng(0).normal(size=(7, 2)),
    "tied": np.random.default_rng(0).integers(3, size=(7, 2)),
}


@pytest.mark.parametrize("name", POINTS)
def test_growth_functions_by_enumeration(name):
    x, every = POINTS[name], np.array(list(itertools.product([0, 1], repeat=7)))
    for leaves, labels in [(1, 2), (2, 2), (3, 2), (3, 3)]:
        assert len(tree_labellings(x, np.arange(7), leaves, labels)) <= growth(
            bj.Tree(leaves), x, labels
        )
    assert len(tree_labellings(x, np.arange(7), 2, 2)) <= growth(bj.Stumps(), x)
    separable = sum(is_separable(x, labels) for labels in every)
    unions = [(np.diff(every, prepend=0).clip(0).sum(axis=1) <= k).sum() for k in range(3)]
    counts = [growth(bj.Logistic(1.0), x), *(growth(bj.Intervals(k), x) for k in range(3))]
    assert separable <= counts[0] and counts[1:] == pytest.approx(unions, rel=1e-4)
    if name == "distinct":
        assert separable == pytest.approx(counts[0], rel=1e-4)


def test_the_size_of_a_class_of_prunings_by_enumeration():
    def labellings(depth, leaves):
        found = {(label,) * 2**depth for label in (0, 1)}
        for left in range(1, leaves) if depth else ():
            parts = labellings(depth - 1, left), labellings(depth - 1, leaves - left)
            found |= {a + b for a, b in itertools.product(*parts)}
        return found

    for leaves in (1, 2, 3, 5, 8):
        assert (
            np.log(len(labellings(3, leaves))) <= bj.Pruning(leaves, 3).log_size(ZeroOne()) + 1e-6
        )


def test_a_tree_has_no_more_leaves_than_it_pays_for():
    x, y = three_labels()
    family = [bj.Tree(leaves, depth=4) for leaves in (1, 2, 3, 6)]
    result = bj.select(family, (x, y), method=COUNTING)
    assert (np.diff(result.empirical_risks) < 0).all()
    greedy = DecisionTreeClassifier(max_leaf_nodes=6).fit(x, y)
    assert result.empirical_risks[-1] <= 1 - greedy.score(x, y) + 0.02

    def leaves(labels):
        return 1 if len(set(labels)) == 1 else sum(map(leaves, np.split(labels, 2)))

    assert [leaves(np.argmax(np.asarray(fit["outputs"]), 1)) for fit in result.fits] == [1, 2, 3, 6]
    with pytest.raises(ValueError, match="outside the class"):
        bj.certify_params(family[1], result.fits[-1], (x, y))


def test_what_has_no_count_is_refused():
    with pytest.raises(ValueError, match="ZeroOne only"):
        bj.select([bj.Stumps()], (X, Y), method=COUNTING, loss=Brier())
    with pytest.raises(ValueError, match="more than two labels"):
        bj.select([bj.Logistic(1.0)], three_labels(), method=COUNTING)
    with pytest.raises(ValueError, match="a growth function"):
        bj.select([bj.MLP((2,))], (X, Y), method=COUNTING, loss=ZeroOne())
