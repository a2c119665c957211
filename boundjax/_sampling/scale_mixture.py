"""A prior whose scales are learnt on the certifying rows, at a price (G7)."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from boundjax._numerics.pytrees import PyTree
from boundjax._sampling.weights import Outline, as_weights, outline

LEAST_LOG_SCALE, MOST_LOG_SCALE = -16, 8
# Above (e − 2)/2, which is the most that a scale loses by moving to the nearest one on the grid.
_OFF_GRID = 0.36


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class ScaleMixture:
    """A prior, centred on 0, under which each array of weights has an unknown scale.

    Each array is N(0, s²I), where s is one of a fine grid of scales from 1e-7 to 3,000, all equally
    likely. A posterior is compared with the scale that suits each array best, and pays about
    3.5 + ln(size)/2 nats an array for that choice (G7). Pass it as the prior of `Gaussian.kl`,
    `certify_draw` or `certify_gaussian`.

    Args:
        like: A pytree or module shaped as the posterior's mean. Its weights' values are not kept,
            so they may have been trained on any rows. To give a part of an array its own scale,
            make that part an array.

    >>> posterior = bj.Gaussian({"w": jnp.full(100, 0.01)}, log_scale=jnp.log(0.01))
    >>> guess, prior = bj.Gaussian({"w": jnp.zeros(100)}, 0.0), bj.ScaleMixture(posterior.mean)
    >>> print(f"{posterior.kl(guess):.1f} {posterior.kl(prior):.1f}")
    410.5 40.5
    """

    _outline: Outline

    def __init__(self, like: PyTree) -> None:
        object.__setattr__(self, "_outline", outline(as_weights(like)))


def best_log_scale(weights: jax.Array, variance: jax.Array | float) -> jax.Array:
    """The scale within the grid's range that suits these weights best, with this noise in them."""
    square = jnp.sum(weights.astype(float) ** 2 + variance) / max(weights.size, 1)
    log_scale = jnp.log(jnp.maximum(square, jnp.finfo(square.dtype).tiny)) / 2
    return log_scale.clip(LEAST_LOG_SCALE, MOST_LOG_SCALE)


def price(prior: ScaleMixture) -> float:
    """Nats c such that the prior is everywhere above e^−c times any Gaussian with such scales."""
    sizes = (math.prod(shape) for shape in prior._outline[1])
    steps = (math.ceil((MOST_LOG_SCALE - LEAST_LOG_SCALE) * math.sqrt(size)) for size in sizes)
    return math.fsum(math.log(count + 1) + _OFF_GRID for count in steps if count)
