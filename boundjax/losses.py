"""Bounded losses, and the surrogates that models are trained on.

A loss maps a batch of a model's outputs and targets to one value a row. A classifier's outputs are
a score for each label in sorted order, or for two labels one score (positive means the second), and
its targets are the labels' indices; `select` makes those from the labels as you spell them.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax

from boundjax._integers import unwrapped
from boundjax._labels import Labels
from boundjax._pytree import Scalar, pytree, static
from boundjax._requirements import Requirement, ordered, positive, probability

__all__ = [
    "Absolute",
    "Bounded",
    "Brier",
    "ClassificationLoss",
    "ClippedCrossEntropy",
    "Loss",
    "Ramp",
    "RegressionLoss",
    "Squared",
    "ZeroOne",
]


@pytree
class Loss(abc.ABC):
    """A loss with a range that is known in advance. `select` fills in `labels`."""

    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata.get("static"):
                object.__setattr__(self, field.name, unwrapped(getattr(self, field.name)))

    @abc.abstractmethod
    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The loss of each row."""

    @property
    @abc.abstractmethod
    def range(self) -> tuple[Scalar, Scalar]:
        """The least and the greatest value that the loss can take."""

    @property
    def convex(self) -> bool:
        """Whether an average of predictions loses at most the average of their losses."""
        return False

    @property
    def width(self) -> int:
        """How many outputs a built-in model gives for each row."""
        return 1 if self.labels is None or len(self.labels) == 2 else len(self.labels)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """What gradient descent minimises in place of the loss; it need not be bounded."""
        return self(outputs, y)

    def lipschitz(self, width: int) -> Scalar | None:
        """The Lipschitz constant in the ℓ2 norm of `width` outputs, or `None` if there is none."""
        return None

    def decode(self, outputs: jax.Array) -> jax.Array:
        """The prediction for each row: a label's index, or a value."""
        return outputs if self.labels is None else jnp.argmax(_scores(outputs), axis=1)

    def requirements(self) -> list[Requirement]:
        """What the loss's own arguments must satisfy."""
        return []


class ClassificationLoss(Loss):
    """A loss on scores. A label that has no score costs the most that the loss can."""

    def decode(self, outputs: jax.Array) -> jax.Array:
        return jnp.argmax(_scores(outputs), axis=1)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The log loss."""
        scores = _scores(outputs)
        if scores.shape[1] == 2:
            return jax.nn.softplus(-_margins(scores, y))
        return jax.nn.logsumexp(scores, axis=1) - _own(scores, y)


@pytree
class ZeroOne(ClassificationLoss):
    """1 for a wrong label and 0 for the right one, so that the risk is the error rate.

    >>> ZeroOne()(jnp.array([2.0, -1.0]), jnp.array([1, 1])).tolist()
    [0.0, 1.0]
    """

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        return self.errors(outputs, y).astype(float)

    def errors(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The same loss as booleans, which can be counted exactly. A NaN score is an error."""
        scores = _scores(outputs)
        if scores.shape[1] == 2:
            second = scores[:, 1] > scores[:, 0]
            first = scores[:, 1] <= scores[:, 0]
            return ~((second & (y == 1)) | (first & (y == 0)))
        return (self.decode(scores) != y) | jnp.isnan(scores).any(axis=1)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return 0.0, 1.0


@pytree
class Ramp(ClassificationLoss):
    """clip(1 − m / margin, 0, 1), where the right label's score leads the next by m.

    It lies above the 0-1 loss, so its certificate also bounds the error rate.
    """

    margin: Scalar = 1.0

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        scores = _scores(outputs)
        ramp = jnp.clip(1 - _margins(scores, y) / self.margin, 0, 1)
        return jnp.where(_has_score(scores, y), ramp, 1)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return 0.0, 1.0

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The hinge loss with its corner rounded from above."""
        shortfall = jax.nn.relu(1.25 - _margins(_scores(outputs), y) / self.margin)
        return 2 * optax.huber_loss(shortfall, delta=0.5)

    def lipschitz(self, width: int) -> Scalar:
        return (1 if width == 1 else math.sqrt(2)) / self.margin

    def requirements(self) -> list[Requirement]:
        return [positive("margin", self.margin)]


@pytree
class Brier(ClassificationLoss):
    """The squared error of the softmax probabilities.

    For two labels it is (p − y)², in [0, 1]; for more it is summed over the labels, in [0, 2].
    """

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        scores = _scores(outputs)
        count = scores.shape[1]
        squares = jnp.square(jax.nn.softmax(scores) - jax.nn.one_hot(y, count)).sum(axis=1)
        losses = jnp.where(_has_score(scores, y), jnp.minimum(squares, 2), 2)
        return losses / 2 if count == 2 else losses

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return 0.0, 1.0 if self.labels is not None and len(self.labels) == 2 else 2.0

    @property
    def convex(self) -> bool:
        return True

    def lipschitz(self, width: int) -> Scalar:
        # 2p²(1 − p) peaks at 8/27. For more labels the softmax's Jacobian has norm at most 1/2.
        return 8 / 27 * math.sqrt(width) if width <= 2 else math.sqrt(2)


@pytree
class ClippedCrossEntropy(ClassificationLoss):
    """−ln max(p, floor), for the softmax probability p of the right label."""

    floor: Scalar = 1e-3

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        most = self.range[1]
        clipped = jnp.clip(self.surrogate(outputs, y), 0, most)
        return jnp.where(_has_score(_scores(outputs), y), clipped, most)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return 0.0, -jnp.log(self.floor)

    def lipschitz(self, width: int) -> Scalar:
        return 1.0 if width == 1 else math.sqrt(2)

    def requirements(self) -> list[Requirement]:
        return [probability("floor", self.floor, 1e-3)]


@pytree
class RegressionLoss(Loss):
    """|prediction − target| ** power, with both clipped to [low, high].

    `select` takes an end that is not given from the `fit` rows.
    """

    low: Scalar | None = None
    high: Scalar | None = None
    power: ClassVar[int]

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        error = jnp.abs(self.decode(outputs) - jnp.clip(y, *self.ends))
        return jnp.minimum(error**self.power, self.range[1])

    @property
    def has_ends(self) -> bool:
        """Whether both `low` and `high` are known."""
        return self.low is not None and self.high is not None

    @property
    def ends(self) -> tuple[jax.Array, jax.Array]:
        """`low` and `high` as arrays."""
        if not self.has_ends:
            name = type(self).__name__
            raise ValueError(f"{name} needs the targets' range here: pass {name}(low, high).")
        return jnp.asarray(self.low, float), jnp.asarray(self.high, float)

    def with_ends_of(self, y: jax.Array) -> Self:
        """This loss, with each end that was not given taken from the targets `y`."""
        low: Any = y.min() if self.low is None else self.low
        high: Any = y.max() if self.high is None else self.high
        # Equal targets would leave a range of no width, on which every model is perfect.
        flat = high <= low
        if self.high is None:
            high = high + flat * (low - high + 1 + abs(low))
        elif self.low is None:
            low = low - flat * (low - high + 1 + abs(high))
        return dataclasses.replace(self, low=low, high=high)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        low, high = self.ends
        return 0.0, (high - low) ** self.power

    @property
    def convex(self) -> bool:
        return True

    def decode(self, outputs: jax.Array) -> jax.Array:
        return jnp.clip(_values(outputs), *self.ends)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The same error with nothing clipped."""
        return jnp.abs(_values(outputs) - y) ** self.power

    def lipschitz(self, width: int) -> Scalar:
        low, high = self.ends
        return self.power * (high - low) ** (self.power - 1)

    def requirements(self) -> list[Requirement]:
        return [ordered(self.low, self.high)] if self.has_ends else []


