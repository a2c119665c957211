"""Which certifying rows are new, in a table that holds copies (D2)."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse

from boundjax._data.fingerprints import Cells, as_cells, fingerprints, in_single_precision, overlap
from boundjax._data.repeats import favours_some_targets, find_originals, one_per_group
from boundjax._data.rows import Rows, numbered
from boundjax._data.tables import take_rows
from boundjax._numerics.pytrees import Array, RawInput, T, is_traced
from boundjax._numerics.requirements import enforce, one_of
from boundjax.bounds import Certificate, under_both_readings
from boundjax.measures import AUC, BalancedAccuracy, Measure, Recall, Specificity

IF_REAL = "If the repeats are independent draws, pass repeats='real'."
UNDER_JIT = (
    "The table holds copied rows, which a traced split cannot allow for. Drop the copies, or call "
    "this outside jit and vmap."
)
_OVERSAMPLED = (
    "Rows with some labels or values were copied more often than others, as oversampling does. "
    "Only recall, specificity, balanced accuracy and AUC can then be certified. Drop the copies, "
    "and resample inside a pipeline or use class weights."
)

Pair = tuple[RawInput, Array]


def with_copies(
    sides: list[Rows],
    pairs: Sequence[Pair],
    repeats: str,
    measure: Measure | None = None,
    is_our_split: bool = False,
) -> list[Rows]:
    """The sides of a split, marked with any copies that are among them. Traced rows show none.

    Args:
        sides: The `fit` rows, if there are any, and the certifying rows.
        pairs: The rows as the user gave them: a pair for each side, or one for both.
        repeats: The user's argument of that name.
        measure: What is to be certified, if not the mean loss.
        is_our_split: Whether the library, and not the user, made any two sides of `pairs`.
    """
    indices = [side.positions for side in sides if side.positions is not None]
    enforce([one_of("repeats", repeats, ("auto", "real"))])
    if is_traced(pairs):
        return sides
    x, y = (_joined([pair[part] for pair in pairs]) for part in (0, 1))
    if x is None or y is None:
        return sides
    y = np.asarray(y, float)
    if is_traced(indices):
        if repeats == "auto" and find_originals(x, y) is not None:
            raise ValueError(f"{UNDER_JIT} {IF_REAL}")
        return sides
    everything = np.arange(len(y))
    fit, certify = map(np.asarray, indices or np.split(everything, [len(y) - len(pairs[-1][1])]))
    groups = None
    if sides[-1].groups is not None:
        groups = np.zeros(len(y), int)
        groups[fit] = len(y) + np.asarray(sides[0].groups if len(fit) else 0)
        groups[certify] = sides[-1].groups
    originals = None if repeats == "real" else find_originals(x, y, groups)
    if sides[-1].times is not None:
        originals = _at_one_time(originals, sides, np.append(fit, certify))
    elif len(pairs) > 1:
        rows = fingerprints(x) * np.uint64(3) + fingerprints(y)
        rows = rows if originals is None else originals.astype(np.uint64)
        _refuse_overlap(rows[fit], rows[certify])
    if originals is None:
        return sides
    units = everything if groups is None else one_per_group(originals, groups)
    if len(pairs) > 1 and not is_our_split:  # The user may resample the rows that only train.
        units = units[np.isin(originals[units], originals[certify])]
    if not _holds_given_labels(measure, y) and favours_some_targets(originals[units], y[units]):
        raise ValueError(f"{_OVERSAMPLED} {IF_REAL}")
    is_new = are_new(originals[fit], originals[certify], groups, certify)
    if not is_new.any():
        raise ValueError(
            "Every certifying row is a copy of a row that trains or shapes the model, so nothing "
            f"can be certified. Drop the copies, or pass groups= to Holdout. {IF_REAL}"
        )
    counted = None if is_new.all() else np.flatnonzero(is_new)
    *training, certifying = sides
    # Training may allow for copies only if its own rows show them, or it would depend on the rest.
    if groups is None and len(fit) > 1 and find_originals(x[fit], y[fit]) is not None:
        training = [training[0].replace(together=numbered(originals[fit]))]
    return [
        *(rows.replace(originals=originals[fit]) for rows in training),
        certifying.replace(originals=originals[certify], counted=counted),
    ]


def certify_both(
    rows: Rows, found: Sequence[T], certify: Callable[[T, int], Certificate]
) -> Certificate:
    """Certify what was `found` on each of the rows' `readings`, and join the results."""
    counts = [len(part) for part in (rows.y, rows.counted) if part is not None]
    each = [certify(*reading) for reading in zip(found, counts, strict=True)]
    return under_both_readings(each, counts[0] - counts[-1])


def are_new(
    earlier: np.ndarray, rows: np.ndarray, groups: RawInput = None, index: Array | None = None
) -> np.ndarray:
    """Which rows copy neither an `earlier` row nor one before them, unless in their own group."""
    _, first, original = np.unique(rows, return_index=True, return_inverse=True)
    owner = np.arange(len(rows)) if groups is None else np.asarray(take_rows(groups, index))
    return (owner == owner[first][original]) & ~np.isin(rows, earlier)


def _at_one_time(
    originals: np.ndarray | None, sides: list[Rows], order: np.ndarray
) -> np.ndarray | None:
    """A series may come back to the same values, so in time a copy must also have the same time."""
    if originals is None:
        return None
    times = np.concatenate([side.times for side in sides])[np.argsort(order)]
    found = np.asarray(numbered(originals.astype(np.int64) * len(times) + times))
    return found if found.max() + 1 < len(found) else None


def _joined(parts: Sequence[RawInput]) -> Cells | None:
    """The cells of all the parts, or `None` if their columns differ, which is refused later."""
    cells = [*map(as_cells, parts)]
    if len(cells) == 1:
        return cells[0]
    if len({each.shape[1] for each in cells}) > 1:
        return None
    if len({each.dtype for each in cells}) > 1:
        cells = [*map(in_single_precision, cells)]
    if any(map(scipy.sparse.issparse, cells)):
        return scipy.sparse.vstack([*map(scipy.sparse.csr_array, cells)], format="csr")
    return np.concatenate(cells)


def _refuse_overlap(fit: np.ndarray, certify: np.ndarray) -> None:
    if shared := overlap(fit, certify):
        raise ValueError(
            f"{shared:,} of the {len(certify):,} certifying rows are also among the rows to fit "
            "on, which voids the certificate. Give each row to one side, or let the rows be split "
            "for you."
        )


def _holds_given_labels(measure: Measure | None, y: np.ndarray) -> bool:
    """Whether a measure is the same under any mix of the labels."""
    if type(measure) in (Specificity, AUC):  # Their negatives are a mix, if there are several.
        return len(np.unique(y)) <= 2
    return type(measure) in (Recall, BalancedAccuracy)
