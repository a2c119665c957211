"""Dates and durations, which an estimator reads as counts of whatever unit they come in."""

import narwhals.stable.v2 as nw
import numpy as np

from boundjax._data.tables import as_table
from boundjax._numerics.pytrees import RawInput

TimeType = tuple[str, str | None]
"""NumPy's name for the type, such as `"M8[s]"`, and the time zone."""


def time_types(x: RawInput) -> tuple[TimeType | None, ...]:
    """The type of each column that holds times, or nothing at all if none does."""
    if (table := _as_columns(x)) is not None:
        found = tuple(map(_time_type, table.schema.dtypes()))
        return found if any(found) else ()
    if isinstance(x, list) and x:
        first = x[0][0] if isinstance(x[0], list | tuple) and x[0] else x[0]
        x = np.asarray(x) if _holds_times(first) else x
    if not _holds_times(x):
        return ()
    return ((x.dtype.str[1:], None),) * (x.shape[1] if x.ndim > 1 else 1)


def with_time_types(x: RawInput, wanted: tuple[TimeType | None, ...]) -> RawInput:
    """The same times in these units and zones. What is finer than its unit is rounded down."""
    found = time_types(x) if wanted else ()
    if found == wanted or len(found) != len(wanted):
        return x
    changes = {}
    for position, (old, new) in enumerate(zip(found, wanted, strict=True)):
        if old and new and old != new:
            if _described(old) != _described(new):
                raise ValueError(
                    f"Column {position} of x holds {_described(old)}, but the model was fitted on "
                    f"{_described(new)}. Convert it; pandas sets a zone with .dt.tz_localize."
                )
            changes[position] = new
    if not changes:
        return x
    units, table = {unit[3:-1] for unit, _ in changes.values()}, _as_columns(x)
    if table is not None and table.implementation.is_polars() and "s" in units:
        table = nw.from_native(table.to_pandas())  # Polars cannot count in seconds.
    # Nor can pandas count in days, or any table in hours.
    days = "D" if table is not None and not table.implementation.is_pandas_like() else None
    if table is None or not units <= {days, "s", "ms", "us", "ns"}:
        if len(set(wanted)) > 1:
            raise ValueError(
                f"x cannot hold the types of time that the model was fitted on, {wanted}. Pass the "
                "same kind of table as then."
            )
        return _in_unit(np.asarray(x), changes[min(changes)][0])
    table = table.with_columns(_converted(table[:, at], *new) for at, new in changes.items())
    return table.to_native() if as_table(x) is not None else table[:, 0].to_native()


def _holds_times(x: RawInput) -> bool:
    return isinstance(dtype := getattr(x, "dtype", None), np.dtype) and dtype.kind in "mM"


def _as_columns(x: RawInput) -> nw.DataFrame[RawInput] | None:
    column = nw.from_native(x, series_only=True, pass_through=True)
    return column.to_frame() if isinstance(column, nw.Series) else as_table(x)


def _time_type(dtype: RawInput) -> TimeType | None:
    if dtype == nw.Datetime:
        return f"M8[{dtype.time_unit}]", dtype.time_zone
    if dtype == nw.Duration:
        return f"m8[{dtype.time_unit}]", None
    return ("M8[D]", None) if dtype == nw.Date else None


def _described(kind: TimeType) -> str:
    unit, zone = kind
    return "durations" if unit[0] == "m" else f"times {'with' if zone else 'without'} a time zone"


def _converted(column: nw.Series[RawInput], unit: str, zone: str | None) -> nw.Series[RawInput]:
    if zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    values = _in_unit(column.to_numpy(), unit)
    made = nw.new_series(column.name, values, backend=column.implementation)
    return made.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else made


def _in_unit(values: np.ndarray, unit: str) -> np.ndarray:
    converted = values.astype(unit)
    # NumPy wraps around when a count overflows.
    is_finer = np.can_cast(values.dtype, unit)
    if is_finer and not np.array_equal(converted.astype(values.dtype), values, equal_nan=True):
        raise ValueError(
            f"x holds a time beyond the range of {converted.dtype}, which the model was fitted on. "
            "Clip it, or select again on a coarser unit."
        )
    return converted
