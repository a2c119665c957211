"""How much scratch memory a computation may use, and on which devices."""

import dataclasses
from typing import Any

import jax
from jax.extend.core import subjaxprs

DEFAULT_MEMORY = 256 * 2**20


@dataclasses.dataclass(frozen=True)
class Resources:
    """Hashable, so that it can be a static argument. Neither field changes a result."""

    memory: int = DEFAULT_MEMORY
    mesh: jax.sharding.Mesh | None = None


def largest_array(jaxpr: Any) -> int:
    """The bytes of the largest array that a traced function makes."""
    results = [variable.aval for equation in jaxpr.eqns for variable in equation.outvars]
    sizes = [each.size * each.dtype.itemsize for each in results if hasattr(each, "size")]
    return max([0, *sizes, *map(largest_array, subjaxprs(jaxpr))])
