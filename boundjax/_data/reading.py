"""The accounting before any training: each row is read, checked, split and encoded here."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.capabilities import (
    label_count_of,
    on_host,
    requirements_of,
    reserve_of,
    shaped_on,
    takes_raw_rows,
)
from boundjax._contracts.family import Family
from boundjax._contracts.outputs import Apply, output_type, outputs_of, scored_labels
from boundjax._contracts.protocols import SMALL_RESERVE, Data
from boundjax._data.arrays import as_features
from boundjax._data.copies import with_copies
from boundjax._data.estimators import seed_from
from boundjax._data.extras import Scoring, read_extras
from boundjax._data.features import Features, with_preprocessor, with_witness
from boundjax._data.rows import Rows
from boundjax._data.seen import SeenRows
from boundjax._data.split import Split, forward_splits, random_split, read_pairs
from boundjax._data.suspicions import warn_if_flattened
from boundjax._data.tables import column_names, take_rows
from boundjax._data.targets import (
    classifies,
    encoded,
    for_targets,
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
from boundjax._numerics.pytrees import (
    Array,
    Flag,
    PyTree,
    RawInput,
    Scalar,
    array_module,
    is_traced,
)
from boundjax._numerics.requirements import enforce, probability, safe_width
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.status import Status, first_fault, joined
from boundjax._numerics.trees import is_tree, length_of
from boundjax.losses import Loss
from boundjax.measures import Measure


class Sample(NamedTuple):
    """The checked rows of a call that certifies one given model, and so splits nothing."""

    data: Data
    loss: Loss
    status: jax.Array


class Prepared(NamedTuple):
    """The rows of a selection, and what was settled in reading them.

    Attributes:
        sides: The `fit` rows, if there are any, and the certifying rows.
        features: How new rows are to be read.
        loss: The loss, with its labels or its range.
        measure: The measure, with its loss.
        status: Non-zero if a traced argument is bad.
        seen: Fingerprints of the rows.
    """

    sides: list[Rows]
    features: Features
    loss: Loss
    measure: Measure | None
    status: jax.Array
    seen: SeenRows


def read_rows(
    family: Family,
    data: RawInput,
    loss: Loss,
    *,
    fit_share: Callable[[float], float],
    trains_on_fit: bool = False,
    classes_reserve: bool = True,
    certifies: bool = True,
    is_our_split: bool = False,
    labels: RawInput = None,
    preprocess: RawInput = None,
    key: jax.Array | None = None,
    scoring: Scoring = Scoring(),  # noqa: B008
    repeats: str = "auto",
) -> Prepared:
    """Check, split, preprocess and encode the rows. This is the only place that reads them.

    `fit_share` maps the share of rows that the classes ask to have reserved to the share that the
    method puts in `fit`. If `trains_on_fit`, the labels too are read from those rows if possible.
    """
    needs = _what_needs_rows(family if classes_reserve else Family([]), loss, preprocess)
    wants_floats = not all(map(takes_raw_rows, family))
    keeps_tables = preprocess is not None or any(map(takes_raw_rows, family))
    split_key = library_key(key, "split")
    if preprocess is not None and is_traced(data, split_key):
        raise TypeError("preprocess cannot run under jit. Call this outside jit.")
    if scoring.groups is not None and is_traced(scoring.groups, split_key):
        raise TypeError("A split by group cannot run under jit or vmap. Call this outside them.")

    pairs = read_pairs(data)
    x = pairs[0][0]
    features = Features.of(x) if keeps_tables else Features(column_names(x), has_parts=is_tree(x))
    pairs = [(features.in_order(x), y) for x, y in pairs]
    xs, ys = zip(*pairs, strict=True)
    loss = for_targets(loss, ys, family, labels)
    # Floats are made before the shuffle, so that an error names a row as the user counts it.
    floats = [_floats(x) if wants_floats and preprocess is None else None for x in xs]
    extras, extras_valid = read_extras(scoring, xs, [*map(len, ys)])
    # Text cannot be split by traced positions, so the targets join the rows once they are encoded.
    sides = [
        Rows((own, None), table=x if keeps_tables else None, together=more.groups, **more._asdict())
        for x, own, more in zip(xs, floats, extras, strict=True)
    ]
    if share := not isinstance(data, Split) and fit_share(max(needs.values(), default=0.0)):
        if sides[0].times is None:
            split = random_split(len(ys[0]), share, split_key, sides[0].groups)
        else:
            (split,) = forward_splits(sides[0].times, share)
        sides = [*map(sides[0].take, split)]
        ys *= 2
    _require_fit_rows(len(sides) > 1, needs, trains_on_fit)
    seen = SeenRows()
    if certifies:
        sides = with_copies(sides, pairs, repeats, scoring.measure, is_our_split)
        seen = SeenRows(xs, sides[-1].originals is not None, repeats)
    if keeps_tables:
        features, sides = _preprocessed(features, preprocess, sides, ys[0], wants_floats, key)
    if wants_floats:
        features = features.with_form_of(sides[0].x)
        sides[-1] = sides[-1].replace(features.checked(sides[-1].x))
    features = dataclasses.replace(features, in_64_bits=float_dtype() == np.float64)

    x = sides[-1].x
    counts = (
        _label_counts(family, x) if wants_floats and classifies(loss, family, labels) else set()
    )
    # A measure must know every label, and not only those that the model can learn.
    prefer_fit = trains_on_fit and (scoring.measure is None or scoring.measure.reads == "losses")
    loss, targets, status = _encoded(sides, ys, loss, labels, family, counts, prefer_fit=prefer_fit)
    measure, labels_valid = settled_measure(scoring.measure, loss, targets[-1])
    for _, y in pairs:
        refuse_blurred_integers(loss, y, lambda: _all_give_integers(family, x, loss))
        refuse_blurred_values(loss, y)
    sides = [
        side.replace(jax.device_put(side.x) if wants_floats else side.table, jax.device_put(y))
        for side, y in zip(sides, targets, strict=True)
    ]
    checks = first_fault((extras_valid, Status.BAD_DATA), (labels_valid, Status.BAD_LABELS))
    return Prepared(sides, features, loss, measure, joined(status, checks), seen)


def _require_fit_rows(has_any: bool, needs: dict[str, float], trains_on_fit: bool) -> None:
    if needs and not has_any:
        raise ValueError(
            f"No rows are reserved, but {printable(next(iter(needs)))} must be fitted on rows that "
            "the certificate does not count. Leave reserve=None, set it above 0, or fill Split.fit."
        )
    if trains_on_fit and not has_any:
        raise ValueError("Split.fit is None, but this method trains on it. Give it some rows.")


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
    given, y = read_pairs(data)[-1]
    loss = for_targets(checked_loss(loss, family, delta, data), [y], family, labels)
    x = read_x(given)
    outputs = output_type(apply, params, x)
    counts = set()
    if classifies(loss, family, labels):
        counts = {scored_labels(outputs)} if loss.predicts == "labels" else set()
        labels = scored_labels(outputs) if labels is None and loss.labels is None else labels
    # No rows are reserved here to take a range from, so a loss without one raises now.
    enforce([safe_width(*loss.range)])
    loss, (targets,), status = _encoded([Rows((x, None))], [y], loss, labels, family, counts)
    refuse_blurred_integers(loss, y, lambda: outputs.dtype.kind in "iu")
    refuse_blurred_values(loss, y)
    return Sample(cast(Data, (x, targets)), loss, status)


def with_counted(sample: Sample, data: RawInput, repeats: str) -> Rows:
    """A sample's rows, marked with any copies in the `data` that they were read from."""
    pairs = read_pairs(data)
    sides = [Rows((None, None))] * (len(pairs) - 1) + [Rows(sample.data)]
    return with_copies(sides, pairs, repeats)[-1]


