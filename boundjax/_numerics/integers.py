"""Integers too wide for JAX, which would silently wrap them around."""

import jax
import numpy as np

from boundjax._numerics.pytrees import Array, Flag, RawInput
from boundjax._numerics.settings import float_dtype

USE_64_BITS = 'call jax.config.update("jax_enable_x64", True) first'


def wraps(value: object) -> bool:
    """Whether `value` holds known integers that JAX would change."""
    if not isinstance(value, int | np.generic | np.ndarray):
        return False
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8:
        return False
    return bool((array.astype(jax.dtypes.canonicalize_dtype(array.dtype)) != array).any())


def unwrapped(value: RawInput) -> RawInput:
    """Convert integers to floats if JAX would wrap them around. Leave other values alone."""
    return np.asarray(value, float) if wraps(value) else value


def too_wide_for_floats(values: Array) -> Flag:
    """Which integers would change if they were compared with JAX's floats."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < float_dtype().itemsize:
        return False
    limit = 2 ** (np.finfo(float_dtype()).nmant + 1)
    return (values >= limit) | (values.dtype.kind == "i" and values <= -limit)
