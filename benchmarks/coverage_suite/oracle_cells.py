"""The oracle inequalities, and the bounds that no method uses, on finite classes of coins.

Class θ holds the first 4^θ of 256 models, whose losses are independent coins. The first model is
poor and the fourth good, and the rest are nearly as good and so can look better by chance.
"""

import jax
import jax.numpy as jnp
import numpy as np

import boundjax as bj
from boundjax import bounds

from .trials import DELTA, Cell

N = 1000
RISKS = np.r_[0.6, 0.5, 0.5, 0.2, np.full(252, 0.23)].astype(np.float32)
SIZES = 4 ** np.arange(5)
IN_CLASS = np.arange(len(RISKS)) < SIZES[:, None]
LEAST_RISKS = np.where(IN_CLASS, RISKS, 1).min(axis=1)
MASSART = np.sqrt(np.log(SIZES) / (2 * N))
Q = bj.priors.telescoping.weights(len(SIZES))


def draw(key):
    """Every model's losses, and the empirical minimiser of each class with its mean loss."""
    losses = jax.random.bernoulli(key, RISKS[:, None], (len(RISKS), N))
    means = jnp.where(IN_CLASS, losses.mean(axis=1), jnp.inf)
    return losses, means.argmin(axis=1), means.min(axis=1)


def true_risk(model):
    return jnp.asarray(RISKS)[model]


def sampled_complexities(losses, key):
    def of_class(members):
        centred = jnp.where(members[:, None], losses, losses[0]) - 0.5
        return bj.rademacher_finite(centred, draws=4, key=key).mean

    return jax.lax.map(of_class, jnp.asarray(IN_CLASS))


def validation(key):
    training_key, validation_key = jax.random.split(key)
    _, models, _ = draw(training_key)
    errors = draw(validation_key)[0][models]
    chosen = models[bj.select_losses(errors, Q, model_axis=0, inequality="hoeffding").index]
    first = bounds.validation_oracle(true_risk(models), Q, m=N, delta=DELTA)
    second = bounds.validation_erm_oracle(LEAST_RISKS, MASSART, Q, n=N, m=N, delta=DELTA)
    return (first, second), true_risk(chosen)


def one_class(key):
    oracle = bounds.erm_oracle(LEAST_RISKS[-1], MASSART[-1], n=N, delta=DELTA)
    return oracle, true_risk(draw(key)[1][-1])


def expected_complexity(key):
    _, models, means = draw(key)
    chosen = jnp.argmin(means + bounds.expected_rademacher_penalty(MASSART, n=N, q=Q))
    certified = bounds.expected_rademacher_bound(means, MASSART, n=N, delta=DELTA, q=Q)
    oracle = bounds.expected_rademacher_oracle(LEAST_RISKS, MASSART, Q, n=N, delta=DELTA)
    return (certified[chosen], oracle), true_risk(models[chosen])


def sampled_complexity(key):
    losses, models, means = draw(key)
    sampled = sampled_complexities(losses, key)
    chosen = jnp.argmin(means + bounds.textbook_rademacher_penalty(sampled, n=N, q=Q))
    oracle = bounds.textbook_rademacher_oracle(LEAST_RISKS, MASSART, Q, n=N, delta=DELTA, draws=4)
    return oracle, true_risk(models[chosen])


def general(key):
    """T1 from Hoeffding's inequality and a union in each class: λ = 2, β = 1/2, c₀ = 1."""
    _, models, means = draw(key)
    shape = {"n": N, "rate": 2.0, "beta": 0.5}
    penalties = bounds.training_penalty(MASSART, q=Q, **shape)
    chosen = jnp.argmin(means + penalties)
    certified = bounds.training_bound(means, penalties, delta=DELTA, **shape)
    deviation = np.sqrt(np.log(2 / DELTA) / (2 * N))
    oracle = bounds.training_oracle(LEAST_RISKS, penalties, deviation, delta=DELTA, **shape)
    return (certified[chosen], oracle), true_risk(models[chosen])


def part(trial, position):
    def one(key):
        claims, risk = trial(key)
        return claims[position], risk

    return one


CELLS = [
    Cell("oracle V1", part(validation, 0)),
    Cell("oracle V2", part(validation, 1)),
    Cell("oracle of one class", one_class),
    Cell("certificate R1", part(expected_complexity, 0)),
    Cell("oracle R1", part(expected_complexity, 1)),
    Cell("oracle R4, 4 draws", sampled_complexity),
    Cell("certificate T1", part(general, 0)),
    Cell("oracle T1", part(general, 1)),
]
