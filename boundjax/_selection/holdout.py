"""Selection on validation rows (V1 and V3)."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from boundjax._core.problem import Problem, Task
from boundjax._core.protocols import outputs_of, portable
from boundjax._core.rows import losses_of
from boundjax._core.runs import run_classes
from boundjax._pytree import PyTree, Scalar, pytree, static
from boundjax._requirements import Requirement, one_of, probability
from boundjax._selection.method import Method, Outcome
from boundjax.bounds import Certificate, Status, holdout_certificate
from boundjax.bounds._certificate import rank_by_bound
from boundjax.losses import Bounded, Loss, ZeroOne

INEQUALITIES = ("auto", "hoeffding", "kl", "binomial", "betting")


@pytree
class Holdout(Method):
    """Train every class on some rows, and choose the one with the least bound on the others.

    The chosen model is the one that was validated: it is never refitted.

    Args:
        fraction: The share of rows to validate on.
        inequality: `"hoeffding"` (V1), or `"kl"`, `"binomial"` or `"betting"` (V3). `"auto"` is
            binomial for `ZeroOne`, and betting for any other loss.
    """

    fraction: float = static(default=0.2)
    inequality: str = static(default="auto")

    trains_on_fit: ClassVar[bool] = True

    def fit_share(self, wanted: float) -> float:
        return 1 - self.fraction

    def requirements(self, loss: Loss) -> list[Requirement]:
        countable = self.inequality != "binomial" or isinstance(loss, ZeroOne | Bounded)
        return [
            probability("fraction", self.fraction, 0.2),
            one_of("inequality", self.inequality, INEQUALITIES),
            (countable, "the binomial bound needs a loss of two values. Use 'betting' or 'kl'."),
        ]

    def run(self, problem: Problem) -> Outcome:
        runs, loss = run_classes(problem, _train_and_validate), problem.task.loss
        losses, diverged = runs.stacked(lambda result: result[1])
        certificates, criterion = certify_candidates(
            losses,
            runs.status,
            diverged,
            problem.weights,
            problem.task.delta,
            *loss.range,
            inequality=settled(self.inequality, counts_errors=isinstance(loss, ZeroOne)),
        )
        fits = runs.each(lambda result: result[0])
        return Outcome(runs.classes, fits, certificates, criterion, runs.errors)


def settled(inequality: str, *, counts_errors: bool) -> str:
    """The inequality to use. The choice goes by the kind of loss, and never by its values."""
    if inequality != "auto":
        return inequality
    return "binomial" if counts_errors else "betting"


def _train_and_validate(member: Any, task: Task) -> tuple[PyTree, tuple[jax.Array, jax.Array]]:
    params = portable(member, member.fit(task.fit, loss=task.loss, key=task.key))
    x, y = task.certify
    return params, losses_of(task.loss, outputs_of(member, params, x), y)


@functools.partial(jax.jit, static_argnames="inequality")
def certify_candidates(
    losses: jax.Array,
    status: jax.Array,
    diverged: jax.Array,
    weights: jax.Array,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    *,
    inequality: str,
) -> tuple[Certificate, jax.Array]:
    """A certificate for each row of `losses`, and the criterion to choose among them by."""

    def certify(losses: jax.Array, status: jax.Array, q: jax.Array) -> Certificate:
        losses = jnp.where(status == Status.OK, losses, high)
        return holdout_certificate(
            losses, delta=delta, q=q, low=low, high=high, inequality=inequality
        ).voided(status)

    status = jnp.where((status == Status.OK) & diverged, Status.FIT_FAILED, status)
    certificates = jax.vmap(certify)(losses, status, weights)
    return certificates, rank_by_bound(certificates)
