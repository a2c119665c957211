"""Features that come as several arrays, in a dict, a tuple or any other pytree."""

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.pytrees import PyTree, RawInput


def is_tree(x: RawInput) -> bool:
    """Whether x holds several arrays, each with every row. A list always holds the rows."""
    if isinstance(x, np.ndarray | jax.Array | list):
        return False
    leaves = jax.tree.leaves(x)
    return bool(leaves) and leaves[0] is not x and all(getattr(a, "ndim", 0) for a in leaves)


def as_arrays(x: RawInput) -> PyTree:
    return jax.tree.map(jnp.asarray, x) if is_tree(x) else jnp.asarray(x)


def leading(x: PyTree, rows: int | None) -> PyTree:
    """The first rows of every array."""
    return jax.tree.map(lambda leaf: leaf[:rows], x)


def length_of(x: PyTree) -> int:
    return len(jax.tree.leaves(x)[0])
