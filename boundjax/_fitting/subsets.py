"""Fitting a family again and again on parts of its training rows, as folds and stages do."""

import dataclasses
from typing import cast

import jax
import numpy as np

from boundjax._contracts.capabilities import takes_raw_rows
from boundjax._contracts.protocols import Data
from boundjax._data.problem import Problem, Task
from boundjax._data.split import Shuffle
from boundjax._data.tables import take_rows
from boundjax._fitting.runs import Runs
from boundjax._numerics.keys import library_key
from boundjax._numerics.pytrees import Array, is_traced
from boundjax._numerics.status import Status


def on_rows(problem: Problem, fit: Array, certify: Array, turn: int) -> Problem:
    """The problem on two sets of positions among its own `fit` rows, with a key for this `turn`."""
    key = jax.random.fold_in(problem.task.key, turn)

    def taken(task: Task) -> Task:
        x, y = cast(Data, task.fit)
        sides = [(take_rows(x, index), take_rows(y, index)) for index in (fit, certify)]
        return dataclasses.replace(task, fit=sides[0], certify=sides[1], key=key)

    raw = taken(problem.raw) if any(map(takes_raw_rows, problem.family)) else None
    task = taken(problem.task) if raw is None or problem.task is not problem.raw else raw
    return dataclasses.replace(
        problem,
        task=task,
        raw=raw or task,
        progress=False,
        _fit_extras=problem._fit_extras.take(fit),
        _extras=problem._fit_extras.take(certify),
        _copies=None,
        _together=None if problem._together is None else take_rows(problem._together, fit),
    )


def folds_of(problem: Problem, count: int) -> list[tuple[Array, Array]]:
    """For each fold of the `fit` rows, the positions to train on and those to score.

    A fold is left out if it would train on a single label, from which there is nothing to learn.
    """
    y, key = cast(Data, problem.task.fit)[1], library_key(problem.task.key, "folds")
    units = problem._together
    units = None if units is None else np.unique(units, return_inverse=True)[1]
    folds = Shuffle.of(len(y), units, key).folds(count)
    if problem.task.loss.labels is None or is_traced(y, key):
        return folds
    return [fold for fold in folds if np.ptp(take_rows(y, fold[0]))]


def finished(runs: Runs) -> Runs:
    """The runs, unless Ctrl-C cut them short. A part of one fold or stage is of no use."""
    if not is_traced(runs.status) and (runs.status == Status.NOT_RUN).any():
        raise KeyboardInterrupt
    return runs
