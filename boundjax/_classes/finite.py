"""A finite set of fixed models."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._classes.priors import FiniteSampling
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.outputs import output_type, row_losses, row_outputs, scored_labels
from boundjax._contracts.protocols import Data
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.packing import bound_to
from boundjax._numerics.pytrees import PyTree, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement
from boundjax._numerics.resources import Resources
from boundjax._suprema import model_suprema
from boundjax.losses import Loss

_LOSSES_AT_ONCE = 2**22


@pytree
class Finite(FiniteSampling):
    """A class made of a fixed list of models, such as a grid of thresholds.

    Fitting picks the model with the least loss. None of the models may depend on the certifying
    rows.

    Args:
        apply: `apply(one_model, x)` gives one model's outputs for a batch of rows.
        params: The models: an array or a pytree of arrays, stacked on axis 0.

    >>> x = np.linspace(0, 1, 100)
    >>> cuts = bj.Finite(lambda cut, x: x - cut, np.array([0.25, 0.5, 0.75]))
    >>> float(cuts.fit((x, x > 0.5), loss=bj.losses.ZeroOne()))
    0.5
    """

    apply: Callable[[PyTree, jax.Array], jax.Array] = static()
    params: PyTree = dataclasses.field()

    def __post_init__(self) -> None:
        # A list of numbers is one array of models, and not a pytree of scalars.
        if isinstance(self.params, list) and all(map(_is_plain, self.params)):
            object.__setattr__(self, "params", np.asarray(self.params))

    @property
    def size(self) -> int:
        """The number of models."""
        return len(jax.tree.leaves(self.params)[0])

    def describe(self) -> str:
        counted = all(holds for holds, _ in self.requirements())
        return f"Finite({self.size} model{'s' * (self.size > 1)})" if counted else "Finite"

    def requirements(self) -> list[Requirement]:
        sizes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(self.params)}
        stacked = len(sizes) == 1 and not sizes & {(), (0,)}
        message = "params must hold at least one model, with every array stacked on axis 0."
        return [(stacked, message), (callable(self.apply), "apply must be a function.")]

    def label_count(self, x: jax.Array) -> int:
        return scored_labels(
            output_type(lambda each, x: self.apply(_model(each, 0), x), self.params, x)
        )

    def log_size(self, loss: Loss) -> Scalar:
        return math.log(self.size)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> PyTree:
        """The model of least loss on `data`; the first, if several tie."""

        def summed_loss(model: PyTree) -> jax.Array:
            return jnp.nan_to_num(self.losses(loss, model, data).sum(), nan=jnp.inf)

        totals = map_in_chunks(summed_loss, self.params, _LOSSES_AT_ONCE // len(data[1]))
        return _model(self.params, jnp.argmin(totals))

    def losses(self, loss: Loss, model: PyTree, data: Data) -> jax.Array:
        """One model's loss on each row: booleans for the 0-1 loss, and NaN if out of range."""
        outputs = row_outputs(self.apply, model, data[0])
        losses = row_losses(loss, outputs, data[1])
        if loss.is_zero_one:
            return losses
        broken = jnp.isnan(outputs).reshape(len(outputs), -1).any(axis=1)
        return jnp.where(broken, loss.range[1], losses)

    def suprema(
        self, data: Data, *, loss: Loss, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """The exact suprema of the centred loss. The matrix of losses is never held whole."""
        low, high = loss.range
        return model_suprema(
            bound_to(Finite.losses, Finite(self.apply, None), loss),
            self.params,
            data,
            centre=(low + high) / 2,
            half_range=(high - low) / 2,
            draws=draws,
            key=key,
            resources=resources,
        )


def _is_plain(item: object) -> bool:
    return all(map(_is_plain, item)) if isinstance(item, list) else isinstance(item, int | float)


def _model(params: PyTree, index: int | jax.Array) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], params)
