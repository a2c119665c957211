"""Selection on validation rows, by Hoeffding's bound (V1) or a tighter one (V3)."""

from typing import ClassVar, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.outputs import losses_of, outputs_of, portable
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.problem import Problem, Task
from boundjax._fitting.runs import Runs, run_padded
from boundjax._methods.method import Method, Outcome
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, Flag, PyTree, Scalar, is_traced, pytree, static
from boundjax._numerics.requirements import Requirement, one_of, probability
from boundjax._numerics.rounding import check_length
from boundjax.bounds import (
    Certificate,
    Status,
    holdout_of_first,
    rank_by_bound,
)
from boundjax.losses import Bounded, Loss

INEQUALITIES = ("auto", "hoeffding", "kl", "binomial", "betting")

_LOSSES_AT_ONCE = 2**21
_MOST_PADDED = 2**20


@pytree
class Holdout(Method):
    """Select on a validation set. This is the default method, and it works with any class.

    Every class is trained on the other rows, and the one with the least bound on the validation
    rows is chosen. The chosen model is the one that was validated: it is never refitted.

    Args:
        fraction: The share of rows to validate on.
        inequality: `"hoeffding"` for Hoeffding's bound (V1), or `"kl"`, `"binomial"` or `"betting"`
            for a tighter validation bound (V3). `"auto"` is binomial for `ZeroOne`, and betting for
            any other loss.

    >>> x = np.linspace(0, 1, 100)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (2, 3)]
    >>> result = bj.select(family, (x, x > 0.5), method=bj.Holdout(), loss=bj.losses.ZeroOne())
    >>> int(result.index), int(result.certificate.n)
    (1, 20)
    """

    fraction: float = static(default=0.2)
    inequality: str = static(default="auto")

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
            (countable, "the binomial bound needs a loss of two values. Use 'betting' or 'kl'."),
        ]

    def run(self, problem: Problem) -> Outcome:
        return judge(problem, run_padded(problem, "fit", _train_and_validate), self.inequality)


def judge(problem: Problem, runs: Runs, inequality: str) -> Outcome:
    """Certify models from runs whose results are `(params, (losses, diverged))`."""
    loss, rows = problem.task.loss, len(problem.task.certify[1])

    def real_part(losses: jax.Array) -> Array:
        return losses if is_traced(losses) else np.asarray(losses)[:rows]

    losses, diverged = runs.stacked(lambda result: (real_part(result[1][0]), result[1][1]))
    certificates, criterion = certify_candidates(
        losses,
        runs.status,
        diverged,
        problem.weights,
        problem.task.delta,
        *loss.range,
        inequality=resolve_inequality(inequality, counts_errors=loss.is_zero_one),
    )
    fits = runs.each(lambda result: result[0])
    return Outcome(runs.classes, fits, certificates, criterion, runs.errors)


def resolve_inequality(inequality: str, *, counts_errors: bool) -> str:
    """The inequality to use. The choice goes by the kind of loss, and never by its values."""
    if inequality != "auto":
        return inequality
    return "binomial" if counts_errors else "betting"


def _train_and_validate(
    member: ModelClass, task: Task
) -> tuple[PyTree, tuple[jax.Array, jax.Array]]:
    params = portable(member, member.fit(cast(Data, task.fit), loss=task.loss, key=task.key))
    x, y = task.certify
    return params, losses_of(task.loss, outputs_of(member, params, x), y)


def certify_candidates(
    losses: Array,
    status: jax.Array,
    diverged: Flag,
    weights: Array,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    *,
    inequality: str,
) -> tuple[Certificate, jax.Array]:
    """A certificate for each row of `losses`, and the criterion to choose among them by."""
    chex.assert_shape([status, weights], (len(losses),))
    losses, n = padded_losses(losses)
    return _certify_padded(losses, n, status, diverged, weights, delta, low, high, inequality)


def padded_losses(losses: Array) -> tuple[Array, int]:
    """Known losses in one of a few lengths, so that few programs are compiled, and their count."""
    n = check_length("losses", losses.shape[-1])
    if is_traced(losses) or n > _MOST_PADDED:
        return losses, n
    length = padded_length(n, coarse=losses.size <= _LOSSES_AT_ONCE // 4)
    return with_padding(losses, length, axis=-1), n


@compiled("inequality")
def _certify_padded(
    losses: Array,
    n: int,
    status: jax.Array,
    diverged: Flag,
    weights: Array,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    inequality: str,
) -> tuple[Certificate, jax.Array]:
    def certify(candidate: tuple[jax.Array, ...]) -> Certificate:
        losses, status, q = candidate
        losses = jnp.where(status == Status.OK, losses, high)
        certificate = holdout_of_first(
            losses, n, delta=delta, q=q, low=low, high=high, inequality=inequality
        )
        return certificate.voided(status)

    status = jnp.where((status == Status.OK) & diverged, Status.FIT_FAILED, status)
    at_once = min(_LOSSES_AT_ONCE // losses.shape[1], 1024)
    certificates = map_in_chunks(certify, (losses, status, weights), at_once)
    return certificates, rank_by_bound(certificates)
