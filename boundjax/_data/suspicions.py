"""Warnings about data that is valid in form, but probably not what the user meant."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from boundjax._data.tables import as_array, as_table, column_names, take_rows
from boundjax._numerics.integers import USE_64_BITS
from boundjax._numerics.messages import warn
from boundjax._numerics.pytrees import Array, RawInput, is_traced

_MOST_COLUMNS = 64
_SAMPLED_ROWS = 4096
# With fewer distinct values than this, a column is discrete, and explains any repeats.
_FEW_VALUES = 20
# Texts of this many characters are not expected to recur.
_LONG_TEXT = 40


def warn_if_flattened(x: RawInput, features: Array) -> None:
    """Warn if the cast from x to `features` has lost much of a column's variation."""
    if is_traced(features):
        return
    sample = np.arange(0, len(features), -(-len(features) // _SAMPLED_ROWS))
    exact = as_array(take_rows(x, sample)).reshape(len(sample), -1)
    if exact.dtype == features.dtype:
        return
    exact = exact.astype(float)
    lost = np.abs(np.asarray(features)[sample].reshape(exact.shape) - exact)
    # Quantiles, so that a few zeros that stand for missing timestamps do not hide the loss.
    spread = np.subtract(*np.quantile(exact, [0.9, 0.1], axis=0))
    spread = np.where(spread > 0, spread, np.ptp(exact, axis=0))
    flattened = np.flatnonzero((np.quantile(lost, 0.9, axis=0) > 0.01 * spread) & (spread > 0))
    if len(flattened):
        names = column_names(x)
        name = flattened[0] if names is None else repr(names[flattened[0]])
        warn(
            f"Column {name} of x cannot be held in {features.dtype} without losing its variation, "
            "so the JAX classes will hardly see it. Subtract a fixed offset from it or rescale it, "
            f"or {USE_64_BITS}."
        )


def warn_if_copied(parts: Sequence[tuple[RawInput, Array]]) -> None:
    """Warn if rows repeat far more often than the values of their columns explain."""
    if is_traced(parts):
        return
    blocks = [_some_numbers(x) for x, _ in parts]
    if len({block.shape[1] for block in blocks}) > 1 or not blocks[0].size:
        return
    values = np.concatenate(blocks)
    _, first, counts = np.unique(_row_hashes(values), return_index=True, return_counts=True)
    copies, repeated = len(values) - len(first), np.count_nonzero(counts > 1)
    # A few popular rows, such as those of all zeros, are not copies.
    if copies < 0.1 * len(values) or repeated < 10:
        return
    if copies > 10 * len(values) ** 2 / 2 * _chance_of_a_match(values[first[counts > 1]]):
        warn(
            f"{copies:,} of the {len(values):,} rows are copies of other rows, far more than their "
            "columns' values explain. Copied or oversampled rows are not independent, which voids "
            "the certificate. Keep one of each, and resample only inside a pipeline."
        )


def warn_if_reused(earlier: RawInput, x: RawInput) -> None:
    """Warn if x holds many of some `earlier` rows, though it hardly repeats any of its own."""
    blocks = [_some_numbers(rows) for rows in (earlier, x)]
    if blocks[0].shape[1] != blocks[1].shape[1] or not blocks[0].size:
        return
    old, new = (_row_hashes(block.astype(np.float32)) for block in blocks)
    if np.isin(old, new).mean() > 0.25 and len(np.unique(new)) > 0.9 * len(new):
        warn(
            "x holds rows that select was given. If either model was trained or chosen on them, "
            "the certificate is void. Pass new rows."
        )


def _some_numbers(x: RawInput) -> np.ndarray:
    """A matrix of some of the numeric columns of x, evenly spread over them."""
    if (table := as_table(x)) is not None:
        numeric = [i for i, dtype in enumerate(table.schema.dtypes()) if dtype.is_numeric()]
        x = table[:, numeric[:: len(numeric) // _MOST_COLUMNS + 1]].to_native() if numeric else None
    elif scipy.sparse.issparse(x) and x.ndim == 2:
        x = x.tocsr()
        # No one column of a wide matrix of measurements says much, but a sum over them all does.
        is_measured = len(np.unique(x.data[:_SAMPLED_ROWS])) > 5 * _FEW_VALUES
        x = (
            x @ np.cos(np.arange(x.shape[1]))
            if is_measured
            else x[:, :: x.shape[1] // _MOST_COLUMNS + 1]
        )
    elif isinstance(next(iter(take_rows(x, np.arange(1)))), str):
        is_long = np.median([len(str(text)) for text in x]) >= _LONG_TEXT
        x = [zlib.crc32(str(text).encode(errors="replace")) for text in x] if is_long else None
    try:
        values = as_array(x)
        values = values.astype(float) if values.dtype == object and values.ndim else values
    except (TypeError, ValueError):  # The rows differ in length, or hold more than numbers.
        values = np.array(None)
    if values.dtype.kind not in "iuf":
        return np.zeros((0, 0))
    values = values.reshape(len(values), -1)
    return values[:, :: values.shape[1] // _MOST_COLUMNS + 1]


def _row_hashes(values: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        hashes = (hashes ^ column.astype(float).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _chance_of_a_match(distinct_rows: np.ndarray) -> float:
    """About how likely two independent rows are to be equal, judging by each column alone."""
    scattered: list[float] = []
    gridded: list[float] = []
    for column in distinct_rows.T.astype(float):
        levels, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        if len(levels) < _FEW_VALUES:
            continue
        chance = (counts * (counts - 1.0)).sum() / (counts.sum() * (counts.sum() - 1.0))
        gaps = np.diff(levels)
        steps = gaps / gaps.min()
        on_grid = np.median(steps) < 1000 and np.median(np.abs(steps - steps.round())) < 0.02
        chance = max(chance, 1 / steps.sum()) if on_grid else chance
        (gridded if on_grid and np.median(steps) < 4.5 else scattered).append(chance)
    # Two columns that fill a grid, such as an age and a year of birth, may well say the same.
    return math.prod(scattered + (gridded if len(gridded) > 2 else []))
