"""The certificates of a user's own Gaussian, with one weight for each of 256 points."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

import boundjax as bj
from boundjax.losses import ZeroOne

from .faults import NO_KL
from .trials import DELTA, certificate_cell
from .worlds import one_hot

POINTS, DRAWS = 256, 8
WORLD = one_hot(POINTS)
CLAIM = {"loss": ZeroOne(), "delta": DELTA, "labels": 2}


def linear(weights, x):
    return x @ weights


def overfitted(key):
    """A sample, the Gaussian that leans to each point's commoner label in it, and the prior."""
    x, y = WORLD.sample(key, 2 * POINTS)
    posterior = bj.Gaussian(1.5 * jnp.sign((2 * y - 1) @ x), 0.0)
    return posterior, bj.Gaussian(jnp.zeros(POINTS), 0.0), (x, y)


def mean_risk(key):
    posterior, prior, data = overfitted(key)
    certificate = bj.certify_gaussian(linear, posterior, prior, data, key=key, passes=1, **CLAIM)
    says_one = norm.cdf(posterior.mean)
    risk = says_one * WORLD.chances[:, 0] + (1 - says_one) * WORLD.chances[:, 1]
    return [(certificate, risk.mean())]


def every_draw(key):
    posterior, prior, data = overfitted(key)

    def draw(key):
        weights, certificate = bj.certify_draw(
            linear, posterior, prior, data, key=key, q=1 / DRAWS, **CLAIM
        )
        return certificate, WORLD.risk(weights, ZeroOne())

    return [jax.vmap(draw)(jax.random.split(key, DRAWS))]


CELLS = [
    certificate_cell("certify_gaussian: an overfitted posterior, one pass", NO_KL, mean_risk),
    certificate_cell("certify_draw: eight draws from an overfitted posterior", NO_KL, every_draw),
]
