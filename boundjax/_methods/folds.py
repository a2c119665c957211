"""Cross-validation inside the training rows, to put most of q on the likely winner (P2)."""

import contextlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._fitting.problem import Problem
from boundjax._fitting.runs import Job, NothingFitted
from boundjax._methods.validation import Readings, certify_readings, validate
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, array_module, is_traced
from boundjax._numerics.rounding import round_down
from boundjax._numerics.status import Status
from boundjax._results.selection import choose
from boundjax.bounds import Certificate

# The winner gets this share of all the weight. The rest stays as the user's prior divides it.
_WINNERS_SHARE = 0.95


def fold_count(problem: Problem, folds: int | None) -> int | None:
    """The folds asked for, or three if copies leave too few validation rows to choose by."""
    rows = problem._fit
    if (
        folds is None
        and len(problem.family) > 1
        and rows.groups is None
        and rows.together is not None
    ):
        return 3 if 3 <= len(np.unique(rows.together)) < len(rows.y) * 2 / 3 else None
    return folds


def cross_validate(
    problem: Problem, job: Job, folds: Sequence[tuple[Array, Array]], inequality: str
) -> tuple[Array, Array] | None:
    """Each candidate's cross-validated risk and its new weight, if any fold could be fitted.

    Only the `fit` rows are read.
    """
    readings, scored = [], []
    for fold, (_, held) in zip(job.splits(problem._fit, folds, "fold"), folds, strict=True):
        with contextlib.suppress(NothingFitted):  # A label may be missing from the fold.
            readings.append(validate(fold, problem._measure)[1])
            scored.append(held)
    if not readings:
        return None
    xp, prior = array_module(readings, problem.weights, scored), problem.weights
    pooled = Readings(
        xp.concatenate([each.values for each in readings], axis=1),
        xp.stack([each.status for each in readings]).max(axis=0),
    )
    rows = problem._fit.take(xp.concatenate(scored))
    own = certify_readings(problem, rows, prior, pooled, inequality)
    criterion = own.criterion
    if own.rule is None:
        at_best = certify_readings(
            problem, rows, xp.full(len(prior), prior.max()), pooled, inequality
        )
        criterion = _handicapped(own.certificates, at_best.certificates)
    risks, weights = jax.lax.stop_gradient(_favouring(own.certificates, criterion, prior))
    return (risks, weights) if is_traced(weights) else jax.device_get((risks, weights))


@compiled()
def _handicapped(own: Certificate, at_best: Certificate) -> jax.Array:
    """Each empirical risk, plus as much as a smaller prior weight raises that candidate's bound."""
    return own.empirical + jnp.where(own.bound > at_best.bound, own.bound - at_best.bound, 0)


@compiled()
def _favouring(own: Certificate, criterion: jax.Array, prior: Array) -> tuple[Array, Array]:
    winner = choose(criterion, prior, own.status)
    is_sound = own.status == Status.OK
    moved = _WINNERS_SHARE * is_sound[winner]
    weights = (1 - moved) * prior + moved * prior.sum() * (jnp.arange(len(prior)) == winner)
    return jnp.where(is_sound, own.empirical, jnp.nan), round_down(weights, len(prior) + 4)
