"""Holdout for scikit-learn estimators, fitted side by side by joblib."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from boundjax._classes.learner import Learner
from boundjax._core.problem import Problem
from boundjax._core.rows import losses_of
from boundjax._core.runs import error_text, progress_bar
from boundjax._selection.holdout import Holdout, certify_candidates, settled
from boundjax._selection.method import Outcome
from boundjax.bounds import Status
from boundjax.losses import ZeroOne


@dataclasses.dataclass(frozen=True)
class Trial:
    """One candidate, fitted and applied to the validation rows; or why it was not."""

    estimator: Any = None
    outputs: Any = None
    training_outputs: Any = None
    fit_time: float = np.nan
    score_time: float = np.nan
    error: Exception | None = None


@dataclasses.dataclass(frozen=True)
class Job:
    """What every candidate is given. It holds no JAX array, so that no worker opens a device."""

    training: tuple[Any, np.ndarray]
    validation: Any
    fit_params: dict[str, Any]
    seed: int
    scores_training: bool
    raises: bool


def shaped_learners(problem: Problem) -> list[Learner]:
    return [member.shape(None, loss=problem.task.loss) for member in problem.family]


def run_trials(problem: Problem, job: Job, **parallel: Any) -> list[Trial]:
    """Each candidate's trial, in order. After an interrupt, only those that were finished."""
    learners = shaped_learners(problem)
    trials: list[Trial] = []
    with progress_bar(len(learners), "fit", silent=not problem.progress) as bar:
        try:
            tasks = (delayed(_trial)(learner, job) for learner in learners)
            for trial in Parallel(return_as="generator", **parallel)(tasks):
                trials.append(trial)
                bar.update()
        except KeyboardInterrupt:
            if all(trial.error for trial in trials):
                raise
    if all(trial.error for trial in trials):
        first = trials[0].error
        assert first is not None
        first.add_note(f"No candidate could be fitted. This is from {problem.family.names[0]}.")
        raise first
    return trials


def _trial(learner: Learner, job: Job) -> Trial:
    start = time.perf_counter()
    try:
        estimator = learner._fitted(*job.training, job.seed, **job.fit_params)
        fitted = time.perf_counter()
        outputs = learner.apply(estimator, job.validation)
        times = fitted - start, time.perf_counter() - fitted
        training = learner.apply(estimator, job.training[0]) if job.scores_training else None
    except Exception as error:
        if job.raises:
            raise
        return Trial(fit_time=time.perf_counter() - start, error=error)
    return Trial(estimator, outputs, training, *times)


def judge(problem: Problem, method: Holdout, trials: Sequence[Trial]) -> Outcome:
    """Certify the candidates, as `Holdout` would have if it had fitted them itself."""
    loss, y = problem.task.loss, problem.task.certify[1]
    missing = len(problem.family) - len(trials)
    status = [Status.FIT_FAILED if trial.error else Status.OK for trial in trials]
    status += [Status.NOT_RUN] * missing
    trials = [*trials, *[Trial()] * missing]
    # A candidate with no outputs borrows some, and its status voids its certificate.
    spare = next(trial.outputs for trial in trials if trial.outputs is not None)
    measured = [losses_of(loss, spare if t.outputs is None else t.outputs, y) for t in trials]
    losses, diverged = jax.tree.map(lambda *each: np.stack(each), *measured)
    certificates, criterion = certify_candidates(
        losses,
        np.array(status, np.int32),
        diverged,
        problem.weights,
        problem.task.delta,
        *loss.range,
        inequality=settled(method.inequality, counts_errors=isinstance(loss, ZeroOne)),
    )
    errors = tuple(None if t.error is None else error_text(t.error) for t in trials)
    fits = tuple(trial.estimator for trial in trials)
    return Outcome(tuple(shaped_learners(problem)), fits, certificates, criterion, errors)
