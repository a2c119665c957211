"""An upper limit on a quantile, from an order statistic (M5). It needs no range."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.rounding import as_float, round_down, round_up
from boundjax.bounds._checks import within
from boundjax.bounds._inversions import binomial_limit
from boundjax.bounds._setting import Conclusion, Setting, check


def _is_enough(rank: jax.Array, n: jax.Array, share: jax.Array, nats: jax.Array) -> jax.Array:
    """Whether the `rank`-th least of n values lies below the quantile with chance ≤ exp(−nats)."""
    return binomial_limit(n - rank, n, nats) <= round_down(1 - round_up(share, 1), 1)


def order_statistics(
    errors: jax.Array, n: jax.Array, share: jax.Array, nats: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The quantile of the first n errors, the least rank that bounds it, and that rank's error."""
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
    empirical = jnp.where((is_real & jnp.isnan(errors)).any(), jnp.nan, empirical)
    return empirical, rank, jnp.where(rank <= n, ordered[jnp.minimum(rank, n) - 1], jnp.inf)


def quantile(setting: Setting, share: jax.Array, rank: jax.Array, error: jax.Array) -> Conclusion:
    """The `error` of this `rank`, if the rank is high enough to bound the `share`-quantile."""
    # The shared checks want a finite range, so they see a stand-in for the true values.
    empirical = as_float(setting.given["empirical"])
    stand_in: dict[str, ArrayLike] = {
        "empirical": jnp.where(empirical >= 0, 0, jnp.nan),
        "low": 0.0,
        "high": 1.0,
    }
    setting = check(**setting.given | stand_in).requiring(within("share", share))
    shown = {"empirical": jnp.where(empirical >= 0, empirical, jnp.inf), "high": as_float(jnp.inf)}
    setting = dataclasses.replace(setting, reported=setting.reported | shown)
    enough = _is_enough(rank, setting.reported["n"], share, setting.nats)
    bound = jnp.where(enough, error, jnp.inf)
    return setting.conclude(bound, {"confidence": jnp.where(enough, bound - empirical, jnp.inf)})
