"""Selection on training data, for any one-class bound: the statement T1.

It starts from α Pg ≤ P_n g + ε_θ(g, S) + (ln(c₀/δ) / (λ_θ n))^β for each class; `rate` is λ_θ.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, epsilon, log_inverse, round_up, upper_total
from boundjax.bounds._formula import best_class, formula


def _power_term(nats: jax.Array, n: Any, rate: Any, beta: Any) -> jax.Array:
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
    """R̃ = ε_θ(g, S) + c (ln(c₀/q) / (λ_θ n))^β, where c = 2^max(0, β−1) (T1).

    Args:
        complexity: The term ε_θ(g, S) of the class's own bound.
        n: The number of rows.
        q: The class's prior weight.
        rate: The class's λ_θ > 0; Hoeffding's is 2/M².
        beta: The exponent β > 0; Hoeffding's is 1/2.
        c0: The constant c₀ ≥ 1.

    >>> print(f"{training_penalty(0.04, n=1000, q=0.1, rate=2.0, beta=0.5):.4f}")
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
    """(P_n g + R̃ + c (ln(1/δ) / (λ_θ n))^β) / α, the certificate of T1.

    Args:
        empirical: The model's mean loss on the training rows.
        penalty: R̃, at least `training_penalty`.
        n: The number of rows.
        delta: The chance that the bound of any model of any class fails.
        rate: The class's λ_θ.
        beta: The exponent β.
        alpha: The factor α > 0 on the true risk.

    >>> print(f"{training_bound(0.1, 0.07, n=1000, delta=0.05, rate=2.0, beta=0.5):.4f}")
    0.2087
    """
    total = upper_total(empirical, penalty, _power_term(log_inverse(delta), n, rate, beta))
    return round_up(total / alpha, 3)


@formula
def _training_guarantee(
    risks: Any,
    penalties: Any,
    deviations: Any,
    n: Any,
    delta: Any,
    rate: Any,
    beta: Any,
    alpha: Any,
    risk_factor: Any,
    penalty_factor: Any,
    tolerance: Any,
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
    """(inf [α' Pg + α'' E R̃ + ε'(δ/2)] + ε̃ + c (ln(2/δ) / (λ n))^β) / α, the oracle of T1.

    Args:
        risks: True risks Pg of models to compare with, along the last axis.
        penalties: Their expected penalties E R̃.
        deviations: Their terms ε'(θ, g, δ/2), by which P_n g + R̃ may exceed α' Pg + α'' E R̃.
        n: The number of rows.
        delta: The chance that the chosen model's risk exceeds the result.
        rate: λ_θ of every class that could be chosen, along the last axis; λ is the least.
        beta: The exponent β.
        alpha: The factor α of the classes' own bounds.
        risk_factor: α'.
        penalty_factor: α''.
        tolerance: How far, ε̃, the choice may be from the minimum of Q.

    >>> risks, penalties = jnp.array([0.3, 0.1]), jnp.array([0.02, 0.07])
    >>> bound = training_oracle(risks, penalties, 0.04, n=1000, delta=0.05, rate=2.0, beta=0.5)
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
