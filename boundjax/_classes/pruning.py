"""The prunings of a decision tree that was grown on other rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp

from boundjax._classes.partition import Cellwise
from boundjax._classes.scaling import flat
from boundjax._contracts.capabilities import refuse_other_losses
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.protocols import Data
from boundjax._data.targets import label_total
from boundjax._numerics.pytrees import FROM_ROWS, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, whole
from boundjax._numerics.resources import Resources
from boundjax._suprema import pruning_suprema
from boundjax.losses import Loss

_THRESHOLDS = 63
_LEVELS = 65


@pytree
class Pruning(Cellwise):
    """Decision trees made by pruning one large tree, which is grown on separate rows.

    The large tree is grown greedily on the training or reserved rows, and fitting finds its best
    pruning. A leaf predicts any label or, in regression, one of 65 values evenly spaced over the
    targets' range. One pass of dynamic programming serves every size in a family.

    Args:
        leaves: The maximum number of leaves.
        depth: The depth of the grown tree.

    >>> x = np.linspace(0, 1, 100)
    >>> result = bj.select([bj.Pruning(2, depth=1)], (x, x > 0.5), loss=bj.losses.ZeroOne())
    >>> result.predict([0.1, 0.9]).tolist()
    [False, True]
    """

    leaves: int = static()
    depth: int = static(default=6)
    tree: tuple[jax.Array, jax.Array] | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata=FROM_ROWS
    )
    # `aligned_with` pads `leaves` to a common array size, and keeps the real maximum here.
    limit: int | jax.Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    @property
    def cell_count(self) -> int:
        return 2**self.depth

    def requirements(self) -> list[Requirement]:
        return [whole("depth", self.depth, 1, 10), whole("leaves", self.leaves, 1, 2**self.depth)]

    def aligned_with(self, members: Sequence[object]) -> Self:
        """Return the same class, padded so that it can run in one batch with `members`."""
        largest = max(m.leaves for m in members if isinstance(m, Pruning) and m.depth == self.depth)
        return dataclasses.replace(self, leaves=largest, limit=self._most)

    def log_size(self, loss: Loss) -> Scalar:
        # There are under 4^(L − 1) binary trees of at most L leaves.
        labels = math.log(label_total(loss))
        return jnp.minimum(
            (self._most - 1) * math.log(4) + self._most * labels, self.cell_count * labels
        )

    def trains_on(self, loss: Loss) -> str | None:
        return None

    def reserve(self) -> float:
        return 0.3 if self.tree is None else 0.0

    def shape(self, data: Data | None, *, loss: Loss, key: jax.Array | None = None) -> Self:
        """Return a copy that holds the large tree, grown on `data`.

        Do not certify on `data`: the class depends on those rows.
        """
        if self.tree is not None or data is None:
            return self
        return dataclasses.replace(self, tree=grow(data, loss, self.depth))

    def cell_of(self, x: jax.Array) -> jax.Array:
        if self.tree is None:
            raise ValueError("The tree is not grown yet. Use the class that `shape` returns.")
        x, node = flat(x), jnp.zeros(len(x), jnp.int32)
        for features, thresholds in zip(*self.tree, strict=True):
            node = _descend(x, node, features, thresholds)
        return node

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> jax.Array:
        """Find the pruning with the least loss, and return its outputs on each full-depth leaf."""
        choices, losses = _choices(loss, jnp.asarray(data[1]))
        costs = jax.ops.segment_sum(losses, self.cell_of(data[0]), self.cell_count)
        # The least cost is a sum of entries of `costs`, so its gradient marks those entries.
        chosen = jax.grad(lambda costs: _least_costs(costs, self.leaves)[self._most - 1])(costs)
        return choices[jnp.argmax(chosen, axis=1)]

    def suprema(
        self, data: Data, *, loss: Loss, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """The exact suprema of the centred loss."""
        refuse_other_losses(self, loss)
        centred = _choices(loss, data[1])[1] - loss.range[1] / 2
        every_size = pruning_suprema(
            self.cell_of(data[0]),
            centred,
            self.depth,
            self.leaves,
            draws=draws,
            key=key,
            resources=resources,
        )
        rounding = jnp.max(every_size.rounding) + jnp.finfo(centred.dtype).eps * loss.range[1]
        return dataclasses.replace(
            every_size, suprema=every_size.suprema[self._most - 1], rounding=rounding
        )

    @property
    def _most(self) -> int | jax.Array:
        return self.leaves if self.limit is None else self.limit


def _choices(loss: Loss, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The outputs that a leaf can take, and the loss of each on each row."""
    ends = loss.target_range
    choices = jnp.eye(label_total(loss)) if ends is None else jnp.linspace(*ends, _LEVELS)
    losses = jax.vmap(lambda one: loss(jnp.broadcast_to(one, (len(y), *one.shape)), y), out_axes=1)
    return choices, losses(choices)


