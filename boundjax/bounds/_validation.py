"""Bounds for models that are compared on validation rows (V1 to V3).

Arguments broadcast, an oracle inequality takes its minimum over the last axis, and invalid values
give infinity.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, log_inverse, per_row, root, round_up, upper_total
from boundjax.bounds._checks import best_class, formula, widest
from boundjax.bounds._inversions import kl_inverse


def deviation(nats: jax.Array, n: ArrayLike, span: ArrayLike) -> jax.Array:
    """M √(nats / 2n), the term that Hoeffding's and McDiarmid's inequalities give."""
    endless = nats == jnp.inf
    return jnp.where(endless, jnp.inf, round_up(span * root(jnp.where(endless, 0, nats) / (2 * n))))


def hoeffding_term(
    probability: ArrayLike, n: ArrayLike, span: ArrayLike, ways: int = 1
) -> jax.Array:
    """M √(ln(ways/probability) / 2n), where `ways` events share the probability equally."""
    return deviation(math.log(ways) + log_inverse(probability), n, span)


@formula
def validation_penalty(q: ArrayLike, *, m: ArrayLike, span: ArrayLike = 1.0) -> jax.Array:
    """The amount to add to a candidate's validation loss before comparing it with others.

    It is M √(ln(1/q) / 2m), from Hoeffding's inequality (V1), so a candidate with a small prior
    weight must do better to win.

    Args:
        q: The class's prior weight.
        m: The number of validation rows.
        span: The length M of the loss's range.

    Returns:
        The penalty, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.validation_penalty(0.1, m=1000):.4f}")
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
    """Bound a model's true risk from its mean loss on validation rows.

    This is Hoeffding's inequality (V1): `empirical` + M √(ln(1/q) / 2m) + M √(ln(1/δ) / 2m).

    Args:
        empirical: The mean loss on the validation rows.
        m: The number of validation rows.
        delta: The chance that the bound of any class fails.
        q: The class's prior weight.
        span: The length M of the loss's range.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.validation_bound(0.1, m=1000, delta=0.05, q=0.1):.4f}")
    0.1726
    """
    return upper_total(empirical, hoeffding_term(q, m, span), hoeffding_term(delta, m, span))


@formula
def _validation_guarantee(
    risks: ArrayLike,
    q: ArrayLike,
    m: ArrayLike,
    delta: ArrayLike,
    span: ArrayLike,
    tolerance: ArrayLike,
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
    """Predict how good the model chosen on validation rows will be, given the true risks.

    This is the oracle inequality for Hoeffding's bound (V1): the least value of
    risk + `validation_penalty` over the classes, plus `tolerance` + M √(2 ln(2/δ) / m).

    Args:
        risks: The true risk of each class's trained model, along the last axis.
        q: The classes' prior weights.
        m: The number of validation rows.
        delta: The chance that the chosen model's risk exceeds the result.
        span: The length M of the loss's range.
        tolerance: How far the chosen model's penalised loss may be above the least one.

    Returns:
        An upper bound on the chosen model's true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.validation_oracle(jnp.array([0.3, 0.1]), 0.5, m=1000, delta=0.05):.4f}")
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
    """Predict how good the model with the least training loss in one class will be.

    This is the oracle inequality for empirical risk minimisation (V2):
    `risk` + `tolerance` + 2 R_n + 2 M √(ln(2/δ) / 2n).

    Args:
        risk: The least true risk in the class.
        complexity: Its expected Rademacher complexity R_n.
        n: The number of training rows.
        delta: The chance that the trained model's risk exceeds the result.
        span: The length M of the loss's range.
        tolerance: How far the learner's training loss may be above the least in the class.

    Returns:
        An upper bound on the chosen model's true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.erm_oracle(0.1, 0.02, n=10_000, delta=0.05):.4f}")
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
    """Predict the result of training one model in each class and choosing on validation rows.

    This oracle inequality (V2) applies `erm_oracle` and then `validation_oracle`, each with δ/2. It
    is the least value of risk + 2 R_n + `validation_penalty` over the classes, plus both
    tolerances, plus M √(2 ln(4/δ) / n) + M √(2 ln(4/δ) / m).

    Args:
        risks: The least true risk in each class, along the last axis.
        complexities: Each class's expected Rademacher complexity R_n.
        q: The classes' prior weights.
        n: The number of training rows.
        m: The number of validation rows.
        delta: The chance that the chosen model's risk exceeds the result.
        span: The length M of the loss's range.
        tolerance: How far the chosen model's penalised loss may be above the least one.
        training_tolerance: How far each learner's training loss may be above the least in its
            class.

    Returns:
        An upper bound on the chosen model's true risk, or infinity if an argument is invalid.

    >>> risks, complexities = jnp.array([0.3, 0.1]), jnp.array([0.01, 0.02])
    >>> bound = bj.bounds.validation_erm_oracle(
    ...     risks, complexities, 0.5, n=10_000, m=1000, delta=0.05
    ... )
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
    """Bound a model's true risk from its validation loss, tightly when that loss is small.

    This is the Chernoff bound (V3) for losses in [0, 1]: `kl_inverse` of `empirical` and
    ln(1/(qδ)) / m. It is never above `validation_bound`.

    Args:
        empirical: The mean loss on the validation rows.
        m: The number of validation rows.
        delta: The chance that the bound of any class fails.
        q: The class's prior weight.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.kl_bound(0.1, m=1000, delta=0.05, q=0.1):.4f}")
    0.1337
    """
    return kl_inverse(empirical, per_row(log_inverse(q) + log_inverse(delta), m))
