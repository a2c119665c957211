"""The rows' times, from an argument, an index or a column (S2)."""

import contextlib
import datetime
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import jax
import narwhals.stable.v2 as nw
import numpy as np

from boundjax._contracts.capabilities import can, takes_raw_rows
from boundjax._contracts.protocols import HasParts
from boundjax._data.arrays import is_gap
from boundjax._data.layouts import holds_parts
from boundjax._data.split import IF_INDEPENDENT, sides_of
from boundjax._data.tables import as_array, as_table, refuse_reordered, row_count
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import RawInput, is_traced

# Unless it is an ISO date, the year must be recent, as a name such as "1001-02" is no month.
_YEAR_FIRST = re.compile(
    r"((?:19|20)\d\d|\d{4}(?=-\d\d-\d\d))([-/])(\d\d?)(?:\2(\d\d?)(?!\d)|(?<=\d\d)$)"
)
# Such text is a date, but does not say whether its day or its month comes first.
_YEAR_LAST = re.compile(
    r"[0-3]?\d([-/.])([0-3]?\d|[A-Za-z]{3})\1(?:(?:19|20)\d\d|(?<!\.)\d\d)(?: |$)"
)
# A column orders a table if this share of its steps go one way. That allows for late arrivals,
# and for several series that follow each other.
_IN_ORDER = 0.9
_READ_TABLES = (
    "ColumnTransformer",
    "FunctionTransformer",
    "OneHotEncoder",
    "OrdinalEncoder",
    "TargetEncoder",
)


class Times(NamedTuple):
    """When each row came.

    Attributes:
        values: Numbers, or NumPy's dates or durations, for the rows of both sides of any `Split`.
        source: Where they are from, in words.
        zones: The zones that they were given in, or `None` for no zone. The values are in UTC.
        column: The column of x that they are from, unless it holds numbers.
    """

    values: np.ndarray
    source: str
    zones: frozenset[str | None] = frozenset()
    column: Hashable = None

    def take(self, index: RawInput) -> "Times":
        return self._replace(values=self.values[index])

    def period(self) -> str:
        ends = np.array([self.values.min(), self.values.max()])
        if ends.dtype.kind != "M":
            first, last = ends.astype("m8[us]").tolist() if ends.dtype.kind == "m" else ends
            return f"from time {first!s} to {last!s}"
        first, last = (text.replace("T", " ") for text in np.datetime_as_string(ends, "auto"))
        return f"from {first} to {last}{' UTC' * any(self.zones)}"


def read_times(time: RawInput, sides: Sequence[Sequence[RawInput]]) -> Times | None:
    """The times of the pairs `(x, y)` in `sides`, or `None` if their rows are independent."""
    if time is False or isinstance(time, Times):
        return time or None
    xs = [x for x, _ in sides]
    if time is None:
        times = next(_of_indexes(sides), None) or _of_ordered_column(xs)
    elif isinstance(time, str | int) and time is not True:
        times = _of_column(xs, time)
    else:
        given = [each for each in sides_of(time) or [time] if each is not None]
        for each, x in zip(given, xs, strict=False):
            refuse_reordered("time", each, x)
        times = _joined(given, "time=")
    if times is None:
        return None
    if len(times.values) != (rows := sum(map(row_count, xs))):
        raise ValueError(
            f"time has {len(times.values):,} entries, but there are {rows:,} rows. Give one a row."
        )
    if not (is_known := np.isfinite(times.values)).all():
        raise ValueError(
            f"In {times.source}, the time of row {is_known.argmin()} is missing or cannot be read. "
            f"Drop such rows, or parse text with pandas.to_datetime. {IF_INDEPENDENT}"
        )
    if len(times.zones) > 1:
        raise ValueError(
            f"In {times.source}, the times have several zones, or only some have one. Put them all "
            "in one, as pandas.to_datetime(..., utc=True) does."
        )
    return times


def unread_column(times: Times | None, members: Sequence[object], preprocess: object) -> Hashable:
    """The column of dates that gave the times, unless something may make features of it."""
    if times is None or not (preprocess is None or _wants_numbers(preprocess)):
        return None
    return None if _may_read_dates(members) else times.column


def _may_read_dates(members: Sequence[object]) -> bool:
    return all(map(takes_raw_rows, members)) and any(
        _may_read_dates(member.member_classes())
        if can(member, HasParts)
        else not _wants_numbers(getattr(member, "estimator", None))
        for member in members
    )


def _wants_numbers(estimator: object) -> bool:
    """Whether it is one of scikit-learn's own estimators, with none inside that picks columns."""
    parts = [estimator, *getattr(estimator, "get_params", dict)().values()]
    kinds = [type(part) for part in parts if hasattr(part, "fit")]
    return bool(kinds) and all(
        kind.__module__.startswith("sklearn.") and kind.__name__ not in _READ_TABLES
        for kind in kinds
    )


def without_column(x: RawInput, column: Hashable) -> RawInput:
    """x without this column, if it is a table that has others."""
    table = None if column is None else as_table(x)
    if table is None or len(table.columns) == 1:
        return x
    return table[:, [at for at, name in enumerate(table.columns) if name != column]].to_native()


