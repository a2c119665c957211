"""`select` by `Holdout` and `SRM`, for every class, inequality and loss."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj
from boundjax._contracts.complexity import Capacity
from boundjax._numerics.pytrees import pytree
from boundjax.losses import Absolute, Brier, ClippedCrossEntropy, Squared, ZeroOne

from .faults import (
    NO_COMPLEXITY,
    NO_CONFIDENCE,
    NO_FACTOR_TWO,
    NO_PENALTY,
    NO_UNION,
    OFF_BY_ONE,
    reserved_rows_counted,
)
from .trials import DELTA, certificate_cell
from .worlds import (
    extremes,
    one_hot,
    pure_noise,
    selection_cell,
    three_bands,
    threshold,
    trend,
    wide_margin,
)


def slice_of(x, cells):
    return ((x[:, 0] + 1) / 2 * cells).astype(int)


def lookup(cells):
    return bj.Partition(lambda x: slice_of(x, cells), cells)


def read_table(table, x):
    return table[slice_of(x, 512)]


@pytree
class Memory:
    """One fixed model, which has memorised the reserved rows: a class as a user would add it."""

    table: jax.Array | None = None

    def shape(self, data, *, loss, key):
        return Memory(jnp.zeros(4096).at[slice_of(data[0], 4096)].set(2.0 * data[1] - 1))

    def fit(self, data, *, loss, key):
        return ()

    def apply(self, params, x):
        return self.table[slice_of(x, 4096)]

    def capacity(self, params, data, *, loss):
        return Capacity(0.0, loss)


THRESHOLDS = bj.Finite(lambda t, x: x[:, 0] - t, np.linspace(-1, 1, 41))
TABLES = np.random.default_rng(1).normal(size=(256, 512))
RANDOM_TABLES = bj.Finite(read_table, TABLES)
LONE_TABLES = [bj.Finite(read_table, table[None]) for table in TABLES[:12]]
LINES = bj.Finite(lambda slope, x: 5 + slope * x[:, 0], np.linspace(0, 6, 25))
IN_UNIT_BALL = bj.Parametric(
    lambda key, x: jnp.zeros(2),
    lambda w, x: x @ w,
    learning_rate=0.1,
    steps=30,
    projection=optax.projections.projection_l2_ball,
    complexity=lambda x: jnp.linalg.norm(x) / len(x),
)

EXACT = [bj.Stumps(), bj.Intervals(1), bj.Intervals(32), THRESHOLDS]
CELLWISE = [lookup(16), bj.Histogram(16, (0, 1)), bj.Pruning(4, depth=3)]
BALLS = [
    bj.Linear(2.0, steps=30),
    bj.Linear(2.0, norm=1, steps=30),
    bj.Linear(2.0, norm=np.inf, steps=30),
    bj.Kernel(0.5, 2.0, centres=16, steps=30),
    IN_UNIT_BALL,
]
ANY_NORM = [bj.Logistic(1.0, standardize=True), bj.MLP((4,), steps=40, learning_rate=0.1)]
REGRESSORS = [bj.Ridge(1.0), bj.Kernel(1.0, 2.0, centres=16, steps=30), LINES, lookup(8)]
ZERO_ONE = {"loss": ZeroOne()}


def own_loop(key):
    """Weights trained on `objective` by the user, and certified on the same rows by R7."""
    world, ball = wide_margin(0.05), bj.Linear(0.1)
    data = world.sample(key, 1000)

    def step(_, params):
        gradient = jax.grad(bj.objective, argnums=1)(ball, params, data, delta=DELTA)
        return jax.tree.map(lambda p, g: p - g, params, gradient)

    params = jax.lax.fori_loop(0, 20, step, {"weights": jnp.zeros(2), "intercept": jnp.zeros(())})
    certificate = bj.certify_params(ball, params, data, delta=DELTA)
    return [(certificate, world.risk(ball.apply(params, world.points), ZeroOne()))]


def countable(key):
    world = threshold(0.1)
    data = world.sample(key, 100)
    result = bj.select_countable(bj.Intervals, data, delta=DELTA, labels=2, key=key)
    return [(result.certificate, world.risk(result.outputs(world.points), result.loss))]


def with_band_features(world):
    """A further feature marks each label's band, so that a linear model has a wide margin."""
    bands = 2 * np.eye(world.labels, dtype=np.float32)[world.chances.argmax(axis=1)]
    return dataclasses.replace(world, points=np.hstack([world.points, bands]))


def on_a_line(world):
    return dataclasses.replace(world, points=world.points[:, :1])


MANY_LABELS = selection_cell(
    "SRM: a cell for each point, noise on 10 labels",
    NO_FACTOR_TWO,
    pure_noise(10, 4096),
    300,
    [lookup(4096)],
    bj.SRM(1, "sharp"),
    **ZERO_ONE,
)
MEMORISED = selection_cell(
    "SRM: a class that memorised the reserved rows",
    reserved_rows_counted(2),
    pure_noise(2, 4096),
    400,
    [Memory()],
    bj.SRM(reserve=0.5),
    **ZERO_ONE,
)

