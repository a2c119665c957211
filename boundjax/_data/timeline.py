"""The rows' times, from an argument, an index or a column (S2)."""

import datetime
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from boundjax._data.arrays import is_gap
from boundjax._data.split import sides_of
from boundjax._data.tables import as_array, as_table, refuse_reordered, row_count
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import RawInput, is_traced

IF_INDEPENDENT = "If the rows are independent draws, pass time=False."
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A column orders a table if this share of its steps go one way. That allows for late arrivals,
# and for several series that follow each other.
_IN_ORDER = 0.9
_NO_OFFSET = datetime.timedelta()


class Times(NamedTuple):
    """When each row came.

    Attributes:
        values: Numbers, or NumPy's dates or durations, for the rows of both sides of any `Split`.
        in_utc: Whether they had a time zone.
        source: Where they are from, in words.
        column: The column of x that they are from, if it holds no numbers.
    """

    values: np.ndarray
    in_utc: bool = False
    source: str = "time"
    column: Hashable = None

    def take(self, index: RawInput) -> "Times":
        return self._replace(values=self.values[index])

    def period(self) -> str:
        ends = np.array([self.values.min(), self.values.max()])
        if ends.dtype.kind != "M":
            return f"from time {ends[0]} to {ends[1]}"
        first, last = (text.replace("T", " ") for text in np.datetime_as_string(ends, "auto"))
        return f"from {first} to {last}{' UTC' * self.in_utc}"


def read_times(time: RawInput, sides: Sequence[Sequence[RawInput]]) -> Times | None:
    """The times of the pairs `(x, y)` in `sides`, or `None` if their rows are independent."""
    if time is False or isinstance(time, Times):
        return time or None
    xs = [x for x, _ in sides]
    if time is None:
        times = next(_found(sides), None)
    elif isinstance(time, str | int) and time is not True:
        times = _named(xs, time)
    else:
        given = [each for each in sides_of(time) or [time] if each is not None]
        for each, x in zip(given, xs, strict=False):
            refuse_reordered("time", each, x)
        times = _joined(given, "time")
    if times is None:
        return None
    if len(times.values) != (rows := sum(map(row_count, xs))):
        raise ValueError(
            f"time has {len(times.values):,} entries, but there are {rows:,} rows. Give one a row."
        )
    if not (is_known := np.isfinite(times.values)).all():
        raise ValueError(
            f"A time is missing from {times.source}, in row {is_known.argmin()}. Fill it in, or "
            f"drop the row. {IF_INDEPENDENT}"
        )
    return times


def without_column(x: RawInput, column: Hashable) -> RawInput:
    """x without this column, if it is a table that has it and others."""
    table = None if column is None else as_table(x)
    if table is None or len(table.columns) == 1:
        return x
    return table[:, [at for at, name in enumerate(table.columns) if name != column]].to_native()


def _found(sides: Sequence[Sequence[RawInput]]) -> Iterator[Times]:
    """The times that the rows come with: those of an index, and then of the columns in order."""
    parts = [[part for each in pair for part in _parts(each)] for pair in sides]
    for alike in zip(*parts, strict=False):
        for levels in zip(*map(_levels, alike), strict=False):
            if all(_holds_dates(level) or level.dtype.kind == "m" for level in levels):
                times = _joined(levels, "the index")
                if (times.values != times.values[0]).any():
                    yield times
    ordered = []
    for alike in zip(*parts, strict=False):
        first, *others = map(_dated_columns, alike)
        for name in (name for name in first if all(name in other for other in others)):
            columns = [each[name] for each in (first, *others)]
            times = _joined(columns, printable(f"column {name!r}"))._replace(column=name)
            steps = np.sign(np.diff(times.values[np.isfinite(times.values)]).astype(np.int64))
            if max((steps > 0).sum(), (steps < 0).sum()) > _IN_ORDER * np.count_nonzero(steps):
                ordered.append(times)
    yield from sorted(ordered, key=lambda times: np.isnat(times.values).sum())


