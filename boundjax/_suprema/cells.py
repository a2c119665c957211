"""Suprema over the labellings of a fixed partition, and over the prunings of a fixed tree."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk, fold_blocks, take
from boundjax._numerics.resources import Resources
from boundjax._numerics.rounding import upper_sum
from boundjax._suprema.driver import Rows, check_request, map_groups, sharded_jit, spread
from boundjax._suprema.result import accumulated, all_finite, as_real, conclude
from boundjax._suprema.sums import Plan, one_pass_plan, short_block, signed_sums
from boundjax._suprema.words import WORD, Signs, unpack_signs

_BYTES_SIDE_BY_SIDE = 64


def _from_cell_sums(
    finish: Callable[[jax.Array], jax.Array],
    cell: jax.Array,
    values: jax.Array,
    cells: int,
    *,
    finish_additions: int,
    finish_bytes: int = 0,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> tuple[jax.Array, jax.Array]:
    """Apply `finish` to the signed sums [cells, V, draws] over n; it returns a row a draw.

    Also returns a bound on the relative error of the sums, `finish_additions` included.
    """
    n, width = values.shape
    check_request(n, draws, resources)

    def work(groups: jax.Array, signs: Signs, data: tuple, rows: Rows) -> tuple:
        cell, values = data
        most_rows = max(short_block(n, resources), cells)
        size = even_chunk(rows.count, min(most_rows, resources.memory // (64 * WORD * width)))
        draw_bytes = 32 * width * (size + cells) + finish_bytes
        most_draws = min(4096 if resources._wide else 256, resources.memory // draw_bytes)
        plan = one_pass_plan(
            signs,
            groups,
            values.shape,
            resources,
            break_even=8,
            cells=cells,
            draw_bytes=finish_bytes,
        )
        plan = plan or Plan(width, size, most_draws)

        def of_groups(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
            sums_of, error = signed_sums(plan, signs, groups, rows, cell=cell, cells=cells)
            sums, _ = sums_of(lambda start, size: take(values, start, size))
            results = finish(sums.reshape(cells, width, -1))
            error += (1 + error) * accumulated(finish_additions)
            return results, jnp.full(len(results), error)

        return plan.map(of_groups, groups)

    signs, data = Signs.of(key, n, draws, resources), (_cell_numbers(cell, cells), as_real(values))
    sums, error = spread(work, signs, data, in_runs=True, draws=draws, resources=resources)
    return sums / n, error


def _cell_numbers(cell: jax.Array, cells: int) -> jax.Array:
    """Each row's cell as int32. A row that is in no cell gets the number `cells`."""
    cell = cell.astype(jnp.int32) if cell.dtype.itemsize < 4 else cell
    return jnp.where((cell >= 0) & (cell < cells), cell, cells).astype(jnp.int32)


def _largest_size(values: jax.Array) -> jax.Array:
    return jnp.abs(as_real(values)).max(axis=1).mean()