def checked_loss(loss: Loss | None, family: Family, delta: Scalar, data: RawInput) -> Loss:
    """The loss to certify, once the arguments that are no rows have been checked."""
    enforce([probability("delta", delta, 0.05)])
    if not isinstance(loss, Loss):
        loss = resolve_loss(loss, family, read_pairs(data)[-1][1])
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


def _preprocessed(
    features: Features,
    preprocess: RawInput,
    sides: list[Rows],
    y: Array,
    wants_floats: bool,
    key: jax.Array | None,
) -> tuple[Features, list[Rows]]:
    """Both sides in one container, and through a preprocessor that has seen only the `fit` side."""
    if preprocess is None:
        return features, [side.replace(table=features.transformed(side.table)) for side in sides]
    fit, certify = sides
    seed = seed_from(library_key(key, "preprocess"))
    features, made = with_preprocessor(features, preprocess, fit.table, _known(y, fit), seed)
    tables = [made, features.transformed(certify.table)]
    return with_witness(features, certify.table, tables[1]), [
        side.replace(_floats(table) if wants_floats else None, table=table)
        for side, table in zip(sides, tables, strict=True)
    ]


def _known(y: Array, side: Rows) -> Array:
    """A side's targets, or all of y if the side's positions are traced and so hide them."""
    return y if is_traced(side.positions) else take_rows(y, side.positions)


