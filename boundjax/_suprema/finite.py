"""Suprema over a finite class: the largest entry of values × signs, a block at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk, fold_blocks, take
from boundjax._numerics.pytrees import PyTree, Scalar
from boundjax._numerics.resources import Resources, largest_array
from boundjax._numerics.rounding import with_gradient_of
from boundjax._suprema import products
from boundjax._suprema.driver import Rows, check_request, map_groups, sharded_jit, spread
from boundjax._suprema.products import MAX_INT8_ROWS, RealSums
from boundjax._suprema.result import accumulated, all_finite, as_real, conclude, everywhere, is_real
from boundjax._suprema.words import WORD, seed_of, sign_words, unpack_signs

_WORTH_COUNTING = 2**28


@dataclasses.dataclass(frozen=True)
class Table:
    """A matrix [models, rows] that is only ever read in blocks.

    `block(models, start, size)` gives `size` rows' values under the models with those numbers,
    which are an array or, for a run of them, a (first, count) pair.
    """

    block: Callable[[jax.Array | tuple[jax.Array, int], jax.Array, int], jax.Array]
    models: int
    dtype: jnp.dtype
    entry_bytes: int = 16  # The scratch that one entry of a block needs.
    fused_bytes: int = 16  # The same on a GPU, which makes digits straight from a stored matrix.

    def plan(self, rows: int, resources: Resources) -> tuple[int, int, int]:
        """How many models, rows and draws a block has."""
        memory, exact = resources.memory, not jnp.issubdtype(self.dtype, jnp.floating)
        side, real = math.isqrt(memory // 64), RealSums.of(self.dtype, resources)
        if real.in_digits:
            # The signs get a quarter of the memory, at a byte each, and the values a half.
            draws = min(side, 4096)
            size = even_chunk(rows, min(MAX_INT8_ROWS - WORD, memory // (4 * max(draws, WORD))))
            rows = min(rows, size + -size % WORD)
            models = even_chunk(self.models, min(side, memory // (2 * self.fused_bytes * rows)))
            return models, rows, draws
        size = even_chunk(rows, min(8192 if exact else real.most_rows(rows), 4 * side))
        rows = min(rows, size + -size % WORD)
        models = even_chunk(self.models, min(side, memory // (3 * self.entry_bytes * rows)))
        return models, rows, min(side, memory // (24 * rows))


def block_sums(
    values: jax.Array, words: jax.Array, counted: jax.Array, real: RealSums
) -> tuple[jax.Array, ...]:
    """The signed sums of a block's `counted` rows, and each model's mass if the values are real."""
    values = jnp.where(counted, values, jnp.zeros((), values.dtype))
    if is_real(values):
        return real.product(values, words), real.masses(values)
    product = products.boolean_product if values.dtype == bool else products.integer_product
    return product(values, words), jnp.zeros(len(values), jnp.float32)


def _maximise(
    table: Table, seed: jax.Array, groups: jax.Array, rows: Rows, resources: Resources
) -> tuple[jax.Array, ...]:
    """For each draw: the largest signed sum, the model that has it, and a bound on its error."""
    width, size, most_draws = table.plan(rows.count, resources)
    real = RealSums.of(table.dtype, resources)

    def of_groups(groups: jax.Array) -> tuple[jax.Array, ...]:
        def visit(state: tuple, first: jax.Array, _: jax.Array) -> tuple:
            def term(start: jax.Array, numbers: jax.Array, counted: jax.Array) -> tuple:
                values = table.block((first, width), start, size)
                return block_sums(values, sign_words(seed, numbers, groups), counted, real)

            best, winner, mass = state
            sums, masses = rows.sum(term, size)
            top = sums.max(axis=0)
            winner = jnp.where(top > best, first + sums.argmax(axis=0).astype(jnp.int32), winner)
            mass = jnp.maximum(mass, jnp.where(jnp.isnan(masses), jnp.inf, masses).max())
            return jnp.maximum(best, top), winner, mass

        count = WORD * len(groups)
        if jnp.issubdtype(table.dtype, jnp.floating):
            least, mass = jnp.full(count, -jnp.inf, table.dtype), jnp.zeros(count, table.dtype)
        else:
            least, mass = jnp.full(count, -(2**31), jnp.int32), jnp.zeros(count, jnp.float32)
        state = least, jnp.zeros(count, jnp.int32), mass
        best, winner, mass = fold_blocks(visit, state, table.models, width)
        return best, winner, mass * real.error(size, rows.additions(size))

    return map_groups(of_groups, groups, most_draws)


def _sign_totals(seed: jax.Array, groups: jax.Array, rows: Rows, resources: Resources) -> jax.Array:
    ones = Table(lambda _, __, size: jnp.ones((1, size), bool), 1, jnp.dtype(bool))
    return _maximise(ones, seed, groups, rows, resources)[0]


def _winners_sums(
    table: Table,
    winners: jax.Array,
    seed: jax.Array,
    groups: jax.Array,
    rows: Rows,
    resources: Resources,
) -> jax.Array:
    """Each draw's signed sum at its own maximiser, which has the supremum's gradient (Danskin)."""
    memory = resources.memory
    most_draws = max(WORD, min(1024, math.isqrt(memory // 64)))
    size = even_chunk(rows.count, min(4096, memory // (6 * table.entry_bytes * most_draws)))
    winners = winners.reshape(-1, WORD)

    def of_groups(places: jax.Array) -> jax.Array:
        def term(start: jax.Array, numbers: jax.Array, counted: jax.Array) -> jax.Array:
            values = table.block(winners[places].ravel(), start, size)
            signs = unpack_signs(sign_words(seed, numbers, groups[places]), values.dtype)
            return jnp.where(counted, values * signs.T, 0).sum(axis=1)

        return rows.sum(term, size)

    return map_groups(of_groups, jnp.arange(len(groups)), most_draws)


def _pick(tree: PyTree, models: jax.Array | tuple[jax.Array, int]) -> PyTree:
    if isinstance(models, tuple):
        return take(tree, *models)
    return jax.tree.map(lambda leaf: leaf[models], tree)


def _model_table(losses: Partial, models: PyTree, data: PyTree, centre: Scalar) -> Table:
    def block(which: PyTree, start: jax.Array, size: int) -> jax.Array:
        values = jax.vmap(losses, (0, None))(_pick(models, which), take(data, start, size))
        return values if values.dtype == bool else (as_real(values) - centre).astype(dtype)

    # A network's hidden layers can take far more room than its losses.
    probe = min(jax.tree.leaves(data)[0].shape[0], 256)
    one_model = jax.tree.map(lambda leaf: leaf[0], models)
    rows = take(data, jnp.int32(0), probe)
    traced = jax.make_jaxpr(lambda: losses(one_model, rows))()
    dtype = traced.out_avals[0].dtype
    if dtype not in (jnp.dtype(bool), jnp.dtype("float64")):
        dtype = jnp.dtype("float32")
    entry_bytes = 16 + 2 * math.ceil(largest_array(traced.jaxpr) / probe)
    return Table(block, len(jax.tree.leaves(models)[0]), dtype, entry_bytes, entry_bytes)


@sharded_jit()
def model_suprema(
    losses: Partial,
    models: PyTree,
    data: PyTree,
    *,
    centre: Scalar,
    half_range: Scalar,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> Complexity:
    """max_k Σ σ_i (losses(models[k], data)[i] − centre) / n, never holding all the losses.

    Boolean losses are counted exactly. Real ones lie within `half_range` of `centre`.
    """
    n = jax.tree.leaves(data)[0].shape[0]
    check_request(n, draws, resources)

    def work(groups: jax.Array, shared: tuple, data: PyTree, rows: Rows) -> tuple:
        seed, losses, models, centre = shared
        where = seed, groups, rows, resources
        frozen = _model_table(*jax.lax.stop_gradient((losses, models, data, centre)))
        best, winners, error = _maximise(frozen, *where)
        if frozen.dtype == bool:
            return _two_level_sums(best, _sign_totals(*where), -centre, 1 - centre)
        proxy = _winners_sums(_model_table(losses, models, data, centre), winners, *where)
        return with_gradient_of(best, proxy), error

    shared = seed_of(key), losses, models, centre
    sums, error = spread(work, shared, data, draws=draws, resources=resources)
    # An infinite parameter, such as a threshold, is a model like any other.
    known = jax.tree.map(lambda leaf: jnp.sign(leaf) if is_real(leaf) else None, (losses, models))
    return conclude(sums / n, error / n, valid=all_finite((data, known, half_range)))


def _two_level_sums(at_high: jax.Array, total: jax.Array, low: Scalar, high: Scalar) -> tuple:
    """Σ σ v and its error, for v in {low, high}, from Σ σ over the high rows and over all."""
    terms = high * as_real(at_high), low * as_real(total - at_high)
    return terms[0] + terms[1], accumulated(4) * (jnp.abs(terms[0]) + jnp.abs(terms[1]))


def summable(values: jax.Array, n: int) -> jax.Array:
    """The values in the type in which `n` of them are summed."""
    exact = values.dtype == bool or (values.dtype == jnp.int8 and n <= MAX_INT8_ROWS)
    return values if exact else as_real(values)


def _matrix_table(values: jax.Array, convert: Callable[[jax.Array], jax.Array]) -> Table:
    def block(which: PyTree, start: jax.Array, size: int) -> jax.Array:
        if isinstance(which, tuple):
            return convert(jax.lax.dynamic_slice(values, (which[0], start), (which[1], size)))
        row = functools.partial(jax.lax.dynamic_slice, values, slice_sizes=(1, size))
        return convert(jax.vmap(lambda model: row((model, start))[0])(which))

    dtype = convert(values[:1, :1]).dtype
    return Table(block, len(values), dtype, 4 * dtype.itemsize, dtype.itemsize)


def _two_levels(values: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Whether the values take just two levels, such as 0 and 1 or ±1/2, and which.

    A corner suggests the levels, so a matrix of real losses is turned down almost for free.
    """
    corner = as_real(values[:16, :256])
    low, high = corner.min(), corner.max()
    low = jnp.where((low == high) & (high > 0), high - 1, low)
    high = jnp.where(low == high, low + 1, high)

    def fits(values: jax.Array) -> jax.Array:
        return everywhere((as_real(values) == low) | (as_real(values) == high))

    return jax.lax.cond(fits(corner), lambda: fits(values), lambda: jnp.bool_(False)), low, high


