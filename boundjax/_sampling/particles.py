"""Mapping a function over particles, and arithmetic on their log weights."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from boundjax._numerics.chunks import even_chunk, map_in_chunks
from boundjax._numerics.pytrees import PyTree

BLOCK = 16
"""How many particles are computed together."""


def map_particles(
    function: Callable[[PyTree], PyTree], items: PyTree, mesh: Mesh | None, block: int = BLOCK
) -> PyTree:
    """`vmap(function)(items)`, a block at a time, spread over a mesh."""
    if mesh is None:
        return map_in_chunks(function, items, block)
    count = len(jax.tree.leaves(items)[0])
    # Each device gets whole blocks of the size that one device would use, so both round alike.
    block = even_chunk(count, block)
    repeated = jnp.arange(count + -count % (block * mesh.size)) % count
    items = jax.tree.map(lambda leaf: jnp.asarray(leaf)[repeated], items)
    line, spread = Mesh(mesh.devices.ravel(), "particles"), PartitionSpec("particles")
    run = functools.partial(map_in_chunks, function, most=block)
    sharded = jax.shard_map(run, mesh=line, in_specs=spread, out_specs=spread, check_vma=False)
    # Every device holds every particle in between, so that sums over them are taken in one order.
    everywhere = jax.NamedSharding(line, PartitionSpec())
    items = jax.lax.with_sharding_constraint(items, everywhere)
    results = jax.lax.with_sharding_constraint(sharded(items), everywhere)
    return jax.tree.map(lambda leaf: leaf[:count], results)


def effective_size(log_weights: jax.Array) -> jax.Array:
    """(Σw)² / Σw² along the last axis; 0 if every weight is 0."""
    squares = jnp.square(normalised(log_weights)).sum(axis=-1)
    return jnp.where(squares > 0, 1 / jnp.where(squares > 0, squares, 1), 0)


def normalised(log_weights: jax.Array) -> jax.Array:
    """The softmax along the last axis. If every weight is 0, it is 0 with a finite gradient."""
    some = (log_weights > -jnp.inf).any(axis=-1, keepdims=True)
    return jnp.where(some, jax.nn.softmax(jnp.where(some, log_weights, 0)), 0)


def log_total(log_weights: jax.Array) -> jax.Array:
    """ln Σw along the last axis, with no NaN in its gradient if every weight is 0."""
    some = (log_weights > -jnp.inf).any(axis=-1)
    total = jax.nn.logsumexp(jnp.where(some[..., None], log_weights, 0), axis=-1)
    return jnp.where(some, total, -jnp.inf)
