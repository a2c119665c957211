"""Fitting a search's estimators side by side, through joblib."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import cast

import jax
import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from boundjax._classes.learner import Learner, fitted_estimator
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.estimators import own_copy
from boundjax._data.rows import Rows
from boundjax._data.tables import take_rows
from boundjax._fitting.problem import Run, Task, Work
from boundjax._numerics.pytrees import PyTree, RawInput
from boundjax._sklearn.grid import training_params
from boundjax.losses import Loss


@dataclasses.dataclass(frozen=True)
class Trial:
    """One candidate, fitted and applied to the validation rows; or why it was not.

    It stands in for its class, so that a method can work on it without fitting it again.
    """

    estimator: RawInput = None
    outputs: PyTree = None
    training_outputs: PyTree = None
    fit_time: float = np.nan
    score_time: float = np.nan
    error: Exception | None = None

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> RawInput:
        return self.estimator

    def apply(self, params: RawInput, x: RawInput) -> PyTree:
        return self.outputs


@dataclasses.dataclass
class ThroughJoblib:
    """A `Launcher` for the estimators of a search.

    Attributes:
        y: The training rows' targets, as the user spelled them.
        fit_params: The arguments for each estimator's `fit` on those rows.
        options: The arguments of `Parallel`.
        seed: For the estimators that have none.
        scores_training: Whether to apply the estimators to the training rows too.
        raises: Whether an estimator's error ends the search.
        trials: Those on all the training rows, and not on a fold, once they have run.
    """

    y: np.ndarray
    fit_params: dict[str, RawInput]
    options: dict[str, RawInput]
    seed: int
    scores_training: bool
    raises: bool
    trials: list[Trial] = dataclasses.field(default_factory=list)

    def __call__(
        self, members: Sequence[ModelClass], task: Task, work: Work, arguments: tuple[PyTree, ...]
    ) -> Iterator[tuple[int, Run | Exception]]:
        learners = [cast(Learner, member).shape(None, loss=task.loss) for member in members]
        fit, held = Rows(cast(Data, task.fit)), Rows(task.certify)
        fold, params = fit.positions, self.fit_params
        if fold is not None:
            params = training_params(params, np.asarray(fold), len(self.y))
        # Workers are given no JAX array, so that none of them opens a device.
        given = fit.table, take_rows(self.y, fold), held.table, params, self.seed
        flags = self.scores_training and fold is None, self.raises
        calls = [delayed(_trial)(learner, *given, *flags) for learner in learners]
        for position, trial in enumerate(_as_finished(calls, self.options)):
            if fold is None:
                self.trials.append(trial)
            yield position, trial.error or (learners[position], work(trial, task, *arguments))


def _as_finished(calls: list[RawInput], options: dict[str, RawInput]) -> Iterator[Trial]:
    """The calls' results in order, each as early as joblib can hand it over."""
    try:
        pool, at_once = Parallel(return_as="generator", **options), len(calls)
    except (TypeError, ValueError):
        # Before joblib 1.3, and under some backends, results come only when a whole call is done.
        workers = effective_n_jobs(options["n_jobs"])
        pool, at_once = Parallel(**options), 1 if workers == 1 else 4 * workers
    for start in range(0, len(calls), at_once):
        yield from pool(calls[start : start + at_once])


def _trial(
    learner: Learner,
    x: RawInput,
    y: np.ndarray,
    validation: RawInput,
    fit_params: dict[str, RawInput],
    seed: int,
    scores_training: bool,
    raises: bool,
) -> Trial:
    start = time.perf_counter()
    try:
        estimator = fitted_estimator(learner, own_copy(x), y, seed, **fit_params)
        fitted = time.perf_counter()
        outputs = learner.apply(estimator, validation)
        times = fitted - start, time.perf_counter() - fitted
        training = learner.apply(estimator, x) if scores_training else None
    except Exception as error:
        if raises:
            raise
        return Trial(fit_time=time.perf_counter() - start, error=error)
    return Trial(estimator, outputs, training, *times)
