"""Certificates from rows that the model has never seen (V1, V3, L1, L2, P1, P3 and M1 to M5)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax._numerics.rounding import (
    as_float,
    check_length,
    from_unit,
    log_inverse,
    round_up,
    to_unit,
)
from boundjax.bounds._certificate import Certificate, certify_by
from boundjax.bounds._checks import check_choice
from boundjax.bounds._local import fixed_bets
from boundjax.bounds._progressive import STAKES
from boundjax.bounds._quantiles import order_statistics
from boundjax.bounds._tails import summarise_losses

_LABELS = {"hoeffding": "V1", "kl": "V3 kl", "binomial": "V3 binomial", "betting": "V3 betting"}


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
    empirical, summary = _summarise(losses, n, low, high, inequality)
    return certify_by(
        _LABELS[inequality], empirical, n=n, delta=delta, q=q, low=low, high=high, **summary
    )


def _summarise(
    losses: Array, n: int | jax.Array, low: ArrayLike, high: ArrayLike, inequality: str
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """`summarise_losses`, with a mean of NaN, which voids a certificate, if any loss is invalid."""
    empirical, summary, valid = summarise_losses(losses, n, low, high, inequality)
    return jnp.where(valid, empirical, jnp.nan), summary


@compiled()
def progressive_certificate(
    losses: Array,
    n: int,
    bets: jax.Array,
    *,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    low: ArrayLike,
    high: ArrayLike,
) -> Certificate:
    """Certify the stages' average from the first n losses, with weights from `weigh_bets`."""
    empirical, summary = _summarise(losses, n, low, high, "betting")
    summary |= {"stakes": as_float(STAKES), "bets": bets}
    return certify_by("P1", empirical, n=n, delta=delta, q=q, low=low, high=high, **summary)


@compiled()
def uneven_progressive_certificate(
    losses: Array,
    n: int,
    bets: jax.Array,
    scales: Array,
    stretch: float,
    unscored: float,
    *,
    delta: ArrayLike,
    q: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
) -> Certificate:
    """The same, if the stages' weights in the average are not their shares of the losses (D2).

    Each loss is multiplied by its entry of `scales`, which is at most 1. The limit for those is
    multiplied by `stretch`, and `unscored` is added: the weight of the stages that have no loss.
    """
    losses, least, most = map(as_float, (losses, low, high))
    scaled = jnp.minimum(round_up(to_unit(losses, least, most) * scales, 4), 1)
    mean, summary, _ = summarise_losses(scaled, n, 0.0, 1.0, "betting")
    empirical = from_unit(jnp.minimum(mean * stretch + unscored, 1), least, most)
    empirical = jnp.where(((losses >= least) & (losses <= most)).all(), empirical, jnp.nan)
    summary |= {"stakes": as_float(STAKES), "bets": bets}
    summary |= {"stretch": as_float(stretch), "unscored": as_float(unscored)}
    return certify_by("P1", empirical, n=n, delta=delta, q=q, low=low, high=high, **summary)


def local_certificate(
    training: ArrayLike,
    losses: jax.Array,
    counts: jax.Array,
    n: ArrayLike,
    *,
    inequality: str | None,
    delta: ArrayLike,
    q: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
) -> Certificate:
    """Certify the average of the draws' models (L1) or, given an `inequality`, the first one (L2).

    Args:
        training: The draws' mean loss on their plus rows.
        losses: For each draw, its losses on its minus rows, followed by padding.
        counts: For each draw, how many losses come before the padding.
        n: A whole number that is at most the harmonic mean of `counts`.
        inequality: `"binomial"` or `"betting"`, or `None` for the average.
        delta: The chance that any certificate of the family fails.
        q: This class's prior weight.
        low: The least value of the loss.
        high: The greatest value of the loss.
    """
    kind = inequality or "betting"
    means, summary = jax.vmap(lambda row, m: _summarise(row, m, low, high, kind))(losses, counts)
    complexity = (means.mean() - training) / 2
    if inequality is None:
        # Each draw has an equal say, and together they count as n rows, however many they are.
        shares = (summary["histogram"] / counts[:, None]).mean(axis=0)
        summary = {"histogram": round_up(n * shares, len(counts) + 4)}
        summary |= fixed_bets(as_float(n), log_inverse(q) + log_inverse(delta))
    else:
        summary, n = {name: each[0] for name, each in summary.items()}, counts[0]
    return certify_by(
        "L1" if inequality is None else f"L2 {inequality}",
        jnp.where(jnp.isnan(complexity), jnp.nan, training),
        n=n,
        delta=delta,
        q=q,
        low=low,
        high=high,
        complexity=complexity,
        **summary,
    )


@compiled("inequality")
def transfer_certificate(
    first: Certificate,
    distances: Array,
    n: int,
    *,
    power: float,
    reach: ArrayLike,
    delta: ArrayLike,
    total_delta: ArrayLike,
    inequality: str,
) -> Certificate:
    """Certify a model from the first n of its `distances`, in [0, reach], to the first model.

    The `power`-th root of a risk must be at most that of the first model's risk plus that of the
    mean distance, as it is for a norm.
    """
    empirical, summary = _summarise(distances, n, 0.0, reach, inequality)
    return certify_by(
        f"P3 {inequality}",
        empirical,
        n=n,
        delta=total_delta,
        low=first.low,
        high=first.high,
        first_bound=first.bound,
        first_delta=first.delta,
        distance_delta=as_float(delta),
        power=as_float(power),
        reach=as_float(reach),
        **summary,
    ).voided(first.status)


def measure_certificate(
    theorem: str,
    empirical: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    **summary: jax.Array,
) -> Certificate:
    """The certificate by a theorem from M1 to M4. With n = 0 it is vacuous, and not void."""
    return certify_by(theorem, empirical, n=n, delta=delta, q=q, low=low, high=high, **summary)


def quantile_certificate(
    errors: jax.Array, n: ArrayLike, share: ArrayLike, *, delta: ArrayLike, q: ArrayLike
) -> Certificate:
    """Bound the `share`-quantile of an error, from the first n of `errors`. NaN voids it."""
    n, share, nats = jnp.asarray(n, jnp.int32), as_float(share), log_inverse(q) + log_inverse(delta)
    empirical, rank, error = order_statistics(errors, n, share, nats)
    return certify_by("M5", empirical, n=n, delta=delta, q=q, share=share, rank=rank, error=error)