CELLS = [
    selection_cell(
        "Holdout: exact classes", NO_CONFIDENCE, threshold(0.1), 200, EXACT + CELLWISE, bj.Holdout()
    ),
    selection_cell(
        "Holdout: trained classes",
        NO_CONFIDENCE,
        threshold(0.1),
        200,
        [*ANY_NORM, BALLS[0], *BALLS[3:], bj.KernelRidge(0.5, 0.1, centres=16)],
        bj.Holdout(),
    ),
    selection_cell(
        "Holdout: rich classes, pure noise, sorted rows",
        NO_UNION,
        pure_noise(),
        100,
        [lookup(512), RANDOM_TABLES, *LONE_TABLES],
        bj.Holdout(),
        sort=True,
        **ZERO_ONE,
    ),
    selection_cell(
        "Holdout: a risk near 0",
        OFF_BY_ONE,
        threshold(0.003),
        1000,
        [THRESHOLDS],
        bj.Holdout(0.8),
        **ZERO_ONE,
    ),
    selection_cell(
        "Holdout: 5 rows", NO_CONFIDENCE, threshold(0.2), 5, [bj.Stumps()], bj.Holdout(0.6)
    ),
    selection_cell(
        "Holdout, kl: Brier, 3 labels",
        NO_CONFIDENCE,
        three_bands(0.1),
        200,
        [lookup(8)],
        bj.Holdout(inequality="kl"),
        loss=Brier(),
    ),
    selection_cell(
        "Holdout, Hoeffding: cross-entropy",
        NO_CONFIDENCE,
        threshold(0.1),
        200,
        [lookup(8)],
        bj.Holdout(inequality="hoeffding"),
        loss=ClippedCrossEntropy(0.05),
    ),
    selection_cell(
        "Holdout, betting: squared error",
        NO_CONFIDENCE,
        trend(),
        400,
        REGRESSORS,
        bj.Holdout(0.5),
        loss=Squared(),
    ),
    selection_cell(
        "Holdout: a scikit-learn tree",
        reserved_rows_counted(5),
        threshold(0.1),
        100,
        [DecisionTreeClassifier()],
        bj.Holdout(),
        traceable=False,
    ),
    selection_cell(
        "SRM: exact classes",
        NO_COMPLEXITY,
        threshold(0.3),
        500,
        EXACT + CELLWISE,
        bj.SRM(32, "sharp"),
    ),
    selection_cell(
        "SRM, textbook: one draw, pure noise",
        NO_COMPLEXITY,
        pure_noise(),
        1000,
        [bj.Stumps(), RANDOM_TABLES, lookup(512)],
        bj.SRM(1, "textbook"),
    ),
    selection_cell(
        "SRM: one draw, sorted rows, very unequal q, the slope heuristic",
        NO_COMPLEXITY,
        threshold(0.2),
        500,
        [bj.Intervals(k) for k in (1, 4, 16, 64)],
        bj.SRM(1, penalty_scale="slope"),
        sort=True,
        prior=[1e-9, 1e-3, 0.009, 0.99],
    ),
    selection_cell(
        "SRM: 5 rows",
        NO_CONFIDENCE,
        threshold(0.2),
        5,
        # Only a lone model's sampled complexity is ever low enough for a bound under 1.
        [THRESHOLDS, LONE_TABLES[0]],
        bj.SRM(1, "sharp"),
        prior=[0.05, 0.95],
        **ZERO_ONE,
    ),
    selection_cell(
        "SRM: norm balls, and R7",
        NO_PENALTY,
        wide_margin(0.05),
        1000,
        BALLS + ANY_NORM,
        bj.SRM(inequality="sharp"),
    ),
    selection_cell(
        "SRM: norm balls that memorise noise",
        NO_COMPLEXITY,
        one_hot(128),
        128,
        [bj.Linear(radius, steps=150) for radius in (16.0, 32.0)],
        bj.SRM(inequality="sharp"),
    ),
    selection_cell(
        "SRM: 3 labels",
        NO_COMPLEXITY,
        with_band_features(three_bands(0.2)),
        1000,
        [bj.Linear(1.0, steps=30), lookup(512)],
        bj.SRM(32, "sharp"),
    ),
    selection_cell(
        "SRM: absolute error",
        NO_COMPLEXITY,
        extremes(),
        500,
        [*REGRESSORS[:-1], lookup(256), bj.Pruning(4, depth=3)],
        bj.SRM(4, "sharp"),
        loss=Absolute(),
    ),
    selection_cell(
        "SRM: squared error",
        NO_COMPLEXITY,
        extremes(),
        500,
        [lookup(256)],
        bj.SRM(32, "sharp"),
        loss=Squared(0, 10),
    ),
    selection_cell(
        "SRM: a tree of known VC dimension",
        NO_COMPLEXITY,
        on_a_line(pure_noise(2, 4096)),
        2000,
        # On one feature, a tree of 40 leaves shatters at most 40 points.
        [bj.Learner(DecisionTreeClassifier(max_leaf_nodes=40), vc_dimension=40)],
        bj.SRM(inequality="sharp"),
        traceable=False,
    ),
    MANY_LABELS,
    MEMORISED,
    certificate_cell("certify_params: R7 after a loop of one's own", NO_PENALTY, own_loop),
    certificate_cell("select_countable: intervals", NO_PENALTY, countable, traceable=False),
]
