"""The certificate of progressive validation (P1), where each stage is scored on later rows.

The stages' risks are random, so the bets may not depend on the risk that they test, as those of
the betting bound do. They come from a fixed list, and are weighted on rows that are not counted.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax._numerics.roots import outward, solve
from boundjax._numerics.rounding import (
    as_float,
    from_unit,
    log_inverse,
    lower_shares,
    round_down,
    round_up,
    to_unit,
    upper_total,
)
from boundjax._numerics.status import Status
from boundjax.bounds._assembly import check
from boundjax.bounds._betting import GRID, MIXTURE_MARGIN, histogram
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._holdout import summarise_losses
from boundjax.bounds._theorems import THEOREMS, Theorem

# The stakes run from 0.001 to 0.999. They are exact in float32.
_STAKES = (-np.expm1(-np.geomspace(2.0**-10, 7, 27))).astype(np.float32)
# The stake that suits the trial losses best gets this weight. Its neighbours share the rest.
_FAVOURITE = 0.8
_MARGIN_ULPS = 160  # covers the histogram's counts, the logarithms, and the sum over the grid

_STAGES = (
    "Each stage's predictor depends only on the rows before its block, and the bets and the loss "
    "only on the rows before the first block."
)
_CONVEX = "The risk is that of the stages' average prediction, in which the loss is convex."


def _log_wealths(risk: jax.Array, rows: jax.Array, n: jax.Array, stakes: jax.Array) -> jax.Array:
    """For each stake b, a lower bound on the logarithm of Π (1 − b g) / (1 − b risk)."""
    lost = (rows * jnp.log1p(-round_up(stakes[:, None] * as_float(GRID), 2))).sum(axis=-1)
    expected = -n * jnp.log1p(-round_down(stakes * risk, 2))
    return round_down(lost, _MARGIN_ULPS) + round_down(expected, 8)


def _wealth_excess(
    risk: jax.Array,
    rows: jax.Array,
    n: jax.Array,
    stakes: jax.Array,
    weights: jax.Array,
    nats: jax.Array,
) -> jax.Array:
    wealths = _log_wealths(risk, rows, n, stakes)
    return jax.nn.logsumexp(wealths + jnp.log(weights)) - nats - MIXTURE_MARGIN


@compiled()
def weigh_bets(
    trial: Array, count: int, n: int, delta: ArrayLike, low: ArrayLike, high: ArrayLike
) -> jax.Array:
    """Weights for the stakes that suit n losses like the first `count` of `trial`.

    The trial losses must come from rows that the certificate does not count.
    """
    unit = jax.lax.stop_gradient(jnp.nan_to_num(to_unit(*map(as_float, (trial, low, high))), nan=1))
    # Half a row of the worst loss keeps a small, lucky trial from staking everything.
    rows = (histogram(unit, count) * (n / jnp.maximum(count, 1))).at[-1].add(0.5)
    stakes = as_float(_STAKES)
    lost = (rows * jnp.log1p(-stakes[:, None] * as_float(GRID))).sum(axis=-1)
    best = jnp.argmin(-jnp.expm1((lost - log_inverse(delta)) / n) / stakes)
    distance = jnp.abs(jnp.arange(len(stakes)) - jnp.where(count > 0, best, len(stakes) - 6))
    others = jnp.where(distance > 0, 1 / (2.0 + distance) ** 2, 0)
    return jnp.where(distance > 0, (1 - _FAVOURITE) * others / others.sum(), _FAVOURITE)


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
    empirical, summary, valid = summarise_losses(losses, n, low, high, "betting")
    empirical = jnp.where(valid, empirical, jnp.nan)
    return _from_summary(
        empirical,
        n=n,
        delta=delta,
        q=q,
        low=low,
        high=high,
        stakes=as_float(_STAKES),
        bets=bets,
        **summary,
    )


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
    return _from_summary(
        jnp.where(((losses >= least) & (losses <= most)).all(), empirical, jnp.nan),
        n=n,
        delta=delta,
        q=q,
        low=low,
        high=high,
        stakes=as_float(_STAKES),
        bets=bets,
        stretch=as_float(stretch),
        unscored=as_float(unscored),
        **summary,
    )


def _from_summary(
    empirical: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    histogram: jax.Array,
    stakes: jax.Array,
    bets: jax.Array,
    **uneven: jax.Array,
) -> Certificate:
    setting = check(empirical, n, delta, q, low, high)
    usable = (bets > 0).all() & ((stakes > 0) & (stakes < 1)).all()
    setting = setting.requiring((usable, Status.BAD_HYPERPARAMETER))
    weights, _ = lower_shares(bets, usable)
    limit = outward(solve(_wealth_excess, histogram, setting.n, stakes, weights, setting.nats))
    if uneven:
        limit = jnp.minimum(upper_total(limit * uneven["stretch"], uneven["unscored"]), 1)
    bound = setting.rescale(limit)
    return setting.certificate(
        "P1",
        bound,
        inputs={"q": as_float(q), "histogram": histogram, "stakes": stakes, "bets": bets} | uneven,
        terms={"confidence": bound - setting.empirical},
        shares={"the average": setting.q * setting.delta},
        assumptions=[_STAGES, _CONVEX],
    )


THEOREMS["P1"] = Theorem("progressive validation", _from_summary)
