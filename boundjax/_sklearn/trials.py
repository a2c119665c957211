"""Holdout for scikit-learn estimators, fitted side by side by joblib."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from boundjax._classes.learner import Learner, fitted_estimator
from boundjax._contracts.outputs import Reading, read_outputs
from boundjax._contracts.protocols import Data
from boundjax._data.estimators import own_copy
from boundjax._data.problem import Problem
from boundjax._fitting.batches import stack
from boundjax._fitting.runs import NothingFitted, Runs, progress_bar
from boundjax._numerics.messages import error_text, printable
from boundjax._numerics.pytrees import Array, PyTree, RawInput
from boundjax._sklearn.grid import training_params
from boundjax.bounds import Status


@dataclasses.dataclass(frozen=True)
class Trial:
    """One candidate, fitted and applied to the validation rows; or why it was not."""

    estimator: RawInput = None
    outputs: PyTree = None
    training_outputs: PyTree = None
    fit_time: float = np.nan
    score_time: float = np.nan
    error: Exception | None = None


@dataclasses.dataclass(frozen=True)
class Job:
    """What every candidate is given. It holds no JAX array, so that no worker opens a device."""

    training: tuple[RawInput, np.ndarray]
    validation: RawInput
    fit_params: dict[str, RawInput]
    seed: int
    scores_training: bool
    raises: bool


def shaped_learners(problem: Problem) -> list[Learner]:
    return [member.shape(None, loss=problem.task.loss) for member in problem.family]


def run_trials(problem: Problem, job: Job, **parallel: RawInput) -> list[Trial]:
    """Each candidate's trial, in order. After an interrupt, only those that were finished."""
    learners = shaped_learners(problem)
    trials: list[Trial] = []
    with progress_bar(len(learners), "fit", silent=not problem.progress) as bar:
        try:
            tasks = [delayed(_trial)(learner, job) for learner in learners]
            for trial in _as_finished(tasks, parallel):
                trials.append(trial)
                bar.update()
        except KeyboardInterrupt:
            if all(trial.error for trial in trials):
                raise
    return trials


def _as_finished(tasks: list[RawInput], parallel: dict[str, RawInput]) -> Iterator[Trial]:
    """The tasks' results in order, each as early as joblib can hand it over."""
    try:
        pool, at_once = Parallel(return_as="generator", **parallel), len(tasks)
    except (TypeError, ValueError):
        # Before joblib 1.3, and under some backends, results come only when a whole call is done.
        workers = effective_n_jobs(parallel["n_jobs"])
        pool, at_once = Parallel(**parallel), 1 if workers == 1 else 4 * workers
    for start in range(0, len(tasks), at_once):
        yield from pool(tasks[start : start + at_once])


def raise_if_all_failed(problem: Problem, trials: Sequence[Trial]) -> None:
    if all(trial.error for trial in trials):
        first = trials[0].error
        assert first is not None
        first.add_note(
            printable(f"No candidate could be fitted. This is from {problem.family.names[0]}.")
        )
        raise first


def run_fold(job: Job, parallel: dict[str, RawInput], fold: Problem, positions: Array) -> Runs:
    """The `job` on one fold, whose training rows have these positions among the job's."""
    y, index = job.training[1], np.asarray(positions)
    job = dataclasses.replace(
        job,
        training=(cast(Data, fold.raw.fit)[0], y[index]),
        validation=fold.raw.certify[0],
        fit_params=training_params(job.fit_params, index, len(y)),
        scores_training=False,
    )
    trials = run_trials(fold, job, **parallel)
    if all(trial.error for trial in trials):
        raise NothingFitted
    return as_runs(fold, trials)


def _trial(learner: Learner, job: Job) -> Trial:
    start = time.perf_counter()
    try:
        estimator = fitted_estimator(
            learner, own_copy(job.training[0]), job.training[1], job.seed, **job.fit_params
        )
        fitted = time.perf_counter()
        outputs = learner.apply(estimator, job.validation)
        times = fitted - start, time.perf_counter() - fitted
        training = None
        if job.scores_training:
            training = learner.apply(estimator, job.training[0])
    except Exception as error:
        if job.raises:
            raise
        return Trial(fit_time=time.perf_counter() - start, error=error)
    return Trial(estimator, outputs, training, *times)


def as_runs(problem: Problem, trials: Sequence[Trial]) -> Runs:
    """The trials, as `Holdout` would have them if it had fitted the candidates itself."""
    loss, y = problem.task.loss, problem.task.certify[1]
    reading = Reading.of(problem._measure, loss)
    missing = len(problem.family) - len(trials)
    status = [Status.FIT_FAILED if trial.error else Status.OK for trial in trials]
    results = [
        None if t.error else (t.estimator, read_outputs(reading, loss, t.outputs, y))
        for t in trials
    ]
    errors = [None if t.error is None else error_text(t.error) for t in trials]
    return Runs(
        tuple(shaped_learners(problem)),
        (*results, *[None] * missing),
        stack(*map(np.int32, status + [Status.NOT_RUN] * missing)),
        (*errors, *[None] * missing),
    )