def _least_costs(costs: jax.Array, leaves: int) -> jax.Array:
    """The least cost with at most 1, …, `leaves` leaves, from each full-depth leaf's costs."""

    def least(values: jax.Array) -> jax.Array:
        # Unlike `min`, this sends the whole gradient to one entry of a tie.
        return jnp.take_along_axis(values, values.argmin(axis=-1, keepdims=True), axis=-1)[..., 0]

    best = least(costs)[:, None]
    while len(costs) > 1:
        costs, known = costs[::2] + costs[1::2], best.shape[1]
        extra = jnp.arange(min(2 * known, leaves))[:, None] - 1 - jnp.arange(known)
        splits = best[::2, None, :] + best[1::2][:, extra.clip(0, known - 1)]
        as_leaf = jnp.broadcast_to(least(costs)[:, None, None], (*splits.shape[:2], 1))
        best = least(jnp.concatenate([as_leaf, jnp.where(extra >= 0, splits, jnp.inf)], axis=2))
    return best[0]


def _descend(
    x: jax.Array, node: jax.Array, features: jax.Array, thresholds: jax.Array
) -> jax.Array:
    value = jnp.take_along_axis(x, features[node][:, None], axis=1)[:, 0]
    return 2 * node + (value > thresholds[node])


def grow(
    data: Data, loss: Loss, depth: int, cuts: int = _THRESHOLDS
) -> tuple[jax.Array, jax.Array]:
    """Each level's features and thresholds, chosen among quantiles to lower the squared error."""
    x, y = jax.lax.stop_gradient((flat(data[0]), jnp.asarray(data[1])))
    regresses = loss.predicts == "values"
    targets = (y - y.mean())[:, None] if regresses else jax.nn.one_hot(y, label_total(loss))
    nodes, places = 2 ** (depth - 1), cuts + 1
    quantiles = jnp.sort(x, axis=0)[jnp.arange(1, places) * (len(x) - 1) // places]
    bins = jax.lax.map(lambda pair: (pair[0][:, None] > pair[1]).sum(axis=1), (x.T, quantiles.T))
    counted = jnp.pad(targets, ((0, 0), (1, 0)), constant_values=1)

    def explained(sums: jax.Array) -> jax.Array:
        return jnp.square(sums[..., 1:]).sum(axis=-1) / jnp.maximum(sums[..., 0], 1)

    def level(node: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        def gains(place: jax.Array) -> jax.Array:
            sums = jax.ops.segment_sum(counted, node * places + place, nodes * places)
            below = sums.reshape(nodes, places, -1).cumsum(axis=1)
            return explained(below[:, :-1]) + explained(below[:, -1:] - below[:, :-1])

        scores = jax.lax.map(gains, bins).swapaxes(0, 1).reshape(nodes, -1)
        features, place = jnp.divmod(scores.argmax(axis=1), cuts)
        thresholds = quantiles[place, features]
        return _descend(x, node, features, thresholds), (features, thresholds)

    return jax.lax.scan(level, jnp.zeros(len(x), jnp.int32), length=depth)[1]
