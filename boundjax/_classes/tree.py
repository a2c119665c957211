"""Decision trees that are grown on the very rows that certify them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp

from boundjax._classes.partition import lacks_cell_outputs
from boundjax._classes.pruning import Pruning, grow
from boundjax._classes.scaling import Params, flat
from boundjax._contracts.capabilities import refuse_other_losses
from boundjax._contracts.complexity import Capacity
from boundjax._contracts.protocols import Data
from boundjax._data.targets import label_total
from boundjax._numerics.pytrees import Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, whole
from boundjax._numerics.rounding import round_up
from boundjax.losses import Loss, ZeroOne, label_scores

_CUTS = 255


@pytree
class Tree:
    """Decision trees of at most `leaves` leaves, each of whose cuts is a threshold on one feature.

    A deep tree is grown greedily, and then pruned to the best one of this size. Unlike `Pruning`,
    it needs no reserved rows. On training rows, `SRM(inequality="counting")` bounds it best.

    Args:
        leaves: The most leaves.
        depth: The most cuts between the root and a leaf, up to 10.

    >>> x = np.linspace(0, 1, 1000)
    >>> trees = [bj.Tree(leaves) for leaves in (2, 3, 4)]
    >>> bj.select(trees, (x, abs(x - 0.5) < 0.2), method=bj.SRM(inequality="counting")).name
    'Tree(leaves=3)'
    """

    leaves: int = static()
    depth: int = static(default=8, kw_only=True)
    # Set by `aligned_with`: `leaves` is then the size of the arrays, and this the most leaves.
    limit: int | jax.Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def default_loss(self) -> Loss:
        return ZeroOne()

    def requirements(self) -> list[Requirement]:
        depth = whole("depth", self.depth, 1, 10)
        return [
            depth,
            whole("leaves, at most 2 ** depth,", self.leaves, 1, 2**self.depth if depth[0] else 1),
        ]

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability == "description":
            return "weights that can be trained and rounded"
        if ability in ("complexity", "growth") and not loss.is_zero_one:
            return f"a bound for {type(loss).__name__}: it has one for ZeroOne only"
        return lacks_cell_outputs(loss)

    def aligned_with(self, members: Sequence[object]) -> Self:
        """Return the same class, padded so that it can run in one batch with `members`."""
        largest = max(m.leaves for m in members if isinstance(m, Tree) and m.depth == self.depth)
        return dataclasses.replace(self, leaves=largest, limit=self._most)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """Each level's `features` and `thresholds`, and the `outputs` of the deepest nodes.

        All the nodes below a leaf of the pruned tree have the same outputs.
        """
        depth = min(self.depth, max(self.leaves - 1, 1))
        features, thresholds = grow(data, loss, depth, _CUTS)
        prunings = Pruning(self.leaves, depth, tree=(features, thresholds), limit=self._most)
        return {
            "features": features,
            "thresholds": thresholds,
            "outputs": prunings.fit(data, loss=loss),
        }

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """The outputs of the leaf that each row reaches."""
        cuts = jnp.asarray(params["features"]), jnp.asarray(params["thresholds"])
        return Pruning(self.leaves, len(cuts[0]), tree=cuts).apply(params["outputs"], x)

    def log_growth(self, rows: int, x: jax.Array, loss: Loss) -> Scalar:
        # Each cut picks a feature and a place among the rows, and the shapes number under 4^cuts.
        cut = math.log(4 * flat(x).shape[1] * rows)
        return (self._most - 1) * cut + self._most * math.log(label_total(loss))

    def capacity(self, params: Params, data: Data, *, loss: Loss) -> Capacity:
        """Massart's bound for the number of ways in which the class can label the rows."""
        refuse_other_losses(self, loss)
        rows = len(data[1])
        # Params from outside may describe a larger tree, so the leaves are counted.
        complexity = round_up(jnp.sqrt(self.log_growth(rows, data[0], loss) / (2 * rows)))
        return Capacity(complexity, loss, holds_model=_leaf_count(params["outputs"]) <= self._most)

    @property
    def _most(self) -> int | jax.Array:
        return self.leaves if self.limit is None else self.limit


def _leaf_count(outputs: jax.Array) -> jax.Array:
    """The leaves that remain once every subtree that gives just one label is merged."""
    labels = jnp.argmax(label_scores(outputs), axis=1)
    counts = jnp.ones_like(labels)
    while len(labels) > 1:
        merges = (counts[::2] + counts[1::2] == 2) & (labels[::2] == labels[1::2])
        counts, labels = jnp.where(merges, 1, counts[::2] + counts[1::2]), labels[::2]
    return counts[0]
