"""Signed sums of many columns for many draws: by the direct product, or in one pass (H1).

In one pass, each row is added into its bucket of a table. The Walsh-Hadamard transform of that
table holds the signed sums for as many draws as it has buckets.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from boundjax._numerics.chunks import even_chunk, fold_blocks, map_chunks, take
from boundjax._numerics.pytrees import PyTree, Scalar
from boundjax._numerics.resources import Resources
from boundjax._suprema import products
from boundjax._suprema.driver import Rows, map_groups
from boundjax._suprema.result import accumulated, is_real
from boundjax._suprema.words import WORD, Signs, power_above, power_below, unpack_signs

# These were measured on a CPU. Transforming a bucket costs as much as adding so many rows to it.
_BUCKET_COST = 4
# A product of fewer multiply-adds than this takes about a millisecond, and compiles sooner.
_WORTH_A_TABLE = 2**26
# A block of so many entries stays in the cache.
_CACHED = 2**18
# The tables get half the memory, with their copies in a backward pass.
_BUCKET_BYTES = 64
_AS_GIVEN: dict[str, PyTree] = {"mode": "drop", "wrap_negative_indices": False}

Block = Callable[[jax.Array, int], jax.Array]
"""`block(start, size)` gives the values of `size` rows, as a matrix."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """The `width`, `rows` and `draws` of one step.

    In one pass, a table has `buckets` buckets, and serves a `run` of draws. Otherwise both are 0.
    """

    width: int
    rows: int
    draws: int
    run: int = 0
    buckets: int = 0

    def map(self, function: Callable[[jax.Array], PyTree], groups: jax.Array) -> PyTree:
        """Apply `function`, whose results have a row a draw, to a step's groups at a time."""
        if not self.run:
            return map_groups(function, groups, self.draws)
        runs = groups[:: self.run // WORD, None] + jnp.arange(self.run // WORD)
        results = map_chunks(lambda runs: function(runs.ravel()), runs, self.draws // self.run)
        return jax.tree.map(lambda result: result[: WORD * len(groups)], results)


def one_pass_plan(
    signs: Signs,
    groups: jax.Array,
    shape: tuple[int, int],
    resources: Resources,
    *,
    break_even: int,
    strip: int | None = None,
    entry_bytes: int = 16,
    cells: int = 1,
    draw_bytes: int = 0,
    is_stored: bool = False,
) -> Plan | None:
    """A plan for one pass over a matrix [rows, columns], or `None` if the direct product is faster.

    Adding a row into its bucket costs as much as `break_even` draws of that product. A block has at
    most `strip` columns, of `entry_bytes` an entry. A matrix that `is_stored` is read in place.
    """
    (rows, columns), draws, memory = shape, WORD * len(groups), resources.memory
    width = columns if strip is None else max(1, min(columns, strip))
    most = memory // (_BUCKET_BYTES * cells * width + 2 * draw_bytes)
    run = min(signs.table, power_above(draws), power_below(most))
    # Spare buckets keep each one's sum short, and so its rounding small.
    buckets = max(run, power_below(min(rows // 1024, math.isqrt(rows), most)))
    is_faster = rows * run >= break_even * (rows + _BUCKET_COST * cells * buckets)
    if run < WORD or not is_faster or rows * draws * max(columns, WORD) < _WORTH_A_TABLE:
        return None
    tables = max(1, min(most // buckets, memory // (64 * rows)))
    size = memory // (2 * entry_bytes * width)
    if is_stored and (draws <= run or rows <= size):
        size = rows
    elif resources._wide:
        size = even_chunk(rows, size)
    else:
        # Two threads cannot share an odd block evenly, and their loops then do not vectorise.
        size = even_chunk(rows, min(size, max(_CACHED // width, 256), rows - rows % 2))
        size += size % 2
    return Plan(width, size, tables * run, run, buckets)


def widest_table(signs: Signs, groups: jax.Array, resources: Resources) -> int:
    """The most columns for which a whole table fits in memory."""
    return resources.memory // (_BUCKET_BYTES * min(signs.table, power_above(WORD * len(groups))))


def short_block(rows: int, resources: Resources) -> int:
    """The most rows in a direct product of floats, whose error grows as size + rows / size."""
    return max(4096 if resources._wide else 1024, math.isqrt(rows))


def signed_sums(
    plan: Plan,
    signs: Signs,
    groups: jax.Array,
    rows: Rows,
    *,
    row_dimension: int = 0,
    cell: jax.Array | None = None,
    cells: int = 1,
) -> tuple[Callable[[Block], tuple[jax.Array, jax.Array]], Scalar]:
    """A function that sums any `Block` under these signs, and a bound on its relative error.

    The function returns the sums [cells × width, draws], which are exact for integers, and each
    column's mass Σ |v|, to which the error is relative. A row adds only to its own `cell`.
    """
    if plan.run:
        return _in_one_pass(plan, signs, groups, rows, row_dimension, cell, cells)

    def sums(block: Block) -> tuple[jax.Array, jax.Array]:
        def term(start: jax.Array, numbers: jax.Array, counted: jax.Array) -> tuple:
            values, words = block(start, plan.rows), signs.words(numbers, groups)
            values = values if row_dimension else values.T
            if cell is None:
                values = jnp.where(counted, values, jnp.zeros((), values.dtype))
                return products.product(values, words), _masses(values, 1)
            terms = values.T[:, :, None] * unpack_signs(words, values.dtype)[:, None]
            own = jnp.where(counted, take(cell, start, plan.rows), -1)
            totals = jax.ops.segment_sum(terms, own, cells)
            return totals.reshape(-1, totals.shape[-1]), _masses(values, 1)

        return rows.sum(term, plan.rows)

    return sums, accumulated(plan.rows + 2 + rows.additions(plan.rows))


def _in_one_pass(
    plan: Plan,
    signs: Signs,
    groups: jax.Array,
    rows: Rows,
    row_dimension: int,
    cell: jax.Array | None,
    cells: int,
) -> tuple[Callable[[Block], tuple[jax.Array, jax.Array]], Scalar]:
    # A bucket has two slots, for the rows whose first sign is minus and plus.
    firsts, even = WORD * groups[:: plan.run // WORD], rows.count + rows.count % 2
    slots, tables = (
        signs.slots(rows.numbers(0, even), firsts, plan.buckets)[:, : rows.count],
        len(firsts),
    )
    count = 2 * tables * plan.buckets
    fullest = jnp.zeros(count, jnp.int32).at[slots].add(1, **_AS_GIVEN).max()
    kept = rows.numbers(0, rows.count) < rows.end
    if cell is not None:
        slots, kept = slots * cells + cell, kept & (cell < cells)

    def sums(block: Block) -> tuple[jax.Array, jax.Array]:
        block = jax.jit(block, static_argnums=1)  # Traced once, for both its shape and its value.

        def add_block(state: tuple, start: jax.Array, fresh: jax.Array) -> tuple:
            values = block(start, plan.rows)
            updates = values.T if row_dimension else values
            if not is_real(values):  # A GPU would otherwise widen the bytes before it moves them.
                moved = jax.lax.optimization_barrier(updates.ravel())
                updates = moved.reshape(updates.shape).astype(jnp.int32)

            def add(table: jax.Array, slots: jax.Array) -> tuple[jax.Array, None]:
                return table.at[slots].add(updates, **_AS_GIVEN), None

            own = take(slots, start, plan.rows, axis=1)
            own = jnp.where(fresh & take(kept, start, plan.rows), own, count * cells)
            table = jax.lax.scan(add, state[0], own, unroll=tables == 1)[0]
            return table, state[1] + _masses(values, row_dimension)

        like = block.eval_shape(jnp.int32(0), plan.rows)
        width, dtype = like.shape[1 - row_dimension], like.dtype if is_real(like) else jnp.int32
        empty = (
            jnp.zeros((count * cells, width), dtype),
            jnp.zeros(width, jnp.result_type(dtype, jnp.float32)),
        )
        table, masses = fold_blocks(add_block, empty, rows.count, plan.rows)
        table = table.reshape(tables, 2, plan.buckets, cells * width)
        table, masses = rows.joined((table[:, 1] - table[:, 0], masses))
        return walsh_hadamard(table)[:, : plan.run].reshape(-1, cells * width).T, masses

    # The masses are sums too, and over so many rows they may fall short.
    slack = 1 + accumulated(plan.rows + rows.additions(plan.rows))
    roundings = rows.joined(fullest) + rows.additions(rows.count) + plan.buckets.bit_length() + 2
    return sums, slack * accumulated(roundings)


def _masses(values: jax.Array, row_dimension: int) -> jax.Array:
    if not is_real(values):
        return jnp.zeros(values.shape[1 - row_dimension], jnp.float32)
    return jnp.abs(jax.lax.stop_gradient(values)).sum(axis=row_dimension)


def walsh_hadamard(tables: jax.Array) -> jax.Array:
    """Σ_h (−1)^⟨b, h⟩ tables[:, h] for each b, in log₂ additions and with no multiplication."""
    count, buckets, width = tables.shape

    def butterflies(bits: int, tables: jax.Array) -> jax.Array:
        """Transform the leading `bits` of the bucket's number, and move them to its end."""
        parts = list(jnp.unstack(tables.reshape(count, 2**bits, -1, width), axis=1))
        for _ in range(bits):
            pairs = zip(parts[: len(parts) // 2], parts[len(parts) // 2 :], strict=True)
            parts = [part for a, b in pairs for part in (a + b, a - b)]
        return jnp.stack(parts, axis=2).reshape(tables.shape)

    def in_steps(bits: int, unroll: bool, tables: jax.Array) -> jax.Array:
        steps, left = divmod(buckets.bit_length() - 1, bits)
        tables = butterflies(left, tables) if left else tables
        return jax.lax.fori_loop(0, steps, lambda _, t: butterflies(bits, t), tables, unroll=unroll)

    # A CPU compiles one short step the soonest, and a GPU writes the least in a few long ones.
    on_cpu, elsewhere = functools.partial(in_steps, 2, False), functools.partial(in_steps, 3, True)
    return jax.lax.platform_dependent(tables, cpu=on_cpu, default=elsewhere)
