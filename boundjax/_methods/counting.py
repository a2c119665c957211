"""`SRM` by the counting bound (N1), which reads only a model's errors and its class's size."""

from typing import NamedTuple

import jax

from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import missing_for
from boundjax._contracts.outputs import losses_of, outputs_of
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.copies import certify_both
from boundjax._data.rows import Rows
from boundjax._fitting.problem import Problem, Task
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
    candidate = Candidate(member)
    if not (candidate.log_growth or candidate.log_size):
        return "a growth function, which counts the ways in which it can label rows"
    return missing_for(member, "growth", loss)


def fit_and_count(problem: Problem) -> tuple[Runs, Certificate]:
    """Each class's run, whose result starts with its model, and the models' certificates."""
    runs, task = run_classes(problem, _train_and_count), problem.task
    return runs, certify_both(
        problem._certify,
        runs.stacked(lambda result: result[1]),
        lambda counts, n: _certify(counts, runs.status, problem.weights, n, task.delta),
    )


def _train_and_count(member: ModelClass, task: Task) -> tuple[PyTree, list[_Count]]:
    candidate, readings = Candidate(member), Rows(task.certify).readings()
    _, model = candidate.fit_inside(readings[0], task.loss, task.key)
    return model, [_count(candidate, model, data, task.loss) for data in readings]


def _count(candidate: Candidate, model: PyTree, data: Data, loss: Loss) -> _Count:
    x, y = data
    wrong, diverged = losses_of(loss, outputs_of(candidate.member, model, x), y)
    if candidate.log_size is not None:
        log_count, finite = candidate.log_size(loss), True
    else:
        assert candidate.log_growth is not None
        log_count, finite = candidate.log_growth((1 + GHOSTS) * len(y), x, loss), False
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
