"""A label or a value for each cell of a partition."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp

from boundjax._classes.priors import CellSampling
from boundjax._classes.scaling import flat, trains_by_log_loss
from boundjax._contracts.capabilities import refuse_other_losses
from boundjax._contracts.complexity import Complexity, SupremaOptions
from boundjax._contracts.outputs import row_outputs
from boundjax._contracts.protocols import SMALL_RESERVE, Data
from boundjax._data.targets import label_total, needs_one_target
from boundjax._numerics.pytrees import FROM_ROWS, Scalar, pytree, static, unfolded
from boundjax._numerics.requirements import Requirement, whole
from boundjax._numerics.resources import Resources
from boundjax._numerics.trees import as_arrays
from boundjax._suprema import partition_suprema, regression_partition_suprema
from boundjax.losses import Loss, Pinball

MAX_CELLS = 2**20


class Cellwise(abc.ABC):
    """A class of models that are constant on each cell. Params are the cells' outputs."""

    @property
    @abc.abstractmethod
    def cell_count(self) -> int: ...

    @abc.abstractmethod
    def cell_of(self, x: jax.Array) -> jax.Array:
        """Each row's cell, counting from 0."""

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability == "fit":
            return lacks_cell_outputs(loss)
        if ability == "complexity" and not (loss.is_zero_one or loss.error_power in (1, 2)):
            return f"a supremum for {type(loss).__name__}: use ZeroOne, Squared or Absolute"
        return None

    def log_size(self, loss: Loss) -> Scalar:
        return self.cell_count * math.log(label_total(loss))

    def trains_on(self, loss: Loss) -> str | None:
        if loss.target_range is None:
            return None if trains_by_log_loss(loss) else "the log loss"
        return (
            None
            if loss.error_power in (1, 2) or _quantile(loss) is not None
            else "the squared error"
        )

    def apply(self, params: jax.Array, x: jax.Array) -> jax.Array:
        """The outputs of each row's cell; NaN for a cell that does not exist."""
        cell = self.cell_of(x)
        return (
            jnp.asarray(params)
            .at[cell]
            .get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
        )

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> jax.Array:
        """Return each cell's log frequencies of the labels, or its targets' mean or quantile.

        Statistics of all the rows fill the empty cells and break ties between labels.
        """
        cell, y = self.cell_of(data[0]), jnp.asarray(data[1])
        counts = jax.ops.segment_sum(jnp.ones_like(cell), cell, self.cell_count)
        if loss.target_range is None:
            votes = jax.nn.one_hot(y, label_total(loss))
            tie_break = (votes.sum(axis=0) + 1) / (len(y) + votes.shape[1])
            frequencies = jax.ops.segment_sum(votes, cell, self.cell_count) + tie_break
            return jnp.log(frequencies / (counts[:, None] + 1))
        y = jnp.clip(y, *loss.target_range)
        if (quantile := _quantile(loss)) is None:
            sums = jax.ops.segment_sum(y - y.mean(), cell, self.cell_count)
            return y.mean() + sums / jnp.maximum(counts, 1)
        place = (
            jnp.cumsum(counts) - counts + jnp.minimum((counts * quantile).astype(int), counts - 1)
        )
        return jnp.where(counts > 0, y[jnp.lexsort((y, cell))][place], jnp.quantile(y, quantile))

    def suprema(
        self, data: Data, *, loss: Loss, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """The exact suprema of the centred loss."""
        refuse_other_losses(self, loss)
        cell, y = self.cell_of(data[0]), data[1]
        options: SupremaOptions = {"draws": draws, "key": key, "resources": resources}
        if loss.target_range is None:
            values = 0.5 - jax.nn.one_hot(y, label_total(loss))
            return partition_suprema(cell, values, self.cell_count, **options)
        low, high = loss.target_range
        target = jnp.clip((y - low) / (high - low), 0, 1)
        unit = regression_partition_suprema(
            cell, target, self.cell_count, power=loss.error_power or 0, **options
        )
        # Moving the targets to [0, 1] and the suprema back takes a few roundings more.
        rounding = unit.rounding + 16 * jnp.finfo(target.dtype).eps
        span = loss.range[1]
        return dataclasses.replace(unit, suprema=span * unit.suprema, rounding=span * rounding)


def lacks_cell_outputs(loss: Loss) -> str | None:
    if loss.labels is None and loss.target_range is None:
        return (
            "labels or a range for its cells (pass labels=, or a loss such as Squared or Pinball)"
        )
    return needs_one_target(loss)


def _quantile(loss: Loss) -> Scalar | None:
    """The quantile of some targets that has the least loss on them, if one does."""
    return loss.quantile if isinstance(loss, Pinball) else 0.5 if loss.error_power == 1 else None


@pytree
class Partition(CellSampling, Cellwise):
    """Models that predict one label or value for each cell of a partition that you define.

    Args:
        assign: `assign(x)` gives each row's cell, from 0 to `cells − 1`. It must not depend on the
            certifying rows.
        cells: The number of cells.

    >>> x = np.linspace(0, 1, 100)
    >>> halves = bj.Partition(lambda x: x > 0.5, cells=2)
    >>> halves.fit((x, 4.0 * (x > 0.5)), loss=bj.losses.Squared(0.0, 4.0)).tolist()
    [0.0, 4.0]
    """

    assign: Callable[[jax.Array], jax.Array] = static()
    cells: int = static()

    @property
    def cell_count(self) -> int:
        return self.cells

    def requirements(self) -> list[Requirement]:
        function = (callable(self.assign), "assign must be a function.")
        return [function, whole("cells", self.cells, 1, MAX_CELLS)]

    def cell_of(self, x: jax.Array) -> jax.Array:
        cell = row_outputs(lambda _, rows: self.assign(rows), None, as_arrays(x))
        return cell.reshape(len(cell)).astype(jnp.int32)


@pytree
class Histogram(CellSampling, Cellwise):
    """Models that predict one label or value for each cell of a regular grid.

    The grid spans the training or reserved rows, and its outer cells extend to infinity.

    Args:
        bins: The number of equal bins along each feature.
        features: The columns to divide.

    >>> x = np.linspace(0, 1, 100)
    >>> grid = bj.Histogram(2).shape((x, x))
    >>> grid.cell_of(jnp.array([-3.0, 0.4, 0.6])).tolist()
    [0, 0, 1]
    """

    bins: int = static()
    features: Sequence[int] = static(default=(0,))
    edges: jax.Array | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata=FROM_ROWS
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", tuple(self.features))

    @property
    def cell_count(self) -> int:
        return self.bins ** len(self.features)

    def requirements(self) -> list[Requirement]:
        return [
            whole("bins", self.bins),
            *(whole("each of features", feature, 0) for feature in self.features),
            whole("the number of cells, bins ** len(features),", self.cell_count, 1, MAX_CELLS),
        ]

    def reserve(self) -> float:
        return SMALL_RESERVE if self.edges is None else 0.0

    def shape(
        self, data: Data | None, *, loss: Loss | None = None, key: jax.Array | None = None
    ) -> Self:
        """Return a copy whose grid spans the rows of `data`.

        Do not certify on `data`: the class depends on those rows.
        """
        if self.edges is not None or data is None:
            return self
        columns = self._columns(data[0])
        low, high = columns.min(axis=0)[:, None], columns.max(axis=0)[:, None]
        # The edges lie slightly low, so that rounding cannot put an integer in the bin below.
        edges = low + (high - low) * ((jnp.arange(1, self.bins) - 1e-4) / self.bins)
        # Rows are only ever compared with these very numbers. Any arithmetic on a row could round
        # differently at prediction, and move a value that lies on an edge to another cell.
        return dataclasses.replace(self, edges=jax.lax.optimization_barrier(edges))

    def cell_of(self, x: jax.Array) -> jax.Array:
        if self.edges is None:
            raise ValueError("The grid is not laid yet. Use the class that `shape(rows)` returns.")
        method = "compare_all" if self.bins <= 64 else "scan"
        bin_of = functools.partial(jnp.searchsorted, side="right", method=method)
        bins = jax.vmap(bin_of, (0, 1), 1)(*unfolded((self.edges, self._columns(x))))
        return (bins * self.bins ** jnp.arange(len(self.features))).sum(axis=1)

    def _columns(self, x: jax.Array) -> jax.Array:
        x = flat(x)
        if max(self.features, default=0) >= x.shape[1]:
            raise ValueError(f"features={self.features}, but x has only {x.shape[1]} column(s).")
        return x[:, list(self.features)]
