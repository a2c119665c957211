"""From candidates' losses or predictions on validation rows to their certificates."""

from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp

from boundjax._contracts.outputs import Reading, outputs_of, portable, read_outputs
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.copies import certify_both
from boundjax._data.losses import LOSSES_AT_ONCE, padded_losses, unit_losses
from boundjax._data.rows import Rows
from boundjax._fitting.problem import Problem, Task
from boundjax._fitting.runs import Job, Runs, fit_all
from boundjax._methods.choice import SCALED_RULE, row_shares, scaled_criterion
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, PyTree, Scalar, array_module, stack
from boundjax._numerics.requirements import enforce
from boundjax._numerics.status import Status, first_fault, joined
from boundjax.bounds import (
    Certificate,
    by_group,
    forward_certificate,
    holdout_of_first,
    rank_by_bound,
)
from boundjax.measures import Measure, Observations, certify_measure

INEQUALITIES = ("auto", "hoeffding", "kl", "binomial", "betting")
NO_BINOMIAL = "A group's mean loss is not 0 or 1, as the binomial bound needs. Use 'auto' or 'kl'."


class Readings(NamedTuple):
    """What was read of each candidate's outputs: `values[candidate, row]`, and its status."""

    values: Array
    status: Array


def validate(job: Job, measure: Measure | None) -> tuple[Runs, Readings]:
    """Train every class on a job's `fit` rows, and read its outputs on the others."""
    runs = fit_all(job, train_and_read, Reading.of(measure, job.task.loss), ability="fit")
    return runs, readings_of(runs, len(job.task.certify[1]))


def readings_of(runs: Runs, rows: int) -> Readings:
    """What `train_and_read` found on so many rows."""

    def without_padding(values: jax.Array) -> Array:
        return array_module(values).asarray(values)[:rows]

    values, diverged = runs.stacked(lambda result: (without_padding(result[1]), result[2]))
    return Readings(values, joined(runs.status, first_fault((~diverged, Status.FIT_FAILED))))


def train_and_read(
    member: ModelClass,
    task: Task,
    reading: Reading = Reading(),  # noqa: B008
) -> tuple[PyTree, ...]:
    params = portable(member, member.fit(cast(Data, task.fit), loss=task.loss, key=task.key))
    x, y = task.certify
    return params, *read_outputs(reading, task.loss, outputs_of(member, params, x), y)


class Validated(NamedTuple):
    """The candidates' certificates, and what to choose among them by.

    Attributes:
        certificates: One for each candidate.
        criterion: What the choice minimises.
        rule: That in words, if it is not the bound.
        losses: The losses that candidates can be compared on, if there are any.
    """

    certificates: Certificate
    criterion: jax.Array
    rule: str | None
    losses: Array | None


def certify_readings(
    problem: Problem, rows: Rows, q: Array, readings: Readings, inequality: str
) -> Validated:
    """Certify the candidates on all the rows, and again without any copies among them."""
    found = _certify_rows(problem, rows, q, readings, inequality)
    if rows.counted is None:
        return found
    readings = readings._replace(values=readings.values[:, rows.counted])
    again = _certify_rows(problem, rows.take(rows.counted), q, readings, inequality)
    both = certify_both(rows, [found, again], lambda each, _: each.certificates)
    return again._replace(
        certificates=both, criterion=again.criterion if again.rule else rank(both)
    )


def _certify_rows(
    problem: Problem, rows: Rows, q: Array, readings: Readings, inequality: str
) -> Validated:
    loss, delta, measure = problem.task.loss, problem.task.delta, problem._measure
    if measure is None:
        losses = unit_losses(readings.values, rows.groups, *loss.range)
        grouped = rows.groups is not None
        inequality = resolve_inequality(inequality, loss.is_zero_one, grouped=grouped)
        inequality = inequality if rows.times is None else "forward"
        given = losses, readings.status, q, delta, *loss.range
        found = certify_candidates(*given, inequality=inequality, is_zero_one=loss.is_zero_one)
        return found._replace(certificates=by_group(found.certificates)) if grouped else found
    each = [
        certify_measure(measure, observed(problem, rows, values), delta, weight)
        for values, weight in zip(readings.values, q, strict=True)
    ]
    certificates = jax.tree.map(stack, *each).voided(readings.status)
    if measure.reads != "losses" or loss.is_zero_one:
        return Validated(certificates, rank(certificates), None, None)
    criterion = scaled_criterion(certificates, readings.values, q, row_shares(rows))
    return Validated(certificates, criterion, SCALED_RULE, None)


def observed(problem: Problem, rows: Rows, predictions: Array) -> Observations:
    """The rows as a measure receives them."""
    known = rows.covariates, rows.weights, rows.groups, problem._max_weight
    y = array_module(rows.y).asarray(rows.y)
    return Observations(y, predictions, *known, problem.task.loss.labels)


rank = compiled()(rank_by_bound)


def resolve_inequality(inequality: str, counts_errors: bool, *, grouped: bool = False) -> str:
    """The inequality to use. The choice goes by the kind of loss, and never by its values."""
    enforce([(not grouped or inequality != "binomial", NO_BINOMIAL)])
    if inequality != "auto":
        return inequality
    return "binomial" if counts_errors and not grouped else "betting"


def certify_candidates(
    losses: Array,
    status: Array,
    weights: Array,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    *,
    inequality: str,
    is_zero_one: bool,
    count: Array | None = None,
) -> Validated:
    """Certify each row of `losses`. If there is a `count`, the later columns are padding."""
    chex.assert_shape([status, weights], (len(losses),))
    padded, n = padded_losses(losses)
    n = n if count is None else cast(int, count)
    given = padded, n, status, weights, delta, low, high
    certificates, ranks = _certify_padded(*given, inequality, is_zero_one)
    # Hoeffding's oracle inequality (V1) is about the least bound.
    if is_zero_one or inequality in ("binomial", "hoeffding"):
        return Validated(certificates, ranks, None, losses)
    shares = None if count is None else 1.0 * (jnp.arange(losses.shape[1]) < count)
    criterion = scaled_criterion(certificates, losses, weights, shares)
    return Validated(certificates, criterion, SCALED_RULE, losses)


@compiled("inequality")
def _certify_padded(
    losses: Array,
    n: int,
    status: Array,
    weights: Array,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    inequality: str,
    is_zero_one: bool,
) -> tuple[Certificate, jax.Array]:
    def certify(candidate: tuple[jax.Array, ...]) -> Certificate:
        losses, status, q = candidate
        losses = jnp.where(status == Status.OK, losses, high)
        numbers = {"delta": delta, "q": q, "low": low, "high": high}
        if inequality == "forward":
            return forward_certificate(losses, n, is_zero_one, **numbers).voided(status)
        return holdout_of_first(losses, n, inequality=inequality, **numbers).voided(status)

    at_once = min(LOSSES_AT_ONCE // losses.shape[1], 1024)
    certificates = map_in_chunks(certify, (losses, status, weights), at_once)
    return certificates, rank_by_bound(certificates)
