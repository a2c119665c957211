"""How many rows, or draws, a goal needs. Answers are whole floats, so they may be infinite."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.rounding import log_inverse, round_down, round_up, with_gradient_of
from boundjax.bounds._checks import formula
from boundjax.bounds._rademacher import confidence_term
from boundjax.bounds._validation import hoeffding_term


def _whole(count: jax.Array) -> jax.Array:
    """Round a count up to a whole number, keeping the gradient of the unrounded count."""
    return with_gradient_of(jnp.maximum(jnp.ceil(round_up(count)), 1), count)


@formula
def rows_for_gap(
    gap: ArrayLike, *, delta: ArrayLike, q: ArrayLike = 1.0, span: ArrayLike = 1.0
) -> jax.Array:
    """How many validation rows bring the certificate within `gap` of the validation loss.

    Solving Hoeffding's inequality (V1) gives M² (√ln(1/q) + √ln(1/δ))² / (2 gap²). That is enough
    for the Chernoff and binomial bounds too, whatever the risk turns out to be.

    Args:
        gap: How far the certificate may lie above the validation loss.
        delta: The chance that the certificate fails.
        q: The class's prior weight; 1/K for K equal candidates.
        span: The length M of the loss's range.

    Returns:
        The number of rows, as a whole float. It is infinite if an argument is invalid.

    >>> int(bj.bounds.rows_for_gap(0.01, delta=0.05))
    14979
    """
    return _whole(((hoeffding_term(q, 1, span) + hoeffding_term(delta, 1, span)) / gap) ** 2)


@formula
def rows_for_kl_gap(
    gap: ArrayLike, *, empirical: ArrayLike, delta: ArrayLike, q: ArrayLike = 1.0
) -> jax.Array:
    """How many validation rows give a gap of at most `gap`, if you can guess the loss.

    Solving the Chernoff bound (V3) gives ln(1/(qδ)) / kl(p‖p + gap), where kl is the divergence
    between Bernoulli distributions. That is enough for the binomial bound too. For a small loss it
    is far below `rows_for_gap`.

    Args:
        gap: How far the certificate may lie above the validation loss.
        empirical: The validation loss p that is expected, for losses in [0, 1].
        delta: The chance that the certificate fails.
        q: The class's prior weight.

    Returns:
        The number of rows, as a whole float. It is infinite if an argument is invalid.

    >>> int(bj.bounds.rows_for_kl_gap(0.01, empirical=0.02, delta=0.05))
    1543
    """
    p = jnp.asarray(empirical)
    valid, free = (p >= 0) & (p <= 1), round_down(gap, 2) >= 1 - p
    p, step = jnp.where(valid & ~free, p, 0.5), jnp.where(valid & ~free, round_down(gap, 2), 0.25)
    gain = round_down(-(1 - p) * jnp.log1p(-step / (1 - p)), 4)
    divergence = gain - round_up(p * jnp.log1p(step / (p + 1e-18)), 4)
    rows = (log_inverse(q) + log_inverse(delta)) / jnp.where(divergence > 0, divergence, 1)
    return jnp.where(valid & (divergence > 0), jnp.where(free, 1, _whole(rows)), jnp.inf)


@formula
def rows_for_rademacher_gap(
    gap: ArrayLike,
    *,
    constant: ArrayLike,
    draws: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    span: ArrayLike = 1.0,
    independent: ArrayLike = False,
) -> jax.Array:
    """How many training rows bring the certificate within `gap` of the training loss.

    For a class whose complexity is at most C/√n, solving the sharp Rademacher bound (R5) gives
    (2 C + M √(2 (1 + 1/B) ln(1/(qδ))))² / gap², for independent draws.

    Args:
        gap: How far the certificate may lie above the training loss.
        constant: The constant C. To estimate it, multiply the complexity on n pilot rows by √n.
        draws: The number B of sign draws; `inf` for an analytic bound.
        delta: The chance that the certificate fails.
        q: The class's prior weight.
        span: The length M of the loss's range.
        independent: As for `rademacher_bound`.

    Returns:
        The number of rows, as a whole float. It is infinite if an argument is invalid.

    >>> int(bj.bounds.rows_for_rademacher_gap(0.1, constant=2.0, draws=256, delta=0.05))
    5032
    """
    confidence = confidence_term(log_inverse(q) + log_inverse(delta), 1, draws, span, independent)
    return _whole(((2 * constant + confidence) / gap) ** 2)


@formula
def draws_for_error(
    error: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    span: ArrayLike = 1.0,
    independent: ArrayLike = False,
) -> jax.Array:
    """How many draws of random signs estimate a Rademacher complexity to within `error`.

    The answer is M² / (4 n error² δ), by Chebyshev's inequality. For independent draws it is
    M² ln(1/δ) / (2 n error²), and so many passes keep the Monte Carlo term of
    `gaussian_certificate` under `error`.

    Args:
        error: How far the mean of the draws may fall below its expectation.
        n: The number of rows.
        delta: The chance that it falls further; halve it to cover both sides.
        span: The length M of the loss's range.
        independent: As for `rademacher_bound`.

    Returns:
        The number of draws, as a whole float. It is infinite if an argument is invalid.

    >>> int(bj.bounds.draws_for_error(0.001, n=10_000, delta=0.03))
    834
    """
    chebyshev = round_up(span / (2 * jnp.sqrt(n) * jnp.sqrt(delta)))
    return _whole((jnp.where(independent, hoeffding_term(delta, n, span), chebyshev) / error) ** 2)
