"""`certify` and `select_losses`, on losses whose means are known."""

import jax
import jax.numpy as jnp
import numpy as np

import boundjax as bj

from .faults import NO_CONFIDENCE, NO_UNION, OFF_BY_ONE
from .trials import DELTA, certificate_cell


def coin(inequality, risk, n, fault=NO_CONFIDENCE, *, sort=False):
    def certify(key):
        losses = jax.random.bernoulli(key, risk, (n,))
        losses = jnp.sort(losses) if sort else losses
        return [(bj.certify(losses, delta=DELTA, inequality=inequality), risk)]

    name = f"certify, {inequality}: Bernoulli({risk}), n = {n}{', sorted' * sort}"
    return certificate_cell(name, fault, certify)


def rare_disasters(key):
    """Losses near 2 in a range of [2, 12], with one in 200 at the top."""
    small, rare = jax.random.uniform(key, (2, 300))
    losses = jnp.where(rare < 0.005, 12, 2 + 0.1 * small)
    return [(bj.certify(losses, delta=DELTA, low=2, high=12), 0.005 * 12 + 0.995 * 2.05)]


def candidates(name, prior):
    def certify(key):
        errors = jax.random.bernoulli(key, 0.3, (100, 200))
        result = bj.select_losses(errors, prior, model_axis=0, delta=DELTA)
        return [(result.certificates, jnp.full(100, 0.3))]

    return certificate_cell(f"select_losses: 100 equally good models, {name}", NO_UNION, certify)


def early_stopping(key):
    def checkpoint(step, errors):
        return bj.certify(errors, delta=DELTA, q=bj.priors.telescoping.weight(step))

    errors = jax.random.bernoulli(key, 0.2, (50, 200))
    return [(jax.vmap(checkpoint)(jnp.arange(50), errors), jnp.full(50, 0.2))]


EQUAL_CANDIDATES = candidates("uniform q", None)

CELLS = [
    *(coin(name, 0.105, 200) for name in ("hoeffding", "kl", "binomial", "betting")),
    *(coin(name, 0.001, 2400) for name in ("kl", "betting")),
    coin("binomial", 0.001, 2400, OFF_BY_ONE),
    # The risks are high enough for four rows without an error to give a miss.
    coin("binomial", 0.45, 4, OFF_BY_ONE),
    coin("betting", 0.55, 4),
    coin("betting", 0.105, 200, sort=True),
    certificate_cell("certify, betting: rare disasters", NO_CONFIDENCE, rare_disasters),
    certificate_cell("certify: early stopping", NO_UNION, early_stopping),
    EQUAL_CANDIDATES,
    candidates("very unequal q", 0.5 ** np.arange(1, 101)),
]
