"""The ends of a range, each of which is one number, or one for each output."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from boundjax._numerics.pytrees import Array, RawInput, Scalar, array_module
from boundjax._numerics.requirements import Requirement, ordered
from boundjax._numerics.rounding import upper_mean

End = Scalar | np.ndarray | Sequence[float]


def is_single(end: RawInput) -> bool:
    """Whether an end, which may be a list of tracers, is the same for every output."""
    return not isinstance(end, list | tuple) and np.ndim(end) == 0


def ordered_ends(low: RawInput, high: RawInput) -> Requirement:
    if is_single(low) and is_single(high):
        return ordered(low, high)
    low, high = (array_module(end).asarray(end, float) for end in (low, high))
    if low.ndim and high.ndim and low.shape != high.shape:
        return False, f"low and high must have one shape, not {low.shape} and {high.shape}."
    return (
        (low < high) & (low > -np.inf) & (high < np.inf),
        "low must be below high for each output, and both finite.",
    )


def for_each_output(end: RawInput, shape: tuple[int, ...]) -> Array:
    """An end that is not `is_single` as an array of the targets' shape."""
    xp = array_module(end)
    end = xp.asarray(end, float)
    try:
        return xp.array(xp.broadcast_to(end, shape))
    except ValueError:
        each = f", or one for each output in shape {shape}" * bool(shape)
        message = f"low and high must each be one real number{each}, not shape {end.shape}."
        raise TypeError(message) from None


def mean_end(end: RawInput, side: int = 1) -> Scalar:
    """The mean over the outputs of an upper end, or for side −1 a lower one, rounded outwards."""
    return end if is_single(end) else side * upper_mean(side * jnp.asarray(end, float).ravel())
