"""Selection over a family that has no last class."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from boundjax import priors
from boundjax._core.family import Family
from boundjax._core.protocols import declared
from boundjax._pytree import is_traced
from boundjax._requirements import enforce, whole
from boundjax._selection.holdout import Holdout
from boundjax._selection.method import Method, Outcome
from boundjax._selection.select import as_model_class, conclude, pose, refuse_unusable
from boundjax._selection.selection import Selection
from boundjax._selection.srm import SRM
from boundjax.bounds import Certificate, Status, holdout_certificate

_CLASSES_AT_ONCE = 8


def select_countable(
    classes: Iterable[Any] | Callable[[int], Any],
    data: Any,
    prior: priors.Prior = priors.telescoping,
    *,
    method: Method = SRM(),  # noqa: B008
    max_classes: int = 256,
    loss: Any = None,
    key: jax.Array | None = None,
    **options: Any,
) -> Selection:
    """Choose from an unending family, stopping once a penalty alone exceeds the best bound.

    If the penalties grow along the family, no later class could have won. The certificates hold
    wherever the search stops. Under `Holdout` the penalty grows only through q, which is so slow
    that the search usually ends at `max_classes`. Not under `jit`.

    Args:
        classes: An iterator of model classes, simplest first, or a function from 0, 1, … to them.
        data: As for `select`. The first classes settle the loss and the reserved rows.
        prior: `bj.priors.telescoping` or `bj.priors.inverse_square`.
        method: `SRM()` or `Holdout()`.
        max_classes: Where to give up, with a warning.
        loss: As for `select`.
        key: As for `select`.
        **options: The other keywords of `select`.

    >>> import boundjax as bj
    >>> x = np.linspace(0, 1, 2000)
    >>> bj.select_countable(bj.Intervals, (x, np.sin(12 * x) > 0)).name
    'Intervals(k=2)'
    """
    enforce([whole("max_classes", max_classes)])
    if not isinstance(prior, priors.Prior):
        raise TypeError("prior must have no end: use bj.priors.telescoping or inverse_square.")
    if not isinstance(method, Holdout | SRM) or is_traced(data, key):
        raise TypeError("select_countable takes bj.SRM() or bj.Holdout(), and runs outside jit.")
    source = map(classes, itertools.count()) if callable(classes) else iter(classes)
    source = map(as_model_class, itertools.islice(source, max_classes))
    block = list(itertools.islice(source, _CLASSES_AT_ONCE))
    problem = pose(
        block, data, prior.weight(np.arange(len(block))), method, loss=loss, key=key, **options
    )

    members: list[Any] = []
    outcomes: list[Outcome] = []
    floors: list[jax.Array] = []
    while block:
        family = Family(block)
        for name, member in zip(family.names, family, strict=True):
            enforce(declared(member, "requirements", default=()), name)
            if declared(member, "reserve") and problem.task.fit is None:
                raise ValueError(
                    f"{name} must be shaped on reserved rows, but the first classes asked for "
                    "none. Pass method=bj.SRM(reserve=0.1)."
                )
        refuse_unusable(family, method, problem.task.loss)
        weights = prior.weight(len(members) + np.arange(len(block)))
        outcomes.append(method.run(dataclasses.replace(problem, family=family, weights=weights)))
        members += block
        so_far = _joined(outcomes, len(members))
        floors.append(_floors(method, outcomes[-1].certificates))
        status, bounds = so_far.certificates.status, so_far.certificates.bound
        hopeless = (status == Status.OK) & (np.concatenate(floors) >= np.minimum.accumulate(bounds))
        hopeless[0] = False
        if hopeless.any() or (status == Status.NOT_RUN).any():
            members = members[: hopeless.argmax() + 1] if hopeless.any() else members
            break
        block = list(itertools.islice(source, _CLASSES_AT_ONCE))
    else:
        if len(members) == max_classes:
            message = f"Stopped at max_classes={max_classes}; a later class might still do better."
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    weights = prior.weight(np.arange(len(members)))
    problem = dataclasses.replace(problem, family=Family(members), weights=weights)
    return conclude(problem, method, _joined(outcomes, len(members)))


def _joined(outcomes: list[Outcome], count: int) -> Outcome:
    def chained(name: str) -> tuple[Any, ...]:
        return sum((getattr(outcome, name) for outcome in outcomes), ())[:count]

    assumptions = [text for outcome in outcomes for text in outcome.certificates.assumptions]
    arrays = [
        (dataclasses.replace(outcome.certificates, assumptions=()), outcome.criterion)
        for outcome in outcomes
    ]
    certificates, criterion = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *arrays)
    return Outcome(
        chained("classes"),
        chained("fits"),
        certificates.assuming(*assumptions),
        criterion,
        chained("errors"),
    )


def _floors(method: Holdout | SRM, certificates: Certificate) -> jax.Array:
    """For each class, the bound that a model with no loss would get: its penalty alone."""
    if isinstance(method, SRM):
        return dataclasses.replace(certificates, empirical=certificates.low).recompute()
    inequality = certificates.theorem.removeprefix("V3 ").replace("V1", "hoeffding")
    low, high, delta = certificates.low[0], certificates.high[0], certificates.delta[0]
    perfect = np.full(int(certificates.n[0]), low)

    def floor(q: jax.Array) -> jax.Array:
        return holdout_certificate(
            perfect, delta=delta, q=q, low=low, high=high, inequality=inequality
        ).bound

    return jax.vmap(floor)(certificates.inputs["q"])
