"""The accounting before any training: the checks, the split, the loss, and the weights."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._core.arrays import as_features, column_names, in_column_order, take_rows, unpack_pair
from boundjax._core.family import Family, resolve_weights
from boundjax._core.features import Features, fitted_copy
from boundjax._core.keys import library_key
from boundjax._core.protocols import SMALL_RESERVE, Data, declared, takes_raw_rows
from boundjax._core.split import Split, checked_split, random_split
from boundjax._core.targets import classifies, encoded, resolve_loss, with_labels
from boundjax._labels import UNKNOWN
from boundjax._pytree import Scalar, is_traced, pytree
from boundjax._requirements import enforce, probability, safe_width
from boundjax.bounds import Status
from boundjax.bounds._status import first_fault
from boundjax.losses import Loss, RegressionLoss


@pytree
class Task:
    """What the work on one class may read.

    Attributes:
        fit: The rows that may shape a class or train a model, or `None` if there are none.
        certify: The rows that the certificate counts.
        loss: The loss, with its labels or its range settled.
        delta: The probability with which the certificates may fail.
        key: The same for every class, so that classes can share their draws.
    """

    fit: Any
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
    """

    family: Family
    weights: Any
    task: Task
    raw: Task
    features: Features
    status: Any
    key: jax.Array | None
    progress: bool


def prepare(
    family: Family,
    data: Any,
    prior: Any = None,
    *,
    fit_share: Callable[[float], float],
    trains_on_fit: bool = False,
    loss: Any = None,
    delta: Scalar = 0.05,
    labels: Any = None,
    preprocess: Any = None,
    key: jax.Array | None = None,
    progress: bool = True,
) -> Problem:
    """Check the arguments, and split and encode the rows.

    `fit_share` maps the share of rows that the classes ask to have reserved to the share that the
    method puts in `fit`. If `trains_on_fit`, the labels too are read from those rows if possible.
    """
    weights, weights_valid = resolve_weights(prior, family.names)
    enforce([probability("delta", delta, 0.05)])
    loss = resolve_loss(loss, family.members)
    loss_valid = enforce(loss.requirements(), type(loss).__name__)
    for name, member in zip(family.names, family, strict=True):
        enforce(declared(member, "requirements", default=()), name)

    needs = _what_needs_rows(family, loss, preprocess)
    numeric = not all(map(takes_raw_rows, family))
    data, known_y = _with_known_targets_apart(data, key)
    raw, floats, features = _read_rows(
        data, fit_share(max(needs.values(), default=0.0)), needs, preprocess, numeric, key
    )
    if trains_on_fit and raw.fit is None:
        raise ValueError("Split.fit is None, but this method trains on it. Give it some rows.")
    if classifies(loss, family.members, labels):
        sources = _label_sources(raw, trains_on_fit) if known_y is None else [known_y]
        loss = with_labels(loss, labels, sources, _label_counts(family, floats))

    def encode(y: Any) -> Any:
        return encoded(loss, y) if known_y is None else take_rows(encoded(loss, known_y), y)

    targets = [None if rows is None else encode(rows[1]) for rows in (raw.fit, raw.certify)]
    labels_valid: Any = True
    if loss.labels is not None and raw.fit is not None:
        message = "y holds a label that is not in labels=, among the fit rows. List every label."
        labels_valid = enforce([(targets[0] != UNKNOWN, message)])
    if isinstance(loss, RegressionLoss) and not loss.has_ends:
        loss = loss.with_ends_of(targets[0])  # type: ignore[arg-type]
    enforce([safe_width(*loss.range)])

    def as_task(split: Split, place: Callable[[Any], Any]) -> Task:
        fit, certify = (
            None if rows is None else (place(rows[0]), jnp.asarray(y))
            for rows, y in zip((split.fit, split.certify), targets, strict=True)
        )
        return Task(fit, certify, loss, delta, library_key(key, "classes"))  # type: ignore

    raw_task = as_task(raw, lambda x: x)
    status = first_fault(
        (weights_valid, Status.BAD_PRIOR),
        (_traced_values_finite(floats), Status.BAD_DATA),
        (labels_valid, Status.BAD_LABELS),
        (loss_valid, Status.BAD_RANGE),
    )
    task = as_task(floats, jnp.asarray) if numeric else raw_task
    return Problem(family, weights, task, raw_task, features, status, key, progress)


