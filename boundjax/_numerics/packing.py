"""Carrying models whose pytrees hold more than arrays (Equinox's do) through `jit`."""

from collections.abc import Callable

import jax
import numpy as np
from jax.tree_util import Partial

from boundjax._numerics.pytrees import PyTree, Static, pytree, static, without_static


def is_array(leaf: PyTree) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def is_traceable(leaf: PyTree) -> bool:
    return isinstance(leaf, (jax.Array, np.ndarray, np.generic, bool, int, float, complex))


def is_key(leaf: PyTree) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def is_float(leaf: PyTree) -> bool:
    return is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, np.floating)


@pytree
class Packed:
    """A pytree whose leaves that are not arrays have become static."""

    arrays: tuple[PyTree, ...]
    others: tuple[PyTree, ...] = static()
    structure: jax.tree_util.PyTreeDef = static()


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


def only_arrays(tree: PyTree) -> PyTree:
    """Like `unpack`, but with `None` in place of each leaf that is not an array."""
    return tree.structure.unflatten(tree.arrays) if isinstance(tree, Packed) else tree


def bound_to(function: Callable[..., PyTree], *arguments: PyTree) -> Partial:
    """`Partial`, for arguments that may not all be pytrees of arrays, as a user's loss may not."""
    hidden = jax.tree.map(lambda leaf: leaf if is_traceable(leaf) else Static(leaf), arguments)
    return Partial(_call_bound, Static(function), hidden)


def _call_bound(function: Static, hidden: PyTree, *rest: PyTree) -> PyTree:
    return function.value(*without_static(hidden), *rest)
