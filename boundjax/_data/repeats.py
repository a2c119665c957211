"""Whether the repeats in a table could be chance, or must be copies (D2).

Wrongly suspecting copies only loosens a certificate, while missing them can make it false.
"""

import numpy as np
import scipy.sparse
import scipy.stats

from boundjax._data.fingerprints import Cells, fingerprints, is_short_text
from boundjax._numerics.pytrees import Array

# With fewer distinct values than this, a column is discrete, and may explain any repeats.
_FEW_VALUES = 20
_MOST_COLUMNS = 32
_SAMPLED_ROWS = 1024
# Columns are not independent, so chance is given the benefit of this factor.
_BENEFIT = 10
# A row that differs from every other in so many columns is not one that chance would draw twice.
_FAR = 5
_ROWS_TRIED = 16


def find_originals(x: Cells, y: np.ndarray, groups: Array | None = None) -> np.ndarray | None:
    """A number for each row, which its copies share, or `None` if chance explains all repeats.

    A column of row ids is ignored. So are the repeats inside a group, as the group counts once.
    """
    ids, y = _id_columns(x), y.reshape(len(y), -1)
    views = [x[:, np.flatnonzero(~ids)]] if ids.any() and not ids.all() else []
    for view in (*views, x):
        inputs = fingerprints(view)
        rows = inputs * np.uint64(3) + fingerprints(y)
        units = np.arange(len(y)) if groups is None else one_per_group(rows, groups)
        _, first, counts = np.unique(rows[units], return_index=True, return_counts=True)
        if len(first) == len(units):
            continue
        first = units[first]
        if _is_too_even(counts) or _are_too_many(view[first], y[first], inputs[first], counts):
            return np.unique(rows, return_inverse=True)[1]
    return None


def one_per_group(rows: np.ndarray, groups: Array) -> np.ndarray:
    """The positions of the rows that do not repeat an earlier row of their own group."""
    pairs = np.stack([rows.astype(np.uint64), np.asarray(groups, np.uint64)], axis=1)
    return np.sort(np.unique(pairs, axis=0, return_index=True)[1])


