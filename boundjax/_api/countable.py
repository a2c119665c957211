"""Selection over a family that has no last class."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import cast

import jax
import numpy as np

from boundjax import priors
from boundjax._api.assembly import assemble
from boundjax._api.select import build_problem, refuse_unusable
from boundjax._classes.learner import as_model_class
from boundjax._contracts.capabilities import requirements_of, reserve_of
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import Member, ModelClass
from boundjax._data.estimators import earlier_fits
from boundjax._data.rows import Rows
from boundjax._data.split import Split
from boundjax._methods.choice import SCALED_RULE, scaled_criterion
from boundjax._methods.gibbs import Gibbs
from boundjax._methods.holdout import Holdout
from boundjax._methods.method import Method, Outcome
from boundjax._methods.progressive import Progressive
from boundjax._methods.srm import SRM
from boundjax._numerics.messages import warn
from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced
from boundjax._numerics.requirements import enforce, whole
from boundjax._results.selection import Selection
from boundjax.bounds import Status, penalty_alone
from boundjax.losses import Loss

_CLASSES_AT_ONCE = 8


def select_countable(
    classes: Iterable[Member] | Callable[[int], Member],
    data: RawInput,
    prior: priors.Prior = priors.telescoping,
    *,
    method: Method = SRM(),  # noqa: B008
    max_classes: int = 256,
    loss: Loss | None = None,
    key: jax.Array | None = None,
    **options: RawInput,
) -> Selection:
    """Choose from an infinite sequence of ever more complex model classes.

    The search stops at the first class whose penalty alone exceeds the best bound so far. If the
    penalties grow along the sequence, no later class could have won. The certificates hold wherever
    the search stops.

    Under `Holdout` the penalty grows only through the prior weight, which is so slow that the
    search usually ends at `max_classes`. This function cannot run under `jit`.

    Args:
        classes: An iterator of model classes, simplest first, or a function from 0, 1, … to them.
        data: As for `select`. The first classes determine the default loss and how many rows are
            reserved.
        prior: `bj.priors.telescoping` or `bj.priors.inverse_square`.
        method: `SRM()`, which is class-wide here, `Holdout()`, or a method of your own that
            returns no posterior.
        max_classes: The number of classes after which the search stops, with a warning.
        loss: As for `select`.
        key: As for `select`.
        **options: The other keywords of `select`.

    Returns:
        A `Selection` over the classes that the search reached.

    >>> x = np.linspace(0, 1, 2000)
    >>> bj.select_countable(bj.Intervals, (x, np.sin(12 * x) > 0)).name
    'Intervals(k=2)'
    """
    enforce([whole("max_classes", max_classes)])
    if not isinstance(prior, priors.Prior):
        raise TypeError("prior must have no end: use bj.priors.telescoping or inverse_square.")
    has_folds = isinstance(method, Holdout) and method.folds is not None
    if isinstance(method, Gibbs | Progressive) or has_folds or is_traced(data, key):
        raise TypeError(
            "select_countable runs outside jit, and takes a method that certifies each class by "
            "itself, such as bj.SRM(), or bj.Holdout() with no folds."
        )
    if isinstance(method, SRM) and method.inequality in ("auto", "local"):
        message = "A local penalty need not grow, so it cannot end the search. Use bj.select."
        enforce([(method.inequality == "auto", message)])
        method = dataclasses.replace(method, inequality="sharp")
    if options.get("measure") is not None or options.get("weights") is not None:
        raise ValueError(
            "select_countable cannot tell when to stop under a measure or weights. Pass a finite "
            "family to bj.select."
        )
    given = map(classes, itertools.count()) if callable(classes) else iter(classes)
    source = map(as_model_class, itertools.islice(given, max_classes))
    block = list(itertools.islice(source, _CLASSES_AT_ONCE))
    problem = build_problem(
        block, data, prior.weight(np.arange(len(block))), method, loss=loss, key=key, **options
    )

    if problem.task.fit is not None and problem._fit.groups is None:
        # Copies would call for folds, which would move q among the classes of each block.
        task = dataclasses.replace(problem.task, fit=Rows(problem._fit, together=None))
        problem = dataclasses.replace(problem, task=task)

    members: list[ModelClass] = []
    outcomes: list[Outcome] = []
    floors: list[jax.Array] = []
    while block:
        family = Family(block)
        for name, member in zip(family.names, family, strict=True):
            enforce(requirements_of(member), name)
            if reserve_of(member) and problem.task.fit is None:
                raise ValueError(
                    f"{name} must be shaped on reserved rows, but the first classes asked for "
                    "none. Pass method=bj.SRM(reserve=0.1)."
                )
        refuse_unusable(family, method, problem.task.loss)
        weights = prior.weight(len(members) + np.arange(len(block)))
        outcomes.append(method.run(dataclasses.replace(problem, family=family, weights=weights)))
        members += block
        so_far = _joined(outcomes, prior, len(members))
        floors.append(penalty_alone(outcomes[-1].certificates))
        each = so_far.certificates
        status, values, least = np.asarray([each.status, each.bound, np.concatenate(floors)])
        if so_far.rule == SCALED_RULE:
            values, least = np.asarray(
                [so_far.criterion, so_far.criterion - each.empirical + each.low]
            )
        hopeless = (status == Status.OK) & (least >= np.minimum.accumulate(values))
        hopeless[0] = False
        if hopeless.any() or (status == Status.NOT_RUN).any():
            members = members[: hopeless.argmax() + 1] if hopeless.any() else members
            break
        block = list(itertools.islice(source, _CLASSES_AT_ONCE))
    else:
        if len(members) == max_classes:
            message = f"Stopped at max_classes={max_classes}; a later class might still do better."
            warn(message, RuntimeWarning)

    weights = prior.weight(np.arange(len(members)))
    family = Family(members)
    # The first block's classes were looked at when the problem was built.
    later = dict(list(zip(family.names, family, strict=True))[_CLASSES_AT_ONCE:])
    assumptions = problem.assumptions + earlier_fits(later, is_own_split=isinstance(data, Split))
    problem = dataclasses.replace(problem, family=family, weights=weights, assumptions=assumptions)
    return assemble(problem, method, _joined(outcomes, prior, len(members)))


def _joined(outcomes: list[Outcome], prior: priors.Prior, count: int) -> Outcome:
    def chained(name: str) -> tuple[PyTree, ...]:
        return sum((getattr(outcome, name) for outcome in outcomes), ())[:count]

    assumptions = [text for outcome in outcomes for text in outcome.certificates.assumptions]
    arrays = [
        (dataclasses.replace(outcome.certificates, assumptions=()), outcome.criterion)
        for outcome in outcomes
    ]
    certificates, criterion = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *arrays)
    if (rule := outcomes[0].rule) == SCALED_RULE:  # Its scale comes from the best class of all.
        losses = np.concatenate([cast(Array, outcome._losses) for outcome in outcomes])[:count]
        criterion = scaled_criterion(certificates, losses, prior.weights(count))
    return Outcome(
        chained("classes"),
        chained("fits"),
        certificates.assuming(*assumptions),
        criterion,
        chained("errors"),
        rule=rule,
    )