def _named(xs: Sequence[RawInput], name: Hashable) -> Times:
    def column(x: RawInput) -> RawInput:
        if (table := as_table(x)) is not None and name in table.columns:
            return table.get_column(name).to_native()  # type: ignore[arg-type]
        for level in _levels(x):
            if level.name == name:
                return level
        raise ValueError(
            printable(f"x has no column {name!r}. Pass the times themselves as time=.")
        )

    times = _joined([*map(column, xs)], printable(f"column {name!r}"))
    return times._replace(column=name) if times.values.dtype.kind in "mM" else times


def _parts(x: RawInput) -> list[RawInput]:
    return list(x.values()) if isinstance(x, dict) else list(x[:8]) if isinstance(x, tuple) else [x]


def _levels(x: RawInput) -> list[RawInput]:
    index: RawInput = getattr(x, "index", None)
    return [index.get_level_values(level) for level in range(getattr(index, "nlevels", 0))]


def _dated_columns(x: RawInput) -> dict[Hashable, RawInput]:
    if (table := as_table(x)) is None:
        return {}
    others = (name for name, dtype in table.schema.items() if not dtype.is_numeric())
    columns = {name: table.get_column(name) for name in others}
    return {name: each.to_native() for name, each in columns.items() if _holds_dates(each)}


def _holds_dates(values: RawInput) -> bool:
    """Whether an index or a column holds dates, in any type, or as text that is plainly dates."""
    known = values.drop_nulls() if isinstance(values, nw.Series) else values.dropna()
    first = known[:1].to_list()[0] if len(known) else None
    if not isinstance(first, str):
        return isinstance(first, datetime.date) or hasattr(first, "start_time")
    try:
        return bool([_moment(each) for each in known.unique().to_list()])
    except (TypeError, ValueError):
        return False


def _joined(parts: Sequence[RawInput], source: str) -> Times:
    if is_traced(parts):
        raise TypeError("time sets the split, so it cannot be traced. Close over it instead.")
    try:
        values, zones = zip(*map(_read, parts), strict=True)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{source.capitalize()} must hold a number or a date for each row. Parse text first, "
            "as pandas.to_datetime does."
        ) from error
    if len(found := set().union(*zones)) > 1:
        raise ValueError(
            f"There are times of several zones in {source}, or some with a zone and some without. "
            "Put them all in one, as pandas.to_datetime(..., utc=True) does."
        )
    if len({each.dtype.kind if each.dtype.kind in "mM" else "f" for each in values}) > 1:
        raise TypeError("Each side of the Split has another kind of time. Use one kind.")
    return Times(np.concatenate(values), bool(found - {None}), source)


def _read(given: RawInput) -> tuple[np.ndarray, set[str | None]]:
    """The times as NumPy holds them, in UTC if they have a zone, and the zones among them."""
    own = getattr(given, "array", None)
    if hasattr(own, "to_timestamp"):  # These are the periods of pandas.
        return np.asarray(given.array.to_timestamp()), {None}
    if zone := getattr(own, "tz", None):
        return np.asarray(given.array.tz_convert(None)), {str(zone)}
    column = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(column, nw.Series) and column.dtype == nw.Datetime:
        zone = getattr(column.dtype, "time_zone", None)
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if zone else column
        return column.to_numpy(), {zone}
    values = column.to_numpy() if isinstance(column, nw.Series) else as_array(given)
    values = values.reshape(-1) if values.shape[1:] == (1,) else values
    if values.ndim != 1 or values.dtype == bool:
        raise TypeError
    if values.dtype.kind in "iufmM":
        return values, {None}
    moments = [_moment(each) for each in values.tolist()]
    zones = {str(each.tzinfo) if each.tzinfo else None for each in moments if each is not None}
    plain = [
        each and each.replace(tzinfo=None) - (each.utcoffset() or _NO_OFFSET) for each in moments
    ]
    return np.array(plain, "M8[us]"), zones


def _moment(value: RawInput) -> datetime.datetime | None:
    if isinstance(value, str) and _ISO_DATE.match(value):
        return datetime.datetime.fromisoformat(value)
    if is_gap(value):
        return None
    value = getattr(value, "start_time", value)
    if isinstance(value, datetime.datetime):
        return value
    return datetime.datetime.combine(value, datetime.time())
