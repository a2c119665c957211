"""How much scratch memory a computation may use, and on which devices."""

import dataclasses

import jax

DEFAULT_MEMORY = 256 * 2**20


@dataclasses.dataclass(frozen=True)
class Resources:
    """Hashable, so that it can be a static argument. Neither field changes a result."""

    memory: int = DEFAULT_MEMORY
    mesh: jax.sharding.Mesh | None = None
