"""Unions of intervals on one feature."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from boundjax._classes.growth import log_subsets
from boundjax._classes.scaling import Params, flat
from boundjax._classes.thresholds import Thresholded, scan_cuts
from boundjax._contracts.capabilities import refuse_other_losses
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.protocols import Data
from boundjax._numerics.pytrees import PyTree, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, whole
from boundjax._numerics.resources import Resources
from boundjax._suprema import interval_suprema
from boundjax.losses import Loss

MAX_INTERVALS = 4096

_NEVER = -(2**30)


@pytree
class Intervals(Thresholded):
    """The second label on a union of at most k intervals, and the first elsewhere.

    One pass of dynamic programming serves every k in a family.

    Args:
        k: The most intervals.
        feature: The column that they lie on.
    """

    k: int = static()
    feature: int = static(default=0)
    # Set by `aligned_with`: k is then the size of the arrays, and this the most intervals.
    limit: int | jax.Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def requirements(self) -> list[Requirement]:
        return [whole("k", self.k, 0, MAX_INTERVALS), whole("feature", self.feature, 0)]

    def aligned_with(self, members: Sequence[object]) -> "Intervals":
        """The same class, with the shape of the largest of its kind among `members`."""
        largest = max(
            m.k for m in members if isinstance(m, Intervals) and m.feature == self.feature
        )
        return dataclasses.replace(self, k=largest, limit=self._most)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """The union with the fewest errors on `data`: `starts` < x ≤ `ends`, some maybe empty."""
        thresholds, possible, lead = scan_cuts(self._column(data[0]), jnp.asarray(data[1]))
        places = jnp.arange(len(lead))

        def add_interval(closed: jax.Array, _: None) -> tuple[jax.Array, PyTree]:
            """`closed[i]` is the best gain of the intervals so far, if they end by place i."""
            starting = jnp.where(possible, closed - lead, _NEVER)
            ending = jnp.where(possible, jax.lax.cummax(starting) + lead, _NEVER)
            return jax.lax.cummax(ending), (starting, ending)

        def trace_back(place: jax.Array, level: PyTree) -> tuple[jax.Array, jax.Array]:
            count, (starting, ending) = level
            end = jnp.argmax(jnp.where(places <= place, ending, _NEVER))
            start = jnp.argmax(jnp.where(places <= end, starting, _NEVER))
            used = count < self._most
            return jnp.where(used, start, place), jnp.where(used, jnp.stack([start, end]), 0)

        _, tables = jax.lax.scan(add_interval, jnp.zeros_like(lead), length=self.k)
        _, edges = jax.lax.scan(trace_back, places[-1], (jnp.arange(self.k), tables), reverse=True)
        return {"starts": thresholds[edges[:, 0]], "ends": thresholds[edges[:, 1]]}

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """1 inside an interval, and −1 elsewhere."""
        value = self._column(x)[:, None]
        inside = (params["starts"] < value) & (value <= params["ends"])
        return jnp.where(inside.any(axis=1), 1.0, -1.0)

    def log_growth(self, rows: int, x: jax.Array, loss: Loss) -> Scalar:
        # Along the sorted rows, the label changes at most twice for each interval.
        return jnp.asarray(log_subsets(rows, 2 * self.k))[2 * self._most]

    def suprema(
        self, data: Data, *, loss: Loss, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """The exact suprema of the centred 0-1 loss."""
        refuse_other_losses(self, loss)
        every_k = interval_suprema(
            self._column(data[0]), data[1] == 1, self.k, draws=draws, key=key, resources=resources
        )
        return dataclasses.replace(every_k, suprema=every_k.suprema[self._most])

    @property
    def _most(self) -> int | jax.Array:
        return self.k if self.limit is None else self.limit

    def _column(self, x: jax.Array) -> jax.Array:
        x = flat(x)
        if self.feature >= x.shape[1]:
            raise ValueError(f"feature={self.feature}, but x has only {x.shape[1]} column(s).")
        return x[:, self.feature]