def _of_indexes(sides: Sequence[Sequence[RawInput]]) -> Iterator[Times]:
    """The times in each level of a pandas index of x or y, unless they are all equal."""

    def parts(x: RawInput, y: RawInput) -> list[RawInput]:
        arrays = (
            jax.tree.leaves(x, lambda part: isinstance(part, list)) if holds_parts(x, y) else [x]
        )
        return [*arrays, y]

    for alike in zip(*(parts(*pair) for pair in sides), strict=False):
        for levels in zip(*map(_levels, alike), strict=False):
            if all(level.dtype.kind == "m" or _holds_dates(level.dropna()) for level in levels):
                times = _joined(levels, "the index")
                if (times.values != times.values[0]).any():
                    yield times


def _of_ordered_column(xs: Sequence[RawInput]) -> Times | None:
    """Of the columns of dates that the rows are in the order of, the one with the fewest gaps."""

    def dated(x: RawInput) -> list[Hashable]:
        if _is_matrix(x) and x.dtype.kind in "OU":
            return [at for at, column in enumerate(x.T) if any(map(_is_date, column[:8]))]
        if (table := as_table(x)) is None:
            return []
        names = (name for name, dtype in table.schema.items() if not dtype.is_numeric())
        return [name for name in names if _holds_dates(table.get_column(name).drop_nulls())]

    def is_in_order(times: Times) -> bool:
        steps = np.diff(times.values[np.isfinite(times.values)]).astype(np.int64)
        return max((steps > 0).sum(), (steps < 0).sum()) > _IN_ORDER * np.count_nonzero(steps)

    first, *others = map(dated, xs)
    found = (_of_column(xs, name) for name in first if all(name in each for each in others))
    return min(filter(is_in_order, found), key=lambda t: np.isnat(t.values).sum(), default=None)


def _of_column(xs: Sequence[RawInput], name: RawInput) -> Times:
    def column(x: RawInput) -> RawInput:
        if (table := as_table(x)) is not None and name in table.columns:
            return table.get_column(name).to_native()
        if _is_matrix(x) and name in range(x.shape[1]):
            return x[:, name]
        for level in _levels(x):
            if level.name == name:
                return level
        raise ValueError(printable(f"x has no column {name!r}. Pass the times themselves."))

    times = _joined([*map(column, xs)], printable(f"column {name!r}"))
    return times._replace(column=name) if times.values.dtype.kind in "mM" else times


def _levels(x: RawInput) -> list[RawInput]:
    index: RawInput = getattr(x, "index", None)
    return [index.get_level_values(level) for level in range(getattr(index, "nlevels", 0))]


def _is_matrix(x: RawInput) -> bool:
    return isinstance(x, np.ndarray) and x.ndim == 2


def _holds_dates(values: RawInput) -> bool:
    return any(map(_is_date, values[:1].to_list()))


def _is_date(value: RawInput) -> bool:
    return bool(_moment(value) or _YEAR_LAST.match(str(value)))


def _joined(parts: Sequence[RawInput], source: str) -> Times:
    if is_traced(parts):
        raise TypeError("time sets the split, so it cannot be traced. Close over it instead.")
    values, zones = zip(*map(_read, parts), strict=True)
    if len({each.dtype.kind if each.dtype.kind in "mM" else "f" for each in values}) > 1:
        raise TypeError("Each side of the Split has another kind of time. Use one kind.")
    return Times(np.concatenate(values), source, frozenset().union(*zones))


def _read(given: RawInput) -> tuple[np.ndarray, set[str | None]]:
    """The times as NumPy holds them, with NaT for what is no time, and the zones among them."""
    own = getattr(given, "array", None)
    if hasattr(own, "to_timestamp"):  # These are the periods of pandas.
        return np.asarray(given.array.to_timestamp()), {None}
    if zone := getattr(own, "tz", None):
        return np.asarray(given.array.tz_convert(None)), {str(zone)}
    column = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(column, nw.Series) and (zone := getattr(column.dtype, "time_zone", None)):
        return column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy(), {zone}
    values = column.to_numpy() if isinstance(column, nw.Series) else as_array(given)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1 or values.dtype == bool:
        raise TypeError("time must be a number or a date for each row, a column's name, or False.")
    if values.dtype.kind in "iufmM":
        return values, {None}
    if all(isinstance(each, datetime.timedelta) for each in values):
        return values.astype("m8[us]"), {None}
    moments = [*map(_moment, values.tolist())]
    zones = {str(each.tzinfo) if each.tzinfo else None for each in moments if each}
    in_utc = (m.astimezone(datetime.UTC) if m and m.tzinfo else m for m in moments)
    return np.array([each and each.replace(tzinfo=None) for each in in_utc], "M8[us]"), zones


def _moment(value: RawInput) -> datetime.datetime | None:
    """The start of a date, a period or an interval, or of text with the year first."""
    if isinstance(value, str) and (date := _YEAR_FIRST.match(value)):
        year, _, month, day = date.groups("1")
        with contextlib.suppress(ValueError):
            iso = f"{year}-{month:0>2}-{day:0>2}{value[date.end() :]}"
            return datetime.datetime.fromisoformat(iso)
    value = getattr(value, "start_time", getattr(value, "left", value))
    if not isinstance(value, datetime.date) or is_gap(value):
        return None
    if isinstance(value, datetime.datetime):
        return value
    return datetime.datetime.combine(value, datetime.time())