def _encoded(
    sides: Sequence[Rows],
    ys: Sequence[Array],
    loss: Loss,
    labels: RawInput,
    family: Family,
    counts: set[int],
    *,
    prefer_fit: bool = False,
) -> tuple[Loss, list[Array], jax.Array]:
    """The loss with its labels or range, each side's targets, and the status of traced values.

    `ys` holds, for each side, the targets of all the rows that it was taken from.
    """
    if classifies(loss, family, labels):
        loss = with_labels(
            loss, labels, _label_sources([*map(_known, ys, sides)], prefer_fit), counts
        )
    in_range = enforce(mostly_in_range(loss, y) for y in ys)
    if lacks_range(loss):
        seen = take_rows(encoded(loss, ys[0]), sides[0].positions)
        loss = loss.with_ends_of(_with_drift(seen, sides[0].times))
    targets = [take_rows(encoded(loss, y), s.positions) for y, s in zip(ys, sides, strict=True)]
    labels_valid: Flag = True
    if loss.labels is not None and len(sides) > 1:
        message = "y holds a label that is not in labels=, among the fit rows. List every label."
        labels_valid = enforce([(targets[0] != UNKNOWN, message)])
    enforce([safe_width(*loss.range)])
    traced = [*filter(is_traced, jax.tree.leaves(([side.x for side in sides], ys)))]
    status = first_fault(
        (
            enforce((jnp.isfinite(cast(jax.Array, values)), "") for values in traced),
            Status.BAD_DATA,
        ),
        (labels_valid, Status.BAD_LABELS),
        (enforce(loss.requirements()) & in_range, Status.BAD_RANGE),
    )
    return loss, targets, status


def _with_drift(y: Array, times: np.ndarray | None) -> Array:
    """The targets, and those that are to be expected if they move on as they have, or turn back.

    A range that held only the past would clip every forecast of a trend.
    """
    if times is None or len(y) < 2:
        return y
    xp = array_module(y)
    early, late = xp.array_split(take_rows(y, np.argsort(times, kind="stable")), 2)
    drift = late.mean(axis=0) - early.mean(axis=0)
    return xp.concatenate([y + 2 * drift, y - drift])


def _label_sources(sides: Sequence[Array], prefer_fit: bool) -> list[Array]:
    """The targets that the set of labels may be read from, with the preferred ones first."""
    *others, certify = sides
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


def _all_give_integers(family: Family, x: Array, loss: Loss) -> bool:
    """Whether every class's outputs are integers, which it takes no training to find out."""
    if any(map(on_host, family)):
        return False

    def outputs(x: jax.Array, key: jax.Array) -> list[jax.Array]:
        data = x, jnp.zeros(length_of(x), int)
        members = [shaped_on(member, data, loss, key) for member in family]
        return [outputs_of(m, m.fit(data, loss=loss, key=key), x) for m in members]

    shapes = jax.eval_shape(outputs, x, jax.random.key(0))
    return all(shape.dtype.kind in "iu" for shape in shapes)
