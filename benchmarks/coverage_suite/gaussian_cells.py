"""The certificates of a user's own Gaussian, with one weight for each point."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

import boundjax as bj
from boundjax.losses import ZeroOne

from .faults import NO_KL, with_inputs
from .trials import DELTA, certificate_cell
from .worlds import one_hot

POINTS, DRAWS = 256, 8
WORLD = one_hot(POINTS)
FEW_POINTS = 48
SMALL_WORLD = one_hot(FEW_POINTS)
CLAIM = {"loss": ZeroOne(), "delta": DELTA, "labels": 2}


def linear(weights, x):
    return x @ weights


def overfitted(key):
    """A sample, the Gaussian that leans to each point's commoner label in it, and the prior."""
    x, y = WORLD.sample(key, 2 * POINTS)
    posterior = bj.Gaussian(1.5 * jnp.sign((2 * y - 1) @ x), 0.0)
    return posterior, bj.Gaussian(jnp.zeros(POINTS), 0.0), (x, y)


def mean_error(says_one, world):
    return (says_one * world.chances[:, 0] + (1 - says_one) * world.chances[:, 1]).mean()


def mean_risk(key):
    posterior, prior, data = overfitted(key)
    certificate = bj.certify_gaussian(linear, posterior, prior, data, key=key, passes=1, **CLAIM)
    return [(certificate, mean_error(norm.cdf(posterior.mean), WORLD))]


def every_draw(key):
    posterior, prior, data = overfitted(key)

    def draw(key):
        weights, certificate = bj.certify_draw(
            linear, posterior, prior, data, key=key, q=1 / DRAWS, **CLAIM
        )
        return certificate, WORLD.risk(weights, ZeroOne())

    return [jax.vmap(draw)(jax.random.split(key, DRAWS))]


def by_size(weights, x):
    return x @ jnp.log(abs(jnp.stack(weights)))


def memorised_by_scales(key):
    """Each point has an array whose scale alone holds its label, so only the price pays for it."""
    x, y = SMALL_WORLD.sample(key, 4 * FEW_POINTS)
    posterior = bj.Gaussian([0.0] * FEW_POINTS, list(5 * jnp.sign((2 * y - 1) @ x)))
    arguments = by_size, posterior, bj.ScaleMixture(posterior.mean), (x, y)
    certificate = bj.certify_gaussian(*arguments, key=key, passes=20, **CLAIM)
    says_one = 2 * norm.sf(jnp.exp(-jnp.stack(posterior.log_scale)))
    return [(certificate, mean_error(says_one, SMALL_WORLD))]


# By G7, an array of one weight pays ln 25 + 0.36 nats.
NO_PRICE = with_inputs("the scales' price dropped", kl=lambda kl: kl - FEW_POINTS * 3.578)

CELLS = [
    certificate_cell("certify_gaussian: an overfitted posterior, one pass", NO_KL, mean_risk),
    certificate_cell("certify_draw: eight draws from an overfitted posterior", NO_KL, every_draw),
    certificate_cell("ScaleMixture: noise memorised by the scales", NO_PRICE, memorised_by_scales),
]
