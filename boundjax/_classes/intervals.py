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
from boundjax._data.rows import Rows
from boundjax._numerics.labels import UNKNOWN
from boundjax._numerics.pytrees import PyTree, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, whole
from boundjax._numerics.resources import Resources
from boundjax._suprema import interval_suprema
from boundjax.losses import Loss

MAX_INTERVALS = 4096

_NEVER = -(2**30)


@pytree
class Intervals(Thresholded):
    """Binary classifiers that mark out at most k intervals of one feature.

    A model predicts the second label inside its intervals, and the first elsewhere. The fit has the
    fewest errors possible, and one pass of dynamic programming serves every k in a family.

    Args:
        k: The maximum number of intervals.
        feature: The column of x that the intervals lie on.

    >>> x = np.linspace(0, 1, 100)
    >>> model = bj.Intervals(1)
    >>> params = model.fit((x, abs(x - 0.5) < 0.2), loss=bj.losses.ZeroOne())
    >>> (model.apply(params, jnp.array([0.1, 0.5, 0.9])) > 0).tolist()
    [False, True, False]
    """

    k: int = static()
    feature: int = static(default=0)
    # `aligned_with` pads k to a common array size, and keeps the real maximum here.
    limit: int | jax.Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def requirements(self) -> list[Requirement]:
        return [whole("k", self.k, 0, MAX_INTERVALS), whole("feature", self.feature, 0)]

    def aligned_with(self, members: Sequence[object]) -> "Intervals":
        """Return the same class, padded so that it can run in one batch with `members`."""
        largest = max(
            m.k for m in members if isinstance(m, Intervals) and m.feature == self.feature
        )
        return dataclasses.replace(self, k=largest, limit=self._most)

    def takes_padding(self, ability: str, rows: int) -> bool:
        return ability in ("fit", "complexity")

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """Return the union of intervals that makes the fewest errors on `data`.

        Each interval is `starts[i]` < x ≤ `ends[i]`, and may be empty.
        """
        y = Rows(data).masked(jnp.asarray(data[1]), UNKNOWN)
        thresholds, possible, lead = scan_cuts(self._column(data[0]), y)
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
            self._column(data[0]),
            data[1] == 1,
            self.k,
            Rows(data).real,
            draws=draws,
            key=key,
            resources=resources,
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
