"""How much scratch memory a computation may use, and on which devices."""

import dataclasses
from typing import cast

import jax
from jax.extend.core import Jaxpr, subjaxprs

DEFAULT_MEMORY = 256 * 2**20


@dataclasses.dataclass(frozen=True)
class Resources:
    """Limits on memory and devices, which a class's `suprema` method is asked to respect.

    Neither field changes a result. The object is hashable, so it can be a static argument of `jit`.

    Args:
        memory: The cap on each device's scratch memory, in bytes.
        mesh: The devices to spread the work over, or `None` for the default device.

    >>> bj.extend.Resources(memory=2**20).memory
    1048576
    """

    memory: int = DEFAULT_MEMORY
    mesh: jax.sharding.Mesh | None = None


def largest_array(jaxpr: Jaxpr) -> int:
    """The bytes of the largest array that a traced function makes."""
    results = [variable.aval for equation in jaxpr.eqns for variable in equation.outvars]
    arrays = [cast(jax.core.ShapedArray, each) for each in results if hasattr(each, "size")]
    sizes = [each.size * each.dtype.itemsize for each in arrays]
    return max([0, *sizes, *map(largest_array, subjaxprs(jaxpr))])
