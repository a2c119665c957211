"""The certificates of a user's own Gaussian, with one weight for each of 32 points."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import boundjax as bj
from boundjax.losses import ZeroOne

from .trials import DELTA, Cell
from .worlds import World

POINTS, DRAWS = 32, 8
CHANCE_OF_ONE = np.linspace(0.3, 0.7, POINTS)
WORLD = World(
    np.eye(POINTS, dtype=np.float32), np.arange(2), np.stack([1 - CHANCE_OF_ONE, CHANCE_OF_ONE], 1)
)
CLAIM = {"loss": ZeroOne(), "delta": DELTA, "labels": 2}


def linear(weights, x):
    return x @ weights


def overfitted(key):
    """A sample, the Gaussian that leans to each point's commoner label in it, and the prior."""
    x, y = WORLD.sample(key, 300)
    posterior = bj.Gaussian(jnp.sign((2 * y - 1) @ x), 0.0)
    return posterior, bj.Gaussian(jnp.zeros(POINTS), 0.0), (x, y)


def unless_void(certificate):
    return jnp.where(certificate.status == bj.Status.OK, certificate.bound, jnp.nan)


def mean_risk(key):
    posterior, prior, data = overfitted(key)
    certificate = bj.certify_gaussian(linear, posterior, prior, data, key=key, passes=1, **CLAIM)
    says_one = norm.cdf(posterior.mean)
    risk = says_one * (1 - CHANCE_OF_ONE) + (1 - says_one) * CHANCE_OF_ONE
    return unless_void(certificate), risk.mean()


def every_draw(key):
    posterior, prior, data = overfitted(key)

    def draw(key):
        weights, certificate = bj.certify_draw(
            linear, posterior, prior, data, key=key, q=1 / DRAWS, **CLAIM
        )
        return unless_void(certificate), WORLD.risk(weights, ZeroOne())

    return jax.vmap(draw)(jax.random.split(key, DRAWS))


CELLS = [
    Cell("certify_gaussian: an overfitted posterior, one pass", mean_risk),
    Cell("certify_draw: eight draws from an overfitted posterior", every_draw),
]
