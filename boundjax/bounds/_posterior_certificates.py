"""Certificates for a posterior, its particles, its vote and its average (G2 to G6)."""

import dataclasses

import jax
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax.bounds._certificate import Certificate, certify_by
from boundjax.bounds._checks import check_choice, scalar, scalars
from boundjax.bounds._pac_bayes import doubled
from boundjax.bounds._posteriors import vote_bound
from boundjax.bounds._theorems import MEAN_RISK, VOTE, VOTE_OF, is_vote

_AVERAGE = "The risk is that of the posterior's average prediction, for which the loss is convex."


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
    return certify_by(theorem, empirical, n=n, delta=delta, low=low, high=high, kl=scalar("kl", kl))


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
    inputs = scalars(kl=kl, passes=passes, sampling_share=sampling_share)
    return certify_by("G4", sampled_mean, n=n, delta=delta, low=low, high=high, **inputs)


@compiled("inequality")
def particle_certificate(
    empirical: ArrayLike,
    cost: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    inequality: str,
    q: ArrayLike = 1.0,
    fixed: ArrayLike = False,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    **summary: jax.Array,
) -> Certificate:
    """Certify one model that a sampler returned (a particle), from its own losses.

    The single-particle bound (G6) is the binomial or betting bound with the failure probability
    q·δ·16·e^−c / (c + 17)², where c = max(`cost`, 0). A `fixed` particle uses q·δ·e^−c. The
    certificates of all particles hold together with probability 1 − δ.

    Args:
        empirical: The particle's mean loss on the certifying rows.
        cost: ln(1/u), where u is the particle's importance weight for its class's prior, as
            `bj.extend.Particles` defines it.
        n: The number of certifying rows.
        delta: The chance that the certificate of any particle fails.
        inequality: `"binomial"` or `"betting"`. Choose it before seeing the losses.
        q: The weight of its class.
        fixed: Whether the particle and u were fixed before the certifying rows were read.
        low: The least value that the loss can take.
        high: The greatest value that the loss can take.
        **summary: The count `errors` for the binomial bound, or the `histogram` for the betting
            bound. Both are among the `inputs` of a `holdout_certificate`.

    Returns:
        A `Certificate`. If a value is invalid, its bound is `high` and its `status` says why.

    >>> options = dict(n=10_000, delta=0.05, inequality="binomial", errors=1000)
    >>> bj.bounds.particle_certificate(0.1, 20.0, **options).sentence()
    'With confidence 95%, the true risk is at most 0.1224.'
    """
    check_choice("inequality", inequality, ("binomial", "betting"))
    inputs = scalars(cost=cost, fixed=fixed) | summary
    return certify_by(
        f"G6 {inequality}", empirical, n=n, delta=delta, q=q, low=low, high=high, **inputs
    )


@compiled()
def vote_certificate(expected: Certificate) -> Certificate:
    """Certify a weighted majority vote, given a certificate of its voters' mean error rate.

    The vote errs at most twice as often as a random voter, which is the factor-two bound (G5).

    Args:
        expected: A certificate of the posterior's mean error rate.

    Returns:
        A `Certificate` of the vote's error rate. Its `empirical` is still the voters' mean error
        rate. It is void unless the loss's range is [0, 1].

    >>> expected = bj.bounds.pac_bayes_certificate(0.1, 20.0, n=10_000, delta=0.05)
    >>> bj.bounds.vote_certificate(expected).sentence()
    'With confidence 95%, the true risk is at most 0.2482.'
    """
    if is_vote(expected.theorem):
        raise ValueError("`expected` already certifies a vote. Pass that of the mean error rate.")
    inputs = dict(expected.inputs)
    if "bound_with_copies" in inputs:
        inputs["bound_with_copies"] = vote_bound(inputs["bound_with_copies"]).clip(max=1)
    bound, status = doubled(expected.bound, expected.status, expected.low, expected.high)
    return dataclasses.replace(
        expected,
        bound=bound,
        status=status,
        inputs=inputs,
        terms={**expected.terms, "vote": expected.bound},
        theorem=VOTE_OF + expected.theorem,
        assumptions=_about(VOTE, expected),
    )


@compiled()
def tandem_certificate(
    tandem_loss: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> Certificate:
    """Certify a weighted majority vote from how often two voters err on the same row.

    This is the tandem bound (G5): 4 times `kl_inverse` of `tandem_loss` and
    (2 `kl` + ln(2√n/δ)) / n. It needs a prior fixed before the data, and does not hold for a
    sampler's particles.

    Args:
        tandem_loss: The share of rows on which two independent voters both err, in expectation.
        kl: KL(posterior‖prior), for one voter.
        n: The number of certifying rows.
        delta: The chance that the certificate of any posterior fails.

    Returns:
        A `Certificate`. If a value is invalid, its bound is 1 and its `status` says why.

    >>> print(f"{bj.bounds.tandem_certificate(0.02, 3.0, n=10_000, delta=0.05).bound:.3f}")
    0.114
    """
    return certify_by("G5 tandem", tandem_loss, n=n, delta=delta, kl=scalar("kl", kl))


def average_certificate(expected: Certificate) -> Certificate:
    """Under a convex loss, the bound on the mean risk holds for the average prediction too."""
    return dataclasses.replace(expected, assumptions=_about(_AVERAGE, expected))


def _about(subject: str, expected: Certificate) -> tuple[str, ...]:
    return (*(text for text in expected.assumptions if text != MEAN_RISK), subject)
