"""`SRM` by the local Rademacher penalty, which fits each class on random halves of the rows."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._classes.blends.blend import Bagged, Part, averaged, blend_params
from boundjax._contracts.capabilities import on_host
from boundjax._contracts.outputs import losses_of, outputs_of
from boundjax._contracts.protocols import ModelClass
from boundjax._data.copies import IF_REAL, UNDER_JIT, are_new
from boundjax._data.losses import kept_losses
from boundjax._data.split import Shuffle
from boundjax._data.tables import joined_rows
from boundjax._data.targets import UNLISTED_LABEL
from boundjax._fitting.problem import Problem, Work
from boundjax._fitting.resamples import fit_resamples
from boundjax._fitting.runs import Job, Runs
from boundjax._methods.choice import scaled_criterion
from boundjax._methods.method import Outcome
from boundjax._methods.validation import readings_of, resolve_inequality, train_and_read
from boundjax._numerics.compiling import compiled, holds_users_code
from boundjax._numerics.keys import library_key
from boundjax._numerics.labels import UNKNOWN
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, PyTree, Scalar, array_module, is_traced, stack
from boundjax._numerics.requirements import enforce
from boundjax._numerics.resources import Resources
from boundjax._numerics.status import Status, joined
from boundjax._suprema import check_request
from boundjax.bounds import Certificate, by_group, local_certificate, under_both_readings

DRAWS = 8
_RULE = (
    "the training loss + twice the local complexity + s · ln(1/q) / n, where s is the best class's "
    "variance of the loss over its mean"
)
_CHANGED = (
    "Its model changed after it was scored, as it does if `fit` writes to a shared object or "
    "`predict` is random. Let each `fit` make a fixed model of its own."
)
_NOT_CONVEX = (
    "The loss is declared convex, but on some rows the average of the draws loses more than they "
    "do. Capping a loss makes it non-convex: clip the predictions instead, or declare nothing."
)


class Draw(NamedTuple):
    """One sign vector, and the classes that were fitted on its plus rows.

    Attributes:
        plus: The positions, among the certifying rows, of those that trained.
        minus: The positions of the others.
        runs: The classes as shaped, whose results start with their models.
        losses: Each model's loss on every certifying row.
        status: Non-zero for each class that failed.
    """

    plus: Array
    minus: Array
    runs: Runs
    losses: Array
    status: Array


def fit_draws(
    problem: Problem, count: int, resources: Resources, work: Work = train_and_read
) -> list[Draw]:
    """Draw signs in opposite pairs, and fit on each one's plus rows and the reserved rows."""
    rows, loss = problem._certify, problem.task.loss
    check_request(len(rows.y), count, resources)
    keys = jax.random.split(library_key(problem.key, "signs"), -(-count // 2))
    shuffles = [Shuffle.of(len(rows.y), rows.groups, key) for key in keys]
    if (units := len(shuffles[0])) < 4:
        raise ValueError(
            f"The local penalty needs at least 4 {shuffles[0].unit} beyond any reserved ones, so "
            f"as to fit on half of them, but has {units}. Use more data."
        )
    halves = [half for shuffle in shuffles for half in shuffle.halves()][:count]
    pool = rows if problem.task.fit is None else problem._fit.then(rows)
    reserved = len(pool.y) - len(rows.y)
    subsets = [joined_rows(np.arange(reserved), reserved + plus) for plus, _ in halves]
    if loss.labels is not None and not is_traced(pool.y, subsets):
        _check_labels(np.asarray(pool.y), subsets)
    scored = np.arange(reserved, len(pool.y))
    each = fit_resamples(Job.of(problem), pool, subsets, scored, work, resources)
    return [
        Draw(*half, runs, *readings_of(runs, len(rows.y)))
        for half, runs in zip(halves, each, strict=True)
    ]


def _check_labels(y: np.ndarray, subsets: Sequence[Array]) -> None:
    message = (
        "A random half of the rows holds a single label, so nothing can be learnt from it. Use "
        "more rows of the rare label, or method=bj.Holdout()."
    )
    enforce([(y != UNKNOWN, UNLISTED_LABEL), *((np.ptp(y[s]) > 0, message) for s in subsets)])


def run_local(problem: Problem, count: int, resources: Resources) -> Outcome:
    draws, rows = fit_draws(problem, count, resources), problem._certify
    classes, fits, errors = zip(
        *(_model(problem, draws, position) for position in range(len(problem.family))), strict=True
    )
    failed = np.array([Status.OK if error is None else Status.FIT_FAILED for error in errors])
    status = joined(*(draw.status for draw in draws), failed)
    certificates, criterion = _certify(problem, draws, [draw.minus for draw in draws], status)
    if rows.counted is not None:
        kept = [_new_rows(problem, draw) for draw in draws]
        without, criterion = _certify(problem, draws, kept, status)
        copies = max(len(draw.minus) - len(new) for draw, new in zip(draws, kept, strict=True))
        certificates = under_both_readings([certificates, without], copies)
    certificates = certificates if rows.groups is None else by_group(certificates)
    return Outcome(classes, fits, certificates, criterion, errors, rule=_RULE)


def _new_rows(problem: Problem, draw: Draw) -> np.ndarray:
    """The minus rows that copy neither a training row of their draw, nor each other (D2)."""
    if is_traced(draw.minus):
        raise ValueError(f"{UNDER_JIT} {IF_REAL}")
    rows, minus = problem._certify, np.asarray(draw.minus)
    originals = cast(np.ndarray, rows.originals)
    reserved = [] if problem.task.fit is None else [cast(np.ndarray, problem._fit.originals)]
    trained = np.concatenate([*reserved, originals[draw.plus]])
    if not len(new := minus[are_new(trained, originals[minus], rows.groups, minus)]):
        raise ValueError(
            "Every row in one half is a copy of a row in the other, so nothing can be certified. "
            f"Drop the copies, or pass groups=. {IF_REAL}"
        )
    return new


def _model(
    problem: Problem, draws: list[Draw], position: int
) -> tuple[ModelClass, PyTree, str | None]:
    """The class and the model that are certified, or why there is none."""
    member, loss = problem.family[position], problem.task.loss
    results = [draw.runs.results[position] for draw in draws]
    if any(result is None for result in results):
        errors = (draw.runs.errors[position] for draw in draws)
        return member, None, next(filter(None, errors), None)
    parts = [
        Part(draw.runs.classes[position], result[0], 1 / len(draws), 1.0, 0)
        for draw, result in zip(draws, results, strict=True)
    ]
    error = _fault(problem, parts, [draw.losses[position] for draw in draws])
    if not loss.convex:  # A vote has no certificate (L2).
        return parts[0].member, parts[0].fit, error
    return Bagged((member,)), blend_params(parts, loss, 1), error


def _fault(problem: Problem, parts: list[Part], scored: list[Array]) -> str | None:
    """What only running the models again can show, of a plain Python class or the user's loss."""
    member, loss = parts[0].member, problem.task.loss
    if is_traced(scored) or not (on_host(member) or (loss.convex and holds_users_code(loss))):
        return None
    x, y = problem.task_for(member).certify
    outputs = [outputs_of(part.member, part.fit, x) for part in parts]
    again = np.array([losses_of(loss, each, y)[0] for each in outputs], float)
    slack = 1e-3 * float(loss.range[1] - loss.range[0])
    if (abs(again - np.asarray(scored, float)) > slack).any():
        return _CHANGED
    if not loss.convex:
        return None
    together = losses_of(loss, averaged(parts, outputs, loss), y)[0]
    return _NOT_CONVEX if (together > again.mean(axis=0) + slack).any() else None


def unit_losses_on(problem: Problem, draw: Draw, index: Array) -> Array:
    """Each class's losses on some of the certifying rows, or on their groups."""
    groups, ends = problem._certify.groups, problem.task.loss.range
    if groups is None:
        return array_module(draw.losses, index).asarray(draw.losses)[:, index]
    return stack(*(kept_losses(losses, groups, index, *ends) for losses in draw.losses))


def _certify(
    problem: Problem, draws: list[Draw], counted: Sequence[Array], status: Array
) -> tuple[Certificate, jax.Array]:
    """The certificates, and the criterion, if these of each draw's minus rows count."""
    loss, grouped = problem.task.loss, problem._certify.groups is not None
    plus = [unit_losses_on(problem, draw, draw.plus).mean(axis=1) for draw in draws]
    minus = [unit_losses_on(problem, *pair) for pair in zip(draws, counted, strict=True)]
    counts = np.array([each.shape[1] for each in minus])
    if not is_traced(minus):
        minus = with_padding(minus, padded_length(int(counts.max())), axis=1)
    losses = array_module(minus).stack(minus, axis=1)
    harmonic = math.floor(len(counts) / sum(Fraction(1, int(count)) for count in counts))
    inequality = None
    if not loss.convex:
        inequality = resolve_inequality("auto", loss.is_zero_one, grouped=grouped)
    given = status, problem.weights, problem.task.delta, *loss.range
    certificates, held = _certify_each(stack(*plus), losses, counts, harmonic, *given, inequality)
    shares = (np.arange(losses.shape[2]) < counts[:, None]) / counts[:, None]
    return certificates, scaled_criterion(
        dataclasses.replace(certificates, empirical=held),
        losses.reshape(len(losses), -1),
        problem.weights,
        shares.ravel(),
    )


@compiled("inequality")
def _certify_each(
    training: Array,
    losses: Array,
    counts: Array,
    n: int,
    status: Array,
    weights: Array,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    inequality: str | None,
) -> tuple[Certificate, jax.Array]:
    """The certificates, and each class's Q."""

    def certify(training: Array, losses: Array, status: Array, q: Array) -> PyTree:
        training, losses = (jnp.where(status == 0, a, high) for a in (training.mean(), losses))
        setting = {"delta": delta, "q": q, "low": low, "high": high, "inequality": inequality}
        return local_certificate(training, losses, counts, n, **setting).voided(status)  # type: ignore

    found = jax.vmap(certify, (1, 0, 0, 0))(training, losses, status, weights)
    return found, found.empirical + 2 * found.inputs["complexity"]
