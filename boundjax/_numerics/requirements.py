"""Conditions that raise if their values are known, and void a certificate if they are traced."""

from collections.abc import Iterable
from numbers import Integral
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.integers import USE_64_BITS
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import Array, ByColumn, Flag, PyTree, RawInput, Scalar, is_traced
from boundjax._numerics.settings import float_dtype

Requirement = tuple[Flag, str]
"""Whether a condition holds (a boolean, possibly traced), and what to say if it does not."""


def enforce(requirements: Iterable[Requirement], owner: str = "") -> bool | jax.Array:
    """Raise on the first requirement known to fail; return whether the traced ones all hold."""
    met: PyTree = True
    for holds, message in requirements:
        if is_traced(holds):
            met = met & jnp.all(holds)
        elif not np.all(holds):
            raise ValueError(f"{printable(owner)}: {message}" if owner else message)
    return met


def number(name: str, value: RawInput) -> Array:
    """The value of a scalar argument, in a form whose comparisons are not staged by `jit`."""
    held = value if is_traced(value) else np.asarray(value)
    if held.dtype.kind not in "iufV" or held.shape != ():
        raise TypeError(f"{name} must be one real number, not {value!r}.")
    return held


def shown(value: RawInput) -> str:
    return "traced" if is_traced(value) else f"{float(value):g}"


def positive(name: str, value: RawInput, *, or_zero: bool = False) -> Requirement:
    value = number(name, value)
    holds = ((value >= 0) if or_zero else (value > 0)) & (value < np.inf)
    least = "at least 0" if or_zero else "above 0"
    return holds, f"{name} must be finite and {least}, but it is {shown(value)}."


def positive_by_column(name: str, value: RawInput, *, or_zero: bool = False) -> Requirement:
    """`positive`, for one number or for an array with an entry for each column."""
    if np.ndim(value) == 0:
        return positive(name, value, or_zero=or_zero)
    if getattr(value, "ndim", None) != 1 or not isinstance(value, jax.Array | np.ndarray):
        raise TypeError(f"{name} must be a number, or a NumPy or JAX vector, not {value!r}.")
    held = value if is_traced(value) else np.asarray(value)
    return (held > 0) & (held < np.inf), f"Each entry of {name} must be finite and above 0."


def for_columns(name: str, value: ByColumn, columns: int) -> Scalar:
    """A number as it is, or an array with an entry for each column. One entry serves them all."""
    if np.ndim(value) and np.size(value) not in (1, columns):
        raise ValueError(f"{name} has {np.size(value)} entries, but x has {columns} columns.")
    return (
        jnp.broadcast_to(jnp.asarray(value, float), columns)
        if np.ndim(value)
        else cast(Scalar, value)
    )


def probability(name: str, value: RawInput, example: float, *, closed: bool = False) -> Requirement:
    value = number(name, value)
    holds = ((value >= 0) & (value <= 1)) if closed else ((value > 0) & (value < 1))
    if not closed and not is_traced(value) and holds:
        limits = np.finfo(float_dtype())
        return limits.tiny <= value.astype(limits.dtype) < 1, (
            f"{name} is {float(value)!r}, which {limits.dtype} cannot tell from "
            f"{round(float(value))}. Use a value from {2 * float(limits.tiny):.0e} to 0.999999, "
            f"or {USE_64_BITS}."
        )
    ends = "between 0 and 1" if closed else "strictly between 0 and 1"
    return holds, f"{name} must lie {ends} (say {example}), but it is {shown(value)}."


def ordered(low: RawInput, high: RawInput) -> Requirement:
    low, high = number("low", low), number("high", high)
    return (
        (low < high) & (low > -np.inf) & (high < np.inf),
        f"low must be below high, and both finite, but they are {shown(low)} and {shown(high)}.",
    )


def safe_width(low: RawInput, high: RawInput) -> Requirement:
    """Whether JAX's floats can hold a loss's range, and compute with shares of its width."""
    limits = np.finfo(float_dtype())
    # XLA flushes subnormals to zero: a share of a tiny range, or the reciprocal of a huge one.
    least, most = 1e13 * float(limits.tiny), 1e-8 * float(limits.max)
    width = number("high", high).astype(float) - number("low", low).astype(float)
    holds = (width >= least) & (width <= most)
    if not is_traced(width) and holds:
        ends = np.array([low, high], float)
        return np.abs(ends.astype(limits.dtype) - ends).max() <= 1e-4 * width, (
            f"The loss's range, from {float(low)!r} to {float(high)!r}, is too narrow for "
            f"{limits.dtype} at that size. Subtract a fixed offset from the losses and from both "
            f"ends, or {USE_64_BITS}."
        )
    return holds, (
        f"The loss's range must be from {least:.0e} to {most:.0e} wide in {limits.dtype}, but is "
        f"{shown(width)}. Use other units for the targets or the loss."
    )


def whole(name: str, value: RawInput, least: int = 1, most: float = np.inf) -> Requirement:
    holds = isinstance(value, Integral) and least <= int(value) <= most
    span = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
    return holds, f"{name} must be a Python integer {span}, but it is {value!r}."


def one_of(name: str, value: RawInput, choices: tuple[object, ...]) -> Requirement:
    return value in choices, f"{name} must be one of {choices}, but it is {value!r}."
