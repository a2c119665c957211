"""The oracle inequalities, and the bounds that no method uses, on nested classes of tables.

Class θ holds every labelling of 4^θ slices of a line. The first class is poor and the second holds
the best model. The labels are so noisy that the last classes overfit by more than any deviation.
"""

import jax
import jax.numpy as jnp
import numpy as np

import boundjax as bj
from boundjax import bounds

from .trials import DELTA, Cell

N, SLICES = 8000, 4 ** np.arange(8)
POINTS = SLICES[-1]
CHANCE_OF_ONE = np.where(np.arange(POINTS) < POINTS // 4, 0.35, 0.65).astype(np.float32)
MASSART = np.sqrt(SLICES * np.log(2) / (2 * N))
Q = bj.priors.telescoping.weights(len(SLICES))


def by_slice(values):
    """For each class, the sums over its slices of values that are given for each point."""
    return [values.reshape(*values.shape[:-1], count, -1).sum(-1) for count in SLICES]


LEAST_RISKS = np.array([0.5 - abs(lead).sum() / POINTS for lead in by_slice(CHANCE_OF_ONE - 0.5)])


def sample(key):
    where, which = jax.random.uniform(key, (2, N))
    x = (where * POINTS).astype(int)
    return x, which < jnp.asarray(CHANCE_OF_ONE)[x]


def errors_of(models, data):
    return models[:, data[0]] != data[1]


def train(data):
    """Each class's empirical minimiser as a label for each point, its mean loss, and its risk."""
    leads = by_slice(jnp.zeros(POINTS).at[data[0]].add(data[1] - 0.5))
    models = jnp.stack([jnp.repeat(lead > 0, POINTS // len(lead)) for lead in leads])
    means = jnp.stack([0.5 - abs(lead).sum() / N for lead in leads])
    return models, means, jnp.where(models, 1 - CHANCE_OF_ONE, CHANCE_OF_ONE).mean(axis=1)


def sampled_complexities(data, key):
    """The mean of four exact suprema of the centred loss, in each class."""
    signed = jax.random.rademacher(key, (4, N)) * (data[1] - 0.5)
    leads = by_slice(jnp.zeros((4, POINTS)).at[:, data[0]].add(signed))
    return jnp.stack([abs(lead).sum(axis=1).mean() / N for lead in leads])


def validation(key, *, sound):
    training, fresh = map(sample, jax.random.split(key))
    models, _, risks = train(training)
    errors = errors_of(models, fresh if sound else training)
    chosen = bj.select_losses(errors, Q, model_axis=0, inequality="hoeffding").index
    first = bounds.validation_oracle(risks, Q, m=N, delta=DELTA)
    second = bounds.validation_erm_oracle(LEAST_RISKS, MASSART, Q, n=N, m=N, delta=DELTA)
    return (first, second), risks[chosen]


def one_class(key, *, sound):
    # The richest class whose oracle is not vacuous.
    oracle = bounds.erm_oracle(LEAST_RISKS[5], sound * MASSART[5], n=N, delta=DELTA)
    return (oracle,), train(sample(key))[2][5]


def expected_complexity(key, *, sound):
    _, means, risks = train(sample(key))
    complexities = sound * MASSART
    chosen = jnp.argmin(means + bounds.expected_rademacher_penalty(complexities, n=N, q=Q))
    certified = bounds.expected_rademacher_bound(means, complexities, n=N, delta=DELTA, q=Q)
    oracle = bounds.expected_rademacher_oracle(LEAST_RISKS, complexities, Q, n=N, delta=DELTA)
    return (certified[chosen], oracle), risks[chosen]


def sampled_complexity(key, *, sound):
    data_key, sign_key = jax.random.split(key)
    data = sample(data_key)
    _, means, risks = train(data)
    sampled = sound * sampled_complexities(data, sign_key)
    chosen = jnp.argmin(means + bounds.textbook_rademacher_penalty(sampled, n=N, q=Q))
    oracle = bounds.textbook_rademacher_oracle(
        LEAST_RISKS, sound * MASSART, Q, n=N, delta=DELTA, draws=4
    )
    return (oracle,), risks[chosen]


def general(key, *, sound):
    """T1 from Hoeffding's inequality and a union in each class: λ = 2, β = 1/2, c₀ = 1."""
    _, means, risks = train(sample(key))
    shape = {"n": N, "rate": 2.0, "beta": 0.5}
    penalties = bounds.training_penalty(sound * MASSART, q=Q, **shape)
    chosen = jnp.argmin(means + penalties)
    certified = bounds.training_bound(means, penalties, delta=DELTA, **shape)
    deviation = np.sqrt(np.log(2 / DELTA) / (2 * N))
    oracle = bounds.training_oracle(LEAST_RISKS, penalties, deviation, delta=DELTA, **shape)
    return (certified[chosen], oracle), risks[chosen]


def statement_cell(name, procedure, position=0, fault="complexity dropped"):
    """One of a procedure's claims. The fault changes its choice too, so it is run both ways."""

    def claim(key, sound):
        claims, risk = procedure(key, sound=sound)
        return claims[position], risk

    return Cell(name, fault, lambda key: (claim(key, True), claim(key, False)))


CELLS = [
    statement_cell("oracle V1", validation, 0, "validated on the training rows"),
    statement_cell("oracle V2", validation, 1, "validated on the training rows"),
    statement_cell("oracle of one class", one_class),
    statement_cell("certificate R1", expected_complexity, 0),
    statement_cell("oracle R1", expected_complexity, 1),
    statement_cell("oracle R4, 4 draws", sampled_complexity),
    statement_cell("certificate T1", general, 0),
    statement_cell("oracle T1", general, 1),
]
