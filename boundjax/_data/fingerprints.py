"""Telling whether two rows are the same, in whatever container they come."""

import hashlib

import jax
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
import scipy.stats

from boundjax._data.tables import as_array, as_table
from boundjax._numerics.pytrees import RawInput
from boundjax._numerics.trees import is_tree

Cells = RawInput
"""A dense or CSR matrix of numbers, which are equal wherever the user's values are."""

_CELLS_AT_ONCE = 2**18
# So many rows in a row hardly ever recur by chance, even in a table of few values.
_RUN = 16
_UNLIKELY = 1e-7


def as_cells(x: RawInput) -> Cells:
    """x with a number for each value. Text and other objects stand as their hashes."""
    if is_tree(x):
        return np.hstack([*map(as_cells, jax.tree.leaves(x))])
    if scipy.sparse.issparse(x):
        return scipy.sparse.csr_array(x.reshape(x.shape[0], -1))
    if (table := as_table(x)) is not None and table.columns:
        return np.stack([_numbers(_values(column)) for column in table.iter_columns()], axis=1)
    values = _array_of(x)
    values = values.reshape(len(values), -1)
    return values if values.dtype.kind in "biuf" else np.stack([*map(_numbers, values.T)], axis=1)


def _array_of(x: RawInput) -> np.ndarray:
    if isinstance(x, list | tuple) and isinstance(x[0], str | bytes):
        return np.fromiter(x, object)  # NumPy would pad every text to the longest.
    try:
        return as_array(x)
    except ValueError:  # The rows differ in length, as lists of tokens do.
        return np.fromiter(x, object)


def _values(column: RawInput) -> np.ndarray:
    return (column.dt.timestamp("us") if column.dtype == nw.Datetime else column).to_numpy()


def _numbers(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "mM":
        return column.astype(f"{column.dtype.kind}8[us]").astype(float)
    if column.dtype.kind in "biuf" or not isinstance(column[0], str | bytes):
        try:
            return column.astype(float)
        except (TypeError, ValueError):
            pass
    texts = [cell.tobytes() if isinstance(cell, np.ndarray) else str(cell) for cell in column]
    numbers = {text: _hash_of(text) for text in set(texts)}
    return np.array([numbers[text] for text in texts], float)


def _hash_of(text: str | bytes) -> float:
    """A number for a text. It is at least 2⁴⁸, which `is_short_text` relies on."""
    content = text.encode(errors="replace") if isinstance(text, str) else text
    digest = int.from_bytes(hashlib.blake2b(content, digest_size=6).digest())
    return (2.0**48 + digest) * 2.0**32 * (1 if len(content) >= 40 else -1)


def is_short_text(column: np.ndarray) -> bool:
    """Whether a column of cells stands for words or codes, which may well recur."""
    return bool(np.mean(column <= -(2.0**80)) > 0.5)


def fingerprints(cells: Cells) -> np.ndarray:
    """A 64-bit hash of each row, which is the same for its sparse and its dense form."""
    factors = np.random.default_rng(0).integers(0, 2**63, cells.shape[1], np.uint64) * 2 + 1
    if scipy.sparse.issparse(cells):
        cells = scipy.sparse.csr_array(cells)
        sums = np.append(np.uint64(0), np.cumsum(_mixed(cells.data) * factors[cells.indices]))
        return np.diff(sums[cells.indptr])
    step = max(_CELLS_AT_ONCE // max(cells.shape[1], 1), 1)
    blocks = (cells[start : start + step] for start in range(0, cells.shape[0], step))
    return np.concatenate([(_mixed(block) * factors).sum(axis=1) for block in blocks])


def _mixed(values: np.ndarray) -> np.ndarray:
    """Scrambled bits for each value. Zero, of either sign, gives 0."""
    bits = np.where(values == values, values.astype(float) + 0.0, np.nan).view(np.uint64)
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits


def in_single_precision(cells: Cells) -> Cells:
    """The cells as float32 holds them, so that a row is recognised after such a cast."""
    with np.errstate(over="ignore"):
        rounded = cells.astype(np.float32)
    if scipy.sparse.issparse(cells):
        return rounded
    # Hashes of text need all their bits.
    return np.where(abs(cells) < np.float64(2**79), rounded, cells)


def overlap(first: np.ndarray, second: np.ndarray) -> int:
    """How many of the fingerprints `second` are in `first`, if chance cannot explain it; else 0.

    Were both samples independent draws from one distribution, the repeats of a row would fall on
    either side at random. So this holds for discrete tables too.
    """
    is_shared = _share_too_much(first, second) or _share_too_much(_runs(first), _runs(second))
    return int(np.isin(second, first).sum()) if is_shared else 0


def _share_too_much(first: np.ndarray, second: np.ndarray) -> bool:
    if not (shared := len(np.intersect1d(first, second))):
        return False
    counts = np.unique(np.concatenate([first, second]), return_counts=True)[1]
    counts, share = counts[counts > 1], len(first) / (len(first) + len(second))
    on_both_sides = np.mean(1 - share**counts - (1 - share) ** counts)
    return bool(scipy.stats.binom.sf(shared - 1, len(counts), on_both_sides) < _UNLIKELY)


def _runs(rows: np.ndarray) -> np.ndarray:
    """A fingerprint of each run of consecutive rows."""
    runs = np.zeros(max(len(rows) - _RUN + 1, 0), np.uint64)
    for offset in range(_RUN):
        runs = runs * np.uint64(0x9E3779B97F4A7C15) + rows[offset : offset + len(runs)]
    return runs
