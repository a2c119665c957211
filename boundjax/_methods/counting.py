"""`SRM` by the counting bound (N1), which reads only a model's errors and its class's size."""

from typing import NamedTuple, cast

import jax

from boundjax._contracts.capabilities import can, missing_for
from boundjax._contracts.outputs import losses_of, outputs_of, portable
from boundjax._contracts.protocols import Climbable, Data, HasGrowth, IsFinite, ModelClass
from boundjax._data.copies import both_readings, certify_both
from boundjax._data.problem import Problem, Task
from boundjax._fitting.runs import Runs, run_classes
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, PyTree, Scalar
from boundjax._numerics.rounding import as_float, round_up
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds import GHOSTS, Certificate, counting_certificate, summarise_losses
from boundjax.losses import Loss


class _Count(NamedTuple):
    empirical: jax.Array
    errors: jax.Array
    log_count: jax.Array
    finite: jax.Array
    diverged: jax.Array


def lacks_growth(member: ModelClass, loss: Loss) -> str | None:
    if not (can(member, HasGrowth) or can(member, IsFinite)):
        return "a growth function, which counts the ways in which it can label rows"
    return missing_for(member, "growth", loss)


def fit_and_count(problem: Problem) -> tuple[Runs, Certificate]:
    """Each class's run, whose result starts with its model, and the models' certificates."""
    task, counted = problem.task, problem._counted
    runs = run_classes(problem, _train_and_count, counted)
    return runs, certify_both(
        len(task.certify[1]),
        counted,
        runs.stacked(lambda result: result[1]),
        lambda counts, n: _certify(counts, runs.status, problem.weights, n, task.delta),
    )


def _train_and_count(
    member: ModelClass, task: Task, counted: Array | None
) -> tuple[PyTree, list[_Count]]:
    params = member.fit(task.certify, loss=task.loss, key=task.key)
    if can(member, Climbable):
        params = member.project(params, loss=task.loss)
    readings = both_readings(task.certify, counted)
    return portable(member, params), [_count(member, params, data, task.loss) for data in readings]


def _count(member: ModelClass, params: PyTree, data: Data, loss: Loss) -> _Count:
    x, y = data
    wrong, diverged = losses_of(loss, outputs_of(member, params, x), y)
    if can(member, IsFinite):
        log_count, finite = member.log_size(loss), True
    else:
        log_count, finite = (
            cast(HasGrowth, member).log_growth((1 + GHOSTS) * len(y), x, loss),
            False,
        )
    empirical, summary, _ = summarise_losses(wrong, len(y), 0.0, 1.0, "binomial")
    return _Count(empirical, summary["errors"], round_up(log_count), as_float(finite), diverged)


@compiled()
def _certify(
    counts: _Count, status: jax.Array, weights: Array, rows: int, delta: Scalar
) -> Certificate:
    def certify(count: _Count, status: jax.Array, q: Array) -> Certificate:
        certificate = counting_certificate(
            count.empirical,
            errors=count.errors,
            log_count=count.log_count,
            finite=count.finite,
            n=rows,
            delta=delta,
            q=q,
        )
        return certificate.voided(status).voided(first_fault((~count.diverged, Status.FIT_FAILED)))

    return jax.vmap(certify)(counts, status, weights)
