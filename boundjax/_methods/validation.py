"""From candidates' losses or predictions on validation rows to their certificates."""

from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from boundjax._data.losses import LOSSES_AT_ONCE, padded_losses, unit_losses
from boundjax._data.problem import Problem
from boundjax._fitting.batches import stack
from boundjax._fitting.runs import Runs
from boundjax._methods.method import Outcome
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, Scalar, array_module, is_traced
from boundjax._numerics.requirements import enforce
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds import Certificate, by_group, holdout_of_first, rank_by_bound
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
    certificates, criterion, losses = certify_readings(problem, readings, inequality)
    fits = runs.each(lambda result: result[0])
    return Outcome(runs.classes, fits, certificates, criterion, runs.errors, _losses=losses)


def certify_readings(
    problem: Problem, readings: Readings, inequality: str
) -> tuple[Certificate, jax.Array, Array | None]:
    """The certificates, the criterion to choose by, and any losses to compare candidates on."""
    task, extras = problem.task, problem._extras
    if problem._measure is None:
        losses = unit_losses(readings.values, extras.groups, *task.loss.range)
        grouped = extras.groups is not None
        inequality = resolve_inequality(inequality, task.loss.is_zero_one, grouped=grouped)
        given = readings.status, problem.weights, task.delta, *task.loss.range
        certificates, criterion = certify_candidates(losses, *given, inequality=inequality)
        return by_group(certificates) if grouped else certificates, criterion, losses
    each = [
        certify_measure(problem._measure, observed(problem, values), task.delta, q)
        for values, q in zip(readings.values, problem.weights, strict=True)
    ]
    certificates = jax.tree.map(stack, *each).voided(readings.status)
    return certificates, _rank(certificates), None


def observed(problem: Problem, predictions: Array) -> Observations:
    groups, weights, covariates = problem._extras
    y, labels = problem.task.certify[1], problem.task.loss.labels
    y = array_module(y).asarray(y)
    return Observations(y, predictions, covariates, weights, groups, problem._max_weight, labels)


_rank = compiled()(rank_by_bound)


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
    count: Array | None = None,
) -> tuple[Certificate, jax.Array]:
    """A certificate for each row of `losses`, and the criterion to choose among them by.

    If there is a `count`, the later columns are padding.
    """
    chex.assert_shape([status, weights], (len(losses),))
    losses, n = padded_losses(losses)
    n = n if count is None else cast(int, count)
    return _certify_padded(losses, n, status, weights, delta, low, high, inequality)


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
