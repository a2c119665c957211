"""Certificates for posteriors and their samples (G2 to G4)."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import round_down, round_up, with_gradient_of
from boundjax._numerics.status import Status
from boundjax.bounds._assembly import Setting, check, check_choice, scalar
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._posteriors import pac_bayes_limit, sampled_risk_bound
from boundjax.bounds._theorems import THEOREMS, Theorem

# A divergence that is 0 may come out of float32 this far below it.
_KL_NOISE = 1e-3

FIXED_PRIOR = "The prior and the loss do not depend on the certifying rows."
MEAN_RISK = "The risk is the mean over models drawn from the posterior, not that of any one."
_PROPER_WEIGHTS = "The particles are properly weighted for the prior."
_OWN_DRAWS = "In each pass every row had its own draw from the posterior, made after training."


def check_kl(setting: Setting, kl: jax.Array, *, signed: bool) -> tuple[Setting, jax.Array]:
    valid = kl > (-jnp.inf if signed else -_KL_NOISE)
    kl = jnp.where(valid, kl, 0)
    if not signed:
        kl = with_gradient_of(jnp.maximum(kl, 0), kl)
    return setting.requiring((valid, Status.BAD_COMPLEXITY)), kl


def kl_limits(mean: jax.Array, kl: jax.Array, n: jax.Array, delta: jax.Array) -> jax.Array:
    """The bound with a divergence of 0 and with `kl`. Their difference is the complexity term."""
    return pac_bayes_limit(mean, jnp.stack([jnp.zeros_like(kl), kl]), n, delta)


def kl_terms(start: jax.Array, limits: jax.Array) -> dict[str, jax.Array]:
    return {"confidence": limits[0] - start, "complexity": limits[1] - limits[0]}


@compiled("theorem")
def pac_bayes_certificate(
    empirical: ArrayLike,
    kl: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    theorem: str = "G2",
) -> Certificate:
    """Certify the mean true risk of models drawn from a posterior.

    This is the PAC-Bayes-kl bound (G2). With the losses rescaled to [0, 1], it is `kl_inverse` of
    `empirical` and max(0, `kl` + ln(2√n/δ)) / n.

    Args:
        empirical: The posterior's mean loss on the certifying rows, exactly or from above.
        kl: The divergence KL(posterior‖prior). For particles it is Σ ρ ln(ρ/u), as in
            `particle_bound`, and may be negative.
        n: The number of certifying rows.
        delta: The chance that the certificate of any posterior fails.
        low: The least value that the loss can take.
        high: The greatest value that the loss can take.
        theorem: `"G2"` for the PAC-Bayes-kl bound on a distribution, or `"G3"` for the particle
            certificate on a sampler's weighted models.

    Returns:
        A `Certificate`. If a value is invalid, its bound is `high` and its `status` says why.

    >>> bj.bounds.pac_bayes_certificate(0.1, 20.0, n=10_000, delta=0.05).sentence()
    'With confidence 95%, the true risk is at most 0.1241.'
    """
    check_choice("theorem", theorem, ("G2", "G3"))
    kl = scalar("kl", kl)
    setting = check(empirical, n, delta, 1.0, low, high)
    setting, safe_kl = check_kl(setting, kl, signed=theorem == "G3")
    limits = setting.rescale(kl_limits(setting.unit_empirical, safe_kl, setting.n, setting.delta))
    return setting.certificate(
        theorem,
        limits[1],
        inputs={"kl": kl},
        terms=kl_terms(setting.empirical, limits),
        shares={"all posteriors": setting.delta},
        assumptions=[FIXED_PRIOR, _PROPER_WEIGHTS if theorem == "G3" else MEAN_RISK],
    )


@compiled()
def gaussian_certificate(
    sampled_mean: ArrayLike,
    kl: ArrayLike,
    *,
    n: ArrayLike,
    passes: ArrayLike,
    delta: ArrayLike,
    sampling_share: ArrayLike = 0.2,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
) -> Certificate:
    """Certify a posterior's mean true risk when its empirical risk can only be sampled.

    The sampled PAC-Bayes bound (G4) has two steps, which share δ. `sampled_risk_bound` first bounds
    the empirical risk, and what it adds is reported as the term `"monte_carlo"`. The PAC-Bayes-kl
    bound (G2) then bounds the true risk. The posterior need not be Gaussian.

    Args:
        sampled_mean: The mean loss, where each row of each pass had its own draw of the model.
        kl: KL(posterior‖prior).
        n: The number of certifying rows.
        passes: The number of passes over them.
        delta: The chance that either step fails.
        sampling_share: The share of `delta` that the first step spends, in (0, 1).
        low: The least value that the loss can take.
        high: The greatest value that the loss can take.

    Returns:
        A `Certificate`. If a value is invalid, its bound is `high` and its `status` says why.

    >>> certificate = bj.bounds.gaussian_certificate(0.1, 20.0, n=10_000, passes=100, delta=0.05)
    >>> print(f"{certificate.terms['monte_carlo']:.4f}")
    0.0009
    """
    kl, passes = scalar("kl", kl), scalar("passes", passes)
    share = scalar("sampling_share", sampling_share)
    good_share, good_passes = (share > 0) & (share < 1), (passes >= 1) & jnp.isfinite(passes)
    setting = check(sampled_mean, n, delta, 1.0, low, high).requiring(
        (good_share, Status.BAD_DELTA), (good_passes, Status.BAD_HYPERPARAMETER)
    )
    setting, safe_kl = check_kl(setting, kl, signed=False)

    sampling = round_down(setting.delta * jnp.where(good_share, share, 0.5), 2)
    rest = round_down(round_down(setting.delta, 1) - round_up(sampling, 4), 2)
    safe_passes = jnp.where(good_passes, passes, 1)
    mean = sampled_risk_bound(
        setting.unit_empirical, n=setting.n, passes=safe_passes, delta=sampling
    )
    mean = jnp.minimum(mean, 1)
    limits = setting.rescale(kl_limits(mean, safe_kl, setting.n, rest))
    empirical = setting.rescale(mean)
    return setting.certificate(
        "G4",
        limits[1],
        inputs={"kl": kl, "passes": passes, "sampling_share": share},
        terms={"monte_carlo": empirical - setting.empirical, **kl_terms(empirical, limits)},
        shares={"all posteriors": jnp.maximum(rest, 0), "sampling": sampling},
        assumptions=[FIXED_PRIOR, MEAN_RISK, _OWN_DRAWS],
    )


THEOREMS.update(
    G2=Theorem("the PAC-Bayes-kl bound", pac_bayes_certificate),
    G3=Theorem(
        "the PAC-Bayes-kl bound for weighted particles",
        functools.partial(pac_bayes_certificate, theorem="G3"),
    ),
    G4=Theorem("the PAC-Bayes-kl bound with a sampled empirical risk", gaussian_certificate),
)
