"""The accounting before any training: each row is read, checked, split and encoded here."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.capabilities import (
    can,
    label_count_of,
    on_host,
    requirements_of,
    reserve_of,
    shaped_on,
    takes_raw_rows,
)
from boundjax._contracts.family import Family, resolve_weights
from boundjax._contracts.outputs import Apply, output_type, outputs_of, scored_labels
from boundjax._contracts.protocols import SMALL_RESERVE, Data, HasParts, ModelClass
from boundjax._data.arrays import as_features
from boundjax._data.copies import Copies, counted_rows, find_copies
from boundjax._data.estimators import seed_from
from boundjax._data.extras import Extras, Scoring, read_extras
from boundjax._data.features import Features, with_preprocessor, with_witness
from boundjax._data.seen import SeenRows
from boundjax._data.split import Rows, Split, random_split, read_pairs
from boundjax._data.suspicions import warn_if_flattened
from boundjax._data.tables import column_names, in_column_order, take_rows
from boundjax._data.targets import (
    classifies,
    encoded,
    lacks_range,
    mostly_in_range,
    refuse_blurred_integers,
    refuse_blurred_values,
    resolve_loss,
    settled_measure,
    with_labels,
)
from boundjax._numerics.keys import library_key
from boundjax._numerics.labels import UNKNOWN
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import Array, Flag, PyTree, RawInput, Scalar, is_traced, pytree
from boundjax._numerics.requirements import enforce, probability, safe_width
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.status import Status, first_fault
from boundjax.losses import Loss
from boundjax.measures import Measure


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
    # Only built-in methods allow for these, and no other is given a problem that has them.
    _measure: Measure | None = None
    _max_weight: Scalar | None = None
    _fit_extras: Extras = Extras()  # noqa: RUF009
    _extras: Extras = Extras()  # noqa: RUF009
    # Problems that are padded as if they had so many rows on each side share their programs.
    _padded_as: tuple[int, int] = (0, 0)
    _copies: Copies | None = None
    # The `fit` rows that no fold may part: a group's, or the copies of one row.
    _together: Array | None = None
    _seen: SeenRows = SeenRows()  # noqa: RUF009
    _chose_range: bool = False

    @property
    def _counted(self) -> np.ndarray | None:
        """The positions of the certifying rows that are no copies, or `None` if none is one."""
        return counted_rows(self._copies)

    def task_for(self, member: ModelClass) -> Task:
        """The task, with its rows in the form that this class takes."""
        task = self.raw if takes_raw_rows(member) else self.task
        if task.fit is None or self._together is None or not can(member, HasParts):
            return task
        return dataclasses.replace(task, fit=Grouped.of(task.fit, self._together))


class Grouped(tuple[jax.Array, jax.Array]):
    """A pair `(x, y)` whose rows come in `groups`, for a class that makes folds of its own."""

    groups: Array

    @classmethod
    def of(cls, data: Data, groups: Array) -> "Grouped":
        grouped = cls(data)
        grouped.groups = groups
        return grouped


class Sample(NamedTuple):
    """The checked rows of a call that certifies one given model, and so splits nothing."""

    data: Data
    loss: Loss
    status: jax.Array


def prepare(
    family: Family,
    data: RawInput,
    prior: RawInput = None,
    *,
    fit_share: Callable[[float], float],
    trains_on_fit: bool = False,
    certifies: bool = True,
    loss: Loss | None = None,
    delta: Scalar = 0.05,
    labels: RawInput = None,
    preprocess: RawInput = None,
    key: jax.Array | None = None,
    progress: bool = True,
    scoring: Scoring = Scoring(),  # noqa: B008
    repeats: str = "auto",
) -> Problem:
    """Check the arguments, and split and encode the rows.

    `fit_share` maps the share of rows that the classes ask to have reserved to the share that the
    method puts in `fit`. If `trains_on_fit`, the labels too are read from those rows if possible.
    """
    weights, weights_valid = resolve_weights(prior, family.names)
    loss = _checked_loss(loss, family, delta)
    needs = _what_needs_rows(family, loss, preprocess)
    wants_floats = not all(map(takes_raw_rows, family))
    keeps_container = preprocess is not None or any(map(takes_raw_rows, family))
    split_key = library_key(key, "split")
    if preprocess is not None and is_traced(data, split_key):
        raise TypeError("preprocess cannot run under jit. Call this outside jit.")
    if scoring.groups is not None and is_traced(scoring.groups, split_key):
        raise TypeError("A split by group cannot run under jit or vmap. Call this outside them.")

    pairs = read_pairs(data)
    features = Features.of(pairs[0][0]) if keeps_container else Features(column_names(pairs[0][0]))
    pairs = [(in_column_order(x, features.columns), y) for x, y in pairs]
    # Floats are made before the shuffle, so that an error names a row as the user counts it.
    floats_now = wants_floats and preprocess is None
    sides = [Rows(x, _floats(x) if floats_now else None, y) for x, y in pairs]
    extras, extras_valid = read_extras(scoring, [x for x, _ in pairs], [len(y) for _, y in pairs])
    share = 0 if isinstance(data, Split) else fit_share(max(needs.values(), default=0.0))
    indices = None
    if share:
        indices = random_split(len(sides[0].y), share, split_key, extras[0].groups)
        extras = [extras[0].take(index) for index in indices]
        sides = [_taken(sides[0], index, keeps_container) for index in indices]
    if needs and len(sides) == 1:
        raise ValueError(
            f"No rows are reserved, but {printable(next(iter(needs)))} must be fitted on rows that "
            "the certificate does not count. Leave reserve=None, set it above 0, or fill Split.fit."
        )
    if trains_on_fit and len(sides) == 1:
        raise ValueError("Split.fit is None, but this method trains on it. Give it some rows.")

    copies, seen, together = None, SeenRows(), extras[0].groups if len(sides) > 1 else None
    if certifies:
        copies = find_copies(pairs, repeats, indices, [e.groups for e in extras], scoring.measure)
        seen = SeenRows([x for x, _ in pairs], copies is not None, repeats)
    if copies is not None and copies.is_seen_in_fit:
        together = copies.fit

    if keeps_container:
        features, sides = _preprocessed(features, preprocess, sides, wants_floats, key)
    floats = [side.floats for side in sides if side.floats is not None]
    if floats:
        features = dataclasses.replace(features, row_shape=floats[0].shape[1:])
        features.checked(floats[-1])
    features = dataclasses.replace(features, in_64_bits=float_dtype() == np.float64)

    counts = (
        _label_counts(family, floats[-1]) if floats and classifies(loss, family, labels) else set()
    )
    # A measure must know every label, and not only those that the model can learn.
    prefer_fit = trains_on_fit and (scoring.measure is None or scoring.measure.reads == "losses")
    chose_range = lacks_range(loss)
    loss, targets, status = _encoded(sides, loss, labels, family, counts, prefer_fit=prefer_fit)
    measure, labels_valid = settled_measure(scoring.measure, loss, targets[-1])
    for _, y in pairs:
        refuse_blurred_integers(loss, y, lambda: _all_give_integers(family, floats, loss))
        refuse_blurred_values(loss, y)

    def as_task(xs: Sequence[RawInput]) -> Task:
        *fit, certify = zip(xs, map(jax.device_put, targets), strict=True)
        return Task(fit[0] if fit else None, certify, loss, delta, library_key(key, "classes"))

    raw = as_task([side.x for side in sides])
    task = as_task([jax.device_put(x) for x in floats]) if floats else raw
    status = first_fault(
        (weights_valid, Status.BAD_PRIOR),
        (status == Status.OK, status),
        (extras_valid, Status.BAD_DATA),
        (labels_valid, Status.BAD_LABELS),
    )
    return Problem(
        family,
        weights,
        task,
        raw,
        features,
        status,
        key,
        progress,
        certifying_rows=sides[-1].index,
        _measure=measure,
        _max_weight=scoring.max_weight,
        _fit_extras=extras[0] if len(extras) > 1 else Extras(),
        _extras=extras[-1],
        _copies=copies,
        _together=together,
        _seen=seen,
        _chose_range=chose_range,
    )


def read_sample(
    data: RawInput,
    apply: Apply,
    params: PyTree,
    family: Family,
    *,
    loss: Loss | None,
    labels: RawInput,
    delta: Scalar,
    read_x: Callable[[RawInput], Array] = as_features,
) -> Sample:
    """Check and encode the rows for one model, whose outputs tell how many labels there are."""
    loss = _checked_loss(loss, family, delta)
    given, y = read_pairs(data)[-1]
    x = read_x(given)
    outputs = output_type(apply, params, x)
    counts = set()
    if classifies(loss, family, labels):
        counts = {scored_labels(outputs)} if loss.predicts == "labels" else set()
        labels = scored_labels(outputs) if labels is None and loss.labels is None else labels
    # No rows are reserved here to take a range from, so a loss without one raises now.
    enforce([safe_width(*loss.range)])
    loss, (targets,), status = _encoded([Rows(given, x, y)], loss, labels, family, counts)
    refuse_blurred_integers(loss, y, lambda: outputs.dtype.kind in "iu")
    refuse_blurred_values(loss, y)
    return Sample(cast(Data, (x, targets)), loss, status)


def _checked_loss(loss: Loss | None, family: Family, delta: Scalar) -> Loss:
    enforce([probability("delta", delta, 0.05)])
    loss = resolve_loss(loss, family)
    enforce(loss.requirements(), type(loss).__name__)
    for name, member in zip(family.names, family, strict=True):
        enforce(requirements_of(member), name)
    return loss


def _what_needs_rows(family: Family, loss: Loss, preprocess: object) -> dict[str, float]:
    needs = dict(zip(family.names, map(reserve_of, family), strict=True))
    if lacks_range(loss):
        needs[f"the range of {type(loss).__name__}(low, high)"] = SMALL_RESERVE
    if preprocess is not None:
        needs["preprocess"] = SMALL_RESERVE
    return {what: share for what, share in needs.items() if share}


def _floats(x: RawInput) -> Array:
    floats = as_features(x)
    warn_if_flattened(x, floats)
    return floats


def _taken(rows: Rows, index: Array, keeps_container: bool) -> Rows:
    floats = None if rows.floats is None else take_rows(rows.floats, index)
    return Rows(take_rows(rows.x, index) if keeps_container else floats, floats, rows.y, index)


def _preprocessed(
    features: Features,
    preprocess: RawInput,
    sides: list[Rows],
    wants_floats: bool,
    key: jax.Array | None,
) -> tuple[Features, list[Rows]]:
    """Both sides in one container, and through a preprocessor that has seen only the `fit` side."""
    if preprocess is None:
        return features, [dataclasses.replace(s, x=features.transformed(s.x)) for s in sides]
    fit, certify = sides
    seed = seed_from(library_key(key, "preprocess"))
    features, made = with_preprocessor(features, preprocess, fit.x, fit.known_targets, seed)
    tables = [made, features.transformed(certify.x)]
    return with_witness(features, certify.x, tables[1]), [
        dataclasses.replace(side, x=table, floats=_floats(table) if wants_floats else None)
        for side, table in zip(sides, tables, strict=True)
    ]


def _encoded(
    sides: Sequence[Rows],
    loss: Loss,
    labels: RawInput,
    family: Family,
    counts: set[int],
    *,
    prefer_fit: bool = False,
) -> tuple[Loss, list[Array], jax.Array]:
    """The loss with its labels or range, each side's targets, and the status of traced values."""
    if classifies(loss, family, labels):
        loss = with_labels(loss, labels, _label_sources(sides, prefer_fit), counts)
    in_range = enforce(mostly_in_range(loss, side.y) for side in sides)
    if lacks_range(loss):
        loss = loss.with_ends_of(take_rows(encoded(loss, sides[0].y), sides[0].index))
    targets = [take_rows(encoded(loss, side.y), side.index) for side in sides]
    labels_valid: Flag = True
    if loss.labels is not None and len(sides) > 1:
        message = "y holds a label that is not in labels=, among the fit rows. List every label."
        labels_valid = enforce([(targets[0] != UNKNOWN, message)])
    enforce([safe_width(*loss.range)])
    traced = [a for side in sides for a in (side.floats, side.y) if is_traced(a)]
    status = first_fault(
        (
            enforce((jnp.isfinite(cast(jax.Array, values)), "") for values in traced),
            Status.BAD_DATA,
        ),
        (labels_valid, Status.BAD_LABELS),
        (enforce(loss.requirements()) & in_range, Status.BAD_RANGE),
    )
    return loss, targets, status


