"""Selection on validation data: the statements V1 to V3.

Here and in the other statements, `span` is the length M of the loss's range, arguments broadcast,
an oracle takes its infimum over the last axis, and bad values give infinity.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, log_inverse, per_row, root, round_up, upper_total
from boundjax.bounds._formula import best_class, formula, widest
from boundjax.bounds._inversions import kl_inverse


def deviation(nats: jax.Array, n: Any, span: Any) -> jax.Array:
    """M √(nats / 2n), the term that Hoeffding's and McDiarmid's inequalities give."""
    endless = nats == jnp.inf
    return jnp.where(endless, jnp.inf, round_up(span * root(jnp.where(endless, 0, nats) / (2 * n))))


def hoeffding_term(probability: Any, n: Any, span: Any, ways: int = 1) -> jax.Array:
    """M √(ln(ways/probability) / 2n), for a probability that is split in so many ways."""
    return deviation(math.log(ways) + log_inverse(probability), n, span)


@formula
def validation_penalty(q: ArrayLike, *, m: ArrayLike, span: ArrayLike = 1.0) -> jax.Array:
    """r_m(q) = M √(ln(1/q) / 2m), what a class pays to be a candidate (V1).

    Args:
        q: The class's prior weight.
        m: The number of validation rows.
        span: The length M of the loss's range.

    >>> print(f"{validation_penalty(0.1, m=1000):.4f}")
    0.0339
    """
    return hoeffding_term(q, m, span)


@formula
def validation_bound(
    empirical: ArrayLike,
    *,
    m: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    span: ArrayLike = 1.0,
) -> jax.Array:
    """P'_m g + r_m(q) + M √(ln(1/δ) / 2m), the certificate of V1.

    Args:
        empirical: The mean loss on the validation rows.
        m: The number of validation rows.
        delta: The chance that the bound of any class fails.
        q: The class's prior weight.
        span: The length M of the loss's range.

    >>> print(f"{validation_bound(0.1, m=1000, delta=0.05, q=0.1):.4f}")
    0.1726
    """
    return upper_total(empirical, hoeffding_term(q, m, span), hoeffding_term(delta, m, span))


@formula
def _validation_guarantee(
    risks: Any, q: Any, m: Any, delta: Any, span: Any, tolerance: Any
) -> jax.Array:
    confidence = 2 * hoeffding_term(delta, m, span, ways=2)
    return upper_total(risks, hoeffding_term(q, m, span), tolerance, confidence)


@compiled()
def validation_oracle(
    risks: ArrayLike,
    q: ArrayLike,
    *,
    m: ArrayLike,
    delta: ArrayLike,
    span: ArrayLike = 1.0,
    tolerance: ArrayLike = 0.0,
) -> jax.Array:
    """inf_θ [Pg_θ + r_m(q(θ))] + ε̃ + M √(2 ln(2/δ) / m), the oracle inequality of V1.

    Args:
        risks: The true risk of each class's trained model, along the last axis.
        q: The classes' prior weights.
        m: The number of validation rows.
        delta: The chance that the chosen model's risk exceeds the result.
        span: The length M of the loss's range.
        tolerance: How far, ε̃, the choice may be from the minimum of Q.

    >>> print(f"{validation_oracle(jnp.array([0.3, 0.1]), 0.5, m=1000, delta=0.05):.4f}")
    0.2045
    """
    return best_class(_validation_guarantee(risks, q, m, delta, widest(span), tolerance), q)


@formula
def erm_oracle(
    risk: ArrayLike,
    complexity: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    span: ArrayLike = 1.0,
    tolerance: ArrayLike = 0.0,
) -> jax.Array:
    """inf_G Pg + ε' + 2 R_n + 2 M √(ln(2/δ) / 2n), for empirical risk minimisation in one class.

    Args:
        risk: The least true risk in the class.
        complexity: Its expected Rademacher complexity R_n.
        n: The number of training rows.
        delta: The chance that the trained model's risk exceeds the result.
        span: The length M of the loss's range.
        tolerance: How far, ε', the learner may be from the empirical minimum.

    >>> print(f"{erm_oracle(0.1, 0.02, n=10_000, delta=0.05):.4f}")
    0.1672
    """
    return upper_total(risk, tolerance, 2 * complexity, 2 * hoeffding_term(delta, n, span, ways=2))


@compiled()
def validation_erm_oracle(
    risks: ArrayLike,
    complexities: ArrayLike,
    q: ArrayLike,
    *,
    n: ArrayLike,
    m: ArrayLike,
    delta: ArrayLike,
    span: ArrayLike = 1.0,
    tolerance: ArrayLike = 0.0,
    training_tolerance: ArrayLike = 0.0,
) -> jax.Array:
    """The oracle inequality of V2: `erm_oracle`, then `validation_oracle`, each with δ/2.

    That is inf_θ [inf Pg + 2 R_n + r_m(q)] + ε̃ + ε' + M √(2 ln(4/δ) / n) + M √(2 ln(4/δ) / m).

    Args:
        risks: The least true risk in each class, along the last axis.
        complexities: Each class's expected Rademacher complexity R_n.
        q: The classes' prior weights.
        n: The number of training rows.
        m: The number of validation rows.
        delta: The chance that the chosen model's risk exceeds the result.
        span: The length M of the loss's range.
        tolerance: How far, ε̃, the choice may be from the minimum of Q.
        training_tolerance: How far, ε', each learner may be from its empirical minimum.

    >>> risks, complexities = jnp.array([0.3, 0.1]), jnp.array([0.01, 0.02])
    >>> bound = validation_erm_oracle(risks, complexities, 0.5, n=10_000, m=1000, delta=0.05)
    >>> print(f"{bound:.4f}")
    0.2818
    """
    half = jnp.where(as_float(delta) < 1, as_float(delta) / 2, jnp.nan)
    trained = erm_oracle(
        risks, complexities, n=n, delta=half, span=span, tolerance=training_tolerance
    )
    return validation_oracle(trained, q, m=m, delta=half, span=span, tolerance=tolerance)


@formula
def kl_bound(
    empirical: ArrayLike, *, m: ArrayLike, delta: ArrayLike, q: ArrayLike = 1.0
) -> jax.Array:
    """kl⁻¹(P'_m g, ln(1/(qδ)) / m), for losses in [0, 1] (V3). It is never above V1's bound.

    Args:
        empirical: The mean loss on the validation rows.
        m: The number of validation rows.
        delta: The chance that the bound of any class fails.
        q: The class's prior weight.

    >>> print(f"{kl_bound(0.1, m=1000, delta=0.05, q=0.1):.4f}")
    0.1337
    """
    return kl_inverse(empirical, per_row(log_inverse(q) + log_inverse(delta), m))
