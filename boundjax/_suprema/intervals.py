"""Suprema over unions of intervals, by dynamic programming along the sorted rows."""

import jax
import jax.numpy as jnp

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk, fold_blocks, take
from boundjax._numerics.resources import Resources
from boundjax._suprema.driver import check_request, map_groups, sharded_jit, spread
from boundjax._suprema.result import all_finite, conclude
from boundjax._suprema.stumps import gain_words, sorted_cuts
from boundjax._suprema.words import WORD, Signs, unpack_signs

_NEVER = -(2**30)


def _advance(state: tuple, row: tuple) -> tuple[tuple, None]:
    """`inside[j]` and `outside[j]` are the best gains with at most j + 1 intervals begun."""
    inside, outside = state
    gain, is_cut = row
    inside += gain
    outside = jnp.where(is_cut, jnp.maximum(outside, inside), outside)
    one_fewer = jnp.pad(outside[:-1], ((1, 0), (0, 0)))
    return (jnp.where(is_cut, jnp.maximum(inside, one_fewer), inside), outside), None


def _by_running_maxima(gains: jax.Array, cuts: jax.Array, levels: int) -> jax.Array:
    """The same recursion an interval at a time, with all the rows side by side, as suits a GPU."""
    lead = jnp.pad(gains.cumsum(axis=1, dtype=jnp.int32), ((0, 0), (1, 0)))
    can_cut = jnp.pad(cuts, (1, 0), constant_values=True)

    def add_interval(closed: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        """`closed[:, i]` is the best gain of the intervals so far, if they end by place i."""
        opened = jax.lax.cummax(jnp.where(can_cut, closed - lead, _NEVER), axis=1)
        closed = jax.lax.cummax(jnp.where(can_cut, opened + lead, _NEVER), axis=1)
        return closed, closed[:, -1]

    best = jax.lax.scan(add_interval, jnp.zeros_like(lead), length=levels)[1]
    return (2 * jnp.pad(best, ((1, 0), (0, 0))) - lead[:, -1]).T


@sharded_jit("k")
def interval_suprema(
    feature: jax.Array,
    positive: jax.Array,
    k: int,
    count: jax.Array | None = None,
    *,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> Complexity:
    """Suprema [k + 1, draws] of the centred 0-1 loss; row j is for at most j intervals."""
    n = len(feature)
    check_request(n, draws, resources)
    signs = Signs.of(key, n, draws, resources, count)
    real = n if count is None else count  # The rows after these are padding.
    levels = max(1, min(k, (n + 1) // 2))  # More intervals than that label nothing new.
    size = even_chunk(n, min(1024, resources.memory // (16 * WORD)))

    def work(groups: jax.Array, shared: tuple) -> jax.Array:
        signs, count, by_rank = shared

        def of_groups(groups: jax.Array) -> jax.Array:
            def walk(state: tuple, start: jax.Array, fresh: jax.Array) -> tuple:
                order, positive, cuts = take(by_rank, start, size)
                gains = unpack_signs(gain_words(signs, order, positive, groups), jnp.int8)
                gains = jnp.where((fresh & (order < count))[:, None], gains, 0)
                best = jax.lax.scan(_advance, state[0], (gains, cuts & fresh))[0]
                return best, state[1] + gains.sum(axis=0, dtype=jnp.int32)

            zeros = jnp.zeros((levels, WORD * len(groups)), jnp.int32)
            (_, best), total = fold_blocks(walk, ((zeros, zeros), zeros[0]), n, size)
            return (2 * jnp.pad(best, ((1, 0), (0, 0))) - total).T

        def side_by_side(groups: jax.Array) -> jax.Array:
            order, positive, cuts = by_rank
            gains = unpack_signs(gain_words(signs, order, positive, groups), jnp.int32)
            return _by_running_maxima(gains.T * (order < count), cuts, levels)

        if resources._wide and (at_once := resources.memory // (24 * n)) >= WORD:
            return map_groups(side_by_side, groups, at_once)
        most_draws = min(1024, resources.memory // (16 * size + 64 * levels))
        return map_groups(of_groups, groups, most_draws)

    order, cuts = sorted_cuts(jax.lax.stop_gradient(feature))
    shared = signs, real, (order, positive[order], cuts)
    sums = spread(work, shared, draws=draws, resources=resources).T
    sums = sums[jnp.minimum(jnp.arange(k + 1), levels)]
    return conclude(sums.astype(jnp.float32) / (2 * real), valid=all_finite(feature))
