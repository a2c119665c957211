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


def popular_row(rows: int, others: int | None):
    """One row is 80% of the population, with a fair coin as its label. The rest are easy.

    They are continuous, or else so many `others`, all of which a sample then holds.
    """

    def sample(rng):
        x = rng.normal(size=(rows, 3))
        if others is not None:
            x = np.random.default_rng(0).normal(size=(others, 3))[rng.integers(others, size=rows)]
        x[:, 0] += np.sign(x[:, 0])
        is_popular = rng.uniform(size=rows) < 0.8
        x[is_popular] = [1.5, 0.1, 0.7]
        return x, np.where(is_popular, rng.integers(2, size=rows), x[:, 0] > 0)

    return sample


def cell(name, fault, sample, least_risk, family, method, loss):
    def certify(key):
        x, y = sample(np.random.default_rng(np.asarray(jax.random.key_data(key))))
        result = bj.select(family, (x, y), method=method, loss=loss, delta=DELTA, key=key)
        # No model beats a fair coin, so only its losses on the easy rows need to be counted.
        return [(result.certificate, least_risk + easy_risk(result) * (least_risk < 0.5))]

    return certificate_cell(name, fault, certify, traceable=False)


def easy_risk(result):
    x = np.random.default_rng(0).normal(size=(200, 3))
    x[:, 0] += np.sign(x[:, 0])
    return 0.2 * np.abs(result.predict(x) - (x[:, 0] > 0)).mean()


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
            ("copies", COPIES_COUNTED, copied_noise(100, 2), 0.5, KNeighborsRegressor(1)),
            ("real repeats", REPEATS_DROPPED, popular_row(800, None), 0.4, Sign()),
        )
    ),
    cell(
        "copies: Progressive, whose later stages have few survivors",
        UNSCALED,
        copied_noise(200, 3),
        0.5,
        [KNeighborsRegressor(1)],
        bj.Progressive(stages=3),
        Absolute(0, 1),
    ),
    *(
        cell(f"{reading}: {name}", fault, sample, risk, family, method, ZeroOne())
        for name, (family, method) in ON_TRAINING_ROWS.items()
        for reading, fault, sample, risk in (
            ("copies", COPIES_COUNTED, copied_noise(30, 200), 0.5),
            ("real repeats", REPEATS_DROPPED, popular_row(12_000, 200), 0.4),
        )
    ),
]
