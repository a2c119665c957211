"""A model's weights, told apart from its settings and its random streams."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from boundjax._numerics.modules import in_mode, is_random_state
from boundjax._numerics.packing import is_array
from boundjax._numerics.pytrees import PyTree, Static, is_static, pytree, static

Outline = tuple[PyTreeDef, tuple[tuple[int, ...], ...]]
"""A pytree's structure, and the shape of each leaf."""


@pytree
class _Stream:
    """The place of a random key or counter. Its value is dropped, as the rows may have set it."""

    shape: tuple[int, ...] = static()
    dtype: np.dtype = static()


def hide_streams(model: PyTree) -> PyTree:
    def hidden(node: PyTree) -> PyTree:
        if not is_random_state(node):
            return node
        return jax.tree.map(lambda leaf: _Stream(jnp.shape(leaf), jax.typeof(leaf).dtype), node)

    has_streams = any(map(is_random_state, jax.tree.leaves(model, is_random_state)))
    return jax.tree.map(hidden, model, is_leaf=is_random_state) if has_streams else model


def as_model(weights: PyTree, key: jax.Array | None = None) -> PyTree:
    """The model with its settings back, and with random streams that start at 0 or from `key`."""
    streams = itertools.count()

    def shown(node: PyTree) -> PyTree:
        if not isinstance(node, _Stream):
            return node.value if is_static(node) else node
        if key is None or node.dtype != jnp.uint32:
            return jnp.zeros(node.shape, node.dtype)
        return jax.random.bits(jax.random.fold_in(key, next(streams)), node.shape, node.dtype)

    return jax.tree.map(shown, weights, is_leaf=lambda node: isinstance(node, Static | _Stream))


def hide_settings(model: PyTree) -> PyTree:
    """The model with only its weights as leaves.

    If any leaf is a function, a flag or text, the model follows Equinox's rule, under which a
    Python number is a setting too, such as a rate of dropout.
    """
    if not any(callable(leaf) or isinstance(leaf, bool | str) for leaf in jax.tree.leaves(model)):
        return model
    return jax.tree.map(lambda leaf: leaf if is_array(leaf) else Static(leaf), model)


def as_weights(model: PyTree) -> PyTree:
    """The model as it predicts, with nothing but weights as leaves."""
    return hide_settings(hide_streams(in_mode(model, "eval")))


def outline(weights: PyTree) -> Outline:
    leaves, structure = jax.tree.flatten(weights)
    return structure, tuple(map(jnp.shape, leaves))


def check_alike(mean: PyTree, other: Outline, name: str) -> None:
    if outline(mean) != other:
        raise ValueError(
            f"The structure and shapes of {name} must be those of the posterior's mean, "
            f"{outline(mean)}, but they are {other}."
        )
