"""The theorems for posteriors, their samples and their votes (G2 to G5)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from boundjax._numerics.rounding import round_down, round_up, with_gradient_of
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds._checks import safe, within
from boundjax.bounds._posteriors import pac_bayes_limit, sampled_risk_bound, vote_bound
from boundjax.bounds._setting import Conclusion, Setting

# A divergence that is 0 may come out of float32 this far below it.
_KL_NOISE = 1e-3


def _check_kl(setting: Setting, kl: jax.Array, name: str = "kl") -> tuple[Setting, jax.Array]:
    if name == "kl":
        kl = with_gradient_of(jnp.where(kl > -_KL_NOISE, jnp.maximum(kl, 0), kl), kl)
    return setting.requiring(within(name, kl)), safe(name, kl)


def _kl_limits(mean: jax.Array, kl: jax.Array, n: jax.Array, delta: jax.Array) -> jax.Array:
    """The bound with a divergence of 0 and with `kl`. Their difference is the complexity term."""
    return pac_bayes_limit(mean, jnp.stack([jnp.zeros_like(kl), kl]), n, delta)


def _kl_terms(start: jax.Array, limits: jax.Array) -> dict[str, jax.Array]:
    return {"confidence": limits[0] - start, "complexity": limits[1] - limits[0]}


def pac_bayes(name: str, setting: Setting, kl: jax.Array) -> Conclusion:
    """The PAC-Bayes-kl bound, for a true `"kl"` (G2) or the particles' `"divergence"` (G3)."""
    setting, kl = _check_kl(setting, kl, name)
    limits = setting.rescale(_kl_limits(setting.unit_empirical, kl, setting.n, setting.delta))
    return setting.conclude(limits[1], _kl_terms(setting.empirical, limits), "all posteriors")


def sampled(
    setting: Setting, kl: jax.Array, passes: jax.Array, sampling_share: jax.Array
) -> Conclusion:
    """A bound on the empirical risk, and the PAC-Bayes-kl bound with the rest of δ (G4)."""
    setting = setting.requiring(within("sampling_share", sampling_share), within("passes", passes))
    setting, kl = _check_kl(setting, kl)
    sampling = round_down(setting.delta * safe("sampling_share", sampling_share), 2)
    rest = round_down(round_down(setting.delta, 1) - round_up(sampling, 4), 2)
    mean = sampled_risk_bound(
        setting.unit_empirical, n=setting.n, passes=safe("passes", passes), delta=sampling
    )
    mean = jnp.minimum(mean, 1)
    limits = setting.rescale(_kl_limits(mean, kl, setting.n, rest))
    empirical = setting.rescale(mean)
    return setting.conclude(
        limits[1],
        terms={"monte_carlo": empirical - setting.empirical, **_kl_terms(empirical, limits)},
        shares={"all posteriors": jnp.maximum(rest, 0), "sampling": sampling},
    )


def tandem(setting: Setting, kl: jax.Array) -> Conclusion:
    """Four times the PAC-Bayes-kl bound on the errors that two voters share (G5)."""
    setting, kl = _check_kl(setting, kl)
    limits = _kl_limits(setting.empirical, 2 * kl, setting.n, setting.delta)
    terms = {**_kl_terms(setting.empirical, limits), "vote": 3 * limits[1]}
    return setting.conclude(4 * limits[1], terms, "all posteriors")


def doubled(
    bound: jax.Array, status: jax.Array, low: jax.Array, high: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A vote's bound and status, from those of its voters' mean error rate (G5)."""
    status = jnp.where(
        status == 0, first_fault(((low == 0) & (high == 1), Status.BAD_RANGE)), status
    )
    return jnp.where(status == 0, jnp.minimum(vote_bound(bound), high), high), status


def vote(derive: Callable[..., Conclusion], setting: Setting, /, **inputs: jax.Array) -> Conclusion:
    """The theorem for a vote, given the one for its voters."""
    mean = derive(setting, **inputs)
    bound, status = doubled(mean.bound, mean.status, mean.reported["low"], mean.reported["high"])
    return mean._replace(bound=bound, status=status, terms=mean.terms | {"vote": mean.bound})
