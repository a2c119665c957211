"""Conditions that raise if their values are known, and void a certificate if they are traced."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import jax
import numpy as np

from boundjax._pytree import is_traced

Requirement = tuple[Any, str]
"""Whether a condition holds (a boolean, possibly traced), and what to say if it does not."""


def enforce(requirements: Iterable[Requirement], owner: str = "") -> bool | jax.Array:
    """Raise on the first requirement known to fail; return whether the traced ones all hold."""
    met: Any = True
    for holds, message in requirements:
        if is_traced(holds):
            met = met & holds.all()
        elif not np.all(holds):
            raise ValueError(f"{owner}: {message}" if owner else message)
    return met


def number(name: str, value: Any) -> Any:
    """The value of a scalar argument, in a form whose comparisons are not staged by `jit`."""
    held = value if is_traced(value) else np.asarray(value)
    if held.dtype.kind not in "iufV" or held.shape != ():
        raise TypeError(f"{name} must be one real number, not {value!r}.")
    return held


def shown(value: Any) -> str:
    return "traced" if is_traced(value) else f"{float(value):g}"


def positive(name: str, value: Any, *, or_zero: bool = False) -> Requirement:
    value = number(name, value)
    holds = ((value >= 0) if or_zero else (value > 0)) & (value < np.inf)
    least = "at least 0" if or_zero else "above 0"
    return holds, f"{name} must be finite and {least}, but it is {shown(value)}."


def probability(name: str, value: Any, example: float, *, closed: bool = False) -> Requirement:
    value = number(name, value)
    holds = ((value >= 0) & (value <= 1)) if closed else ((value > 0) & (value < 1))
    ends = "between 0 and 1" if closed else "strictly between 0 and 1"
    return holds, f"{name} must lie {ends} (say {example}), but it is {shown(value)}."


def ordered(low: Any, high: Any) -> Requirement:
    low, high = number("low", low), number("high", high)
    return (
        (low < high) & (low > -np.inf) & (high < np.inf),
        f"low must be below high, and both finite, but they are {shown(low)} and {shown(high)}.",
    )


def safe_width(low: Any, high: Any) -> Requirement:
    """XLA flushes subnormals to zero: a share of a tiny range, or the reciprocal of a huge one."""
    limits = np.finfo(jax.dtypes.canonicalize_dtype(float))
    least, most = 1e13 * float(limits.tiny), 1e-8 * float(limits.max)
    width = number("high", high).astype(float) - number("low", low).astype(float)
    return (
        (width >= least) & (width <= most),
        f"The loss's range must be from {least:.0e} to {most:.0e} wide in {limits.dtype}, but is "
        f"{shown(width)}. Use other units for the targets or the loss.",
    )


def whole(name: str, value: Any, least: int = 1, most: float = np.inf) -> Requirement:
    holds = isinstance(value, Integral) and least <= int(value) <= most
    span = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
    return holds, f"{name} must be a Python integer {span}, but it is {value!r}."


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> Requirement:
    return value in choices, f"{name} must be one of {choices}, but it is {value!r}."
