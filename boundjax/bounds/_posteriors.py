"""PAC-Bayes bounds for posteriors, particles and votes, for losses in [0, 1] (G2 to G5)."""

import math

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
from boundjax.bounds._checks import formula
from boundjax.bounds._inversions import kl_inverse


def pac_bayes_limit(mean: ArrayLike, kl: ArrayLike, n: ArrayLike, delta: ArrayLike) -> jax.Array:
    """The PAC-Bayes-kl bound (G2), unchecked: kl⁻¹(mean, max(0, kl + ln(2√n/δ)) / n)."""
    nats = upper_total(kl, math.log(2) + jnp.log(n) / 2 + log_inverse(delta))
    return kl_inverse(mean, per_row(jnp.where(nats < 0, 0, nats), n))


@formula
def pac_bayes_bound(
    empirical: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """Bound the mean true risk of models drawn from a posterior, for losses in [0, 1].

    This is the PAC-Bayes-kl bound (G2): `kl_inverse` of `empirical` and (`kl` + ln(2√n/δ)) / n. The
    posterior may depend on the rows, but the prior must not.

    Args:
        empirical: The posterior's mean loss on the rows.
        kl: The divergence KL(posterior‖prior), in nats.
        n: The number of rows.
        delta: The chance that the bound of any posterior fails.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.pac_bayes_bound(0.1, 20.0, n=10_000, delta=0.05):.4f}")
    0.1241
    """
    return pac_bayes_limit(empirical, kl, n, delta)


@formula
def _signed_bound(
    empirical: ArrayLike, divergence: ArrayLike, n: ArrayLike, delta: ArrayLike
) -> jax.Array:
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
    """Bound the weighted mean true risk of models that a sampler returned (its particles).

    This is the particle certificate (G3), for losses in [0, 1]. It is `pac_bayes_bound` with Σ ρ_j
    ln(ρ_j/u_j) as the divergence, and holds however badly the sampler mixed.

    Args:
        empirical_risks: Each particle's mean loss on the rows, along the last axis.
        weights: The weight ρ_j of each particle in the mean. They are normalised for you.
        log_prior_weights: The logarithm of each particle's importance weight u_j for the prior, as
            `bj.extend.Particles` defines it. Do *not* normalise them.
        n: The number of rows.
        delta: The chance that the bound fails for any choice of `weights`.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> risks, log_u = jnp.array([0.1, 0.3]), jnp.array([-20.0, -5.0])
    >>> bound = bj.bounds.particle_bound(risks, jnp.array([1, 0]), log_u, n=10_000, delta=0.05)
    >>> print(f"{bound:.4f}")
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
    """Upper bounds on the mean risk Σ ρ risk and the divergence Σ ρ (ln ρ + cost).

    Here ρ is `weights`, normalised in exact arithmetic.
    """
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
    """Bound a posterior's mean loss on the rows, from the losses of models sampled from it.

    This is the Monte Carlo step of the sampled PAC-Bayes bound (G4), for losses in [0, 1]:
    `kl_inverse` of `empirical` and ln(1/δ) / (n T). Pass the result to `pac_bayes_bound`.

    Args:
        empirical: The mean loss, where each row of each pass had its own draw of the model.
        n: The number of rows.
        passes: The number T of passes over them.
        delta: The chance that this step fails. Subtract it from the certificate's δ.

    Returns:
        An upper bound on the posterior's empirical risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.sampled_risk_bound(0.1, n=10_000, passes=100, delta=0.01):.4f}")
    0.1009
    """
    return kl_inverse(empirical, per_row(log_inverse(delta), n * passes))


@formula
def vote_bound(expected: ArrayLike) -> jax.Array:
    """Bound the error rate of a weighted majority vote from its voters' mean error rate.

    Where the vote errs, at least half of the weight errs. This gives the factor-two bound (G5).

    Args:
        expected: The voters' mean error rate, or a bound on it.

    Returns:
        Twice `expected`, capped at 1, or infinity if it is invalid.

    >>> print(f"{bj.bounds.vote_bound(0.12):.2f}")
    0.24
    """
    return jnp.minimum(round_up(2 * expected, 1), 1)


@formula
def tandem_bound(
    empirical: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """Bound the error rate of a weighted majority vote from how often two voters err together.

    This is the tandem bound (G5): four times `pac_bayes_bound` with the divergence doubled, capped
    at 1. It needs a prior fixed before the data, and does not hold for a sampler's particles.

    Args:
        empirical: The share of rows on which two independent voters both err, in expectation.
        kl: The divergence KL(posterior‖prior), for one voter.
        n: The number of rows.
        delta: The chance that the bound of any posterior fails.

    Returns:
        An upper bound on the true risk, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.tandem_bound(0.02, 3.0, n=10_000, delta=0.05):.3f}")
    0.114
    """
    return jnp.minimum(4 * pac_bayes_limit(empirical, 2 * kl, n, delta), 1)
