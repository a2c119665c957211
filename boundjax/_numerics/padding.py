"""Padding rows to one of a few lengths, so that one compiled program serves many row counts.

The padding repeats the first row. It thus changes no greatest value and no check of validity, and
only sums over the rows need to leave it out.
"""

import jax
import numpy as np

from boundjax._numerics.pytrees import Array, PyTree

_SHORTEST = 256


def padded_length(rows: int, *, coarse: bool = False) -> int:
    """The next of four lengths in each doubling or, if `coarse`, the next power of 4."""
    bits = max(rows - 1, _SHORTEST - 1).bit_length()
    step = 4 ** -(-bits // 2) if coarse else max(2**bits // 8, _SHORTEST // 2)
    return max(-(-rows // step) * step, _SHORTEST)


def with_padding(arrays: PyTree, length: int, axis: int = 0) -> PyTree:
    positions = np.arange(length)

    def padded(array: Array) -> np.ndarray:
        index = np.where(positions < array.shape[axis], positions, 0)
        return np.take(np.asarray(array), index, axis)

    return jax.tree.map(padded, arrays)
