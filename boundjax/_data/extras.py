"""What may come with each row beside x and y: its group, weight, time and covariates."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from boundjax._data.arrays import as_targets, checked_shape
from boundjax._data.features import first_rows, share_changed_by_batch
from boundjax._data.rows import Rows, numbered
from boundjax._data.split import IF_INDEPENDENT, sides_of
from boundjax._data.tables import as_table, joined_rows, refuse_reordered
from boundjax._data.timeline import Times
from boundjax._numerics.labels import Labels
from boundjax._numerics.pytrees import (
    Array,
    Flag,
    RawInput,
    Scalar,
    array_module,
    defining_class,
    is_traced,
    under_jit,
)
from boundjax._numerics.requirements import enforce, positive
from boundjax.bounds import MOST_IN_A_GROUP
from boundjax.losses import Loss
from boundjax.measures import Measure, Observations, Subgroup, measure_requirements


class Extras(NamedTuple):
    """An array for each, or `None`. The groups and the times are numbered from 0, with no gaps."""

    groups: Array | None = None
    weights: Array | None = None
    covariates: Array | None = None
    times: Array | None = None


@dataclasses.dataclass(frozen=True)
class Scoring:
    """How a call asks for its models to be scored, if not by their mean loss on independent rows.

    Attributes:
        measure: The measure, or `None` for the mean loss.
        groups: As the user gave them.
        weights: As the user gave them.
        max_weight: The largest weight that any row can have, if it was stated.
        times: The rows' times, if they are not independent draws.
    """

    measure: Measure | None = None
    groups: RawInput = None
    weights: RawInput = None
    max_weight: Scalar | None = None
    times: Times | None = None


def read_scoring(
    measure: RawInput, groups: RawInput, weights: RawInput, max_weight: Scalar | None
) -> Scoring:
    """Check these arguments against each other. A weighted mean loss gets a measure of its own."""
    if isinstance(measure, Loss) or (measure is None and weights is not None):
        measure = Subgroup(None, measure)
    if measure is not None and not isinstance(measure, Measure):
        raise TypeError(
            "measure must be an instance from bj.measures or bj.losses, such as "
            f"bj.measures.Recall('fraud'), not {measure!r}."
        )
    if measure is not None:
        given = {"grouped": groups is not None, "weighted": weights is not None}
        enforce(measure_requirements(measure, **given), type(measure).__name__)
    if max_weight is not None:
        is_used = weights is not None, "max_weight has no meaning without weights. Leave it out."
        enforce([is_used, positive("max_weight", max_weight)])
    return Scoring(measure, groups, weights, max_weight)


def refuse_misaligned(scoring: Scoring, *tables: RawInput) -> None:
    """Refuse groups, weights or a mask whose index shows them to be for other rows.

    For a `Split`, the last two `tables` are the x and the y of its certifying side.
    """
    mask = scoring.measure._source if isinstance(scoring.measure, Subgroup) else None
    whole = list(tables)
    for name, values in {
        "groups": scoring.groups,
        "weights": scoring.weights,
        "where": mask,
    }.items():
        if sides := sides_of(values):
            pairs = [*itertools.product(sides[:1], tables[:-2])]
            pairs += itertools.product(sides[1:], tables[-2:])
        else:
            pairs = [(values, table) for table in whole]
            whole.append(values)
        for each, table in pairs:
            refuse_reordered(name, each, table)


def refuse_mask(measure: Measure) -> None:
    if isinstance(measure, Subgroup) and measure._mask is not None:
        raise ValueError(
            "The Subgroup's mask is for the rows that it was fitted with. To score others, make "
            "`where` a function of x, or use bj.certify_predictions with a mask of their own."
        )


def read_extras(
    scoring: Scoring, xs: Sequence[RawInput], counts: Sequence[int]
) -> tuple[list[Extras], Flag]:
    """The extras of each part of the data, and whether the traced ones are valid.

    The parts, which have the features `xs` and so many rows, are the two sides of a `Split` or else
    all the rows.
    """
    groups = weights = covariates = None
    valid: Flag = True
    if scoring.groups is not None:
        groups = read_groups(_one_array("groups", scoring.groups, counts, _as_groups), sum(counts))
    if scoring.weights is not None:
        given = _one_array("weights", scoring.weights, counts, _as_weights)
        weights, valid = _read_weights(given, sum(counts), scoring.max_weight)
    if scoring.measure is not None:
        covariates = _read_covariates(scoring.measure, xs, sum(counts))
    extras = Extras(groups, weights, covariates, scoring.times and numbered(scoring.times.values))
    if len(counts) == 1:
        return [extras], valid
    sides = np.split(np.arange(sum(counts)), counts[:1])
    if groups is not None and len(shared := np.intersect1d(groups[sides[0]], groups[sides[1]])):
        raise ValueError(
            f"{len(shared):,} of the groups have rows on both sides of the split, which voids the "
            "certificate. Keep each group on one side, or let the rows be split for you."
        )
    if (times := scoring.times) and times.values[sides[0]].max() >= times.values[sides[1]].min():
        raise ValueError(
            f"By {times.source}, some rows to fit on are no earlier than some that certify, which "
            "voids the certificate. Let the rows be split for you, or cut them at one time. "
            f"{IF_INDEPENDENT}"
        )
    each = (Rows((None, None), **extras._asdict()).take(side) for side in sides)
    return [Extras(*(getattr(rows, name) for name in Extras._fields)) for rows in each], valid


def measured(measure: Measure, x: RawInput, y: Array, read: Array, labels: Labels | None) -> float:
    """A measure's empirical value, in the units of its bound, with every row counting equally."""
    rows = Observations(y, read, _read_covariates(measure, [x], len(y)), labels=labels)
    return float(measure.certify(rows, delta=0.5, q=1.0).empirical)


