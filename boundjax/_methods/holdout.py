"""Selection on validation rows, by Hoeffding's bound (V1) or a tighter one (V3)."""

import dataclasses
from typing import ClassVar, cast

import jax

from boundjax._contracts.outputs import Reading, outputs_of, portable, read_outputs
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.extras import Scoring
from boundjax._data.problem import Problem, Task
from boundjax._fitting.runs import Runs, run_padded
from boundjax._fitting.subsets import folds_of
from boundjax._methods.folds import fold_count, judge_with_folds
from boundjax._methods.method import Method, Outcome
from boundjax._methods.validation import INEQUALITIES, NO_BINOMIAL, judge
from boundjax._numerics.pytrees import (
    Array,
    PyTree,
    defining_class,
    is_ours,
    pytree,
    static,
)
from boundjax._numerics.requirements import Requirement, one_of, probability, whole
from boundjax.losses import Bounded, Loss


@pytree
class Holdout(Method):
    """Select on a validation set. This is the default method, and it works with any class.

    Every class is trained on the other rows, and certified on the validation rows. For the error
    rate, the least bound chooses. For other losses, the least validation loss does, after a charge
    for a small prior weight (D1). The chosen model is never refitted.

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
        if not is_ours(defining_class(type(self), "run")):
            return super()._refusal(scoring)
        if scoring.measure is not None and self.inequality != "auto":
            return "A measure, or weights, choose their own inequality. Leave inequality='auto'."
        is_binomial = self.inequality == "binomial"
        return NO_BINOMIAL if scoring.groups is not None and is_binomial else None

    def run(self, problem: Problem) -> Outcome:
        if (count := fold_count(problem, self.folds)) is None:
            return judge(problem, _validate(problem), self.inequality)
        folds, task = folds_of(problem, count), problem.task
        held = max([len(task.certify[1]), *(len(rows) for _, rows in folds)])
        problem = dataclasses.replace(problem, _padded_as=(len(cast(Data, task.fit)[1]), held))
        return judge_with_folds(problem, _validate(problem), _validate, folds, self.inequality)


def _validate(problem: Problem, positions: Array | None = None) -> Runs:
    reading = Reading.of(problem._measure, problem.task.loss)
    return run_padded(problem, "fit", _train_and_validate, reading)


def _train_and_validate(
    member: ModelClass, task: Task, reading: Reading
) -> tuple[PyTree, tuple[jax.Array, jax.Array]]:
    params = portable(member, member.fit(cast(Data, task.fit), loss=task.loss, key=task.key))
    x, y = task.certify
    return params, read_outputs(reading, task.loss, outputs_of(member, params, x), y)
