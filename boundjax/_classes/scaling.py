"""`standardize=True`, for the classes that take a flat vector of features."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.protocols import SMALL_RESERVE, Data
from boundjax._data.rows import Rows
from boundjax._numerics.pytrees import FROM_ROWS, PyTree, Scalar, is_traced, pytree, static
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.trees import is_tree
from boundjax.losses import ClassificationLoss, Loss

Params = dict[str, PyTree]
Scaler = tuple[jax.Array, jax.Array]


@pytree
class Scaled:
    """A class that can centre and scale its features by statistics of the `fit` rows."""

    standardize: bool = static(default=False, kw_only=True)
    scaler: Scaler | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata=FROM_ROWS
    )

    def reserve(self) -> float:
        """The share of rows that the class asks to have set aside for `shape`."""
        return SMALL_RESERVE if self.standardize and self.scaler is None else 0.0

    def shape(
        self, data: Data | None, *, loss: Loss | None = None, key: jax.Array | None = None
    ) -> Self:
        """Return a copy that standardises features by the mean and spread of `data`.

        Do not certify on `data`: the class depends on those rows.
        """
        if not self.standardize or self.scaler is not None or data is None:
            return self
        return dataclasses.replace(self, scaler=mean_and_spread(flat(data[0]), Rows(data).mask))

    def inputs(self, x: jax.Array, params: Params | None = None) -> jax.Array:
        """The features that the weights multiply.

        Bounds on the class's complexity must not pass `params`: a scaling that came with a model
        may have been fitted on the certifying rows.
        """
        if not self.standardize:
            return flat(x)
        scaler = self.scaler or jax.lax.stop_gradient((params or {}).get("scaler"))
        if scaler is None:
            raise ValueError(
                "standardize=True, but the scaling is not fixed yet. Use the class that "
                "`shape(reserved_rows)` returns. A class that wraps this one must forward "
                "`reserve` and `shape` to it."
            )
        return (flat(x) - scaler[0]) / scaler[1]

    def coded_part(self, params: Params) -> tuple[Params, None]:
        """Return the params without their scaler: a coded model uses the class's scaler."""
        return {name: part for name, part in params.items() if name != "scaler"}, None

    def training_inputs(self, data: Data) -> tuple[jax.Array, Params]:
        """Return the features to train on, and the scaler to store in the fitted params."""
        carried = {"scaler": Scaled.shape(self, data).scaler} if self.standardize else {}
        return self.inputs(data[0], carried), carried


def flat(x: PyTree) -> jax.Array:
    """Each row as one vector. Several arrays lie side by side, a dict's in its sorted order."""
    if is_tree(x):
        return jnp.hstack([*map(flat, jax.tree.leaves(x))])
    x = jnp.asarray(x, float)
    return x.reshape(len(x), math.prod(x.shape[1:]))


def flat_targets(y: jax.Array) -> jax.Array:
    """The targets in the shape of a built-in model's outputs: a vector, or a column for each."""
    y = jnp.asarray(y)
    return y.reshape(len(y), -1) if y.ndim > 2 else y


def mean_and_spread(values: jax.Array, real: jax.Array | None = None) -> Scaler:
    """The mean and standard deviation of each column; a constant one gets its value, and 1."""
    # Squares could overflow or underflow, so values are first scaled, exactly, by a power of 2.
    _, exponent = jnp.frexp(jax.lax.stop_gradient(jnp.abs(values).max(axis=0)))
    limit = jnp.finfo(float_dtype()).maxexp - 4
    unit = jnp.ldexp(jnp.ones((), float), exponent.clip(-limit, limit))
    offsets = values / unit - values[0] / unit
    where = None if real is None else real.reshape(-1, *[1] * (values.ndim - 1))
    variance = offsets.var(axis=0, where=where)
    spread = jnp.where(variance > 0, unit * jnp.sqrt(jnp.where(variance > 0, variance, 1)), 1)
    return values[0] + unit * offsets.mean(axis=0, where=where), spread


def output_shape(loss: Loss, y: jax.Array) -> tuple[int, ...]:
    """The shape of a row's outputs: none for one score or value."""
    if np.ndim(y) > 1:
        return (math.prod(np.shape(y)[1:]),)
    if loss.labels is None and loss.predicts == "labels":
        # Only a direct call of `fit` or `init` gets here: `select` always settles the labels.
        count = 2 if is_traced(y) else int(np.max(np.asarray(y))) + 1
        return (count,) if count > 2 else ()
    return (loss.width,) if loss.width > 1 else ()


def output_units(loss: Loss) -> tuple[Scalar, Scalar]:
    """The origin and the unit of the outputs: a regression range's middle and half-width."""
    if loss.target_range is None:
        return 0.0, 1.0
    low, high = (end.ravel() if end.ndim else end for end in loss.target_range)
    return low / 2 + high / 2, high / 2 - low / 2


def trains_by_log_loss(loss: Loss) -> bool:
    """Whether the loss's surrogate is the log loss."""
    return type(loss).surrogate is ClassificationLoss.surrogate
