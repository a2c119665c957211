"""Carrying models whose pytrees hold more than arrays (Equinox's do) through `jit`."""

from typing import Any

import jax
import numpy as np

from boundjax._pytree import PyTree, pytree, static


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def is_float(leaf: Any) -> bool:
    return is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, np.floating)


@pytree
class Packed:
    """A pytree whose leaves that are not arrays have become static."""

    arrays: tuple[Any, ...]
    others: tuple[Any, ...] = static()
    structure: Any = static()


def pack(tree: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(tree)
    if all(is_array(leaf) for leaf in leaves):
        return tree
    arrays = tuple(leaf if is_array(leaf) else None for leaf in leaves)
    return Packed(arrays, tuple(None if is_array(leaf) else leaf for leaf in leaves), structure)


def unpack(tree: PyTree) -> PyTree:
    if not isinstance(tree, Packed):
        return tree
    pairs = zip(tree.arrays, tree.others, strict=True)
    return tree.structure.unflatten(other if array is None else array for array, other in pairs)