def _id_columns(x: Cells) -> np.ndarray:
    """Which columns only tell rows apart: nearly every row has its own number, text or time."""

    def is_id(column: np.ndarray) -> bool:
        levels = np.unique(column[np.isfinite(column)])
        if len(levels) < max(0.95 * len(column), 3):
            return False
        steps = np.diff(levels) / np.diff(levels).min()
        is_counter = np.abs(steps - steps.round()).max() < 0.05 and np.median(steps) < 1000
        return bool(is_counter or (levels % 1 == 0).all() or (np.diff(column) >= 0).all())

    sample = x[:: x.shape[0] // _SAMPLED_ROWS + 1]
    filled = np.flatnonzero(np.ravel((sample != 0).sum(axis=0)) >= 0.9 * sample.shape[0])
    ids = np.zeros(x.shape[1], bool)
    for position, column in zip(filled, _dense(sample[:, filled]).T, strict=True):
        ids[position] = is_id(column) and is_id(_dense(x[:, [position]])[:, 0])
    return ids


def _is_too_even(counts: np.ndarray) -> bool:
    """Whether so many rows occur exactly k times that no distribution could have drawn them.

    If f(k) rows occur k times in independent draws, then k! f(k) is log-convex, up to noise.
    """
    found = np.append(np.bincount(counts), 0).astype(float)
    k, most = np.arange(2, len(found) - 1), (np.sqrt(found) + 1.2) ** 2
    allowed = np.sqrt((k + 1) / k * most[k - 1] * most[k + 1])
    return bool((found[k] > _BENEFIT * allowed).any())


def _are_too_many(x: Cells, y: np.ndarray, inputs: np.ndarray, counts: np.ndarray) -> bool:
    """Whether these distinct rows, which occur `counts` times, repeat more than chance allows."""
    # A blank row, of all zeros or all gaps, is popular without being a copy.
    is_blank = np.isin(inputs, fingerprints(np.full((2, x.shape[1]), [[0], [np.nan]])))
    repeated = np.flatnonzero((counts > 1) & ~is_blank)
    if not len(repeated):
        return False
    # Features that recur with other targets are really repeated, so only y can show copies.
    _, same_input, targets = np.unique(inputs, return_inverse=True, return_counts=True)
    is_lookup = np.mean(targets[same_input[repeated]] > 1) > 0.1
    columns = [] if is_lookup else [*_finest_columns(x).T]
    if y.shape[1] == 1:
        columns.append(y[:, 0])
    else:  # An autoencoder's targets are its features, and must not count twice.
        own = _finest_columns(y).T
        columns += [each for each in own if not any(np.array_equal(each, c) for c in columns)]
    expected = np.minimum(counts.sum() * _chances(columns, counts), 1).sum()
    if scipy.stats.poisson.sf(len(repeated) - 1, _BENEFIT * expected) < 1e-3:
        return True
    is_varied = len(counts) >= _FEW_VALUES and np.mean(counts == 1) > 0.25
    return is_varied and not is_lookup and _are_isolated(x, repeated)


def _finest_columns(x: Cells) -> np.ndarray:
    """The columns that take the most values."""
    filled = np.argsort(-np.ravel((x != 0).sum(axis=0)))[: 16 * _MOST_COLUMNS]
    sample = np.sort(_dense(x[:: x.shape[0] // _SAMPLED_ROWS + 1][:, filled]), axis=0)
    levels = (sample[1:] > sample[:-1]).sum(axis=0)
    return _dense(x[:, filled[np.argsort(-levels)[:_MOST_COLUMNS]]])


def _chances(columns: list[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """About how likely a new row is to equal each distinct row, judging by each column alone."""
    scattered = [np.ones(len(counts))]
    gridded: list[np.ndarray] = []
    for column in columns:
        levels, level, sharers = np.unique(column, return_inverse=True, return_counts=True)
        finite = np.isfinite(levels)
        if finite.sum() < _FEW_VALUES or is_short_text(column):
            continue
        # A value is as likely as the gaps around it allow, at the column's finest resolution.
        gaps = np.diff(levels[finite])
        steps = np.ones(len(levels))
        steps[finite] = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) / gaps.min()
        mass = np.bincount(level, counts) / counts.sum()
        chance = np.maximum((sharers - 1) / len(counts), mass / steps)[level]
        (gridded if np.median(steps[level]) < 4.5 else scattered).append(chance)
    # Two columns that fill a grid, such as an age and a year of birth, may well say the same.
    return np.prod(scattered + (gridded if len(gridded) > 2 else gridded[:1]), axis=0)


def _are_isolated(x: Cells, repeated: np.ndarray) -> bool:
    """Whether the repeated rows are far from all others. Chance would draw near misses too."""

    def nearest(row: int) -> int:
        if scipy.sparse.issparse(x):
            differs = x != x[np.full(x.shape[0], row)]
        else:
            differs = (x != x[row]) & ((x == x) | (x[row] == x[row]))
        return int(np.delete(np.ravel(differs.sum(axis=1)), row).min(initial=x.shape[1]))

    tried = repeated[:: len(repeated) // _ROWS_TRIED + 1]
    return bool(np.median([*map(nearest, tried)]) >= _FAR)


def _dense(cells: Cells) -> np.ndarray:
    return np.asarray(cells.toarray() if scipy.sparse.issparse(cells) else cells, float)


def favours_some_targets(originals: np.ndarray, y: np.ndarray) -> bool:
    """Whether the rows with some label, or in some tenth of the values, were copied more often."""
    _, first, counts = np.unique(originals, return_index=True, return_counts=True)
    columns = y.reshape(len(y), -1)[first].T
    return any(_is_favoured(column, counts, 1e-6 / len(columns)) for column in columns)


def _is_favoured(y: np.ndarray, counts: np.ndarray, level: float) -> bool:
    """The test for one target of the distinct rows, which occur `counts` times."""
    levels, kinds = np.unique(y, return_inverse=True)
    if len(levels) > len(y) / 4:
        kinds = np.digitize(y, np.unique(np.quantile(y, np.arange(1, 10) / 10)))
    sizes, copies = np.bincount(kinds), np.bincount(kinds, counts)
    # A slight tilt, as natural duplicates often have, hardly changes the mix.
    is_tilted = copies * (len(y) - sizes) > 1.1 * (counts.sum() - copies) * sizes
    cuts = np.unique(np.quantile(counts, [0, 0.25, 0.5, 0.75, 0.9], method="lower"))
    chances = [
        scipy.stats.hypergeom.sf(np.bincount(kinds, more) - 1, len(y), more.sum(), sizes)
        for more in counts > cuts[:, None]
    ]
    return bool((is_tilted & (np.min(chances, axis=0) < level / len(sizes))).any())
