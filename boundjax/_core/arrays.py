"""From data as users hold it to arrays, with an error for whatever cannot be used."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from boundjax._pytree import is_traced

MAX_ROWS = 2**30
MAX_DENSE_ENTRIES = 2**31

_USE_PREPROCESS = (
    "Pass preprocess=, such as a scikit-learn ColumnTransformer that encodes and imputes, "
    "so that it is fitted on the right rows."
)


def float_dtype() -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def unpack_pair(data: Any, name: str = "data") -> tuple[Any, Any]:
    """`(x, y)` with equally many rows, and y as a vector if it was a column."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise TypeError(f"{name} must be a pair (x, y), not {type(data).__name__}.")
    x, y = data
    rows, targets = row_count(x, f"x in {name}"), row_count(y, f"y in {name}")
    if rows != targets:
        raise ValueError(
            f"The lengths in {name} differ: x has {rows} rows and y has {targets}. "
            "Give one target for each row."
        )
    if not 0 < rows <= MAX_ROWS:
        raise ValueError(f"{name} has {rows:,} rows; it needs from 1 to {MAX_ROWS:,}.")
    return x, _targets(y)


def row_count(rows: Any, name: str = "x") -> int:
    try:
        return rows.shape[0] if hasattr(rows, "shape") else len(rows)
    except (IndexError, TypeError):
        raise TypeError(f"{name} must hold a row for each example, not {rows!r}.") from None


def take_rows(rows: Any, index: Any) -> Any:
    if is_traced(rows, index):
        return jnp.asarray(rows)[index]
    index = np.asarray(index)
    if hasattr(rows, "iloc"):
        return rows.iloc[index]
    if scipy.sparse.issparse(rows):
        return rows.tocsr()[index]
    if isinstance(rows, list | tuple):
        return [rows[i] for i in index]
    return (np.asarray(rows) if isinstance(rows, jax.Array) else rows)[index]


def column_names(x: Any) -> tuple[Hashable, ...] | None:
    return tuple(x.columns) if hasattr(x, "columns") else None


def in_column_order(x: Any, columns: tuple[Hashable, ...] | None) -> Any:
    """A table's columns in the order that the model was fitted on."""
    present = column_names(x)
    if columns is None or present is None or present == columns:
        return x
    if missing := [name for name in columns if name not in present]:
        raise ValueError(f"x lacks the columns {missing}, which the model was fitted on. Add them.")
    return x[list(columns)]


def as_features(x: Any) -> Any:
    """Floats with a row for each example. Known values must be finite; traced ones are not read."""
    if is_traced(x):
        features: Any = jnp.asarray(x, float)
    else:
        features = _floats(_dense(x))
        if not np.isfinite(features).all():
            row, *position = np.argwhere(~np.isfinite(features))[0]
            raise ValueError(
                f"x has a gap, NaN or infinite value (or one too large for {features.dtype}) in "
                f"row {row}, column {_column(x, position[0] if position else 0)}. {_USE_PREPROCESS}"
            )
    if features.ndim == 0 or 0 in features.shape[1:]:
        raise ValueError(f"x must have rows and at least one column, not shape {features.shape}.")
    return features[:, None] if features.ndim == 1 else features


def as_values(y: Any, ends: Any = None) -> Any:
    """Regression targets as floats, unless rounding them would hide errors between `ends`."""
    if is_traced(y):
        return jnp.asarray(y, float)
    try:
        exact = y.astype(np.float64)
    except (TypeError, ValueError):
        raise TypeError(
            "y holds text, but this loss needs numbers. For labels, use a classification loss "
            "such as bj.losses.ZeroOne(), or pass labels=."
        ) from None
    with np.errstate(over="ignore"):
        values = exact.astype(float_dtype())
    lost, spread = np.abs(values - exact), np.ptp(exact) or np.abs(exact).max()
    if ends is not None and not is_traced(ends):
        low, high = map(float, ends)
        lost = np.abs(values.astype(float).clip(low, high) - exact.clip(low, high))
        spread = min(spread, high - low)
    if lost.max() > 1e-4 * spread or not np.isfinite(values).all():
        raise ValueError(
            f"y cannot be held in {values.dtype} without losing its variation. Subtract a fixed "
            "offset from it or rescale it, or enable JAX's 64-bit mode."
        )
    return values


def _targets(y: Any) -> Any:
    if np.ma.is_masked(y):
        raise ValueError("y has masked entries. Drop the rows that have no target.")
    held = jnp.asarray(y) if is_traced(y) else np.asarray(y)
    if held.dtype.kind in "US" and isinstance(y, list | tuple):
        held = np.asarray(y, dtype=object)  # NumPy would turn a NaN among text into "nan".
    if held.ndim == 2 and held.shape[1] == 1:
        held = held[:, 0]
    if held.ndim != 1:
        raise ValueError(
            f"y must hold one target a row, but its shape is {held.shape}. "
            "For one-hot labels, pass y.argmax(axis=1)."
        )
    if is_traced(held):
        return held
    if held.dtype.kind == "O":
        gaps = np.array([_is_gap(value) for value in held])
    else:
        gaps = np.zeros(len(held), bool) if held.dtype.kind in "UST" else ~np.isfinite(held)
    if gaps.any():
        raise ValueError(
            f"y has a gap, NaN or infinite value in row {gaps.argmax()}. "
            "Drop the rows that have no target."
        )
    if held.dtype.kind == "O" and not any(isinstance(value, str) for value in held):
        return np.array(held.tolist())
    return held


def _is_gap(value: Any) -> bool:
    try:
        return value is None or bool(value != value) or value in (np.inf, -np.inf)
    except TypeError:  # pandas.NA has no truth value.
        return True


def _dense(x: Any) -> Any:
    if np.ma.is_masked(x):
        return x.astype(float).filled(np.nan)
    if not scipy.sparse.issparse(x):
        return x
    if np.prod(x.shape, dtype=float) > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"x is sparse with shape {x.shape}, past the limit of {MAX_DENSE_ENTRIES:,} entries "
            "once dense. Reduce its columns in preprocess=, or use bj.Learner to keep it sparse."
        )
    return x.astype(float_dtype()).toarray()


def _floats(x: Any) -> np.ndarray:
    try:
        held = np.asarray(x)
    except ValueError:
        raise ValueError("The rows of x differ in length. Give each the same columns.") from None
    if held.dtype.kind in "biufV":
        with np.errstate(over="ignore"):
            return held.astype(float_dtype(), copy=False)
    cells = np.asarray(x, dtype=object)
    for position, column in enumerate(cells.reshape(len(cells), -1).T):
        for row, value in enumerate(column):
            if _is_gap(value):
                found = "a gap, NaN or infinite value"
            elif held.dtype.kind in "mM" or not isinstance(value, _NUMBERS):
                found = f"the {'text' if isinstance(value, str) else 'non-number'} {value!r}"
            else:
                continue
            raise ValueError(
                f"x has {found} in row {row}, column {_column(x, position)}. {_USE_PREPROCESS}"
            )
    return cells.astype(float_dtype())


_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def _column(x: Any, position: int) -> str:
    names = column_names(x)
    return str(position) if names is None else repr(names[position])
