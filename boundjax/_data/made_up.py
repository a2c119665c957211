"""Made-up rows that stand in for real ones, wherever a check must outlive the process."""

import warnings
from collections.abc import Callable

import jax
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from boundjax._data.tables import as_array, as_table
from boundjax._numerics.pytrees import RawInput
from boundjax._numerics.trees import is_tree

_ROWS = 32


def spread_over(values: np.ndarray, count: int) -> np.ndarray:
    """Rows whose every column runs evenly over a round range that covers the real one."""
    finite = np.where(np.isfinite(values), values, 0).astype(float)
    low, high = finite.min(axis=0), finite.max(axis=0)
    # The exact ends would be some row's values.
    size = np.where(high > low, high - low, np.where(high == 0, 1, abs(high)))
    step = 10 ** np.floor(np.log10(size))
    low, high = np.floor(low / step) * step, np.ceil(high / step) * step
    order = np.random.RandomState(0).uniform(size=(count, *values.shape[1:])).argsort(axis=0)
    return low + (high - low) * order / (count - 1)


def made_up_witness(
    function: Callable[[RawInput], RawInput], rows: RawInput
) -> tuple[RawInput, RawInput] | None:
    """Rows in the form of `rows` and what `function` makes of them, unless it refuses them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            made_up = _like(rows)
            return made_up, function(made_up)
    except Exception:  # An encoder may well refuse a category that it has never seen.
        return None


def _like(rows: RawInput) -> RawInput:
    if is_tree(rows):
        return jax.tree.map(_like, rows)
    if scipy.sparse.issparse(rows):
        density = max(rows.nnz, 1) / np.prod(rows.shape, dtype=float)
        shape, rng = (_ROWS, rows.shape[1]), np.random.default_rng(0)
        return scipy.sparse.random_array(shape, density=density, random_state=rng).tocsr()
    if (table := as_table(rows)) is None:
        return _values_like(as_array(rows))
    columns = {column.name: _values_like(column.to_numpy()) for column in table.iter_columns()}
    return nw.from_dict(columns, backend=table.implementation).to_native()


def _values_like(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biuf":
        spread = spread_over(values, _ROWS)
        return (spread if values.dtype.kind == "f" else spread.round()).astype(values.dtype)
    blank = 0 if values.dtype.kind in "mM" else "unknown"
    return np.full((_ROWS, *values.shape[1:]), blank, values.dtype if blank == 0 else None)
