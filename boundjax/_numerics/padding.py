"""Padding rows to one of a few lengths, so that one compiled program serves many row counts.

The padding repeats the first row. It thus changes no greatest value and no check of validity, and
only sums over the rows need to leave it out.
"""

from collections.abc import Sequence
from typing import Self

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


@jax.tree_util.register_pytree_node_class
class Padded(tuple[jax.Array, jax.Array]):
    """A pair `(x, y)` of which only the first `real` rows count."""

    real: jax.Array

    @classmethod
    def of(cls, x: PyTree, y: PyTree, real: PyTree) -> Self:
        padded = cls((x, y))
        padded.real = real
        return padded

    def tree_flatten(self) -> tuple[tuple[PyTree, ...], None]:
        return (*self, self.real), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Sequence[PyTree]) -> Self:
        return cls.of(*children)


def padded(data: tuple[Array, Array], as_if: int = 0) -> Padded:
    """The rows, padded to the length that suits their number, or `as_if` if that is greater."""
    rows = len(data[1])
    x, y = (with_padding(part, padded_length(max(rows, as_if))) for part in data)
    return Padded.of(x, y, np.int32(rows))


def padded_like(
    data: tuple[PyTree, PyTree], x: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Other values for the rows of `data`, of which as many are real."""
    return Padded.of(x, y, data.real) if isinstance(data, Padded) else (x, y)


def real_count(data: PyTree) -> int | jax.Array:
    return data.real if isinstance(data, Padded) else len(jax.tree.leaves(data)[0])


def real_rows(data: PyTree) -> jax.Array | None:
    """Which rows are real, or `None` if they all are."""
    return jnp.arange(len(data[1])) < data.real if isinstance(data, Padded) else None


def without_padding(values: jax.Array, real: jax.Array | None, fill: float = 0) -> jax.Array:
    """The values, with `fill` in each row that is not `real`."""
    return (
        values
        if real is None
        else jnp.where(real.reshape(-1, *[1] * (values.ndim - 1)), values, fill)
    )
