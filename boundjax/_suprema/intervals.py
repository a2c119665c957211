"""Suprema over unions of intervals, by dynamic programming along the sorted rows."""

import jax
import jax.numpy as jnp

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk
from boundjax._numerics.resources import Resources
from boundjax._suprema.driver import (
    check_request,
    fold_blocks,
    map_groups,
    sharded_jit,
    spread,
    take,
)
from boundjax._suprema.result import all_finite, conclude
from boundjax._suprema.stumps import gain_words, sorted_cuts
from boundjax._suprema.words import WORD, seed_of, unpack_signs


def _advance(state: tuple, row: tuple) -> tuple[tuple, None]:
    """`inside[j]` and `outside[j]` are the best gains with at most j + 1 intervals begun."""
    inside, outside = state
    gain, is_cut = row
    inside += gain
    outside = jnp.where(is_cut, jnp.maximum(outside, inside), outside)
    one_fewer = jnp.pad(outside[:-1], ((1, 0), (0, 0)))
    return (jnp.where(is_cut, jnp.maximum(inside, one_fewer), inside), outside), None


@sharded_jit("k")
def interval_suprema(
    feature: jax.Array,
    positive: jax.Array,
    k: int,
    *,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> Complexity:
    """Suprema [k + 1, draws] of the centred 0-1 loss; row j is for at most j intervals."""
    n = len(feature)
    check_request(n, draws, resources)
    levels = max(1, min(k, (n + 1) // 2))  # More intervals than that label nothing new.
    size = even_chunk(n, min(1024, resources.memory // (16 * WORD)))

    def work(groups: jax.Array, shared: tuple) -> jax.Array:
        seed, by_rank = shared

        def of_groups(groups: jax.Array) -> jax.Array:
            def walk(state: tuple, start: jax.Array, fresh: jax.Array) -> tuple:
                order, positive, cuts = take(by_rank, start, size)
                gains = unpack_signs(gain_words(seed, order, positive, groups), jnp.int8)
                gains = jnp.where(fresh[:, None], gains, 0)
                best = jax.lax.scan(_advance, state[0], (gains, cuts & fresh))[0]
                return best, state[1] + gains.sum(axis=0, dtype=jnp.int32)

            zeros = jnp.zeros((levels, WORD * len(groups)), jnp.int32)
            (_, best), total = fold_blocks(walk, ((zeros, zeros), zeros[0]), n, size)
            return (2 * jnp.pad(best, ((1, 0), (0, 0))) - total).T

        most_draws = min(1024, resources.memory // (16 * size + 64 * levels))
        return map_groups(of_groups, groups, most_draws)

    order, cuts = sorted_cuts(jax.lax.stop_gradient(feature))
    shared = seed_of(key), (order, positive[order], cuts)
    sums = spread(work, shared, draws=draws, resources=resources).T
    sums = sums[jnp.minimum(jnp.arange(k + 1), levels)]
    return conclude(sums.astype(jnp.float32) / (2 * n), valid=all_finite(feature))
