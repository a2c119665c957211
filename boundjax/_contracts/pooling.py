"""Averaging several models' predictions, in the terms in which a convex loss is convex."""

import math

import jax
import jax.numpy as jnp

from boundjax._numerics.pytrees import Array, Scalar, array_module
from boundjax.losses import Bounded, Loss, in_shape, label_scores

# A score beyond this has the probability 0 or 1 anyway, and its multiples stay finite.
_LARGEST_SCORE = 1e20
LEAST_PROBABILITY = 1e-30


def pools_labels(loss: Loss) -> bool:
    """Whether the labels' probabilities or votes are averaged, and not the outputs themselves."""
    if isinstance(loss, Bounded) and loss.convex:  # It declares itself convex in the outputs.
        return False
    return loss.predicts == "labels" or (loss.labels is not None and not loss.convex)


def contribution(outputs: Array, loss: Loss, sharpness: Scalar = 1.0) -> jax.Array:
    """What is averaged of one model. A classifier's scores are first multiplied by `sharpness`."""
    outputs = jnp.asarray(outputs, float)
    if loss.target_range is not None:
        # Measured from the range's end, since the weights sum to 1 only up to rounding.
        return loss.decode(jnp.nan_to_num(outputs)) - loss.target_range[0]
    if not pools_labels(loss):
        return outputs
    outputs = outputs.reshape(len(outputs), math.prod(outputs.shape[1:]))
    scores = jnp.nan_to_num(label_scores(outputs))
    scores = sharpness * scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE)
    return jax.nn.sigmoid(scores) if loss.has_tags else jax.nn.softmax(scores)


def pooled(total: jax.Array, loss: Loss) -> jax.Array:
    """The outputs of an average, from the weighted sum of the models' contributions."""
    if loss.target_range is not None:
        return loss.target_range[0] + in_shape(total, loss.target_shape)
    if not pools_labels(loss):
        return total
    return jnp.asarray(tag_scores(total)) if loss.has_tags else jnp.log(total)


def tag_scores(chances: Array) -> Array:
    """The log odds of each tag, which stay finite for a probability of 0 or 1."""
    xp = array_module(chances)
    on, off = (xp.log(xp.maximum(share, LEAST_PROBABILITY)) for share in (chances, 1 - chances))
    return on - off
