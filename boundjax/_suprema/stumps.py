"""Suprema over thresholds on one feature: the extremes of a ±1 walk in sorted order.

Runs of 32 rows are summarised side by side in int8, from signs that are still packed. Only the
summaries are then walked one after another.
"""

import functools
import math
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk, fold_blocks, take
from boundjax._numerics.pytrees import unfolded
from boundjax._numerics.resources import Resources
from boundjax._suprema.driver import check_request, map_groups, sharded_jit, spread
from boundjax._suprema.result import all_finite, conclude
from boundjax._suprema.words import WORD, Signs, fenced, unpack_signs

_RUN = 32
_WIDE_STEPS = 16  # On a GPU, so many runs make a stretch.
_BARRED = 64  # Lifts a place between tied rows clear of every cut of its run, within int8.
_NO_CUT = 2**30


def sorted_cuts(features: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The order that sorts the last axis, and whether a threshold can fall after each row."""
    order = jax.lax.platform_dependent(features, cpu=_radix_order, default=_order)
    values = jnp.take_along_axis(features, order, axis=-1, mode="promise_in_bounds")
    last = jnp.ones((*features.shape[:-1], 1), bool)
    return order, jnp.concatenate([values[..., :-1] != values[..., 1:], last], axis=-1)


def _order(features: jax.Array) -> jax.Array:
    return jnp.argsort(features).astype(jnp.int32)


def _radix_order(features: jax.Array) -> jax.Array:
    """A CPU sorts bare integers four times as fast as pairs, so pack a digit with each position."""
    n = features.shape[-1]
    position_bits = max(1, (n - 1).bit_length())
    digit_bits = WORD - position_bits
    if features.dtype != jnp.float32 or 3 * digit_bits < WORD or features.size < 2**14:
        return _order(features)
    # These words rise as the floats do, and −0.0 lands next to 0.0.
    bits = jax.lax.bitcast_convert_type(unfolded(features), jnp.int32)
    keys = (bits ^ ((bits >> 31) | np.int32(-(2**31)))).astype(jnp.uint32)
    gather = functools.partial(jnp.take_along_axis, axis=-1, mode="promise_in_bounds")
    positions = jnp.arange(n, dtype=jnp.uint32)
    order = None
    for shift in range(0, WORD, digit_bits):
        digits = (keys if order is None else gather(keys, order)) >> shift << position_bits
        packed = jax.lax.sort(digits | positions, is_stable=False)
        moves = (packed & (2**position_bits - 1)).astype(jnp.int32)
        order = moves if order is None else gather(order, moves)
    return cast(jax.Array, order)


def gain_words(signs: Signs, rows: jax.Array, positive: jax.Array, groups: jax.Array) -> jax.Array:
    """Words of −σy: what predicting the second label on a row adds to the signed 0-1 loss."""
    flips = jnp.where(positive, np.uint32(2**WORD - 1), np.uint32(0))
    return signs.words(rows, groups) ^ flips[:, None]


@fenced
def _summarise(octets: jax.Array, barred: jax.Array) -> tuple[jax.Array, ...]:
    """A run's total, and its highest and lowest partial sum at a cut, as int8 [..., 8, bytes].

    `octets` holds the packed signs, [run, ..., 1, bytes]. `barred` is zero where a cut may fall.
    """
    masks = (np.uint8(1) << np.arange(8, dtype=np.uint8))[:, None]
    total, high, low = jnp.int8(0), -barred[-1], barred[-1]
    for row in reversed(range(_RUN)):
        step = jnp.where(octets[row] & masks != 0, np.int8(1), np.int8(-1))
        total += step
        high = step + jnp.maximum(high, -barred[row])
        low = step + jnp.minimum(low, barred[row])
    return total, high, low


def _extremes(
    table: jax.Array, order: jax.Array, cuts: jax.Array, wide: bool
) -> tuple[jax.Array, ...]:
    """Walk stretches of rows, given as [steps, run, stretches]; results are [stretches, draws]."""

    def summarise(order: jax.Array, cuts: jax.Array) -> tuple[jax.Array, ...]:
        words = table.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)
        octets = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*words.shape[:-1], 1, -1)
        barred = jnp.where(cuts, np.int8(0), np.int8(_BARRED))[..., None, None]
        return *_summarise(octets, barred), cuts.any(axis=0)[..., None, None]

    def advance(state: tuple, summary: tuple) -> tuple[tuple, None]:
        (position, highest, lowest), (total, high, low, has_cut) = state, summary
        highest = jnp.where(has_cut, jnp.maximum(highest, position + high), highest)
        lowest = jnp.where(has_cut, jnp.minimum(lowest, position + low), lowest)
        return (position + total, highest, lowest), None

    zeros = jnp.zeros((order.shape[-1], 8, 4 * table.shape[1]), jnp.int32)
    state = zeros, zeros - _NO_CUT, zeros + _NO_CUT
    if wide:  # Every run is summarised in one step, and the short walks fuse into another.
        summaries = summarise(order.swapaxes(0, 1), cuts.swapaxes(0, 1))
        state = jax.lax.scan(advance, state, summaries, unroll=_WIDE_STEPS)[0]
    else:
        state = jax.lax.scan(lambda s, runs: advance(s, summarise(*runs)), state, (order, cuts))[0]
    return tuple(part.swapaxes(1, 2).reshape(len(part), -1) for part in state)


@sharded_jit()
def stump_suprema(
    x: jax.Array, positive: jax.Array, *, draws: int, key: jax.Array, resources: Resources
) -> Complexity:
    """Suprema of the centred 0-1 loss over thresholds on any feature, in either direction."""
    n, features = x.shape
    check_request(n, draws, resources)
    width = even_chunk(features, min(64, resources.memory // (64 * n)))
    # Each feature's rows are cut into stretches that are walked side by side, and then joined.
    if resources._wide:
        most_draws = max(WORD, min(draws, resources.memory // (width * max(n, _RUN) // 2)))
        stretches = math.ceil(n / (_RUN * _WIDE_STEPS))
    else:
        lanes = min(2**14, resources.memory // 128)
        most_draws = max(WORD, min(draws, 1024, resources.memory // n, lanes // width))
        stretches = even_chunk(math.ceil(n / _RUN), lanes // (width * most_draws))
    padding = -n % (stretches * _RUN)

    def in_stretches(part: jax.Array) -> jax.Array:
        # Padding repeats row 0 after the last cut, where only the final position sees it.
        part = jnp.pad(part, ((0, 0), (0, padding)))
        return part.reshape(width * stretches, -1, _RUN).transpose(1, 2, 0)

    def work(groups: jax.Array, shared: tuple) -> jax.Array:
        signs, x, positive = shared

        def visit(best: jax.Array, first: jax.Array, _: jax.Array) -> jax.Array:
            order, cuts = map(in_stretches, sorted_cuts(take(x, first, width, axis=1).T))

            def of_groups(groups: jax.Array) -> jax.Array:
                table = gain_words(signs, jnp.arange(n), positive, groups)
                walks = _extremes(table, order, cuts, resources._wide)
                moved, high, low = (part.reshape(width, stretches, -1) for part in walks)
                start = moved.cumsum(axis=1, dtype=jnp.int32) - moved
                highest = (start + high).max(axis=1, initial=0)
                lowest = (start + low).min(axis=1, initial=0)
                total = start[0, -1] + moved[0, -1] - padding * unpack_signs(table[0], jnp.int32)
                return jnp.maximum(2 * highest - total, total - 2 * lowest).max(axis=0)

            return jnp.maximum(best, map_groups(of_groups, groups, most_draws + -most_draws % WORD))

        return fold_blocks(visit, jnp.zeros(WORD * len(groups), jnp.int32), features, width)

    shared = Signs.of(key, n, draws, resources), jax.lax.stop_gradient(x), positive
    sums = spread(work, shared, draws=draws, resources=resources)
    return conclude(sums.astype(jnp.float32) / (2 * n), valid=all_finite(x))