@sharded_jit()
def matrix_suprema(
    values: jax.Array, *, draws: int, key: jax.Array, resources: Resources
) -> Complexity:
    """max_k Σ σ_i values[k, i] / n."""
    n = values.shape[1]
    check_request(n, draws, resources)

    def work(groups: jax.Array, shared: tuple, values: jax.Array, rows: Rows) -> tuple:
        seed, levels = shared
        where = seed, groups, rows, resources
        frozen = jax.lax.stop_gradient(values)

        def multiplied() -> tuple:
            table = _matrix_table(frozen, lambda block: summable(block, n))
            best, winners, error = _maximise(table, *where)
            return as_real(best), error, winners

        def counted() -> tuple:
            _, low, high = levels
            table = _matrix_table(frozen, lambda block: as_real(block) == high)
            best, winners, _ = _maximise(table, *where)
            return *_two_level_sums(best, _sign_totals(*where), low, high), winners

        best, error, winners = (
            multiplied()
            if levels is None
            else jax.lax.platform_dependent(
                cpu=lambda: jax.lax.cond(levels[0], counted, multiplied), default=multiplied
            )
        )
        if is_real(values):
            proxy = _winners_sums(_matrix_table(values, as_real), winners, *where)
            best = with_gradient_of(best, proxy)
        return best, error

    # Counting bits is worth its compilation time only on large inputs, and the branch that chooses
    # it would stall a GPU.
    may_count = values.dtype != bool and values.size * draws >= _WORTH_COUNTING
    shared = seed_of(key), _two_levels(jax.lax.stop_gradient(values)) if may_count else None
    sums, error = spread(work, shared, values, row_dimension=1, draws=draws, resources=resources)
    return conclude(sums / n, error / n)
