"""Certificates for a posterior's majority vote or average prediction (G5)."""

import dataclasses

import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds._assembly import check, scalar
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._pac_bayes import FIXED_PRIOR, MEAN_RISK, check_kl, kl_limits, kl_terms
from boundjax.bounds._posteriors import vote_bound
from boundjax.bounds._theorems import THEOREMS, Theorem

_VOTE = "The risk is the error rate of the posterior's weighted majority vote over labels."
_AVERAGE = "The risk is that of the posterior's average prediction, for which the loss is convex."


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
    if expected.theorem in THEOREMS and THEOREMS[expected.theorem].is_vote:
        raise ValueError("`expected` already certifies a vote. Pass that of the mean error rate.")
    inputs = dict(expected.inputs)
    if "bound_with_copies" in inputs:
        inputs["bound_with_copies"] = vote_bound(inputs["bound_with_copies"]).clip(max=1)
    vote = dataclasses.replace(
        expected,
        bound=jnp.minimum(vote_bound(expected.bound), expected.high),
        inputs=inputs,
        terms={**expected.terms, "vote": expected.bound},
        theorem=_vote_label(expected.theorem),
        assumptions=_about(_VOTE, expected),
    )
    is_error_rate = (expected.low == 0) & (expected.high == 1)
    return vote.voided(first_fault((is_error_rate, Status.BAD_RANGE)))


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
    kl = scalar("kl", kl)
    setting, safe_kl = check_kl(check(tandem_loss, n, delta, 1.0, 0.0, 1.0), kl, signed=False)
    limits = kl_limits(setting.empirical, 2 * safe_kl, setting.n, setting.delta)
    return setting.certificate(
        "G5 tandem",
        4 * limits[1],
        inputs={"kl": kl},
        terms={**kl_terms(setting.empirical, limits), "vote": 3 * limits[1]},
        shares={"all posteriors": setting.delta},
        assumptions=[FIXED_PRIOR, _VOTE],
    )


def average_certificate(expected: Certificate) -> Certificate:
    """Under a convex loss, the bound on the mean risk holds for the average prediction too."""
    return dataclasses.replace(expected, assumptions=_about(_AVERAGE, expected))


def _about(subject: str, expected: Certificate) -> tuple[str, ...]:
    return (*(text for text in expected.assumptions if text != MEAN_RISK), subject)


def _vote_label(label: str) -> str:
    return f"G5 vote of {label}"


def _vote_by(theorem: Theorem) -> Theorem:
    return Theorem(
        f"a majority vote, at twice {theorem.title}",
        lambda *numbers, **inputs: vote_certificate(theorem.constructor(*numbers, **inputs)),
        is_vote=True,
    )


def add_vote_theorems() -> None:
    """Register a vote's version of every theorem. Call it after all others are registered."""
    THEOREMS.update({_vote_label(label): _vote_by(each) for label, each in THEOREMS.items()})
    THEOREMS["G5 tandem"] = Theorem(
        "a majority vote, by the errors that two voters share",
        lambda loss, low, high, **inputs: tandem_certificate(loss, **inputs),
        is_vote=True,
    )
