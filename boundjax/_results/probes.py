"""Made-up rows, on which a function can be compared with its earlier self."""

import jax
import numpy as np

from boundjax._data.made_up import spread_over
from boundjax._numerics.pytrees import Array, PyTree, is_traced
from boundjax._numerics.settings import float_dtype

# These are part of the file format, as is all of `probe_rows`.
_PROBE_SCALES = np.repeat([1.0, 1.0, 1.0, 1.0, 10.0, 100.0, 1e3, 1e5], 8)


_PROBE_TOLERANCE = 1e-3


def probe_rows(form: PyTree) -> PyTree:
    """Fixed, made-up rows of many sizes, in this form, on which two functions can be compared."""

    def like(leaf: Array) -> np.ndarray:
        # Unlike NumPy's newer generators, RandomState is promised never to change its stream.
        rows = np.random.RandomState(0).uniform(-1, 2, (*leaf.shape[1:], len(_PROBE_SCALES)))
        # Integers may be indices, of which only the least are sure to be valid.
        made = (rows * _PROBE_SCALES).astype(np.float32) if leaf.dtype.kind == "f" else rows > 0.5
        return np.moveaxis(made, -1, 0).astype(input_type(leaf))

    return jax.tree.map(like, form)


def input_type(leaf: Array) -> np.dtype:
    return float_dtype() if leaf.dtype.kind == "f" else leaf.dtype


def same_behaviour(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether outputs on `probe_rows` agree, but for what another device may round differently."""
    if found.shape != expected.shape:
        return False
    sizes = np.abs(np.where(np.isfinite(expected), expected, 0)).reshape(8, -1)
    slack = _PROBE_TOLERANCE * sizes.max(axis=1, keepdims=True)
    return np.allclose(found.reshape(8, -1), expected.reshape(8, -1), 0, slack, equal_nan=True)


def rows_spread_over(x: PyTree) -> PyTree:
    """Made-up rows whose every column runs evenly over the range of the real ones."""

    def like(leaf: Array) -> np.ndarray:
        if is_traced(leaf):
            return np.zeros((len(_PROBE_SCALES), *leaf.shape[1:]), input_type(leaf))
        values = np.asarray(leaf)
        spread = spread_over(values, len(_PROBE_SCALES))
        spread = spread if leaf.dtype.kind == "f" else spread.clip(values.min(), values.max())
        return spread.astype(input_type(leaf))

    return jax.tree.map(like, x)


def shape_of(form: PyTree, rows: int) -> PyTree:
    """The shapes and the types of so many rows in this form."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((rows, *leaf.shape[1:]), input_type(leaf)), form
    )
