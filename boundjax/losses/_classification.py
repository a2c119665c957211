"""Losses for labels, which read a score for each label."""

import math
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import optax

from boundjax._numerics.pytrees import Scalar, pytree
from boundjax._numerics.requirements import Requirement, positive, probability
from boundjax.losses._base import Loss, called, in_shape, label_scores, over_outputs


class ClassificationLoss(Loss):
    """A loss on scores. A label that has no score costs the most that the loss can."""

    predicts = "labels"

    def decode(self, outputs: jax.Array) -> jax.Array:
        return called(outputs, self.target_shape)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The log loss. Of tags, it is their sum if all must be right, and otherwise their mean."""
        if jnp.ndim(y) > 1:
            each = jax.nn.softplus(jnp.where(y > 0, -1, 1) * in_shape(outputs, y.shape[1:]))
            return (each.sum if self.is_zero_one else each.mean)(over_outputs(y))
        scores = label_scores(outputs)
        if scores.shape[1] == 2:
            return jax.nn.softplus(-_margins(scores, y))
        return jax.nn.logsumexp(scores, axis=1) - _own(scores, y)


@pytree
class ZeroOne(ClassificationLoss):
    """The 0-1 loss, for certifying the error rate of a classifier.

    It is 1 for a wrong label and 0 for the right one. With several tags a row, it is 1 unless every
    tag is right.

    >>> loss = bj.losses.ZeroOne()
    >>> loss(jnp.array([2.0, -1.0]), jnp.array([1, 1])).tolist()
    [0.0, 1.0]
    """

    reads: ClassVar[Literal["labels", "scores", "probabilities"]] = "labels"
    is_zero_one = True
    bounds_error_rate = True
    takes_tags = True

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        return self.errors(outputs, y).astype(float)

    def errors(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The same loss as booleans, which can be counted exactly. A NaN score is an error."""
        if jnp.ndim(y) > 1:
            return _wrong_tags(outputs, y).any(over_outputs(y))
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
class ScoredZeroOne(ZeroOne):
    """The 0-1 loss, for which an estimator must give its scores, and not only its labels."""

    reads = "scores"


@pytree
class Hamming(ClassificationLoss):
    """The share of a row's tags that are wrong, for a y that is a matrix of 0s and 1s.

    A model gives a score for each tag, and a positive one sets it.

    >>> loss = bj.losses.Hamming()
    >>> loss(jnp.array([[2.0, -1.0], [1.0, 1.0]]), jnp.array([[1, 0], [1, 0]])).tolist()
    [0.0, 0.5]
    """

    reads: ClassVar[Literal["labels", "scores", "probabilities"]] = "labels"
    is_hamming = True
    takes_tags = True

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        if jnp.ndim(y) == 1:
            return ZeroOne()(outputs, y)
        # XLA may divide by way of a reciprocal, and so pass 1.
        return _wrong_tags(outputs, y).mean(over_outputs(y), float).clip(max=1)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return 0.0, 1.0


@pytree
class Ramp(ClassificationLoss):
    """A margin loss, which also charges for right answers that are given with little confidence.

    It is clip(1 − m / margin, 0, 1), where m is the right label's score minus the best other score.
    It is never below the 0-1 loss, so its certificate also bounds the error rate.

    Args:
        margin: The lead in score at which the loss reaches 0.

    >>> loss = bj.losses.Ramp(margin=2.0)
    >>> loss(jnp.array([3.0, 1.0, -1.0]), jnp.array([1, 1, 1])).tolist()
    [0.0, 0.5, 1.0]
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
    """The Brier score, for certifying the quality of predicted probabilities.

    It is the squared error of the softmax probabilities. For two labels that is (p − y)², in [0,
    1]. For more labels it is summed over them, and lies in [0, 2]. With several tags a row, it is
    the mean of their (p − y)².

    >>> loss = bj.losses.Brier()
    >>> loss(jnp.array([0.0]), jnp.array([1])).tolist()
    [0.25]
    """

    reads = "probabilities"
    takes_tags = True

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        if jnp.ndim(y) > 1:
            squares = jnp.square(jax.nn.sigmoid(in_shape(outputs, y.shape[1:])) - y)
            return jnp.where((y == 0) | (y == 1), squares, 1).mean(over_outputs(y)).clip(max=1)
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
    """The log loss, capped so that it can be certified.

    It is −ln max(p, floor), where p is the softmax probability of the right label.

    Args:
        floor: Smaller probabilities count as this one, so the loss is at most −ln(floor).

    >>> loss = bj.losses.ClippedCrossEntropy(floor=0.01)
    >>> [round(each, 2) for each in loss(jnp.array([0.0, -50.0]), jnp.array([1, 1])).tolist()]
    [0.69, 4.61]
    """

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


def _wrong_tags(outputs: jax.Array, y: jax.Array) -> jax.Array:
    scores = in_shape(outputs, y.shape[1:])
    return ~(((scores > 0) & (y == 1)) | ((scores <= 0) & (y == 0)))


def _has_score(scores: jax.Array, y: jax.Array) -> jax.Array:
    return (y >= 0) & (y < scores.shape[1])


def _own(scores: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(jax.nn.one_hot(y, scores.shape[1], dtype=bool), scores, 0).sum(axis=1)


def _margins(scores: jax.Array, y: jax.Array) -> jax.Array:
    if scores.shape[1] == 2:
        return jnp.where(y > 0, 1, -1) * (scores[:, 1] - scores[:, 0])
    own = jax.nn.one_hot(y, scores.shape[1], dtype=bool)
    return _own(scores, y) - jnp.where(own, -jnp.inf, scores).max(axis=1)
