"""Reading an x of several arrays, and holding new rows to the form that a model was fitted on.

A layout is such an x with no rows, so it shows only the structure, the shapes and the types.
"""

from collections.abc import Mapping

import jax
import numpy as np
import scipy.sparse

from boundjax._data.tables import as_array, as_table, row_count
from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced
from boundjax._numerics.trees import is_tree


def holds_parts(x: RawInput, y: RawInput) -> bool:
    """Whether x is several arrays. A tuple with an entry for each target holds rows instead."""
    if isinstance(x, tuple):
        return len(x) != row_count(y, "y") and not all(map(np.isscalar, x))
    return _is_dict(x) or is_tree(x)


def as_rows(x: RawInput, *, has_parts: bool) -> RawInput:
    """x in a container that cannot be misread: a tuple stays one only if it holds columns."""
    if isinstance(x, tuple) and not has_parts:
        return list(x)
    if not (isinstance(x, tuple) or _is_dict(x) or is_tree(x)):
        return x
    tree = jax.tree.map_with_path(
        _as_leaf,
        dict(x) if isinstance(x, Mapping) else x,
        is_leaf=lambda part: isinstance(part, list),
    )
    leaves = jax.tree.leaves_with_path(tree)
    counts = {_name(path): row_count(leaf, _name(path)) for path, leaf in leaves}
    if len(set(counts.values())) != 1:
        raise ValueError(f"Every array of x needs one entry a row, but their lengths are {counts}.")
    return tree


def _is_dict(x: RawInput) -> bool:
    return isinstance(x, Mapping) and not scipy.sparse.issparse(x)  # SciPy's `dok_array` is both.


def _as_leaf(path: PyTree, part: RawInput) -> Array:
    if as_table(part) is not None:
        raise TypeError(
            f"{_name(path)} is a data frame, whose columns could not be matched by name inside x. "
            "Pass its .to_numpy(), or dict(frame)."
        )
    return part if isinstance(part, jax.Array) else as_array(part)


def layout_of(x: PyTree) -> PyTree:
    """The layout of these features, or `None` if they are one array."""
    if not is_tree(x):
        return None
    return jax.tree.map(lambda leaf: np.zeros((0, *leaf.shape[1:]), leaf.dtype), x)


def described(x: PyTree) -> str:
    """The structure of x, with the shape of one row of each array."""
    leaves = jax.tree.leaves_with_path(x)
    return ", ".join(f"{_name(path)} of shape {leaf.shape[1:]}" for path, leaf in leaves)


def in_layout(x: PyTree, layout: PyTree) -> PyTree:
    """x with each array in the type that the model was fitted on, if that changes no value."""
    if described(x) != described(layout):
        raise ValueError(
            f"A row holds {described(x)}, but the model was fitted on {described(layout)}. Pass a "
            "batch of rows in the same form."
        )

    def cast(named: tuple[PyTree, Array], wanted: np.ndarray) -> Array:
        path, leaf = named
        found = leaf.astype(wanted.dtype)
        may_change = wanted.dtype.kind != "f" and leaf.dtype != wanted.dtype
        if may_change and (is_traced(leaf) or (found != leaf).any()):
            raise ValueError(
                f"{_name(path)} holds {leaf.dtype}, but the model was fitted on {wanted.dtype}. "
                "Pass that type, or fit on floats."
            )
        return found

    leaves = map(cast, jax.tree.leaves_with_path(x), jax.tree.leaves(layout))
    return jax.tree.unflatten(jax.tree.structure(layout), leaves)


def _name(path: PyTree) -> str:
    return f"x{jax.tree_util.keystr(path)}"
