"""Tables with repeated rows (D2), under each method: as copies, and as real repeats."""

import dataclasses

import jax
import numpy as np
from sklearn.neighbors import KNeighborsRegressor

import boundjax as bj
from boundjax.losses import Absolute, ZeroOne

from .faults import Fault, with_inputs
from .trials import DELTA, certificate_cell

COPIES_COUNTED = Fault("copies counted", lambda each: each.inputs["bound_with_copies"])
REPEATS_DROPPED = with_inputs("real repeats dropped", bound_with_copies=lambda bound: 0 * bound)
UNSCALED = Fault(
    "the scaling of the stages not undone",
    lambda each: dataclasses.replace(
        each, inputs=each.inputs | {"stretch": 1 + 0 * each.n}
    ).recompute(),
)


def copied_noise(originals: int, times: int):
    """Fair coins, on which every model has the risk 1/2."""

    def sample(rng):
        x, y = rng.normal(size=(originals, 3)), rng.integers(2, size=originals)
        return np.tile(x, (times, 1)), np.tile(y, times)

    return sample


# No cut and no line gets all four of these right.
POPULAR = np.array([[1.5, 1.1, 0.7], [1.5, -1.1, -0.7], [1.5, 1.1, -0.7], [1.5, -1.1, 0.7]])
POPULAR_LABELS = np.array([0, 0, 1, 1])


def easy_rows(rng, count):
    x = rng.normal(size=(count, 3))
    x[:, 0] += np.sign(x[:, 0])
    return x


def popular_rows(rows: int):
    """Four hard rows are 80% of the population. The rest are continuous, and easy."""

    def sample(rng):
        # The number of easy rows is fixed, so that every trial runs the same compiled programs.
        x, which = easy_rows(rng, rows), rng.integers(4, size=rows)
        which[rng.permutation(rows)[: rows // 5]] = 4
        y, is_popular = 1 * (x[:, 0] > 0), which < 4
        x[is_popular], y[is_popular] = POPULAR[which[is_popular]], POPULAR_LABELS[which[is_popular]]
        return x, y

    return sample


def popular_risk(result):
    x = easy_rows(np.random.default_rng(0), 200)
    losses = np.abs(result.predict(np.r_[POPULAR, x]) - np.r_[POPULAR_LABELS, x[:, 0] > 0])
    return 0.8 * losses[:4].mean() + 0.2 * losses[4:].mean()


def coins_risk(result):
    return 0.5


def cell(name, fault, sample, risk, family, method, loss):
    def certify(key):
        x, y = sample(np.random.default_rng(np.asarray(jax.random.key_data(key))))
        result = bj.select(family, (x, y), method=method, loss=loss, delta=DELTA, key=key)
        return [(result.certificate, risk(result))]

    return certificate_cell(name, fault, certify, traceable=False, least_trials=10)


class Sign:
    """It is right on every easy row, whatever it was trained on."""

    def fit(self, x, y):
        return self

    def predict(self, x):
        return 1.0 * (x[:, 0] > 0)


CUTS = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.zeros(1))]
ON_HELD_ROWS = {"Holdout": bj.Holdout(0.5), "Progressive": bj.Progressive(stages=2)}
ON_TRAINING_ROWS = {
    "SRM": (CUTS, bj.SRM(draws=16)),
    "counting": ([bj.Stumps()], bj.SRM(inequality="counting")),
    "Occam": ([bj.Logistic(1.0)], bj.Occam(steps=0)),
    "Gibbs": (CUTS, bj.Gibbs()),
}

CELLS = [
    *(
        cell(f"{reading}: {name}", fault, sample, risk, [learner], method, Absolute(0, 1))
        for name, method in ON_HELD_ROWS.items()
        for reading, fault, sample, risk, learner in (
            ("copies", COPIES_COUNTED, copied_noise(100, 2), coins_risk, KNeighborsRegressor(1)),
            ("real repeats", REPEATS_DROPPED, popular_rows(800), popular_risk, Sign()),
        )
    ),
    cell(
        "copies: Progressive, whose later stages have few survivors",
        UNSCALED,
        copied_noise(200, 3),
        coins_risk,
        [KNeighborsRegressor(1)],
        bj.Progressive(stages=3),
        Absolute(0, 1),
    ),
    *(
        cell(f"{reading}: {name}", fault, sample, risk, family, method, ZeroOne())
        for name, (family, method) in ON_TRAINING_ROWS.items()
        for reading, fault, sample, risk in (
            ("copies", COPIES_COUNTED, copied_noise(30, 200), coins_risk),
            ("real repeats", REPEATS_DROPPED, popular_rows(12_000), popular_risk),
        )
    ),
]
