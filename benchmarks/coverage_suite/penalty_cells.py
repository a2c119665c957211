"""The bounds that count labellings or bits, on classes that are rich enough to overfit."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj
from boundjax.losses import Brier, ZeroOne

from .faults import NO_KL, NO_PENALTY, with_inputs
from .selection_cells import RANDOM_TABLES, lookup
from .trials import DELTA, certificate_cell
from .worlds import one_hot, pure_noise, selection_cell, threshold

NO_BITS = with_inputs("the bits dropped", bits=jnp.zeros_like)
# Without its count, a class is taken for a single model that was fixed in advance.
NO_COUNT = with_inputs("the count dropped", log_count=jnp.zeros_like, finite=jnp.ones_like)

COUNTING = bj.SRM(inequality="counting")
ZERO_ONE = {"loss": ZeroOne()}


def waves(x):
    """Many features, so that a threshold on one of them fits the noise."""
    return jnp.sin(x[:, :1] * np.arange(100, 1000, 30))


def worth_memorising(points):
    """A feature for each point, whose usual label is worth its bits, though seen only thrice."""
    ones = np.where(np.arange(points) % 2, 0.8, 0.2)
    return dataclasses.replace(one_hot(points), chances=np.stack([1 - ones, ones], 1))


def memorised(key):
    """A weight for each point, set by its own labels, and then compressed on the same rows."""
    world = worth_memorising(32)
    x, y = world.sample(key, 100)
    table = bj.Parametric(lambda key, x: jnp.zeros(32), lambda w, x: x @ w)
    result = bj.compress(table, jnp.sign((2.0 * y - 1) @ x), (x, y), delta=DELTA, **ZERO_ONE)
    return [(result.certificates, world.risks(result))]


def counted(name, world, n, family, **options):
    options |= ZERO_ONE
    return selection_cell(f"counting: {name}", NO_COUNT, world, n, family, COUNTING, **options)


CELLS = [
    counted(
        "stumps, intervals and mapped features, pure noise",
        pure_noise(),
        200,
        [bj.Stumps(), bj.Intervals(3), bj.Mapped(waves, bj.Stumps())],
    ),
    counted("trees", threshold(0.3), 600, [bj.Tree(2, depth=4), bj.Tree(8, depth=4)]),
    counted("trees, noise on 3 labels", pure_noise(3), 400, [bj.Tree(4, depth=3)]),
    counted("half-spaces that memorise noise", one_hot(16), 100, [bj.Linear(10.0, steps=30)]),
    counted("finite classes, pure noise", pure_noise(), 60, [RANDOM_TABLES, lookup(16)]),
    counted(
        "a scikit-learn tree with a VC dimension, pure noise",
        pure_noise(),
        100,
        [bj.Learner(DecisionTreeClassifier(max_depth=1), vc_dimension=4)],
        traceable=False,
    ),
    selection_cell(
        "Occam: a linear model that memorises noisy labels",
        NO_BITS,
        worth_memorising(32),
        100,
        [bj.Linear(10.0, steps=20)],
        bj.Occam(steps=0),
    ),
    selection_cell(
        "Occam: a network in a subspace, Brier, pure noise",
        NO_PENALTY,
        pure_noise(2, 8),
        30,
        [bj.MLP((4,))],
        bj.Occam(steps=20, subspace=4),
        loss=Brier(),
    ),
    certificate_cell("compress: memorised noisy labels", NO_BITS, memorised),
    selection_cell(
        "Gibbs: stumps on the reserved rows' quantiles, pure noise",
        NO_KL,
        pure_noise(),
        100,
        [bj.Mapped(waves, bj.Stumps())],
        bj.Gibbs(inequality="tail"),
        **ZERO_ONE,
    ),
]