def read_groups(groups: RawInput, rows: int) -> Array:
    """Each row's group, as a number from 0."""
    held = _as_groups(groups)
    _require_length("groups", held, rows)
    try:
        numbers = numbered(held)
    except TypeError:
        raise TypeError("groups mixes types, such as text and numbers. Use one type.") from None
    if not is_traced(numbers) and np.bincount(numbers).max() > MOST_IN_A_GROUP:
        raise ValueError(f"A group has over {MOST_IN_A_GROUP:,} rows. Keep a random part of it.")
    return numbers


def _as_groups(groups: RawInput) -> Array:
    """A key for each row. Where there are several columns, it is the tuple of their values."""
    columns, shape = [groups], checked_shape(groups, "groups")
    if (table := as_table(groups)) is not None:
        columns = [column.to_native() for column in table.iter_columns()]
    elif len(shape) == 2 and hasattr(groups, "T") and not is_traced(groups):
        columns = list(groups.T)
    elif shape and not is_traced(groups) and isinstance(next(iter(groups), None), tuple | list):
        columns = list(itertools.zip_longest(*groups))
    remedy = "Give each row a group, if need be one of its own."
    held = [as_targets(column, "groups", remedy) for column in columns]
    return held[0] if len(held) == 1 else np.fromiter(zip(*held, strict=True), object)


def _as_weights(weights: RawInput) -> Array:
    return as_targets(weights, "weights", "Give such a row the weight 0.")


def _one_array(
    name: str, given: RawInput, counts: Sequence[int], read: Callable[[RawInput], Array]
) -> RawInput:
    """The values of all the rows, which for a `Split` may have come as one array for each side."""
    if not (sides := sides_of(given)) or (len(counts) == 1 and sides[0] is not None):
        return given
    held = [read(side) for side in sides if side is not None]
    for side, count in zip(held, counts, strict=False):
        _require_length(name, side, count)
    if len({side.dtype.kind in "biuf" for side in held}) > 1:
        raise TypeError(f"{name} is text on one side of the Split only. Use one type.")
    return joined_rows(*held)


def _read_weights(given: RawInput, rows: int, most: Scalar | None) -> tuple[Array, Flag]:
    held = _as_weights(given)
    _require_length("weights", held, rows)
    if held.dtype.kind not in "biuf":
        raise TypeError(f"weights must be numbers, not {held.dtype}.")
    weights = held.astype(float)
    valid = enforce(
        [
            (weights >= 0, "weights has a negative entry. Each must be at least 0."),
            (
                (weights.max() >= 1e-20) & (weights.max() <= 1e20),
                "The largest of the weights must be from 1e-20 to 1e20. Rescale them.",
            ),
            (
                True if most is None else (weights <= most) & (most < np.inf),
                "weights has an entry above max_weight. Raise that, or cut the weights to it.",
            ),
        ]
    )
    return weights, valid


def _read_covariates(measure: Measure, xs: Sequence[RawInput], rows: int) -> Array | None:
    if defining_class(type(measure), "covariates") is Measure:
        return None
    xs = [None] if isinstance(measure, Subgroup) and measure.where is None else xs
    each, x = [measure.covariates(x) for x in xs], xs[0]
    if each[0] is None:
        return None
    found = array_module(each).concatenate([*map(array_module(each).asarray, each)])
    _require_length(f"What {type(measure).__name__} knows of the rows", found, rows)
    is_checkable = x is not None and not is_traced(x, found) and not under_jit()
    if is_checkable and share_changed_by_batch(
        measure.covariates, first_rows(x), first_rows(each[0])
    ):
        raise ValueError(
            f"{type(measure).__name__} treats a row differently in another batch, which voids the "
            "certificate. Use a fixed threshold, and no statistic of the rows."
        )
    return found


def _require_length(name: str, values: Array, rows: int) -> None:
    if len(values) != rows:
        raise ValueError(
            f"{name} has {len(values):,} entries, but there are {rows:,} rows. Give one a row."
        )
