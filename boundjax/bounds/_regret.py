"""From losses to limits on every pair's difference (C1), and from those to regrets (C2, C3).

`limits[a, b]` bounds the true risk of model a less that of model b, in the loss's own units.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.chunks import map_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax._numerics.rounding import as_float, epsilon, log_inverse, round_up, upper_sum
from boundjax._numerics.status import Status
from boundjax.bounds._differences import centred, fixed_bets, mean_limit, power_sums, racing_bets
from boundjax.bounds._setting import check

_PAIRS_AT_ONCE = 2**18
# Covers a group's mean, the scaling of two losses to [0, 1], their centring, and the way back.
_SCALING_ULPS = 24


class Pairs(NamedTuple):
    """The limits of all pairs, and each model's mean loss. If a check failed, they are vacuous."""

    limits: jax.Array
    empirical: jax.Array
    status: jax.Array


class Verdict(NamedTuple):
    """The chosen candidate, each one's regret, and which of them may be the best."""

    winner: jax.Array
    regrets: jax.Array
    contenders: jax.Array


def pair_limits(
    losses: Array,
    n: ArrayLike,
    nats: jax.Array,
    *,
    delta: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    status: ArrayLike = Status.OK,
) -> Pairs:
    """Limit each difference at the level δ · exp(−nats[a, b]), from the first n of losses[a]."""
    losses = as_float(losses)
    setting = check(low, n, delta, 1.0, low, high)
    in_range = (losses >= setting.low) & (losses <= setting.high)
    setting = setting.requiring((in_range.all(), Status.BAD_LOSSES))
    status = jnp.where(setting.status == Status.OK, status, setting.status)
    is_real = jnp.arange(losses.shape[1]) < n
    moved = centred(jnp.where(in_range & is_real, (losses - setting.low) / setting.span, 0))

    def limit(sums: jax.Array, nats: jax.Array) -> jax.Array:
        return mean_limit(sums, setting.n, nats, fixed_bets(setting.n, nats))

    def against_all(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jax.vmap(jax.vmap(limit))(power_sums(chunk[0], moved), chunk[1])

    limits = map_chunks(against_all, (moved, nats + setting.nats), _PAIRS_AT_ONCE // len(losses))
    limits = _in_loss_units(jnp.where(status == Status.OK, limits, 1), setting.low, setting.high)
    limits = jnp.where(jnp.isfinite(setting.reported["high"]), limits, jnp.inf)
    empirical = jnp.where(is_real, losses, 0).sum(axis=1) / setting.n
    return Pairs(limits, empirical, status)


@compiled()
def racing_limits(
    sums: Array,
    nats: Array,
    *,
    n: ArrayLike,
    most_rows: ArrayLike,
    delta: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
) -> jax.Array:
    """Limits that hold for all n at once, from each pair's power sums in units of the range."""

    def limit(sums: jax.Array, nats: jax.Array) -> jax.Array:
        return mean_limit(sums, n, nats, racing_bets(most_rows, nats))

    limits = jax.vmap(limit)(as_float(sums), as_float(nats) + log_inverse(delta))
    return _in_loss_units(limits, as_float(low), as_float(high))


@compiled()
def pair_nats(weights: Array) -> jax.Array:
    """ln((1 − q[b]) / q[a]), rounded up. If b is the best, only the others need a share of δ."""
    weights = as_float(weights)
    rest = jnp.maximum(upper_sum(weights), 1) - weights + epsilon()
    return jnp.maximum(log_inverse(weights)[:, None] + round_up(jnp.log(jnp.minimum(rest, 1))), 0)


@compiled()
def verdict(limits: Array, empirical: Array, weights: Array) -> Verdict:
    """Choose the contender of least regret, then of least mean loss, then of greatest weight."""
    limits = jnp.where(jnp.eye(len(limits), dtype=bool), 0, as_float(limits))
    contenders = ~(limits < 0).any(axis=0)
    regrets = jnp.where(contenders, limits, 0).max(axis=1, initial=0)
    tied = contenders & (weights > 0)
    for rank in (regrets, jnp.nan_to_num(empirical, nan=jnp.inf), -weights):
        tied &= rank == jnp.where(tied, rank, jnp.inf).min()
    return Verdict(jnp.argmax(tied), regrets, contenders)


@compiled()
def widest_difference(low: ArrayLike, high: ArrayLike) -> jax.Array:
    """The vacuous limit: high − low, rounded up unless there is nothing to subtract."""
    low, high = as_float(low), as_float(high)
    return high - low + jnp.where((low == 0) | (high == 0), 0, _cast_error(low, high))


def _in_loss_units(limits: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    error = _cast_error(low, high) + _SCALING_ULPS * epsilon() * (high - low)
    return jnp.minimum((high - low) * limits + error, widest_difference(low, high))


def _cast_error(low: jax.Array, high: jax.Array) -> jax.Array:
    """The most that a difference can change when the user's numbers become JAX's floats."""
    return 2 * epsilon() * (jnp.abs(low) + jnp.abs(high))
