"""How much scratch memory a computation may use, and on which devices."""

import dataclasses
from typing import cast

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params, subjaxprs

from boundjax._numerics.settings import prefers_wide_steps

DEFAULT_MEMORY = 256 * 2**20
GPU_MEMORY = 4 * 2**30

certifying = jax.make_user_context(False)
"""While this is set, all draws of signs are independent, even those that a user's class asks for.

JAX keys its traces by it, so a function that the user has jitted is traced again.
"""


@dataclasses.dataclass(frozen=True)
class Resources:
    """Limits on the memory and the devices that a class's `suprema` may use.

    Neither changes a result by more than rounding.

    Args:
        memory: The cap on each device's scratch memory, in bytes.
        mesh: The devices to spread the work over, or `None` for one.

    >>> bj.extend.Resources(memory=2**20).memory
    1048576
    """

    memory: int = DEFAULT_MEMORY
    mesh: jax.sharding.Mesh | None = None
    # Whether to take the few, wide steps that suit a GPU.
    _wide: bool = dataclasses.field(default=False, repr=False)
    # Whether the draws of signs need only be independent in pairs (H1).
    _pairwise: bool = dataclasses.field(default=False, repr=False)


def resources_for(
    memory: int | None, mesh: jax.sharding.Mesh | None, independent: bool = True
) -> Resources:
    """The resources that the user asked for, where `None` is the memory that suits the device."""
    if memory is None and prefers_wide_steps():
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 4 * GPU_MEMORY)
        memory = min(GPU_MEMORY, limit // 4)
    memory = DEFAULT_MEMORY if memory is None else memory
    return Resources(memory, mesh, prefers_wide_steps(), not (independent or certifying.value))


def largest_array(jaxpr: Jaxpr) -> int:
    """The bytes of the largest array that a traced function makes."""
    results = [variable.aval for equation in jaxpr.eqns for variable in equation.outvars]
    arrays = [cast(jax.core.ShapedArray, each) for each in results if hasattr(each, "size")]
    sizes = [each.size * each.dtype.itemsize for each in arrays]
    return max([0, *sizes, *map(largest_array, subjaxprs(jaxpr))])


def numbers_computed(jaxpr: Jaxpr) -> int:
    """Roughly how many numbers a traced function computes. A `while` counts as 16 steps."""
    total = 0
    for equation in jaxpr.eqns:
        steps = {"scan": equation.params.get("length", 1), "while": 16}.get(
            equation.primitive.name, 1
        )
        inner = sum(map(numbers_computed, jaxprs_in_params(equation.params)))
        own = sum(getattr(variable.aval, "size", 0) for variable in equation.outvars)
        total += steps * inner or own
    return total
