"""Turn a method's outcome into the user's `Selection`. Every result passes through here."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._api.clipping import with_clipping
from boundjax._api.notes import training_notes
from boundjax._classes.learner import Learner
from boundjax._contracts.outputs import Reading, outputs_of, portable, read_outputs
from boundjax._contracts.protocols import ModelClass
from boundjax._data.copies import IF_REAL
from boundjax._data.features import Features
from boundjax._data.losses import unit_losses
from boundjax._data.tables import take_rows
from boundjax._fitting.problem import Problem
from boundjax._methods.method import Method, Outcome
from boundjax._methods.validation import observed
from boundjax._numerics.messages import error_text, printable, warn
from boundjax._numerics.pytrees import Array, PyTree, is_ours, is_traced
from boundjax._numerics.status import Status, first_fault, joined
from boundjax._results.assumptions import assumptions_for
from boundjax._results.comparison import Comparison
from boundjax._results.guards import Guard, WitnessGuard, freeze, single_guards
from boundjax._results.selection import Selection, choose, entry, with_guards
from boundjax.bounds import Certificate, restated
from boundjax.losses import Loss

# Only a plain mean loss has a theorem for rows that depend on each other.
_IF_INDEPENDENT = ", if those rows are independent of each other and of the earlier ones, and alike"


class Interrupted(KeyboardInterrupt):
    """Raised when Ctrl-C stops `select` or `race`, so that the finished work is not lost.

    Args:
        result: A valid `Selection` among the classes that had finished, or a race's `Comparison`
            so far. It is kept as the attribute `result`.

    >>> x = np.linspace(0, 1, 100)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (2, 3)]
    >>> try:
    ...     result = bj.select(family, (x, x > 0.5), loss=bj.losses.ZeroOne())
    ... except bj.Interrupted as interrupt:
    ...     result = interrupt.result
    """

    def __init__(self, result: Selection | Comparison) -> None:
        is_race = isinstance(result, Comparison)
        work, kept = ("race", "scores so far") if is_race else ("select", "finished fits")
        super().__init__(
            f"{work} was interrupted. The {kept} are kept in this exception's `result` "
            "(in an interactive session, `sys.last_value.result`)."
        )
        self.result = result


def assemble(problem: Problem, method: Method, outcome: Outcome) -> Selection:
    """Void every class that must not be certified, whatever the method says, and then choose."""
    problem = outcome._solved or problem
    counted = problem._certify.counted
    if counted is not None and "copies" not in outcome.certificates.inputs:
        raise ValueError(
            f"The table holds copied rows, which {type(method).__name__} does not allow for. Drop "
            f"the copies, or use a built-in method. {IF_REAL}"
        )
    classes, loss = outcome.classes, problem.task.loss
    fits = tuple(map(portable, classes, outcome.fits))
    # A local penalty's empirical risk is that of the plus rows, and it checks the models itself.
    rescores = method.scores_every_row and not outcome.certificates.theorem.startswith(("L1", "L2"))
    guard = functools.partial(_guard, problem, outcome, rescores=rescores)
    guards, errors = zip(*itertools.starmap(guard, enumerate(fits)), strict=True)
    has_model = np.array([error is None for error in errors])
    status = joined(problem._statuses, first_fault((has_model, Status.FIT_FAILED)))
    certificates = outcome.certificates.voided(status)
    certificates = certificates.assuming(
        *assumptions_for(loss, classes, problem._measure), *problem.assumptions
    )
    if problem._period is not None:
        proviso = "" if problem._measure is None else _IF_INDEPENDENT
        certificates = restated(certificates, period=problem._period, proviso=proviso)
    # A class that was never reached has no model, but neither has it failed.
    if not is_traced(outcome.certificates.status):
        skipped = np.asarray(outcome.certificates.status) == Status.NOT_RUN
        errors = tuple(None if skip else error for skip, error in zip(skipped, errors, strict=True))
    outcome = dataclasses.replace(outcome, fits=fits, certificates=certificates, errors=errors)
    outcome = dataclasses.replace(outcome, certificates=with_clipping(problem, outcome))
    name = type(method).__name__
    result = choose_from(
        outcome, problem.family.names, problem.weights, name, loss, problem.features
    )
    rows = len(problem.task.certify[1])
    positions = np.arange(rows) if problem.certifying_rows is None else problem.certifying_rows
    result = dataclasses.replace(
        result,
        certifying_rows=take_rows(positions, counted),
        total_rows=rows + (0 if problem.task.fit is None else len(problem.task.fit[1])),
        notes=outcome.notes + (() if method.retrains else training_notes(problem, outcome)),
        _measure=problem._measure,
        _seen=problem._seen,
    )
    return reported(with_guards(result, guards), outcome._is_interrupted)


def choose_from(
    outcome: Outcome,
    names: tuple[str, ...],
    weights: Array,
    method: str,
    loss: Loss | None = None,
    features: Features = Features(),  # noqa: B008
) -> Selection:
    """The selection of the sound class that has the least criterion."""
    index = choose(outcome.criterion, weights, outcome.certificates.status)
    return Selection(
        index,
        entry(outcome.certificates, index),
        outcome.certificates,
        jax.device_put(weights),
        outcome.classes,
        outcome.fits,
        loss,
        outcome.posterior,
        names,
        method,
        outcome.errors,
        features,
        cv_risks=outcome._cv_risks,
        _losses=outcome._losses,
        criterion=None if outcome.rule is None else outcome.criterion,
        _rule=outcome.rule,
    )


def reported(result: Selection, is_interrupted: bool = False) -> Selection:
    """Return the result, after raising or warning about any failed or unfinished classes."""
    if is_traced(result.certificates.status, result.index):
        return result
    if is_interrupted or (np.asarray(result.certificates.status) == Status.NOT_RUN).any():
        raise Interrupted(result)
    failures = result.failures
    report = printable(" ".join(f"{name}: {cause}" for name, cause in list(failures.items())[:3]))
    if int(result.certificate.status) != Status.OK:
        raise ValueError(f"No candidate could be certified. {report}")
    if report:
        count = f"{len(failures)} of {len(result.names)}"
        warn(f"{count} candidates failed, and lose. {report}", RuntimeWarning)
    return result


def _guard(
    problem: Problem, outcome: Outcome, position: int, params: PyTree, *, rescores: bool
) -> tuple[Guard | None, str | None]:
    """Return a guard against later changes to the model, or the reason it cannot be certified."""
    member, error = outcome.classes[position], outcome.errors[position]
    if error is not None:
        return None, printable(error)
    task, is_sampled = problem.task_for(member), outcome.posterior is not None
    if params is None and (is_sampled or is_ours(type(member))):
        return None, "It has no fitted model."
    try:
        guard = freeze(member, params, task.certify, task.loss, row_by_row=is_sampled)
        # scikit-learn's own copies share nothing.
        shares_nothing = all(
            isinstance(each.member, Learner) and hasattr(each.params, "__sklearn_clone__")
            for each in single_guards([guard], WitnessGuard)
        )
        if rescores and not shares_nothing:
            _refuse_overwritten(
                problem, member, params, entry(outcome.certificates, jnp.array(position))
            )
    except Exception as fault:
        if is_sampled:  # The posterior has already given weight to this class.
            raise
        return None, error_text(fault)
    return guard, None


def _refuse_overwritten(
    problem: Problem, member: ModelClass, params: PyTree, certificate: Certificate
) -> None:
    """Raise if a plain Python model does worse on the certifying rows than it did when scored."""
    (x, y), loss = problem.task_for(member).certify, problem.task.loss
    reading = Reading.of(problem._measure, loss)
    values, _ = read_outputs(reading, loss, outputs_of(member, params, x), y)
    rows = problem._certify
    values, rows = take_rows(values, rows.counted), rows.take(rows.counted)
    if problem._measure is None:
        risk = np.mean(np.asarray(unit_losses(values, rows.groups, *loss.range), float))
    else:
        risk = problem._measure.certify(observed(problem, rows, values), delta=0.5, q=1.0).empirical
    span = certificate.high - certificate.low
    slack = 1e-4 * (span if np.isfinite(span) else certificate.empirical)
    if certificate.status == Status.OK and risk > certificate.empirical + slack:
        raise ValueError(
            "Its model changed after it was scored, as it does if classes share an object that "
            "`fit` writes to. Let each `fit` make a model of its own."
        )