@sharded_jit("cells")
def partition_suprema(
    cell: jax.Array,
    values: jax.Array,
    cells: int,
    *,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> Complexity:
    """Σ_cells max_v Σ σ_i values[i, v] / n. A row outside 0..cells − 1 adds nothing."""
    suprema, error = _from_cell_sums(
        lambda sums: sums.max(axis=1).sum(axis=0),
        cell,
        values,
        cells,
        finish_additions=min(cells, len(cell)),
        draws=draws,
        key=key,
        resources=resources,
    )
    return conclude(suprema, error * _largest_size(values), valid=all_finite(values))


@sharded_jit("depth", "max_leaves")
def pruning_suprema(
    leaf: jax.Array,
    values: jax.Array,
    depth: int,
    max_leaves: int,
    *,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> Complexity:
    """Suprema [max_leaves, draws] over prunings of a complete binary tree, with any v a leaf.

    Row j is for at most j + 1 leaves. The parent of node j is node j // 2 of the level above.
    """

    def finish(sums: jax.Array) -> jax.Array:
        best = sums.max(axis=1)[None]  # [leaves allowed − 1, nodes, draws]
        for _ in range(depth):
            sums = sums[::2] + sums[1::2]
            budgets = min(2 * len(best), max_leaves)
            best = _join(best[:, ::2], best[:, 1::2], sums.max(axis=1), budgets)
        return best[:, 0].T

    suprema, error = _from_cell_sums(
        finish,
        leaf,
        values,
        2**depth,
        finish_additions=depth,
        finish_bytes=32 * 2**depth * (depth + min(max_leaves, 2**depth)),
        draws=draws,
        key=key,
        resources=resources,
    )
    suprema = suprema.T[jnp.minimum(jnp.arange(max_leaves), 2**depth - 1)]
    return conclude(suprema, error * _largest_size(values), valid=all_finite(values))


def _join(left: jax.Array, right: jax.Array, unsplit: jax.Array, budgets: int) -> jax.Array:
    """A node's best sum for each budget of leaves: as one leaf, or shared between its children."""

    def share(best: jax.Array, on_left: tuple) -> tuple[jax.Array, None]:
        used, left = on_left
        remaining = jnp.arange(budgets) - used - 1
        split = left + right[jnp.clip(remaining, 0, len(right) - 1)]
        return jnp.where((remaining >= 0)[:, None, None] & (split > best), split, best), None

    best = jnp.broadcast_to(unsplit, (budgets, *unsplit.shape))
    return jax.lax.scan(share, best, (jnp.arange(len(left)), left))[0]


@sharded_jit("cells", "power")
def regression_partition_suprema(
    cell: jax.Array,
    target: jax.Array,
    cells: int,
    *,
    power: int,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> Complexity:
    """Σ_cells max over c in [0, 1] of Σ σ_i (|c − target_i|^power − 1/2) / n."""
    if power not in (1, 2):
        raise ValueError(f"power must be 1 or 2, but is {power!r}.")
    solve = _absolute_suprema if power == 1 else _squared_suprema
    suprema, error = solve(cell, as_real(target), cells, draws, key, resources)
    return conclude(suprema, error, valid=((target >= 0) & (target <= 1)).all())


def _squared_suprema(
    cell: jax.Array, target: jax.Array, cells: int, draws: int, key: jax.Array, resources: Resources
) -> tuple[jax.Array, jax.Array]:
    """With c and the target measured from 1/2, a cell's sum is a c² − 2 b c + constant."""

    def finish(sums: jax.Array) -> jax.Array:
        a, b, constant = sums[:, 0], sums[:, 1], sums[:, 2]
        vertex = jnp.clip(b / jnp.where(a < 0, a, -1), -0.5, 0.5)
        c = jax.lax.stop_gradient(jnp.where(a < 0, vertex, jnp.where(b > 0, -0.5, 0.5)))
        return ((a * c - 2 * b) * c + constant).sum(axis=0)

    offset = target - 0.5
    suprema, error = _from_cell_sums(
        finish,
        cell,
        jnp.stack([jnp.ones_like(offset), offset, offset**2 - 0.5], axis=1),
        cells,
        finish_additions=min(cells, len(cell)) + 12,
        draws=draws,
        key=key,
        resources=resources,
    )
    return suprema, 1.25 * error  # A row's three terms are at most 1/4, 1/2 and 1/2 in size.


def _absolute_suprema(
    cell: jax.Array, target: jax.Array, cells: int, draws: int, key: jax.Array, resources: Resources
) -> tuple[jax.Array, jax.Array]:
    """A cell's sum is piecewise linear in c, so its maximum is at a target, at 0 or at 1.

    Since |c − t| = t − c + 2 max(c − t, 0), the slope is −Σσ at 0, and each target adds 2σ.
    """
    n = len(cell)
    check_request(n, draws, resources)
    size = even_chunk(n, min(max(1024, math.isqrt(n)), resources.memory // (128 * WORD)))
    cell = _cell_numbers(cell, cells)
    order = jnp.lexsort((jax.lax.stop_gradient(target), cell))
    cell, target = cell[order], target[order]
    is_last = jnp.append(cell[1:] != cell[:-1], True)
    is_first = jnp.roll(is_last, 1)
    gap = target - jnp.where(is_first, 0, jnp.roll(target, 1))
    by_rank = order, cell, target, gap, is_last
    if resources._wide and _BYTES_SIDE_BY_SIDE * WORD * n <= resources.memory:
        return _absolute_side_by_side(by_rank, cells, draws, key, resources)

    def work(groups: jax.Array, shared: tuple) -> tuple[jax.Array, jax.Array]:
        every_sign, by_rank = shared

        def of_groups(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
            def read(start: jax.Array, fresh: jax.Array) -> tuple:
                order, cell, target, gap, is_last = take(by_rank, start, size)
                counted = fresh & (cell < cells)
                signs = (
                    unpack_signs(every_sign.words(order, groups), target.dtype) * counted[:, None]
                )
                return signs, cell, target, gap * counted, is_last & counted

            def term(start: jax.Array, _: jax.Array, fresh: jax.Array) -> tuple:
                signs, cell, target = read(start, fresh)[:3]
                totals = jax.ops.segment_sum(signs.astype(jnp.int32), cell, cells)
                return totals, jnp.dot(target - 0.5, signs, precision="highest")

            totals, at_zero = Rows(n, 0, n).sum(term, size)

            def advance(state: tuple, row: tuple) -> tuple[tuple, None]:
                passed, height, peak, gained, drift = state
                sign, cell, target, gap, is_last = row
                total = totals[jnp.minimum(cell, cells - 1)]
                rise = (2 * passed - total) * gap
                height += rise
                peak = jnp.where(height > peak, height, peak)
                at_one = height + total * (1 - target)
                gained += jnp.where(is_last, jnp.where(at_one > peak, at_one, peak), 0)
                # A running bound: an operation errs by at most a roundoff of its result.
                drift += jnp.abs(height) + 3 * jnp.abs(rise)
                drift += jnp.where(is_last, 4 * jnp.abs(total) + jnp.abs(height) + gained, 0)
                passed += sign.astype(jnp.int32)
                reset = (jnp.where(is_last, 0, part) for part in (passed, height, peak))
                return (*reset, gained, jax.lax.stop_gradient(drift)), None

            def walk(state: tuple, start: jax.Array, fresh: jax.Array) -> tuple:
                return jax.lax.scan(advance, state, read(start, fresh))[0]

            zeros = jnp.zeros_like(at_zero)
            state = (zeros.astype(jnp.int32), zeros, zeros, zeros, zeros)
            *_, gained, drift = fold_blocks(walk, state, n, size)
            return at_zero + gained, drift

        draw_bytes = 64 * (size + n // size) + 16 * cells
        return map_groups(of_groups, groups, min(1024, resources.memory // draw_bytes))

    shared = Signs.of(key, n, draws, resources), by_rank
    sums, drift = spread(work, shared, draws=draws, resources=resources)
    error = accumulated(1) * (1 + accumulated(2 * n)) * drift / n
    return sums / n, error + accumulated(size + n // size + 4) / 2


def _absolute_side_by_side(
    by_rank: tuple[jax.Array, ...], cells: int, draws: int, key: jax.Array, resources: Resources
) -> tuple[jax.Array, jax.Array]:
    """The same walk as running sums over all the rows at once, which takes a GPU few steps."""
    n = len(by_rank[0])

    def work(groups: jax.Array, shared: tuple) -> tuple[jax.Array, jax.Array]:
        every_sign, (order, cell, target, gap, is_last) = shared
        counted, is_first = (cell < cells)[:, None], jnp.roll(is_last, 1)[:, None]

        def running_sums(terms: jax.Array) -> jax.Array:
            """They start again at each cell's first row."""

            def add(earlier: tuple, later: tuple) -> tuple:
                return earlier[0] | later[0], later[1] + jnp.where(later[0], 0, earlier[1])

            return jax.lax.associative_scan(add, (is_first, terms))[1]

        def of_groups(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
            signs = unpack_signs(every_sign.words(order, groups), jnp.int32) * counted
            total = jax.ops.segment_sum(signs, cell, cells + 1, indices_are_sorted=True)[cell]
            rises = (2 * (running_sums(signs) - signs) - total) * gap[:, None]
            last_rises = jnp.where(is_last[:, None], total * (1 - target[:, None]), 0)
            heights = running_sums(rises)
            tops = jnp.maximum(heights, heights + last_rises)
            peaks = jax.ops.segment_max(tops, cell, cells + 1, indices_are_sorted=True)
            terms = jnp.concatenate([jnp.maximum(peaks, 0), signs * (target[:, None] - 0.5)])
            mass = jax.lax.stop_gradient(jnp.abs(rises) + jnp.abs(last_rises)).sum(axis=0)
            return upper_sum(terms.T), mass

        return map_groups(of_groups, groups, resources.memory // (_BYTES_SIDE_BY_SIDE * n))

    shared = Signs.of(key, n, draws, resources), by_rank
    sums, mass = spread(work, shared, draws=draws, resources=resources)
    # A scan adds in a tree, so no term meets more than twice its depth in additions.
    return sums / n, accumulated(2 * n.bit_length() + 8) * (1 + accumulated(n)) * (mass / n + 1)
