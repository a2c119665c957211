"""Posteriors, particles and votes: the statements G2 to G5, for losses in [0, 1]."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import (
    as_float,
    log_inverse,
    lower_shares,
    per_row,
    round_up,
    upper_sum,
    upper_total,
)
from boundjax.bounds._formula import formula
from boundjax.bounds._inversions import kl_inverse


def pac_bayes_limit(mean: Any, kl: Any, n: Any, delta: Any) -> jax.Array:
    """kl⁻¹(mean, max(0, kl + ln(2√n/δ)) / n)."""
    nats = upper_total(kl, math.log(2) + jnp.log(n) / 2 + log_inverse(delta))
    return kl_inverse(mean, per_row(jnp.where(nats < 0, 0, nats), n))


@formula
def pac_bayes_bound(
    empirical: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """kl⁻¹(E_ρ P_n g, (KL(ρ‖π) + ln(2√n/δ)) / n), which bounds E_ρ Pg (G2).

    Args:
        empirical: The posterior's mean loss on the rows.
        kl: KL(ρ‖π).
        n: The number of rows.
        delta: The chance that the bound of any posterior fails.

    >>> print(f"{pac_bayes_bound(0.1, 20.0, n=10_000, delta=0.05):.4f}")
    0.1241
    """
    return pac_bayes_limit(empirical, kl, n, delta)


@formula
def _signed_bound(empirical: Any, divergence: Any, n: Any, delta: Any) -> jax.Array:
    return pac_bayes_limit(empirical, divergence, n, delta)


@compiled()
def particle_bound(
    empirical_risks: ArrayLike,
    weights: ArrayLike,
    log_prior_weights: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
) -> jax.Array:
    """kl⁻¹(Σ ρ_j P_n g_j, max(0, Σ ρ_j ln(ρ_j/u_j) + ln(2√n/δ)) / n), for particles (G3).

    Args:
        empirical_risks: Each particle's mean loss on the rows, along the last axis.
        weights: The posterior ρ, up to a positive factor.
        log_prior_weights: ln u_j, properly weighted for the prior and *not* normalised.
        n: The number of rows.
        delta: The chance that the bound of any ρ fails.

    >>> risks, log_u = jnp.array([0.1, 0.3]), jnp.array([-20.0, -5.0])
    >>> print(f"{particle_bound(risks, jnp.array([1, 0]), log_u, n=10_000, delta=0.05):.4f}")
    0.1241
    """
    arrays = (jnp.atleast_1d(as_float(x)) for x in (empirical_risks, weights, log_prior_weights))
    risks, weights, log_u = jnp.broadcast_arrays(*arrays)
    used = (weights > 0) & jnp.isfinite(weights + log_u) & (risks >= 0) & (risks <= 1)
    valid = (used | (weights == 0)).all(-1) & used.any(-1)
    mean, divergence = particle_moments(risks, jnp.where(used, weights, 0), -log_u)
    return _signed_bound(jnp.where(valid, mean, jnp.nan), divergence, n, delta)


def particle_moments(
    risks: jax.Array, weights: jax.Array, costs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Σ ρ risk and Σ ρ (ln ρ + cost), from above, where ρ is `weights` exactly normalised."""
    used = weights > 0
    rho, slack = lower_shares(weights, used.any(-1))

    def mean(values: jax.Array) -> jax.Array:
        values = jnp.where(used, values, 0)
        return upper_sum(rho * (values + slack * jnp.maximum(values, 0)))

    # A ρ that is subnormal adds nothing, but the slope of its logarithm would overflow.
    surprise = upper_total(jnp.log(jnp.maximum(rho, 1e-30)), slack, jnp.where(used, costs, 0))
    return mean(risks), mean(surprise)


@formula
def sampled_risk_bound(
    empirical: ArrayLike, *, n: ArrayLike, passes: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """kl⁻¹(mean loss, ln(1/δ') / (n T)), which bounds a distribution's E_Q P_n g (G4).

    Args:
        empirical: The mean loss, where each row of each pass had its own draw of the model.
        n: The number of rows.
        passes: The number T of passes over them.
        delta: The share δ' of the budget that this step spends.

    >>> print(f"{sampled_risk_bound(0.1, n=10_000, passes=100, delta=0.01):.4f}")
    0.1009
    """
    return kl_inverse(empirical, per_row(log_inverse(delta), n * passes))


@formula
def vote_bound(expected: ArrayLike) -> jax.Array:
    """min(1, 2 E_ρ Pg), which bounds the error rate of a weighted majority vote (G5).

    Args:
        expected: The voters' mean error rate, or a bound on it.

    >>> print(f"{vote_bound(0.12):.2f}")
    0.24
    """
    return jnp.minimum(round_up(2 * expected, 1), 1)


@formula
def tandem_bound(
    empirical: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """min(1, 4 kl⁻¹(tandem loss, (2 KL + ln(2√n/δ)) / n)), for a weighted majority vote (G5).

    The prior must be fixed before the data is seen: this does not hold for G3's particles.

    Args:
        empirical: The share of rows on which two independent voters both err, in expectation.
        kl: KL(ρ‖π), for one voter.
        n: The number of rows.
        delta: The chance that the bound of any posterior fails.

    >>> print(f"{tandem_bound(0.02, 3.0, n=10_000, delta=0.05):.3f}")
    0.114
    """
    return jnp.minimum(4 * pac_bayes_limit(empirical, 2 * kl, n, delta), 1)
