"""Certificates from rows that the model has never seen (V1 and V3)."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax._numerics.rounding import (
    as_float,
    check_length,
    from_unit,
    per_row,
    round_up,
    to_unit,
    upper_mean_of_first,
    upper_total,
)
from boundjax.bounds._assembly import Setting, check, check_choice, check_range, scalar
from boundjax.bounds._betting import betting_limit, histogram
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._inversions import binomial_limit, kl_inverse
from boundjax.bounds._theorems import THEOREMS, Theorem
from boundjax.bounds._validation import hoeffding_term

_LABELS = {"hoeffding": "V1", "kl": "V3 kl", "binomial": "V3 binomial", "betting": "V3 betting"}

UNSEEN = "The model, the loss and the weight q do not depend on the certifying rows."


@compiled("inequality")
def holdout_certificate(
    losses: ArrayLike,
    *,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    inequality: str,
) -> Certificate:
    """Certify one model from its losses on held-out rows.

    This applies Hoeffding's inequality (V1) or another confidence bound (V3), with the failure
    probability q·δ. The certificates of models whose weights q sum to at most 1 therefore hold
    together with probability 1 − δ. `bj.certify` does the same, but raises on invalid input.

    Args:
        losses: One loss a row, in [low, high]. Booleans count as 0 and 1.
        delta: The chance that any certificate of the family fails.
        q: This model's prior weight; 0 gives the vacuous bound.
        low: The least value that the loss can take.
        high: The greatest value that the loss can take.
        inequality: `"hoeffding"`, `"kl"`, `"betting"`, or `"binomial"`, for which each loss
            must be `low` or `high`. Choose it before seeing the losses.

    Returns:
        A `Certificate`. If a value is invalid, its bound is `high` and its `status` says why.

    >>> errors = jnp.arange(100) < 7
    >>> bj.bounds.holdout_certificate(errors, delta=0.05, inequality="binomial").sentence()
    'With confidence 95%, the true risk is at most 0.1275.'
    """
    check_choice("inequality", inequality, tuple(_LABELS))
    losses = as_float(losses)
    if losses.ndim != 1:
        raise ValueError(
            f"`losses` has shape {losses.shape}. Pass one model's losses, one a row, or map "
            "the constructor with `jax.vmap`."
        )
    n = check_length("losses", losses.shape[0])
    return holdout_of_first(losses, n, delta=delta, q=q, low=low, high=high, inequality=inequality)


def holdout_of_first(
    losses: Array,
    n: int | jax.Array,
    *,
    delta: ArrayLike,
    q: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    inequality: str,
) -> Certificate:
    """`holdout_certificate` of the first n losses. The rest are padding."""
    empirical, summary, valid = summarise_losses(losses, n, low, high, inequality)
    empirical = jnp.where(valid, empirical, jnp.nan)
    return from_summary(
        empirical, n=n, delta=delta, q=q, low=low, high=high, inequality=inequality, **summary
    )


def summarise_losses(
    losses: Array, n: int | jax.Array, low: ArrayLike, high: ArrayLike, inequality: str
) -> tuple[jax.Array, dict[str, jax.Array], jax.Array]:
    """The mean of the first n losses, what else the inequality reads, and whether all are valid."""
    _, least, most = check_range(scalar("low", low), scalar("high", high))
    losses, summary = as_float(losses), {}
    if inequality == "binomial":
        valid = (losses == least) | (losses == most)
        summary["errors"] = jnp.sum(
            (losses != least) & (jnp.arange(len(losses)) < n), dtype=jnp.int32
        )
        mean = jnp.minimum(round_up(as_float(summary["errors"]) / n, 3), 1)
    else:
        valid = (losses >= least) & (losses <= most)
        unit = to_unit(jnp.where(valid, losses, most), least, most)
        mean = upper_mean_of_first(unit, n)
        if inequality == "betting":
            summary["histogram"] = histogram(unit, n)
    return from_unit(mean, least, most), summary, valid.all()


def from_summary(
    empirical: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    inequality: str,
    **summary: jax.Array,
) -> Certificate:
    """Build the certificate from a summary of the losses: their mean, count or histogram."""
    setting = check(empirical, n, delta, q, low, high)
    if inequality == "hoeffding":
        terms = {
            "complexity": hoeffding_term(setting.q, setting.n, setting.span),
            "confidence": hoeffding_term(setting.delta, setting.n, setting.span),
        }
        bound = upper_total(setting.empirical, *terms.values())
    else:
        bound = setting.rescale(tail_limit(inequality, setting, summary, setting.nats))
        terms = {"confidence": bound - setting.empirical}
    return setting.certificate(
        _LABELS[inequality],
        bound,
        inputs={"q": as_float(q), **summary},
        terms=terms,
        shares={"this model": setting.q * setting.delta},
        assumptions=[UNSEEN],
    )


def tail_limit(
    inequality: str, setting: Setting, summary: dict[str, jax.Array], nats: jax.Array
) -> jax.Array:
    """The binomial, betting or kl limit on a risk in [0, 1], at the level exp(−nats)."""
    if inequality == "binomial":
        return binomial_limit(summary["errors"], setting.reported["n"], nats)
    if inequality == "betting":
        return betting_limit(summary["histogram"], setting.n, nats)
    return kl_inverse(setting.unit_empirical, per_row(nats, setting.n))


THEOREMS.update(
    (_LABELS[inequality], Theorem(title, functools.partial(from_summary, inequality=inequality)))
    for inequality, title in {
        "hoeffding": "Hoeffding's inequality",
        "kl": "the Chernoff bound",
        "binomial": "the exact binomial tail",
        "betting": "a mixture of constant bets",
    }.items()
)