@pytree
class Squared(RegressionLoss):
    """The squared error, with predictions and targets clipped to [low, high].

    >>> Squared(0.0, 10.0)(jnp.array([3.0, 14.0]), jnp.array([1.0, 9.0])).tolist()
    [4.0, 1.0]
    """

    power: ClassVar[int] = 2


@pytree
class Absolute(RegressionLoss):
    """The absolute error, with predictions and targets clipped to [low, high]."""

    power: ClassVar[int] = 1


@pytree
class Bounded(Loss):
    """Your own loss, `fn(outputs, y) -> [n]`, which you promise lies in [low, high].

    A value outside the range is never clipped: it voids the certificate. `fn` sees one row at a
    time, as a batch of one, with `y` as you gave it (text labels arrive as their indices).

    Args:
        fn: The loss of each row, written in JAX.
        low: The least value that `fn` can take on any row, seen or not.
        high: The greatest.
        lipschitz_constant: Of `fn` in the ℓ2 norm of the outputs; `SRM` needs it for norm balls.
        is_convex: Whether `fn` is convex in the outputs; certifying an average needs it.
    """

    fn: Callable[[jax.Array, jax.Array], jax.Array] = static()
    low: Scalar = 0.0
    high: Scalar = 1.0
    lipschitz_constant: Scalar | None = dataclasses.field(default=None, kw_only=True)
    is_convex: bool = static(default=False, kw_only=True)

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        def of_row(output: jax.Array, target: jax.Array) -> jax.Array:
            value = jnp.asarray(self.fn(output[None], target[None]), float)
            if value.size != 1:
                raise ValueError(f"fn must give one loss a row, but gave shape {value.shape}.")
            return value.reshape(())

        if self.labels is None:
            return jax.vmap(of_row)(outputs, y)
        spelled = self.labels.on_device()[y] if self.labels.numeric else y
        return jnp.where(y >= 0, jax.vmap(of_row)(outputs, spelled), self.high)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high

    @property
    def convex(self) -> bool:
        return self.is_convex

    def lipschitz(self, width: int) -> Scalar | None:
        return self.lipschitz_constant

    def requirements(self) -> list[Requirement]:
        constant = self.lipschitz_constant
        smooth = [] if constant is None else [positive("lipschitz_constant", constant)]
        return [ordered(self.low, self.high), *smooth]


def _values(outputs: jax.Array) -> jax.Array:
    outputs = jnp.asarray(outputs, float)
    if outputs.shape[1:] not in ((), (1,)):
        raise ValueError(f"A regression loss needs one output a row, not shape {outputs.shape}.")
    return outputs.reshape(-1)


def _scores(outputs: jax.Array) -> jax.Array:
    """A score for each label: a lone score s for two labels stands for (0, s)."""
    outputs = jnp.asarray(outputs, float)
    if outputs.ndim not in (1, 2):
        raise ValueError(f"Scores must have shape [rows] or [rows, labels], not {outputs.shape}.")
    if outputs.ndim == 2 and outputs.shape[1] > 1:
        return outputs
    score = outputs.reshape(-1)
    return jnp.stack([jnp.zeros_like(score), score], axis=1)


def _has_score(scores: jax.Array, y: jax.Array) -> jax.Array:
    return (y >= 0) & (y < scores.shape[1])


def _own(scores: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(jax.nn.one_hot(y, scores.shape[1], dtype=bool), scores, 0).sum(axis=1)


def _margins(scores: jax.Array, y: jax.Array) -> jax.Array:
    if scores.shape[1] == 2:
        return jnp.where(y > 0, 1, -1) * (scores[:, 1] - scores[:, 0])
    own = jax.nn.one_hot(y, scores.shape[1], dtype=bool)
    return _own(scores, y) - jnp.where(own, -jnp.inf, scores).max(axis=1)
