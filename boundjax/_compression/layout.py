"""Which parts of a model the code describes, and the way between them and one vector."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._compression.code import integer_nats
from boundjax._data.estimators import has_seen_rows, values_read
from boundjax._numerics.packing import is_array, is_float, is_key, is_traceable
from boundjax._numerics.pytrees import PyTree, Scalar
from boundjax._numerics.rounding import stored_as
from boundjax._sampling.weights import hide_settings

_NATS_A_BYTE = math.log(256)


class Layout:
    """A model as a vector of offsets from a centre, in arrays that each have a step of their own.

    Whatever else the model holds may have been shaped by the rows too, so it is paid for as it is.

    Attributes:
        shapes: The shapes of the arrays that the vector is cut into.
        fixed_nats: The length of the code for all that is not a weight.
    """

    def __init__(self, model: PyTree, centre: PyTree = None) -> None:
        # In a tree of plain numbers, a Python number is a weight like any other.
        if hide_settings(model) is model:
            model = jax.tree.map(
                lambda leaf: jnp.asarray(leaf) if is_traceable(leaf) else leaf, model
            )
        paths, self._structure = jax.tree.flatten_with_path(model)
        self._leaves = [_without_randomness(leaf) for _, leaf in paths]
        self._coded = [i for i, leaf in enumerate(self._leaves) if is_float(leaf) and leaf.size]
        if not self._coded:
            raise ValueError("The model has no arrays of floats, so there are no weights to code.")
        self.shapes = [self._leaves[position].shape for position in self._coded]
        # With a centre, all that is not a weight is the centre's own, and is known in advance.
        others = (
            [] if centre is not None else [p for i, p in enumerate(paths) if i not in self._coded]
        )
        self.fixed_nats = sum(
            _other_nats(jax.tree_util.keystr(path), leaf) for path, leaf in others
        )
        self._centre: Scalar = 0.0
        if centre is not None:
            self._leaves = [_without_randomness(leaf) for leaf in jax.tree.leaves(centre)]
            self._centre = self.offsets(centre)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def offsets(self, model: PyTree) -> jax.Array:
        """The vector that describes a model."""
        leaves = jax.tree.leaves(model)
        weights = [jnp.asarray(leaves[position], float).ravel() for position in self._coded]
        return jnp.concatenate(weights) - self._centre

    def model(self, offsets: jax.Array) -> PyTree:
        """The model that a vector describes."""
        leaves = list(self._leaves)
        for position, weights in zip(self._coded, self.arrays(offsets + self._centre), strict=True):
            dtype = jax.dtypes.canonicalize_dtype(leaves[position].dtype)
            leaves[position] = stored_as(weights, dtype)
        return jax.tree.unflatten(self._structure, leaves)

    def arrays(self, vector: jax.Array) -> list[jax.Array]:
        parts = jnp.split(vector, np.cumsum([*map(math.prod, self.shapes)])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def spread(self, values: jax.Array) -> jax.Array:
        """From a number for each array, one for each entry of the vector."""
        sizes = map(math.prod, self.shapes)
        return jnp.concatenate([jnp.full(size, values[i]) for i, size in enumerate(sizes)])

    def typical_sizes(self, vector: jax.Array) -> jax.Array:
        """For each array, the size of the entries that carry most of its norm; 0 if all are 0."""

        def typical(array: jax.Array) -> jax.Array:
            largest = jnp.abs(array).max()
            shares = jnp.abs(array) / jnp.where(largest > 0, largest, 1)
            return largest * jnp.square(shares).sum() / jnp.maximum(shares.sum(), 1)

        return jnp.stack([typical(array) for array in self.arrays(vector)])


class Subspace:
    """A random subspace through a model, in which each coordinate moves a share of the weights."""

    def __init__(self, origin: PyTree, dimension: int, key: jax.Array) -> None:
        self._whole = Layout(origin, origin)
        order_key, sign_key = jax.random.split(key)
        self._owner = jax.random.permutation(order_key, self._whole.size) % dimension
        sizes = self._whole.typical_sizes(Layout(origin).offsets(origin))
        units = self._whole.spread(jnp.where(sizes > 0, sizes, 0.1))
        self._direction = units * jax.random.rademacher(sign_key, (self._whole.size,), float)

    def model(self, coordinates: jax.Array) -> PyTree:
        return self._whole.model(self._direction * coordinates[self._owner])


def _without_randomness(leaf: PyTree) -> PyTree:
    """A key that served dropout plays no part in predicting, so a fixed one takes its place."""
    if not is_key(leaf):
        return leaf
    return jax.random.wrap_key_data(
        jnp.zeros_like(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf)
    )


def _other_nats(path: str, leaf: PyTree) -> Scalar:
    if callable(leaf) and (has_seen_rows(leaf) or any(map(is_array, values_read(leaf)))):
        raise TypeError(
            f"params{path} is a function that holds arrays or a fitted model, which the code does "
            "not cover. If the rows did not shape them, move the function into apply; otherwise "
            "make them arrays in params."
        )
    if callable(leaf) or is_key(leaf) or (is_array(leaf) and not leaf.size):
        return 0.0
    if isinstance(leaf, bool) or (is_array(leaf) and leaf.dtype == bool):
        return np.size(leaf) * math.log(2)
    if is_array(leaf) and leaf.dtype.kind in "iu":
        return integer_nats(leaf)
    if isinstance(leaf, int | float | str):
        return (len(repr(leaf).encode()) + 1) * _NATS_A_BYTE
    kind = leaf.dtype if is_array(leaf) else type(leaf).__name__
    raise TypeError(
        f"params{path} is of type {kind}, which the code does not cover. If the rows did not shape "
        "it, move it into apply; otherwise hold it as an array of floats."
    )