def _what_needs_rows(family: Family, loss: Loss, preprocess: Any) -> dict[str, float]:
    needs = {
        name: declared(member, "reserve", default=0.0)
        for name, member in zip(family.names, family, strict=True)
    }
    if isinstance(loss, RegressionLoss) and not loss.has_ends:
        needs[f"the range of {type(loss).__name__}(low, high)"] = SMALL_RESERVE
    if preprocess is not None:
        needs["preprocess"] = SMALL_RESERVE
    return {what: share for what, share in needs.items() if share}


def _with_known_targets_apart(data: Any, key: jax.Array | None) -> tuple[Any, Any]:
    """A traced shuffle would hide a known y, so the rows' numbers are shuffled in its place."""
    if isinstance(data, Split) or not is_traced(library_key(key, "split")):
        return data, None
    x, y = unpack_pair(data)
    return (data, None) if is_traced(y) else ((x, np.arange(len(y))), y)


def _read_rows(
    data: Any,
    fit_share: float,
    needs: dict[str, float],
    preprocess: Any,
    numeric: bool,
    key: jax.Array | None,
) -> tuple[Split, Split, Features]:
    """The rows as they came (after preprocessing), the same as floats, and how they were read."""
    split_key = library_key(key, "split")
    if preprocess is not None and is_traced(data, split_key):
        raise TypeError("preprocess cannot run under jit. Call this outside jit.")
    floats = None
    if isinstance(data, Split):
        raw = checked_split(data)
    else:
        x, y = unpack_pair(data)
        if numeric and preprocess is None:
            # Read before the shuffle, so that an error names the row as the user counts it.
            floats = random_split(as_features(x), y, fit_share, split_key)
        stays_numeric = floats is not None and (column_names(x) is None or is_traced(floats))
        raw = floats if stays_numeric else random_split(x, y, fit_share, split_key)  # type: ignore
    if needs and raw.fit is None:
        raise ValueError(
            f"No rows are reserved, but {next(iter(needs))} must be settled on rows that the "
            "certificate does not count. Leave reserve=None, set it above 0, or fill Split.fit."
        )

    columns = column_names((raw.fit or raw.certify)[0])
    fitted = None if preprocess is None else fitted_copy(preprocess, *raw.fit)
    as_given, raw = raw, _map_features(Features(columns, None, fitted).raw, raw)
    made = None if fitted is None else column_names(raw.fit[0])
    raw = _map_features(lambda x: in_column_order(x, made), raw)
    if not numeric:
        return raw, raw, Features(columns, None, fitted, made)
    if floats is None:
        floats = _map_features(as_features, raw)
    features = Features(columns, (floats.fit or floats.certify)[0].shape[1:], fitted, made)
    if fitted is not None:
        features.require_separate_rows(as_given.certify[0], floats.certify[0])
    return raw, _map_features(features.checked, floats), features


def _map_features(function: Callable[[Any], Any], split: Split) -> Split:
    parts = (split.fit, split.certify)
    return Split(*(None if rows is None else (function(rows[0]), rows[1]) for rows in parts))


def _label_sources(split: Split, prefer_fit: bool) -> list[Any]:
    if split.fit is None or is_traced(split.certify[1]):
        return [split.certify[1]]
    fit, certify = split.fit[1], split.certify[1]
    if is_traced(fit):
        return [fit]
    if (fit.dtype.kind in "biuf") != (certify.dtype.kind in "biuf"):
        raise TypeError("One side of the Split has text labels, the other numbers. Use one type.")
    everything = np.concatenate([fit, certify])
    return [fit, everything] if prefer_fit else [everything, fit]


def _label_counts(members: Sequence[Any] | Family, split: Split) -> set[int]:
    counts = set()
    for member in members:
        try:
            counts.add(declared(member, "label_count", split.certify[0]))
        except Exception:  # A class that throws here throws again when it is run, and is reported.
            continue
    return counts - {None}


def _traced_values_finite(split: Split) -> Any:
    traced = (
        [leaf for leaf in jax.tree.leaves(split) if is_traced(leaf)] if is_traced(split) else []
    )
    return enforce((jnp.isfinite(leaf), "") for leaf in traced)
