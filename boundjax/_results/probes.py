"""Made-up rows, on which a function can be compared with its earlier self."""

import jax
import numpy as np

from boundjax._data.made_up import spread_over
from boundjax._numerics.pytrees import is_traced
from boundjax._numerics.settings import float_dtype

# These are part of the file format, as is all of `probe_rows`.
_PROBE_SCALES = np.repeat([1.0, 1.0, 1.0, 1.0, 10.0, 100.0, 1e3, 1e5], 8)


_PROBE_TOLERANCE = 1e-3


def probe_rows(row_shape: tuple[int, ...]) -> np.ndarray:
    """Fixed, made-up rows of many sizes, on which two functions can be compared."""
    # Unlike NumPy's newer generators, RandomState is promised never to change its stream.
    rows = np.random.RandomState(0).uniform(-1, 2, (*row_shape, len(_PROBE_SCALES)))
    return np.moveaxis((rows * _PROBE_SCALES).astype(np.float32), -1, 0).astype(float_dtype())


def same_behaviour(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether outputs on `probe_rows` agree, but for what another device may round differently."""
    if found.shape != expected.shape:
        return False
    sizes = np.abs(np.where(np.isfinite(expected), expected, 0)).reshape(8, -1)
    slack = _PROBE_TOLERANCE * sizes.max(axis=1, keepdims=True)
    return np.allclose(found.reshape(8, -1), expected.reshape(8, -1), 0, slack, equal_nan=True)


def rows_spread_over(x: jax.Array) -> np.ndarray:
    """Made-up rows whose every column runs evenly over the range of the real ones."""
    count = len(_PROBE_SCALES)
    if is_traced(x):
        return np.zeros((count, *x.shape[1:]), float_dtype())
    return spread_over(np.asarray(x), count).astype(float_dtype())
