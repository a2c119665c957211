"""An upper limit on a quantile, from an order statistic (M5). It needs no range."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.rounding import as_float, log_inverse, round_down, round_up
from boundjax._numerics.status import Status
from boundjax.bounds._assembly import check
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._holdout import UNSEEN
from boundjax.bounds._inversions import binomial_limit
from boundjax.bounds._theorems import THEOREMS, Theorem


def _is_enough(rank: jax.Array, n: jax.Array, share: jax.Array, nats: jax.Array) -> jax.Array:
    """Whether the `rank`-th least of n values lies below the quantile with chance ≤ exp(−nats)."""
    return binomial_limit(n - rank, n, nats) <= round_down(1 - round_up(share, 1), 1)


def quantile_certificate(
    errors: jax.Array, n: ArrayLike, share: ArrayLike, *, delta: ArrayLike, q: ArrayLike
) -> Certificate:
    """Bound the `share`-quantile of an error, from the first n of `errors`. NaN voids it."""
    n, share, nats = jnp.asarray(n, jnp.int32), as_float(share), log_inverse(q) + log_inverse(delta)
    is_real = jnp.arange(len(errors)) < n
    ordered = jnp.sort(jnp.where(is_real, errors, jnp.inf))

    def halve(_: int, ranks: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        below, above = ranks
        middle = below + (above - below + 1) // 2
        enough = _is_enough(middle, n, share, nats)
        return jnp.where(enough, below, middle), jnp.where(enough, middle, above)

    _, rank = jax.lax.fori_loop(0, len(errors).bit_length() + 1, halve, (0 * n, n + 1))
    # The share is lowered so that 0.9 · 10, say, cannot round to above 9.
    place = jnp.ceil(round_down(share * n, 2)).astype(jnp.int32)
    empirical = ordered[jnp.clip(place, 1, n) - 1]
    return _from_rank(
        jnp.where((is_real & jnp.isnan(errors)).any(), jnp.nan, empirical),
        n=n,
        delta=delta,
        q=q,
        share=share,
        rank=rank,
        error=jnp.where(rank <= n, ordered[jnp.minimum(rank, n) - 1], jnp.inf),
    )


def _from_rank(
    empirical: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike,
    share: jax.Array,
    rank: jax.Array,
    error: jax.Array,
    low: ArrayLike = 0.0,
    high: ArrayLike = jnp.inf,
) -> Certificate:
    # The shared checks want a finite range, so they see a stand-in for the true values.
    empirical = as_float(empirical)
    setting = check(jnp.where(empirical >= 0, 0, jnp.nan), n, delta, q, 0.0, 1.0)
    setting = setting.requiring(((share > 0) & (share < 1), Status.BAD_HYPERPARAMETER))
    shown = {"empirical": jnp.where(empirical >= 0, empirical, jnp.inf), "high": as_float(jnp.inf)}
    setting = setting._replace(reported=setting.reported | shown)
    enough = _is_enough(rank, setting.reported["n"], share, setting.nats)
    bound = jnp.where(enough, error, jnp.inf)
    return setting.certificate(
        "M5",
        bound,
        inputs={"q": as_float(q), "share": share, "rank": rank, "error": error},
        terms={"confidence": jnp.where(enough, bound - empirical, jnp.inf)},
        shares={"this model": setting.q * setting.delta},
        assumptions=[UNSEEN],
    )


THEOREMS["M5"] = Theorem("an order statistic", _from_rank)
