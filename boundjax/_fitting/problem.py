"""What a method is given: the classes, and the rows once they are read, split and encoded."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import jax
import numpy as np

from boundjax._contracts.capabilities import can, requirements_of
from boundjax._contracts.family import Family, resolve_weights
from boundjax._contracts.protocols import Data, HasParts, ModelClass
from boundjax._data.extras import Scoring
from boundjax._data.features import Features
from boundjax._data.reading import checked_loss, read_rows
from boundjax._data.rows import Rows, numbered
from boundjax._data.seen import SeenRows
from boundjax._data.targets import lacks_range
from boundjax._numerics.keys import library_key
from boundjax._numerics.pytrees import Array, PyTree, RawInput, Scalar, pytree, stack
from boundjax._numerics.requirements import enforce
from boundjax._numerics.status import Status, first_fault, joined
from boundjax.losses import Loss
from boundjax.measures import Measure

_STRETCHES = 8


@pytree
class Task:
    """What the work on one class may read.

    Attributes:
        fit: The rows that may shape a class or train a model, or `None` if there are none.
        certify: The rows that the certificate counts.
        loss: The loss, with its labels or its range filled in.
        delta: The probability with which the certificates may fail.
        key: The same for every class, so that classes can share their draws.
    """

    fit: Data | None
    certify: Data
    loss: Loss
    delta: Scalar
    key: jax.Array

    def _for_class(self, member: ModelClass) -> "Task":
        fit, certify = (side and _as_told(Rows(side), member) for side in (self.fit, self.certify))
        return dataclasses.replace(self, fit=fit, certify=cast(Data, certify))


def _as_told(rows: Rows, member: ModelClass) -> Data:
    """Only a class that splits its rows again is told which belong together, and when they are."""
    rows, inside = rows.for_class(member), [member]
    while can(inner := getattr(inside[-1], "inner", None), ModelClass):
        inside.append(inner)
    if can(inside[-1], HasParts):
        return rows.bare()
    if not any(getattr(each, "halves_rows", False) for each in inside):
        return Rows(rows, together=None, times=None).bare()
    if rows.times is None:
        return rows.bare()
    # Neighbours in time are alike, so they stay together in a few stretches.
    earlier = np.searchsorted(np.sort(rows.times), rows.times)
    return Rows(rows, together=numbered(earlier * _STRETCHES // len(earlier)), times=None).bare()


Run = tuple[ModelClass, PyTree]
"""A class as shaped, and what the work on it returned."""

Work = Callable[..., PyTree]

Launcher = Callable[
    [Sequence[ModelClass], Task, Work, tuple[PyTree, ...]], Iterator[tuple[int, Run | Exception]]
]
"""Does the work on some classes, and yields each one's position with its run or its error."""


@dataclasses.dataclass(frozen=True)
class Problem:
    """A checked selection problem, as a method receives it.

    Attributes:
        family: The classes, not yet shaped.
        weights: q(θ).
        task: The rows as arrays of floats (as they came, if every class reads tables itself).
        raw: The same rows for classes that read tables themselves.
        features: How new rows are to be read.
        status: Non-zero if a traced argument is bad, which voids every certificate.
        key: The user's own key, which may have made the data. Draw from `task.key`.
        progress: Whether long work may show a progress bar.
        assumptions: What the certificates take on trust, beyond what their theorem does.
        certifying_rows: Their positions in x, or `None` if they are all its rows.
    """

    family: Family
    weights: Array
    task: Task
    raw: Task
    features: Features
    status: jax.Array
    key: jax.Array | None
    progress: bool
    assumptions: tuple[str, ...] = ()
    certifying_rows: Array | None = None
    # A method is given a measure only if it `takes_measures`.
    _measure: Measure | None = None
    _max_weight: Scalar | None = None
    _chose_range: bool = False
    # The times of the certifying rows, in words.
    _period: str | None = None
    _seen: SeenRows = SeenRows()  # noqa: RUF009
    # A search fits its estimators through joblib.
    _launcher: Launcher | None = None

    def task_for(self, member: ModelClass) -> Task:
        """The task, with its rows in the form that this class takes."""
        return self._task._for_class(member)

    @property
    def _task(self) -> Task:
        """The task, with both forms of x in its `Rows`."""
        fit = None if self.task.fit is None else self._fit
        return dataclasses.replace(self.task, fit=fit, certify=self._certify)

    @property
    def _fit(self) -> Rows:
        return Rows(cast(Data, self.task.fit), table=cast(Data, self.raw.fit)[0])

    @property
    def _certify(self) -> Rows:
        return Rows(self.task.certify, table=self.raw.certify[0])

    @property
    def _statuses(self) -> jax.Array:
        """Each class's status from the arguments alone, which can be bad only if traced."""
        valid = (enforce(requirements_of(member)) for member in self.family)
        own = stack(*(first_fault((each, Status.BAD_HYPERPARAMETER)) for each in valid))
        return joined(self.status, own)


def posed(
    family: Family,
    data: RawInput,
    prior: RawInput = None,
    *,
    loss: Loss | None = None,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    progress: bool = True,
    scoring: Scoring = Scoring(),  # noqa: B008
    **reading: RawInput,
) -> Problem:
    """The problem that a call's arguments pose. `reading` holds those of `read_rows`."""
    weights, is_prior = resolve_weights(prior, family.names)
    loss = checked_loss(loss, family, delta, data)
    read = read_rows(family, data, loss, key=key, scoring=scoring, **reading)

    def task(*sides: Data) -> Task:
        fit = sides[0] if len(sides) > 1 else None
        return Task(fit, sides[-1], read.loss, delta, library_key(key, "classes"))

    last = read.sides[-1]
    later = slice(-len(last.y), None) if last.positions is None else last.positions
    return Problem(
        family,
        weights,
        task(*(Rows(side, positions=None) for side in read.sides)),
        task(*((side.x if side.table is None else side.table, side.y) for side in read.sides)),
        read.features,
        joined(first_fault((is_prior, Status.BAD_PRIOR)), read.status),
        key,
        progress,
        certifying_rows=last.positions,
        _measure=read.measure,
        _max_weight=scoring.max_weight,
        _chose_range=lacks_range(loss),
        _period=scoring.times and scoring.times.take(later).period(),
        _seen=read.seen,
    )
