"""Losses for real values, which are bounded by clipping predictions and targets to a range."""

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar, Self, cast

import jax
import jax.numpy as jnp

from boundjax._numerics.pytrees import Array, PyTree, Scalar, pytree
from boundjax._numerics.requirements import Requirement, probability
from boundjax.losses._base import Loss, in_shape, over_outputs
from boundjax.losses._ends import End, mean_end, ordered_ends


class ClippedLoss(Loss):
    """A loss for values, with predictions and targets clipped to a range from `low` to `high`.

    With several values a row, it is the mean over the outputs, and each may have its own range.
    """

    predicts = "values"

    if TYPE_CHECKING:
        low: End | None
        high: End | None

    @property
    def has_ends(self) -> bool:
        """Whether both `low` and `high` are known."""
        return self.low is not None and self.high is not None

    @property
    def ends(self) -> tuple[jax.Array, jax.Array]:
        """`low` and `high` as arrays."""
        if not self.has_ends:
            name = type(self).__name__
            raise ValueError(f"{name} needs the targets' range here: pass its low and high.")
        return jnp.asarray(self.low, float), jnp.asarray(self.high, float)

    @property
    def target_range(self) -> tuple[jax.Array, jax.Array]:
        return self.ends

    def with_ends_of(self, y: Array) -> Self:
        """This loss, with each end that was not given taken from the targets `y`."""
        low: PyTree = y.min(axis=0) if self.low is None else self.low
        high: PyTree = y.max(axis=0) if self.high is None else self.high
        # Equal targets would leave a range of no width, on which every model is perfect.
        flat = high <= low
        if self.high is None:
            high = high + flat * (low - high + 1 + abs(low))
        elif self.low is None:
            low = low - flat * (low - high + 1 + abs(high))
        return dataclasses.replace(cast(PyTree, self), low=low, high=high)

    def decode(self, outputs: jax.Array) -> jax.Array:
        # A loss that is called directly has not been told the targets' shape.
        own = jnp.shape(outputs)[1:]
        shape = self.target_shape or (own if math.prod(own) > 1 else ())
        return jnp.clip(in_shape(outputs, shape), *self.ends)

    def _unclipped(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The loss of the clipped predictions against the targets as they are."""
        low, high = self.ends
        wide = {"low": jnp.minimum(low, y.min()), "high": jnp.maximum(high, y.max())}
        return dataclasses.replace(cast(PyTree, self), **wide)(self.decode(outputs), y)

    def requirements(self) -> list[Requirement]:
        return [ordered_ends(self.low, self.high)] if self.has_ends else []


@pytree
class RegressionLoss(ClippedLoss):
    """The base class of regression losses that are a power of the absolute error.

    The loss is |prediction − target| ** power, with both clipped to [low, high]. A subclass sets
    `power`.

    Args:
        low: The lower end of the range: a number, or one for each output. By default, `select`
            takes each output's least target among the training or reserved rows.
        high: The upper end of the range. By default, the greatest of those targets.

    >>> class Cubed(bj.losses.RegressionLoss):
    ...     power = 3
    >>> Cubed(0.0, 10.0)(jnp.array([3.0]), jnp.array([1.0])).tolist()
    [8.0]
    """

    low: End | None = None
    high: End | None = None
    power: ClassVar[int]

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        losses = RegressionLoss.surrogate(self, self.decode(outputs), jnp.clip(y, *self.ends))
        return jnp.minimum(losses, self.range[1])

    @property
    def error_power(self) -> int | None:
        return self.power

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        low, high = self.ends
        return 0.0, mean_end((high - low) ** self.power)

    @property
    def convex(self) -> bool:
        return self.power >= 1

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The same error with nothing clipped."""
        return _mean(jnp.abs(_shortfall(outputs, y)) ** self.power)

    def lipschitz(self, width: int) -> Scalar | None:
        low, high = self.ends
        return self.power * (high - low).max() ** (self.power - 1) if self.power >= 1 else None


@pytree
class Squared(RegressionLoss):
    """The squared error, with predictions and targets clipped to [low, high].

    Args:
        low: The lower end of the range: a number, or one for each output. By default, `select`
            takes each output's least target among the training or reserved rows.
        high: The upper end of the range. By default, the greatest of those targets.

    >>> loss = bj.losses.Squared(0.0, 10.0)
    >>> loss(jnp.array([3.0, 14.0]), jnp.array([1.0, 9.0])).tolist()
    [4.0, 1.0]
    """

    power: ClassVar[int] = 2


@pytree
class Absolute(RegressionLoss):
    """The absolute error, with predictions and targets clipped to [low, high].

    Args:
        low: The lower end of the range: a number, or one for each output. By default, `select`
            takes each output's least target among the training or reserved rows.
        high: The upper end of the range. By default, the greatest of those targets.

    >>> loss = bj.losses.Absolute(0.0, 10.0)
    >>> loss(jnp.array([3.0, 14.0]), jnp.array([1.0, 9.0])).tolist()
    [2.0, 1.0]
    """

    power: ClassVar[int] = 1


@pytree
class Pinball(ClippedLoss):
    """The loss whose best prediction is a quantile of the target.

    A prediction that is too low by d costs `quantile` · d, and one that is too high
    (1 − `quantile`) · d. Predictions and targets are first clipped to [low, high].

    Args:
        quantile: The quantile to predict, strictly between 0 and 1.
        low: The lower end of the range: a number, or one for each output. By default, `select`
            takes each output's least target among the training or reserved rows.
        high: The upper end of the range. By default, the greatest of those targets.

    >>> bj.losses.Pinball(0.75, 0.0, 10.0)(jnp.array([1.0, 9.0]), jnp.array([5.0, 5.0])).tolist()
    [3.0, 1.0]
    """

    quantile: Scalar
    low: End | None = None
    high: End | None = None

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        losses = Pinball.surrogate(self, self.decode(outputs), jnp.clip(y, *self.ends))
        return jnp.minimum(losses, self.range[1])

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        low, high = self.ends
        return 0.0, mean_end((high - low) * Pinball.lipschitz(self, 1))

    @property
    def convex(self) -> bool:
        return True

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The same loss with nothing clipped."""
        shortfall = _shortfall(outputs, y)
        return _mean(jnp.maximum(self.quantile * shortfall, (self.quantile - 1) * shortfall))

    def lipschitz(self, width: int) -> Scalar:
        return jnp.maximum(self.quantile, 1 - self.quantile)

    def requirements(self) -> list[Requirement]:
        return [probability("quantile", self.quantile, 0.9), *super().requirements()]


def _shortfall(outputs: jax.Array, y: jax.Array) -> jax.Array:
    return y - in_shape(outputs, jnp.shape(y)[1:])


def _mean(losses: jax.Array) -> jax.Array:
    return losses if losses.ndim == 1 else losses.mean(over_outputs(losses))