def _label_sources(sides: Sequence[Rows], prefer_fit: bool) -> list[Array]:
    """The targets that the set of labels may be read from, with the preferred ones first."""
    *others, certify = (side.known_targets for side in sides)
    if not others or is_traced(certify):
        return [certify]
    if is_traced(fit := others[0]):
        return [fit]
    if (fit.dtype.kind in "biuf") != (certify.dtype.kind in "biuf"):
        raise TypeError("One side of the Split has text labels, the other numbers. Use one type.")
    everything = np.concatenate([fit, certify])
    return [fit, everything] if prefer_fit else [everything, fit]


def _label_counts(family: Family, x: PyTree) -> set[int]:
    counts = set()
    for member in family:
        # A class that throws here throws again when it is run, and is reported then.
        with contextlib.suppress(Exception):
            counts.add(label_count_of(member, x))
    return {count for count in counts if count is not None}


def _all_give_integers(family: Family, floats: Sequence[Array], loss: Loss) -> bool:
    """Whether every class's outputs are integers, which it takes no training to find out."""
    if any(map(on_host, family)):
        return False

    def outputs(x: jax.Array, key: jax.Array) -> list[jax.Array]:
        data = x, jnp.zeros(len(x), int)
        members = [shaped_on(member, data, loss, key) for member in family]
        return [outputs_of(m, m.fit(data, loss=loss, key=key), x) for m in members]

    shapes = jax.eval_shape(outputs, floats[-1], jax.random.key(0))
    return all(shape.dtype.kind in "iu" for shape in shapes)
