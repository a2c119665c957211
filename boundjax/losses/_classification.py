"""Losses for labels, which read a score for each label."""

import math

import jax
import jax.numpy as jnp
import optax

from boundjax._numerics.pytrees import Scalar, pytree
from boundjax._numerics.requirements import Requirement, positive, probability
from boundjax.losses._base import Loss, label_scores


class ClassificationLoss(Loss):
    """A loss on scores. A label that has no score costs the most that the loss can."""

    predicts = "labels"

    def decode(self, outputs: jax.Array) -> jax.Array:
        return jnp.argmax(label_scores(outputs), axis=1)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The log loss."""
        scores = label_scores(outputs)
        if scores.shape[1] == 2:
            return jax.nn.softplus(-_margins(scores, y))
        return jax.nn.logsumexp(scores, axis=1) - _own(scores, y)


@pytree
class ZeroOne(ClassificationLoss):
    """1 for a wrong label and 0 for the right one, so that the risk is the error rate.

    >>> ZeroOne()(jnp.array([2.0, -1.0]), jnp.array([1, 1])).tolist()
    [0.0, 1.0]
    """

    reads = "labels"
    is_zero_one = True
    bounds_error_rate = True

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        return self.errors(outputs, y).astype(float)

    def errors(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The same loss as booleans, which can be counted exactly. A NaN score is an error."""
        scores = label_scores(outputs)
        # Two comparisons are faster than an argmax, but only a stand-in for our own `decode`.
        if scores.shape[1] == 2 and self.is_zero_one:
            second = scores[:, 1] > scores[:, 0]
            first = scores[:, 1] <= scores[:, 0]
            return ~((second & (y == 1)) | (first & (y == 0)))
        return (self.decode(outputs) != y) | jnp.isnan(scores).any(axis=1)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return 0.0, 1.0


@pytree
class Ramp(ClassificationLoss):
    """clip(1 − m / margin, 0, 1), where the right label's score leads the next by m.

    It lies above the 0-1 loss, so its certificate also bounds the error rate.
    """

    margin: Scalar = 1.0

    bounds_error_rate = True

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        scores = label_scores(outputs)
        ramp = jnp.clip(1 - _margins(scores, y) / self.margin, 0, 1)
        return jnp.where(_has_score(scores, y), ramp, 1)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return 0.0, 1.0

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The hinge loss with its corner rounded from above."""
        shortfall = jax.nn.relu(1.25 - _margins(label_scores(outputs), y) / self.margin)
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

    reads = "probabilities"

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        scores = label_scores(outputs)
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

    reads = "probabilities"

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        most = self.range[1]
        clipped = jnp.clip(ClassificationLoss.surrogate(self, outputs, y), 0, most)
        return jnp.where(_has_score(label_scores(outputs), y), clipped, most)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return 0.0, -jnp.log(self.floor)

    def lipschitz(self, width: int) -> Scalar:
        return 1.0 if width == 1 else math.sqrt(2)

    def requirements(self) -> list[Requirement]:
        return [probability("floor", self.floor, 1e-3)]


def _has_score(scores: jax.Array, y: jax.Array) -> jax.Array:
    return (y >= 0) & (y < scores.shape[1])


def _own(scores: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(jax.nn.one_hot(y, scores.shape[1], dtype=bool), scores, 0).sum(axis=1)


def _margins(scores: jax.Array, y: jax.Array) -> jax.Array:
    if scores.shape[1] == 2:
        return jnp.where(y > 0, 1, -1) * (scores[:, 1] - scores[:, 0])
    own = jax.nn.one_hot(y, scores.shape[1], dtype=bool)
    return _own(scores, y) - jnp.where(own, -jnp.inf, scores).max(axis=1)
