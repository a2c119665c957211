"""Recognising the rows that a result was made from, for as long as it stays in memory."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from boundjax._data.copies import are_new
from boundjax._data.fingerprints import as_cells, fingerprints, in_single_precision, overlap
from boundjax._data.repeats import find_originals
from boundjax._numerics.pytrees import Array, RawInput, is_traced


class SeenRows:
    """Fingerprints of some rows' features. No pickle or file holds them.

    Args:
        xs: The features, in one or more parts.
        has_copies: Whether the rows were found to hold copies.
        repeats: The user's argument of that name.
    """

    def __init__(
        self, xs: Sequence[RawInput] = (), has_copies: bool = False, repeats: str = "auto"
    ) -> None:
        parts = [_fingerprints(x) for x in xs if not is_traced(x)]
        self._rows = np.concatenate([np.zeros(0, np.uint64), *parts])
        self._has_copies, self._repeats = has_copies, repeats

    def holds_any(self, x: RawInput) -> bool:
        return bool(np.isin(_fingerprints(x), self._rows).any())

    def new_among(self, x: RawInput, groups: Array | None) -> np.ndarray | None:
        """The positions of the rows of x that are no copies, or `None` if they all count."""
        rows = _fingerprints(x)
        is_new = np.ones(len(rows), bool)
        has_no_repeats = 0 < len(self._rows) == len(np.unique(self._rows))
        if self._repeats == "auto" and (
            self._has_copies
            or has_no_repeats
            or find_originals(as_cells(x), np.zeros(len(rows)), groups) is not None
        ):
            is_new = are_new(self._rows, rows, groups)
        if (shared := overlap(self._rows, rows)) or not is_new.any():
            raise ValueError(
                f"{shared or len(rows):,} of these {len(rows):,} rows were given to select, which "
                "voids the certificate. Pass rows that neither model has seen."
            )
        return None if is_new.all() else np.flatnonzero(is_new)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, object]:
        return vars(SeenRows())

    # The rows are no part of a result's structure, which `jit` compares.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, SeenRows)

    def __hash__(self) -> int:
        return 0


def _fingerprints(x: RawInput) -> np.ndarray:
    return fingerprints(in_single_precision(as_cells(x)))
