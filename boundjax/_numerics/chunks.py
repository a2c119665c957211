"""Mapping a function over many items in bounded memory."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from boundjax._numerics.pytrees import PyTree


def map_chunks(function: Callable[[PyTree], PyTree], items: PyTree, most: int) -> PyTree:
    """Apply a function of a batch to at most `most` items at a time, and join its results.

    The function may return several results for each item, in order. Unlike `lax.map`, this pads
    the last chunk, so that `function` is compiled once and not twice.
    """
    count = len(jax.tree.leaves(items)[0])
    size = even_chunk(count, most)
    if size == count:
        return function(items)

    def fold(leaf: jax.Array) -> jax.Array:
        padded = jnp.concatenate([leaf, leaf[: -count % size]])
        return padded.reshape(-(-count // size), size, *leaf.shape[1:])

    def join(leaf: jax.Array) -> jax.Array:
        chunks, length, *rest = leaf.shape
        return leaf.reshape(chunks * length, *rest)[: count * (length // size)]

    # A backward pass computes each chunk again, so that it too needs the memory of only one.
    again = jax.checkpoint(lambda chunk: function(chunk), prevent_cse=False)
    return jax.tree.map(join, jax.lax.map(again, jax.tree.map(fold, items)))


def map_in_chunks(function: Callable[[PyTree], PyTree], items: PyTree, most: int) -> PyTree:
    """`vmap(function)(items)`, computed at most `most` items at a time."""
    return map_chunks(jax.vmap(function), items, most)


def even_chunk(count: int, most: int) -> int:
    """The size, at most `most` but at least 1, that cuts `count` into the fewest even chunks."""
    return math.ceil(count / max(math.ceil(count / max(most, 1)), 1))


def take(tree: PyTree, start: jax.Array, size: int, axis: int = 0) -> PyTree:
    """Slice every leaf."""
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, size, axis), tree)


def fold_blocks(step: Callable[..., PyTree], state: PyTree, count: int, size: int) -> PyTree:
    """Fold `step(state, start, fresh)` over blocks of `size` items that cover `count` of them.

    The last block overlaps the one before, so nothing is padded or copied; `fresh` marks the
    items that no earlier block held.
    """
    if size == count:
        return step(state, jnp.int32(0), jnp.ones(size, bool))

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def body(state: PyTree, first_fresh: jax.Array) -> tuple[PyTree, None]:
        start = jnp.minimum(first_fresh, count - size)
        return step(state, start, start + jnp.arange(size) >= first_fresh), None

    return jax.lax.scan(body, state, jnp.arange(0, count, size, dtype=jnp.int32))[0]
