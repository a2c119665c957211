"""Rows in any container: counting them, taking some, and naming their columns."""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced
from boundjax._numerics.trees import is_tree, length_of

_MOST_COMPARED = 4093


def as_table(x: RawInput) -> nw.DataFrame[PyTree] | None:
    """x as a data frame of any library, or `None` if it is not one or its names are of no use."""
    if isinstance(x, np.ndarray | jax.Array):  # Asking narwhals takes far longer.
        return None
    try:
        table = nw.from_native(x, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        return None
    return table if isinstance(table, nw.DataFrame) else None


def row_count(rows: RawInput, name: str = "x") -> int:
    if is_tree(rows):
        return length_of(rows)
    try:
        return rows.shape[0] if hasattr(rows, "shape") else len(rows)
    except (IndexError, TypeError):
        raise TypeError(f"{name} must hold a row for each example, not {rows!r}.") from None


def take_rows(rows: RawInput, index: Array | None) -> RawInput:
    """The rows at these positions, in the same kind of container. `None` takes them all."""
    if index is None:
        return rows
    if is_tree(rows):
        return jax.tree.map(lambda leaf: take_rows(leaf, index), rows)
    if is_traced(rows, index):
        return jnp.asarray(rows)[index]
    index = np.asarray(index)
    if isinstance(rows, np.ndarray | jax.Array):
        return np.asanyarray(rows)[index]
    if scipy.sparse.issparse(rows):
        return rows.tocsr()[index]
    if isinstance(rows, list | tuple):
        return [rows[i] for i in index]
    try:
        taken = nw.from_native(rows, eager_only=True, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        return rows.take(index)
    if taken is not rows:
        return taken[index].to_native()
    return rows.take(index) if hasattr(rows, "take") else rows[index]


def joined_rows(*parts: RawInput) -> RawInput:
    """The rows of one part after those of the other, in the same kind of container."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if is_tree(first):
        return jax.tree.map(joined_rows, *parts)
    if is_traced(parts):
        return jnp.concatenate([*map(jnp.asarray, parts)])
    if scipy.sparse.issparse(first):
        return scipy.sparse.vstack(parts, format="csr")
    if isinstance(first, list | tuple):
        return [row for part in parts for row in part]
    if all(as_table(part) is not None for part in parts):
        return _joined_tables([nw.from_native(part) for part in parts]).to_native()
    columns = [nw.from_native(part, series_only=True, pass_through=True) for part in parts]
    if all(isinstance(column, nw.Series) for column in columns):
        joined = _joined_tables([column.alias("x").to_frame() for column in columns])
        return joined["x"].alias(columns[0].name).to_native()
    if any(map(np.ma.isMaskedArray, parts)):
        return np.ma.concatenate(parts)
    return np.concatenate([*map(as_array, parts)])


def _joined_tables(tables: list[nw.DataFrame[PyTree]]) -> nw.DataFrame[PyTree]:
    for name in tables[0].columns:
        first, *others = columns = [table.get_column(name) for table in tables]
        # Only the library's own type tells two sets of categories apart.
        own = getattr(first.to_native(), "dtype", None)
        if all(
            c.dtype == first.dtype and getattr(c.to_native(), "dtype", None) == own for c in others
        ):
            continue
        if not all(column.dtype.is_numeric() for column in columns):
            raise ValueError(
                f"Column {name!r} has another type, or other categories, on each side of the "
                "Split. Cast both sides to one type, or pass (x, y) and let select divide it."
            )
        tables = [t.with_columns(c.cast(nw.Float64)) for t, c in zip(tables, columns, strict=True)]
    return nw.concat(tables)


def refuse_reordered(name: str, values: RawInput, rows: RawInput, *, peers: bool = False) -> None:
    """Refuse two pandas objects whose indexes show that pairing them by position may be wrong.

    `peers` are things of one kind, such as two models' losses, whose indexes should be alike.
    """
    first, second = _index(values), _index(rows)
    if first is None or second is None or len(first) != len(second) or first.equals(second):
        return
    if first.nlevels == second.nlevels and first.isin(second).all() and second.isin(first).all():
        raise ValueError(
            f"By its index, {name} holds the same rows in another order, but rows are paired by "
            "position. Reorder it with .loc, or call .to_numpy() if the order is right."
        )
    starts = _run_start(first), _run_start(second)
    if 0 in starts:
        # A fresh index names no rows, unless both may be slices of one table.
        differ = None not in starts and (peers or abs(first[0] - second[0]) < len(first))
    else:
        # A look-up, such as `weight_of[y]`, is indexed by its keys and not by the rows.
        kinds = {(index.inferred_type, index.is_unique) for index in (first, second)}
        differ = peers or len(kinds) == 1
    if differ:
        raise ValueError(
            f"By its index, {name} holds other rows than those that it is paired with. Take the "
            "same rows of each with .loc, or call .to_numpy() if they match by position."
        )


def most_telling(parts: Sequence[RawInput]) -> RawInput:
    """The part whose index says most about the rows, if any has one."""
    indexed = [part for part in parts if _index(part) is not None]
    return min(indexed, key=lambda part: _run_start(part.index) == 0, default=None)


def _index(rows: RawInput) -> RawInput:
    return index if hasattr(index := getattr(rows, "index", None), "equals") else None


def _run_start(index: RawInput) -> int | None:
    """The first entry of an index of consecutive integers."""
    is_run = len(index) and index.inferred_type == "integer" and (np.diff(index) == 1).all()
    return int(index[0]) if is_run else None


def column_names(x: RawInput) -> tuple[Hashable, ...] | None:
    return None if (table := as_table(x)) is None else tuple(table.columns)


def in_column_order(x: RawInput, columns: tuple[Hashable, ...] | None) -> RawInput:
    """A table's columns in the order that the model was fitted on."""
    table = None if columns is None else as_table(x)
    if table is None or columns is None or tuple(table.columns) == columns:
        return x
    positions: dict[Hashable, int] = {name: i for i, name in enumerate(table.columns)}
    if missing := [name for name in columns if name not in positions]:
        raise ValueError(f"x lacks the columns {missing}, which the model was fitted on. Add them.")
    return table[:, [positions[name] for name in columns]].to_native()


def as_array(x: RawInput) -> np.ndarray:
    """x as one dense array, in which a gap is NaN or `None`. It holds objects only if it must."""
    if np.ma.is_masked(x):
        return x.astype(float).filled(np.nan)
    if scipy.sparse.issparse(x):
        return x.toarray()
    if (table := as_table(x)) is None or not table.columns:
        return np.asarray(x)
    # Column by column, since as a whole a table of nullable or mixed types becomes objects.
    return np.stack([_column_values(column) for column in table.iter_columns()], axis=1)


def _column_values(column: RawInput) -> np.ndarray:
    values = column.to_numpy()
    return values if values.dtype.kind in "biuf" else np.fromiter(column.to_list(), object)


def same_values(found: RawInput, expected: RawInput, tolerance: float | np.ndarray) -> np.ndarray:
    """For each row, whether two batches agree: numbers to within `tolerance`, all else exactly."""
    found, expected = (_comparable(rows) for rows in (found, expected))
    if found.shape != expected.shape:
        return np.zeros(len(expected), bool)
    if found.dtype.kind == expected.dtype.kind == "f":
        return np.all(np.isclose(found, expected, rtol=0, atol=tolerance, equal_nan=True), axis=1)
    return np.array([all(map(_same_cell, *pair)) for pair in zip(found, expected, strict=True)])


def rounding_tolerance(rows: RawInput, share: float) -> float | np.ndarray:
    """For each column, a `share` of its spread, plus what float32 loses at its size."""
    values = _comparable(rows)
    if values.dtype.kind != "f":
        return 0.0
    values = np.where(np.isfinite(values), values, 0)
    return share * np.ptp(values, axis=0) + 1e-5 * np.abs(values).max(axis=0)


def _comparable(rows: RawInput) -> np.ndarray:
    if is_tree(rows):
        return np.hstack([*map(_comparable, jax.tree.leaves(rows))])
    if scipy.sparse.issparse(rows) and rows.shape[-1] > _MOST_COMPARED:
        # Hashed text has millions of columns, so they are added up into a few.
        cells = rows.tocoo()
        places = cells.row, cells.col % _MOST_COMPARED
        rows = scipy.sparse.coo_array((cells.data, places), (rows.shape[0], _MOST_COMPARED))
    try:
        values = as_array(rows)
    except ValueError:  # Rows of different lengths, such as lists of tokens.
        values = np.array([repr(row) for row in rows], object)
    return (values.astype(float) if values.dtype.kind in "biuf" else values).reshape(
        len(values), -1
    )


def _same_cell(found: object, expected: object) -> bool:
    if isinstance(found, float) and isinstance(expected, float):
        return bool(np.isclose(found, expected, rtol=1e-5, equal_nan=True))
    return str(found) == str(expected)


def float_type(x: RawInput) -> np.dtype | None:
    """The one type of all the floats in an array or a table, if there is one."""
    if (table := as_table(x)) is None:
        dtype = getattr(x, "dtype", None)
        return dtype if isinstance(dtype, np.dtype) and dtype.kind == "f" else None
    found = {
        "f4" if dtype == nw.Float32 else "f8" for dtype in table.schema.dtypes() if dtype.is_float()
    }
    return np.dtype(found.pop()) if len(found) == 1 else None


def with_float_type(x: RawInput, dtype: np.dtype) -> RawInput:
    """An array or a table, with its floats cast."""
    if (table := as_table(x)) is None:
        return x.astype(dtype, copy=False)
    wanted = nw.Float32 if dtype == np.float32 else nw.Float64
    floats = (column.cast(wanted) for column in table.iter_columns() if column.dtype.is_float())
    return table.with_columns(*floats).to_native()
