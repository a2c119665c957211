"""From candidates' losses or predictions on validation rows to their certificates."""

import dataclasses
from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from boundjax._data.copies import both_readings
from boundjax._data.losses import LOSSES_AT_ONCE, padded_losses, unit_losses
from boundjax._data.problem import Problem
from boundjax._fitting.batches import stack
from boundjax._fitting.runs import Runs
from boundjax._methods.choice import SCALED_RULE, row_shares, scaled_criterion
from boundjax._methods.method import Outcome
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, Scalar, array_module, is_traced
from boundjax._numerics.requirements import enforce
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds import (
    Certificate,
    by_group,
    holdout_of_first,
    rank_by_bound,
    under_both_readings,
)
from boundjax.measures import Observations, certify_measure

INEQUALITIES = ("auto", "hoeffding", "kl", "binomial", "betting")
NO_BINOMIAL = "A group's mean loss is not 0 or 1, as the binomial bound needs. Use 'auto' or 'kl'."


class Readings(NamedTuple):
    """What was read of each candidate's outputs: `values[candidate, row]`, and its status."""

    values: Array
    status: Array


def readings_of(runs: Runs, rows: int) -> Readings:
    """From runs whose results are `(params, (values, diverged))`, without the padding."""

    def real_part(values: jax.Array) -> Array:
        return values if is_traced(values) else np.asarray(values)[:rows]

    values, diverged = runs.stacked(lambda result: (real_part(result[1][0]), result[1][1]))
    status = first_fault((runs.status == Status.OK, runs.status), (~diverged, Status.FIT_FAILED))
    return Readings(values, status)


def judge(problem: Problem, runs: Runs, inequality: str) -> Outcome:
    """Certify the models of runs whose results are `(params, (values, diverged))`."""
    readings = readings_of(runs, len(problem.task.certify[1]))
    verdict = certify_readings(problem, readings, inequality)
    return Outcome(
        runs.classes,
        runs.each(lambda result: result[0]),
        verdict.certificates,
        verdict.criterion,
        runs.errors,
        _losses=verdict.losses,
        _rule=verdict.rule,
    )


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


def certify_readings(problem: Problem, readings: Readings, inequality: str) -> Validated:
    """Certify the candidates on all the rows, and again without any copies among them."""
    found = _certify_rows(problem, readings, inequality)
    if (counted := problem._counted) is None:
        return found
    distinct = without_copies(problem)
    again = _certify_rows(
        distinct, readings._replace(values=readings.values[:, counted]), inequality
    )
    copies = readings.values.shape[1] - len(counted)
    both = under_both_readings([found.certificates, again.certificates], copies)
    criterion = again.criterion if again.rule else rank(both)
    return again._replace(certificates=both, criterion=criterion)


def without_copies(problem: Problem) -> Problem:
    """The problem with only those certifying rows in its `task` that are no copies."""
    if (counted := problem._counted) is None:
        return problem
    task = dataclasses.replace(
        problem.task, certify=both_readings(problem.task.certify, counted)[1]
    )
    return dataclasses.replace(problem, task=task, _extras=problem._extras.take(counted))


def _certify_rows(problem: Problem, readings: Readings, inequality: str) -> Validated:
    task, extras, measure = problem.task, problem._extras, problem._measure
    if measure is None:
        losses = unit_losses(readings.values, extras.groups, *task.loss.range)
        grouped = extras.groups is not None
        inequality = resolve_inequality(inequality, task.loss.is_zero_one, grouped=grouped)
        given = readings.status, problem.weights, task.delta, *task.loss.range
        found = certify_candidates(
            losses, *given, inequality=inequality, is_zero_one=task.loss.is_zero_one
        )
        return found._replace(certificates=by_group(found.certificates)) if grouped else found
    each = [
        certify_measure(measure, observed(problem, values), task.delta, q)
        for values, q in zip(readings.values, problem.weights, strict=True)
    ]
    certificates = jax.tree.map(stack, *each).voided(readings.status)
    if measure.reads != "losses" or task.loss.is_zero_one:
        return Validated(certificates, rank(certificates), None, None)
    shares = row_shares(problem)
    criterion = scaled_criterion(certificates, readings.values, problem.weights, shares)
    return Validated(certificates, criterion, SCALED_RULE, None)


def observed(problem: Problem, predictions: Array) -> Observations:
    groups, weights, covariates = problem._extras
    y, labels = problem.task.certify[1], problem.task.loss.labels
    y = array_module(y).asarray(y)
    return Observations(y, predictions, covariates, weights, groups, problem._max_weight, labels)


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
    certificates, ranks = _certify_padded(padded, n, status, weights, delta, low, high, inequality)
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
) -> tuple[Certificate, jax.Array]:
    def certify(candidate: tuple[jax.Array, ...]) -> Certificate:
        losses, status, q = candidate
        losses = jnp.where(status == Status.OK, losses, high)
        certificate = holdout_of_first(
            losses, n, delta=delta, q=q, low=low, high=high, inequality=inequality
        )
        return certificate.voided(status)

    at_once = min(LOSSES_AT_ONCE // losses.shape[1], 1024)
    certificates = map_in_chunks(certify, (losses, status, weights), at_once)
    return certificates, rank_by_bound(certificates)
