"""Padding rows to one of a few lengths, so that one compiled program serves many row counts.

The padding repeats the first row. It thus changes no greatest value and no check of validity, and
only sums over the rows need to leave it out.
"""

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.pytrees import Array, PyTree

_SHORTEST = 256


def padded_length(rows: int, *, coarse: bool = False) -> int:
    """The next of four lengths in each doubling or, if `coarse`, the next power of 4."""
    bits = max(rows - 1, _SHORTEST - 1).bit_length()
    step = 4 ** -(-bits // 2) if coarse else max(2**bits // 8, _SHORTEST // 2)
    return max(-(-rows // step) * step, _SHORTEST)


def with_padding(array: Array, length: int, axis: int = 0) -> np.ndarray:
    positions = np.arange(length)
    return np.take(np.asarray(array), np.where(positions < array.shape[axis], positions, 0), axis)


def padded_like(data: PyTree, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    return data.replace(x, y) if hasattr(data, "real") else (x, y)


def real_count(data: PyTree) -> int | jax.Array:
    return (
        data.size
        if hasattr(data, "real") and isinstance(data, tuple)
        else len(jax.tree.leaves(data)[0])
    )


def real_rows(data: PyTree) -> jax.Array | None:
    return getattr(data, "mask", None)


def without_padding(values: jax.Array, real: jax.Array | None, fill: float = 0) -> jax.Array:
    """The values, with `fill` in each row that is not `real`."""
    return (
        values
        if real is None
        else jnp.where(real.reshape(-1, *[1] * (values.ndim - 1)), values, fill)
    )
