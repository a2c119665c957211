"""Bounds on the true risk from the training loss and a Rademacher complexity (R1 to R5, H2)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, log_inverse, round_up, upper_total
from boundjax._numerics.status import Status
from boundjax.bounds._checks import best_class, formula, in_domain, widest
from boundjax.bounds._setting import Conclusion, Setting
from boundjax.bounds._validation import deviation, hoeffding_term


def _is_possible(complexity: ArrayLike, draws: ArrayLike, span: ArrayLike) -> jax.Array:
    """Whether a complexity is in range: one draw is at least −M/2, and the expectation 0."""
    draws = as_float(draws)
    least = jnp.where(draws == jnp.inf, 0, -0.501 * span)
    return (as_float(complexity) >= least) & in_domain("draws", draws)


def sharp_term(nats: jax.Array, n: ArrayLike, draws: ArrayLike, span: ArrayLike) -> jax.Array:
    """The confidence term of the sharp Rademacher bound (R5): M √(2 (1 + 1/B) nats / n)."""
    return deviation(nats, n, 2 * jnp.sqrt(1 + 1 / draws) * span)


def pairwise_term(nats: jax.Array, n: ArrayLike, draws: ArrayLike, span: ArrayLike) -> jax.Array:
    """The same for draws that are only independent in pairs (H2)."""
    is_sampled = jnp.isfinite(draws) & (nats < jnp.inf)
    level, log_draws = jnp.where(is_sampled, nats, 1), jnp.log(jnp.where(is_sampled, draws, 1))
    # Chebyshev's inequality gets a share of qδ with these log odds, which are nearly the best.
    odds = jnp.clip((jnp.log(level / 2) + level - log_draws) / 3, -30, 30)
    exponent = jnp.minimum((level - log_draws + jax.nn.softplus(-odds)) / 2, 40)
    sampling = round_up(span * jnp.exp(exponent) / jnp.sqrt(n), 512)
    split = upper_total(sharp_term(level + jax.nn.softplus(odds), n, jnp.inf, span), sampling)
    whole = sharp_term(nats, n, jnp.where(is_sampled, 1, jnp.inf), span)
    return jnp.where(is_sampled, jnp.minimum(whole, split), whole)


def confidence_term(
    nats: jax.Array, n: ArrayLike, draws: ArrayLike, span: ArrayLike, independent: ArrayLike
) -> jax.Array:
    arguments = nats, n, draws, span
    return jnp.where(independent, sharp_term(*arguments), pairwise_term(*arguments))


def _textbook_term(q: ArrayLike, delta: ArrayLike, n: ArrayLike, span: ArrayLike) -> jax.Array:
    """The last terms of the textbook bound (R4): 3 M (√(ln(2/q) / 2n) + √(ln(1/δ) / 2n))."""
    return round_up(3 * (hoeffding_term(q, n, span, ways=2) + hoeffding_term(delta, n, span)), 2)


def rademacher(
    inequality: str, setting: Setting, complexity: jax.Array, draws: jax.Array
) -> Conclusion:
    """The `"sharp"` (R5), `"pairwise"` (H2) or `"textbook"` (R4) bound, for a certificate."""
    valid = _is_possible(complexity, draws, setting.span)
    setting = setting.requiring((valid, Status.BAD_COMPLEXITY))
    if inequality == "textbook":
        confidence = _textbook_term(setting.q, setting.delta, setting.n, setting.span)
    else:
        term = sharp_term if inequality == "sharp" else pairwise_term
        confidence = term(setting.nats, setting.n, jnp.where(valid, draws, 1), setting.span)
    terms = {"complexity": 2 * jnp.where(valid, complexity, 0), "confidence": confidence}
    return setting.conclude(upper_total(setting.empirical, *terms.values()), terms, "this class")


@formula
def expected_rademacher_penalty(
    complexity: ArrayLike, *, n: ArrayLike, q: ArrayLike, span: ArrayLike = 1.0
) -> jax.Array:
    """The amount to add to a class's training loss, given its expected Rademacher complexity.

    It is 2 R_n + M √(ln(1/q) / 2n), from the expected Rademacher bound (R1).

    Args:
        complexity: The expected complexity R_n, or a bound on it that ignores the data.
        n: The number of rows.
        q: The class's prior weight.
        span: The length M of the loss's range.

    Returns:
        The penalty, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.expected_rademacher_penalty(0.02, n=1000, q=0.1):.4f}")
    0.0739
    """
    return upper_total(2 * complexity, hoeffding_term(q, n, span))


@formula
def expected_rademacher_bound(
    empirical: ArrayLike,
    complexity: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    span: ArrayLike = 1.0,
) -> jax.Array:
    """Bound a model's true risk from its training loss and its class's expected complexity.

    This is the expected Rademacher bound (R1):
    `empirical` + 2 R_n + M √(ln(1/q) / 2n) + M √(ln(1/δ) / 2n).

    Args:
        empirical: The model's mean loss on the training rows.
        complexity: The expected complexity R_n, or a bound on it that ignores the data.
        n: The number of rows.
        delta: The chance that the bound of any model of any class fails.
        q: The class's prior weight.
        span: The length M of the loss's range.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.expected_rademacher_bound(0.1, 0.02, n=1000, delta=0.05, q=0.1):.4f}")
    0.2126
    """
    roots = hoeffding_term(q, n, span), hoeffding_term(delta, n, span)
    return upper_total(empirical, 2 * complexity, *roots)


@formula
def _guarantee(
    risks: ArrayLike,
    penalty: ArrayLike,
    n: ArrayLike,
    delta: ArrayLike,
    span: ArrayLike,
    tolerance: ArrayLike,
    factor: ArrayLike,
) -> jax.Array:
    return upper_total(risks, penalty, tolerance, factor * hoeffding_term(delta, n, span, ways=2))


@compiled()
def expected_rademacher_oracle(
    risks: ArrayLike,
    complexities: ArrayLike,
    q: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    span: ArrayLike = 1.0,
    tolerance: ArrayLike = 0.0,
) -> jax.Array:
    """Predict how good the model chosen with `expected_rademacher_penalty` will be.

    This is the oracle inequality for the expected Rademacher bound (R1): the least value of
    risk + penalty over the classes, plus `tolerance` + 2 M √(ln(2/δ) / 2n).

    Args:
        risks: The least true risk in each class, along the last axis.
        complexities: The R_n that each class's penalty uses.
        q: The classes' prior weights.
        n: The number of rows.
        delta: The chance that the chosen model's risk exceeds the result.
        span: The length of each class's loss range. M is the largest.
        tolerance: How far the chosen model's penalised loss may be above the least one.

    Returns:
        An upper bound on the chosen model's true risk, or infinity if an argument is invalid.

    >>> risks, complexities = jnp.array([0.3, 0.1]), jnp.array([0.01, 0.02])
    >>> bound = bj.bounds.expected_rademacher_oracle(risks, complexities, 0.5, n=1000, delta=0.05)
    >>> print(f"{bound:.4f}")
    0.2445
    """
    penalties = expected_rademacher_penalty(complexities, n=n, q=q, span=span)
    return best_class(_guarantee(risks, penalties, n, delta, widest(span), tolerance, 2), q)


@formula
def rademacher_deviation(*, n: ArrayLike, delta: ArrayLike, span: ArrayLike = 1.0) -> jax.Array:
    """How far the Rademacher complexity of one sample may lie from its expectation.

    McDiarmid's inequality bounds the deviation on each side by M √(ln(1/δ) / 2n) (R2).

    Args:
        n: The number of rows.
        delta: The chance that it lies further on that side.
        span: The length M of the loss's range.

    Returns:
        The largest deviation, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.rademacher_deviation(n=1000, delta=0.05):.4f}")
    0.0387
    """
    return hoeffding_term(delta, n, span)


@formula
def one_class_bound(
    empirical: ArrayLike,
    complexity: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    span: ArrayLike = 1.0,
) -> jax.Array:
    """Bound the true risk of every model in a single class, from its training loss.

    This is the one-class Rademacher bound (R3): `empirical` + 2 R̂ + 3 M √(ln(2/δ) / 2n).

    Args:
        empirical: The model's mean loss on the training rows.
        complexity: The empirical complexity R̂, or an upper bound on it.
        n: The number of rows.
        delta: The chance that the bound of any model fails.
        span: The length M of the loss's range.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.one_class_bound(0.1, 0.02, n=1000, delta=0.05):.4f}")
    0.2688
    """
    return upper_total(empirical, 2 * complexity, 3 * hoeffding_term(delta, n, span, ways=2))


@formula
def textbook_rademacher_penalty(
    empirical_complexity: ArrayLike, *, n: ArrayLike, q: ArrayLike, span: ArrayLike = 1.0
) -> jax.Array:
    """The amount to add to a class's training loss, given its complexity on the same rows.

    It is 2 R̂ + 3 M √(ln(2/q) / 2n), from the textbook Rademacher bound (R4).

    Args:
        empirical_complexity: The empirical complexity R̂, an upper bound on it, or its mean over
            any number of sign draws.
        n: The number of rows.
        q: The class's prior weight.
        span: The length M of the loss's range.

    Returns:
        The penalty, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.textbook_rademacher_penalty(0.02, n=1000, q=0.1):.4f}")
    0.1561
    """
    penalty = upper_total(2 * empirical_complexity, 3 * hoeffding_term(q, n, span, ways=2))
    return jnp.where(_is_possible(empirical_complexity, 1, span), penalty, jnp.inf)


@formula
def textbook_rademacher_bound(
    empirical: ArrayLike,
    empirical_complexity: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    span: ArrayLike = 1.0,
) -> jax.Array:
    """Bound a model's true risk from its training loss, with the textbook's constants.

    This is the textbook Rademacher bound (R4):
    `empirical` + 2 R̂ + 3 M √(ln(2/q) / 2n) + 3 M √(ln(1/δ) / 2n). `rademacher_bound` is tighter.

    Args:
        empirical: The model's mean loss on the training rows.
        empirical_complexity: The empirical complexity R̂, an upper bound on it, or its mean over
            any number of sign draws.
        n: The number of rows.
        delta: The chance that the bound of any model of any class fails.
        q: The class's prior weight.
        span: The length M of the loss's range.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.textbook_rademacher_bound(0.1, 0.02, n=1000, delta=0.05, q=0.1):.4f}")
    0.3722
    """
    bound = upper_total(empirical, 2 * empirical_complexity, _textbook_term(q, delta, n, span))
    return jnp.where(_is_possible(empirical_complexity, 1, span), bound, jnp.inf)


@compiled()
def textbook_rademacher_oracle(
    risks: ArrayLike,
    complexities: ArrayLike,
    q: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    draws: ArrayLike = jnp.inf,
    span: ArrayLike = 1.0,
    tolerance: ArrayLike = 0.0,
    independent: ArrayLike = False,
) -> jax.Array:
    """Predict how good the model chosen with `textbook_rademacher_penalty` will be.

    This is the oracle inequality for the textbook Rademacher bound (R4): the least value of
    risk + expected penalty over the classes, plus `tolerance` + 4 √(1 + 1/B) M √(ln(2/δ) / 2n).

    Args:
        risks: The least true risk in each class, along the last axis.
        complexities: Each class's expected complexity R_n.
        q: The classes' prior weights.
        n: The number of rows.
        delta: The chance that the chosen model's risk exceeds the result.
        draws: The number B of sign draws behind the penalties; `inf` for R̂ itself.
        span: The length of each class's loss range. M is the largest.
        tolerance: How far the chosen model's penalised loss may be above the least one.
        independent: Whether the draws are wholly independent. If they are so only in pairs, as
            those of `rademacher` are, they count as one.

    Returns:
        An upper bound on the chosen model's true risk, or infinity if an argument is invalid.

    >>> risks, complexities = jnp.array([0.3, 0.1]), jnp.array([0.01, 0.02])
    >>> bound = bj.bounds.textbook_rademacher_oracle(risks, complexities, 0.5, n=1000, delta=0.05)
    >>> print(f"{bound:.4f}")
    0.3908
    """
    expected = jnp.where(as_float(complexities) >= 0, as_float(complexities), jnp.nan)
    penalties = textbook_rademacher_penalty(expected, n=n, q=q, span=span)
    draws = as_float(draws)
    counted = jnp.where(
        (as_float(independent) == 1) | (draws == jnp.inf), draws, jnp.minimum(draws, 1)
    )
    counted = jnp.where(in_domain("independent", as_float(independent)), counted, jnp.nan)
    fewest = jnp.atleast_1d(counted).min(-1, keepdims=True)
    factor = jnp.where(fewest >= 1, 4 * jnp.sqrt(1 + 1 / jnp.maximum(fewest, 0.5)), jnp.nan)
    return best_class(_guarantee(risks, penalties, n, delta, widest(span), tolerance, factor), q)


@formula
def rademacher_bound(
    empirical: ArrayLike,
    empirical_complexity: ArrayLike,
    *,
    n: ArrayLike,
    draws: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    span: ArrayLike = 1.0,
    independent: ArrayLike = False,
) -> jax.Array:
    """Bound a model's true risk from its training loss and its class's Rademacher complexity.

    This is the sharp Rademacher bound (R5): `empirical` + 2 R̂ + M √(2 (1 + 1/B) ln(1/(qδ)) / n).
    It allows for the error of estimating the complexity from B independent draws of random signs.
    For draws that are independent only in pairs, the last term is up to √2 times as large (H2).

    Args:
        empirical: The model's mean loss on the training rows.
        empirical_complexity: The empirical complexity R̂, estimated as the mean of B exact suprema.
            The loss must be centred, which means shifted so that its range is [−M/2, M/2].
        n: The number of rows.
        draws: The number B of sign draws; `inf` for R̂ itself, or an upper bound on it.
        delta: The chance that the bound of any model of any class fails.
        q: The class's prior weight.
        span: The length M of the loss's range.
        independent: Whether the draws are wholly independent. By default they need only be so in
            pairs, as those of `rademacher` are.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.rademacher_bound(0.1, 0.02, n=1000, draws=4096, delta=0.05, q=0.1):.4f}")
    0.2589
    """
    confidence = confidence_term(log_inverse(q) + log_inverse(delta), n, draws, span, independent)
    bound = upper_total(empirical, 2 * empirical_complexity, confidence)
    return jnp.where(_is_possible(empirical_complexity, draws, span), bound, jnp.inf)
