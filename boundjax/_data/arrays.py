"""From data as users hold it to arrays, with an error for whatever cannot be used."""

import decimal
import math
from numbers import Real

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from boundjax._data.layouts import as_rows, holds_parts
from boundjax._data.tables import as_array, column_names, row_count
from boundjax._numerics.integers import wraps
from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.trees import is_tree

MAX_ROWS = 2**30
MAX_DENSE_ENTRIES = 2**31

_NUMBERS = (Real, decimal.Decimal, np.bool_)

IF_ONE_HOT = "For one-hot labels, pass y.argmax(axis=1)."
_USE_PREPROCESS = (
    "Pass preprocess=, such as a scikit-learn ColumnTransformer that encodes and imputes, "
    "so that it is fitted on the right rows."
)


def unpack_pair(data: RawInput, name: str = "data") -> tuple[RawInput, Array]:
    """`(x, y)` with equally many rows, and y as a vector if it was a column."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise TypeError(f"{name} must be a pair (x, y), not {type(data).__name__}.")
    x, y = data
    y = list(y) if isinstance(y, tuple) else y
    x = as_rows(x, has_parts=holds_parts(x, y))
    rows, targets = row_count(x, f"x in {name}"), row_count(y, f"y in {name}")
    if rows != targets:
        raise ValueError(
            f"The lengths in {name} differ: x has {rows} rows and y has {targets}. "
            "Give one target for each row."
        )
    if not 0 < rows <= MAX_ROWS:
        raise ValueError(f"{name} has {rows:,} rows; it needs from 1 to {MAX_ROWS:,}.")
    return x, as_targets(y, several=True)


def checked_shape(values: RawInput, name: str) -> tuple[int, ...]:
    """The shape that `values` would have as an array, found and checked without making one."""
    if isinstance(values, list | tuple | range):
        shape = len(values), *(checked_shape(values[0], name) if values else ())
    else:
        shape = tuple(getattr(values, "shape", ()))
    if max(shape, default=0) > MAX_ROWS:
        raise ValueError(
            f"{name} has {max(shape):,} rows, past the limit of {MAX_ROWS:,}. Pass a random sample."
        )
    return shape


def as_features(x: RawInput) -> PyTree:
    """Floats with a row for each example. Known values must be finite; traced ones are not read.

    In an x of several arrays each keeps its shape, and integers, which may be tokens, stay so.
    """
    if is_tree(x):
        return jax.tree.map_with_path(_leaf_features, x)
    features = jnp.asarray(x, float) if is_traced(x) else _finite_floats(x)
    if features.ndim == 0 or 0 in features.shape[1:]:
        raise ValueError(f"x must have rows and at least one column, not shape {features.shape}.")
    return features[:, None] if features.ndim == 1 else features


def _leaf_features(path: PyTree, leaf: Array) -> Array:
    if leaf.dtype.kind in "biu" and not wraps(leaf):
        return leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype))
    try:
        return as_features(leaf).reshape(leaf.shape)
    except ValueError as error:
        raise ValueError(f"In x{jax.tree_util.keystr(path)}: {error}") from None


def _finite_floats(x: RawInput) -> np.ndarray:
    if scipy.sparse.issparse(x):
        if np.prod(x.shape, dtype=float) > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"x is sparse with shape {x.shape}, past the limit of {MAX_DENSE_ENTRIES:,} "
                "entries once dense. Reduce its columns in preprocess=, or use bj.Learner to keep "
                "it sparse."
            )
        x = x.astype(float_dtype())
    try:
        held = as_array(x)
    except ValueError:
        raise ValueError("The rows of x differ in length. Give each the same columns.") from None
    if held.dtype.kind not in "biufV":
        held = _only_numbers(x, held)
    with np.errstate(over="ignore"):
        features = held.astype(float_dtype(), copy=False)
    if not np.isfinite(features).all():
        row, *position = np.argwhere(~np.isfinite(features))[0]
        raise ValueError(
            f"x has a gap, NaN or infinite value (or one too large for {features.dtype}) in "
            f"row {row}, column {_column(x, position[0] if position else 0)}. {_USE_PREPROCESS}"
        )
    return features


def _only_numbers(x: RawInput, held: np.ndarray) -> np.ndarray:
    """The cells as objects, unless one of them is not a number."""
    # NumPy turns a list's numbers into text if any of its cells is text.
    cells = held if held.dtype == object else np.asarray(x, dtype=object)
    for position, column in enumerate(cells.reshape(len(cells), -1).T):
        for row, value in enumerate(column):
            if is_gap(value):
                found = "a gap, NaN or infinite value"
            elif held.dtype.kind in "mM" or not isinstance(value, _NUMBERS):
                found = f"the {'text' if isinstance(value, str) else 'non-number'} {value!r}"
            else:
                continue
            raise ValueError(
                f"x has {found} in row {row}, column {_column(x, position)}. {_USE_PREPROCESS}"
            )
    return cells


def as_targets(
    y: RawInput,
    name: str = "y",
    remedy: str = "Drop the rows that have no target.",
    *,
    several: bool = False,
) -> Array:
    """y with no gaps, in the user's own labels or values. A single column becomes a vector."""
    checked_shape(y, name)
    if np.ma.is_masked(y):
        raise ValueError(f"{name} has masked entries. {remedy}")
    held = jnp.asarray(y) if is_traced(y) else as_array(y)
    if held.dtype.kind == "T" or (held.dtype.kind in "US" and isinstance(y, list | tuple)):
        held = np.asarray(y, dtype=object)  # NumPy would turn a NaN among text into "nan".
    width = math.prod(held.shape[1:]) if held.ndim else 0
    if width == 1:
        held = held.reshape(-1)
    elif not (several and width):
        what, advice = "value", "Pass a single column."
        if name == "y":
            what, advice = "target", IF_ONE_HOT
        raise ValueError(
            f"{name} must hold one {what} a row, but its shape is {held.shape}. {advice}"
        )
    if is_traced(held):
        return held
    if held.dtype.kind == "O":
        gaps = np.array([is_gap(value) for value in np.ravel(held)], bool)
    else:
        gaps = np.zeros(held.size, bool) if held.dtype.kind in "US" else ~np.isfinite(held)
    if gaps.any():
        raise ValueError(
            f"{name} has a gap, NaN or infinite value in row {gaps.argmax() // width}. {remedy}"
        )
    if held.dtype.kind == "O" and not any(isinstance(value, str) for value in np.ravel(held)):
        return np.array(held.tolist())
    return held


def as_values(y: Array, ends: tuple[RawInput, RawInput] | None = None) -> Array:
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
    lost, spread = np.abs(values - exact), np.ptp(exact, axis=0)
    spread = spread if spread.any() else np.abs(exact).max()
    if ends is not None and not is_traced(ends):
        low, high = (np.asarray(end, float) for end in ends)
        lost = np.abs(values.astype(float).clip(low, high) - exact.clip(low, high))
        spread = np.minimum(spread, high - low)
    # The loss is a mean over the outputs, in which the widest sets the scale.
    if lost.max() > 1e-4 * spread.max() or not np.isfinite(values).all():
        raise ValueError(
            f"y cannot be held in {values.dtype} without losing its variation. Subtract a fixed "
            "offset from it or rescale it, or enable JAX's 64-bit mode."
        )
    return values


def is_gap(value: RawInput) -> bool:
    try:
        return value is None or bool(value != value) or value in (np.inf, -np.inf)
    except TypeError:  # pandas.NA has no truth value.
        return True


def _column(x: RawInput, position: int) -> str:
    names = column_names(x)
    return str(position) if names is None else repr(names[position])
