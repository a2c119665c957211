"""Integers too wide for JAX, which wraps NumPy's around without a word."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

USE_64_BITS = 'call jax.config.update("jax_enable_x64", True) first'


def wraps(value: Any) -> bool:
    """Whether `value` holds known integers that JAX would change."""
    if not isinstance(value, int | np.generic | np.ndarray):
        return False
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8:
        return False
    return bool((array.astype(jax.dtypes.canonicalize_dtype(array.dtype)) != array).any())


def unwrapped(value: Any) -> Any:
    """A quantity as floats, if JAX would wrap it around as integers."""
    return np.asarray(value, float) if wraps(value) else value


def jit_quantities(function: Function, **options: Any) -> Function:
    """`jax.jit` for a function whose integer arguments are quantities of any size."""
    compiled = jax.jit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        arguments, named = jax.tree.map(unwrapped, (arguments, named))
        return compiled(*arguments, **named)

    return call  # type: ignore[return-value]
