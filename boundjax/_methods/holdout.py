"""Selection on validation rows, by Hoeffding's bound (V1) or a tighter one (V3)."""

import dataclasses
from typing import ClassVar

from boundjax._data.extras import Scoring
from boundjax._data.split import IF_INDEPENDENT, folds_of
from boundjax._fitting.problem import Problem
from boundjax._fitting.runs import Job, Runs
from boundjax._methods.folds import cross_validate, fold_count
from boundjax._methods.method import Method, Outcome
from boundjax._methods.validation import (
    INEQUALITIES,
    NO_BINOMIAL,
    Readings,
    certify_readings,
    validate,
)
from boundjax._numerics.pytrees import (
    PyTree,
    is_traced,
    pytree,
    static,
)
from boundjax._numerics.requirements import Requirement, one_of, probability, whole
from boundjax._numerics.status import Status
from boundjax.losses import Bounded, Loss


@pytree
class Holdout(Method):
    """Select on a validation set. This is the default method, and it works with any class.

    Every class is trained on the other rows, and certified on the validation rows. For the error
    rate, the least bound chooses. For other losses, the least validation loss does, after a charge
    for a small prior weight (D1). The chosen model is never refitted.

    If the rows are in time, the validation rows are the latest, and the folds go forward (S2).

    Args:
        fraction: The share of rows to validate on.
        inequality: `"hoeffding"` for Hoeffding's bound (V1), or `"kl"`, `"binomial"` or `"betting"`
            for a tighter validation bound (V3). `"auto"` is binomial for `ZeroOne`, and betting for
            any other loss. With `"hoeffding"` or `"binomial"`, the least bound always chooses.
        folds: If it is a number, the classes are also cross-validated on that many folds of the
            training rows, and the winner gets 95% of the weight q (P2). Many candidates
            then cost hardly more than one, for `folds` more fits of each.

    >>> x = np.linspace(0, 1, 100)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (2, 3)]
    >>> result = bj.select(family, (x, x > 0.5), method=bj.Holdout(), loss=bj.losses.ZeroOne())
    >>> int(result.index), int(result.certificate.n)
    (1, 20)
    """

    fraction: float = static(default=0.2)
    inequality: str = static(default="auto")
    folds: int | None = static(default=None)

    trains_on_fit: ClassVar[bool] = True
    scores_every_row: ClassVar[bool] = True
    takes_groups: ClassVar[bool] = True
    takes_measures: ClassVar[bool] = True
    takes_times: ClassVar[bool] = True

    def fit_share(self, wanted: float) -> float:
        return 1 - self.fraction

    def requirements(self, loss: Loss) -> list[Requirement]:
        countable = (
            self.inequality != "binomial"
            or loss.reads == "labels"
            or loss.predicts is None
            or isinstance(loss, Bounded)
        )
        return [
            probability("fraction", self.fraction, 0.2),
            one_of("inequality", self.inequality, INEQUALITIES),
            *([] if self.folds is None else [whole("folds", self.folds, 2)]),
            (countable, "the binomial bound needs a loss of two values. Use 'betting' or 'kl'."),
        ]

    def _refusal(self, scoring: Scoring) -> str | None:
        if refusal := super()._refusal(scoring):
            return refusal
        if scoring.measure is not None and self.inequality != "auto":
            return "A measure, or weights, choose their own inequality. Leave inequality='auto'."
        if scoring.times is not None and self.inequality != "auto":
            return (
                f"Rows in time have their own inequality. Leave inequality='auto'. {IF_INDEPENDENT}"
            )
        is_binomial = self.inequality == "binomial"
        return NO_BINOMIAL if scoring.groups is not None and is_binomial else None

    def run(self, problem: Problem) -> Outcome:
        job, task = Job.of(problem), problem.task
        if (count := fold_count(problem, self.folds)) is None:
            return self._judged(problem, *validate(job, problem._measure))
        folds = folds_of(problem._fit, count, task.loss, task.key)
        held = max([len(task.certify[1]), *(len(rows) for _, rows in folds)])
        job = dataclasses.replace(job, longest=(len(problem._fit.y), held))
        runs, readings = validate(job, problem._measure)
        # If the folds are cut short, the user's own prior is as valid, so no finished fit is lost.
        if not is_traced(runs.status) and (runs.status == Status.NOT_RUN).any():
            return self._judged(problem, runs, readings)
        try:
            found = cross_validate(problem, job, folds, self.inequality)
        except KeyboardInterrupt:
            return self._judged(problem, runs, readings, _is_interrupted=True)
        if found is None:
            note = "No fold could be fitted, so q is the prior's."
            return self._judged(problem, runs, readings, notes=(note,))
        favoured = dataclasses.replace(problem, weights=found[1])
        return self._judged(favoured, runs, readings, _solved=favoured, _cv_risks=found[0])

    def _judged(self, problem: Problem, runs: Runs, readings: Readings, **more: PyTree) -> Outcome:
        certificates, criterion, rule, losses = certify_readings(
            problem, problem._certify, problem.weights, readings, self.inequality
        )
        fits = runs.each(lambda result: result[0])
        more |= {"_losses": losses, "rule": rule}
        return Outcome(runs.classes, fits, certificates, criterion, runs.errors, **more)
