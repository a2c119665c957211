"""Extending a bound for one class to a selection among many classes (T1)."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, epsilon, log_inverse, round_up, upper_total
from boundjax.bounds._checks import best_class, formula


def _power_term(nats: jax.Array, n: ArrayLike, rate: ArrayLike, beta: ArrayLike) -> jax.Array:
    """2^max(0, β−1) (nats / (λ n))^β, in logarithms, where the rounding is under control."""
    base = round_up(jnp.where(nats > 0, nats, 1))
    log_base = upper_total(jnp.log(base), -jnp.log(rate), -jnp.log(n), 4 * epsilon())
    exponent = upper_total(jnp.maximum(round_up(beta, 1) - 1, 0) * math.log(2), beta * log_base)
    return jnp.where(nats > 0, round_up(jnp.exp(exponent)), 0)


@formula
def training_penalty(
    complexity: ArrayLike,
    *,
    n: ArrayLike,
    q: ArrayLike,
    rate: ArrayLike,
    beta: ArrayLike,
    c0: ArrayLike = 1.0,
) -> jax.Array:
    """The amount to add to a class's training loss, given a bound of your own for that class.

    Suppose that, with probability 1 − δ, every model of the class has α · true risk ≤ training
    loss + `complexity` + (ln(c₀/δ) / (λ n))^β. The union bound over classes (T1) then gives the
    penalty `complexity` + c (ln(c₀/q) / (λ n))^β, where c = 2^max(0, β−1).

    Args:
        complexity: The complexity term of the class's own bound.
        n: The number of rows.
        q: The class's prior weight.
        rate: The class's rate λ > 0; Hoeffding's is 2/M².
        beta: The exponent β > 0; Hoeffding's is 1/2.
        c0: The constant c₀ ≥ 1.

    Returns:
        The penalty, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.training_penalty(0.04, n=1000, q=0.1, rate=2.0, beta=0.5):.4f}")
    0.0739
    """
    log_c0 = jnp.log(c0) + jnp.where(as_float(c0) > 1, epsilon(), 0)
    return upper_total(complexity, _power_term(log_c0 + log_inverse(q), n, rate, beta))


@formula
def training_bound(
    empirical: ArrayLike,
    penalty: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    rate: ArrayLike,
    beta: ArrayLike,
    alpha: ArrayLike = 1.0,
) -> jax.Array:
    """Bound a model's true risk from its training loss and its `training_penalty`.

    This is the union bound over classes (T1):
    (`empirical` + `penalty` + c (ln(1/δ) / (λ n))^β) / α. `training_penalty` defines the constants.

    Args:
        empirical: The model's mean loss on the training rows.
        penalty: The class's `training_penalty`, or anything larger.
        n: The number of rows.
        delta: The chance that the bound of any model of any class fails.
        rate: The class's rate λ.
        beta: The exponent β.
        alpha: The factor α > 0 on the true risk.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.training_bound(0.1, 0.07, n=1000, delta=0.05, rate=2.0, beta=0.5):.4f}")
    0.2087
    """
    total = upper_total(empirical, penalty, _power_term(log_inverse(delta), n, rate, beta))
    return round_up(total / alpha, 3)


@formula
def _training_guarantee(
    risks: ArrayLike,
    penalties: ArrayLike,
    deviations: ArrayLike,
    n: ArrayLike,
    delta: ArrayLike,
    rate: ArrayLike,
    beta: ArrayLike,
    alpha: ArrayLike,
    risk_factor: ArrayLike,
    penalty_factor: ArrayLike,
    tolerance: ArrayLike,
) -> jax.Array:
    confidence = _power_term(math.log(2) + log_inverse(delta), n, rate, beta)
    terms = (risk_factor * risks, penalty_factor * penalties, deviations, tolerance, confidence)
    return round_up(upper_total(*terms) / alpha, 3)


@compiled()
def training_oracle(
    risks: ArrayLike,
    penalties: ArrayLike,
    deviations: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    rate: ArrayLike,
    beta: ArrayLike,
    alpha: ArrayLike = 1.0,
    risk_factor: ArrayLike = 1.0,
    penalty_factor: ArrayLike = 1.0,
    tolerance: ArrayLike = 0.0,
) -> jax.Array:
    """Predict how good the model chosen with `training_penalty` will be.

    This is the oracle inequality for the union bound over classes (T1). Take the least value of
    α' · risk + α'' · penalty + deviation over the models, add `tolerance` + c (ln(2/δ) / (λ n))^β,
    and divide by α. `training_penalty` defines the constants.

    Args:
        risks: The true risks of the models to compare with, along the last axis.
        penalties: Their expected penalties.
        deviations: How far each model's penalised training loss may exceed α' · risk + α'' ·
            penalty, with probability 1 − δ/2.
        n: The number of rows.
        delta: The chance that the chosen model's risk exceeds the result.
        rate: The λ of every class that could be chosen, along the last axis. The least is used.
        beta: The exponent β.
        alpha: The factor α of the classes' own bounds.
        risk_factor: The factor α' on the risks.
        penalty_factor: The factor α'' on the penalties.
        tolerance: How far the chosen model's penalised loss may be above the least one.

    Returns:
        An upper bound on the chosen model's true risk, or infinity if an argument is invalid.

    >>> risks, penalties = jnp.array([0.3, 0.1]), jnp.array([0.02, 0.07])
    >>> bound = bj.bounds.training_oracle(
    ...     risks, penalties, 0.04, n=1000, delta=0.05, rate=2.0, beta=0.5
    ... )
    >>> print(f"{bound:.4f}")
    0.2529
    """
    slowest = jnp.atleast_1d(as_float(rate)).min(-1, keepdims=True)
    factors = (alpha, risk_factor, penalty_factor)
    return best_class(
        _training_guarantee(
            risks, penalties, deviations, n, delta, slowest, beta, *factors, tolerance
        )
    )
