"""Cross-validation inside the training rows, to put most of q on the likely winner (P2)."""

import contextlib
import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._data.problem import Problem
from boundjax._fitting.runs import NothingFitted, Runs, progress_bar
from boundjax._fitting.subsets import finished, on_rows
from boundjax._methods.method import Outcome
from boundjax._methods.validation import Readings, certify_readings, judge, readings_of
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, array_module, is_traced, under_jit
from boundjax._numerics.rounding import round_down
from boundjax._numerics.status import Status
from boundjax._results.selection import choose
from boundjax.bounds import Certificate

# The winner gets this share of all the weight. The rest stays as the user's prior divides it.
_WINNERS_SHARE = 0.95

Validate = Callable[[Problem, Array], Runs]
"""Trains and applies the candidates on a problem, whose `fit` rows have these positions."""


def fold_count(problem: Problem, folds: int | None) -> int | None:
    """The folds asked for, or three if copies leave too few validation rows to choose by."""
    copies, is_choice = problem._copies, len(problem.family) > 1
    if folds is None and is_choice and copies is not None and copies.is_seen_in_fit:
        originals = len(np.unique(copies.fit))
        return 3 if 3 <= originals < len(copies.fit) * 2 / 3 else None
    return folds


def judge_with_folds(
    problem: Problem,
    runs: Runs,
    validate: Validate,
    folds: list[tuple[Array, Array]],
    inequality: str,
) -> Outcome:
    """`judge`, with the weights q that cross-validation suggests."""
    try:
        finished(runs)
        found = _cross_validated(problem, validate, folds, inequality)
    except KeyboardInterrupt:
        # The user's own prior is as valid, so the finished fits are not lost.
        return dataclasses.replace(judge(problem, runs, inequality), _is_interrupted=True)
    if found is None:
        note = "No fold could be fitted, so q is the prior's."
        return dataclasses.replace(judge(problem, runs, inequality), _notes=(note,))
    risks, weights = found
    problem = dataclasses.replace(problem, weights=weights)
    return dataclasses.replace(judge(problem, runs, inequality), _solved=problem, _cv_risks=risks)


def _cross_validated(
    problem: Problem, validate: Validate, folds: list[tuple[Array, Array]], inequality: str
) -> tuple[Array, Array] | None:
    """Each candidate's cross-validated risk, and its new weight. Only `fit` rows are read."""
    readings, scored = [], []
    with progress_bar(len(folds), "fold", silent=not problem.progress or under_jit()) as bar:
        for turn, (training, held) in enumerate(folds):
            with contextlib.suppress(NothingFitted):  # A label may be missing from the fold.
                runs = finished(validate(on_rows(problem, training, held, turn), training))
                readings.append(readings_of(runs, len(held)))
                scored.append(held)
            bar.update()
    if not readings:
        return None
    xp, prior = array_module(readings, problem.weights, scored), problem.weights
    pooled = Readings(
        xp.concatenate([each.values for each in readings], axis=1),
        xp.stack([each.status for each in readings]).max(axis=0),
    )
    everything = on_rows(problem, scored[0], xp.concatenate(scored), 0)
    favoured = dataclasses.replace(everything, weights=xp.full(len(prior), prior.max()))
    own = certify_readings(everything, pooled, inequality)
    criterion = own.criterion
    if own.rule is None:
        at_best = certify_readings(favoured, pooled, inequality).certificates
        criterion = _handicapped(own.certificates, at_best)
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
