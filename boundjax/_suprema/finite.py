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
from boundjax._suprema.driver import Rows, check_request, map_groups, sharded_jit, spread
from boundjax._suprema.products import MAX_INT8_ROWS
from boundjax._suprema.result import accumulated, all_finite, as_real, conclude, everywhere, is_real
from boundjax._suprema.sums import Plan, one_pass_plan, short_block, signed_sums, widest_table
from boundjax._suprema.words import WORD, Signs, unpack_signs

_WORTH_COUNTING = 2**28
_MOST_COUNTED = 512  # With so many draws in a table, one pass over floats is as fast.
# A CPU transposes a strip of so many models several times as fast as a wider one.
_STRIP = 8


@dataclasses.dataclass(frozen=True)
class Matrix:
    """A matrix [models, rows] that is only ever read in blocks.

    `block(models, start, size)` gives `size` rows' values under the models with those numbers,
    which are an array or, for a run of them, a (first, count) pair.
    """

    block: Callable[[jax.Array | tuple[jax.Array, int], jax.Array, int], jax.Array]
    models: int
    dtype: jnp.dtype
    entry_bytes: int = 16  # The scratch that one entry of a block needs.
    is_computed: bool = False

    def in_one_pass(
        self, signs: Signs, groups: jax.Array, rows: int, resources: Resources, most: int
    ) -> Plan | None:
        """A plan for one pass over at `most` so many models at a time, if that is the faster."""
        # Counting bits is quick, and computed values take longer to transpose than stored ones.
        break_even = 128 if self.dtype == bool else 160 if self.is_computed else 40
        # Of a stored matrix, a GPU writes only the transposed copy.
        is_fused = resources._wide and not self.is_computed
        entry_bytes = max(4, self.dtype.itemsize) if is_fused else self.entry_bytes
        return one_pass_plan(
            signs,
            groups,
            (rows, self.models),
            resources,
            break_even=break_even,
            strip=most,
            entry_bytes=entry_bytes,
        )

    def direct(self, rows: int, resources: Resources) -> Plan:
        """A plan for the direct product."""
        memory, side = resources.memory, math.isqrt(resources.memory // 64)
        if is_real(self):
            most = min(short_block(rows, resources), 4 * side)
        elif resources._wide:  # The signs get a quarter of the memory, at a byte each.
            most = min(MAX_INT8_ROWS - WORD, memory // (4 * max(min(side, 4096), WORD)))
        else:
            most = min(8192, 4 * side)
        size = even_chunk(rows, most)
        size = min(rows, size + -size % WORD)
        models = even_chunk(self.models, min(side, memory // (3 * self.entry_bytes * size)))
        sign_bytes = 4 if resources._wide and not is_real(self) else 24
        return Plan(models, size, min(side, memory // (sign_bytes * size)))


def _maximise(
    matrix: Matrix, signs: Signs, groups: jax.Array, rows: Rows, resources: Resources
) -> tuple[jax.Array, ...]:
    """For each draw: the largest signed sum, the model that has it, and a bound on its error."""
    most = widest_table(signs, groups, resources) if resources._wide else _STRIP
    plan = matrix.in_one_pass(signs, groups, rows.count, resources, most)
    plan = plan or matrix.direct(rows.count, resources)

    def of_groups(groups: jax.Array) -> tuple[jax.Array, ...]:
        sums_of, error = signed_sums(plan, signs, groups, rows, row_dimension=1)

        def visit(state: tuple, first: jax.Array, _: jax.Array) -> tuple:
            best, winner, mass = state
            sums, masses = sums_of(functools.partial(matrix.block, (first, plan.width)))
            top = sums.max(axis=0)
            winner = jnp.where(top > best, first + sums.argmax(axis=0).astype(jnp.int32), winner)
            mass = jnp.maximum(mass, jnp.where(jnp.isnan(masses), jnp.inf, masses).max())
            return jnp.maximum(best, top), winner, mass

        count = WORD * len(groups)
        if is_real(matrix):
            least, mass = jnp.full(count, -jnp.inf, matrix.dtype), jnp.zeros(count, matrix.dtype)
        else:
            least, mass = jnp.full(count, -(2**31), jnp.int32), jnp.zeros(count, jnp.float32)
        state = least, jnp.zeros(count, jnp.int32), mass
        best, winner, mass = fold_blocks(visit, state, matrix.models, plan.width)
        return best, winner, mass * error

    return plan.map(of_groups, groups)


def _sign_totals(signs: Signs, groups: jax.Array, rows: Rows, resources: Resources) -> jax.Array:
    ones = Matrix(lambda _, __, size: jnp.ones((1, size), bool), 1, jnp.dtype(bool))
    return _maximise(ones, signs, groups, rows, resources)[0]


def _winners_sums(
    matrix: Matrix,
    winners: jax.Array,
    signs: Signs,
    groups: jax.Array,
    rows: Rows,
    resources: Resources,
) -> jax.Array:
    """Each draw's signed sum at its own maximiser, which has the supremum's gradient (Danskin)."""
    widest = widest_table(signs, groups, resources)
    plan = matrix.in_one_pass(signs, groups, rows.count, resources, widest)
    if plan and matrix.models <= plan.run:  # A pass over all the models is then the shorter.

        def of_runs(own: jax.Array) -> jax.Array:
            sums_of, _ = signed_sums(plan, signs, own, rows, row_dimension=1)
            wanted = winners.reshape(-1, WORD).at[own - groups[0]].get(mode="clip").ravel()

            def visit(total: jax.Array, first: jax.Array, fresh: jax.Array) -> jax.Array:
                models = first + jnp.arange(plan.width)
                has_won = fresh[:, None] & (models[:, None] == wanted)
                # A winner stands in for each model that never wins, whose slopes may not be finite.
                safe = jnp.where(has_won.any(axis=1), models, wanted[0])
                which = safe if matrix.is_computed else (first, plan.width)
                sums, _ = sums_of(functools.partial(matrix.block, which))
                return total + jnp.where(has_won, sums, 0).sum(axis=0)

            zeros = jnp.zeros(len(wanted), matrix.dtype)
            return fold_blocks(visit, zeros, matrix.models, plan.width)

        return plan.map(of_runs, groups)

    memory = resources.memory
    most_draws = max(WORD, min(1024, math.isqrt(memory // 64)))
    size = even_chunk(rows.count, min(4096, memory // (6 * matrix.entry_bytes * most_draws)))

    def of_groups(places: jax.Array) -> jax.Array:
        def term(start: jax.Array, numbers: jax.Array, counted: jax.Array) -> jax.Array:
            values = matrix.block(winners.reshape(-1, WORD)[places].ravel(), start, size)
            own = unpack_signs(signs.words(numbers, groups[places]), values.dtype)
            return jnp.where(counted, values * own.T, 0).sum(axis=1)

        return rows.sum(term, size)

    return map_groups(of_groups, jnp.arange(len(groups)), most_draws)


def _pick(tree: PyTree, models: jax.Array | tuple[jax.Array, int]) -> PyTree:
    if isinstance(models, tuple):
        return take(tree, *models)
    return jax.tree.map(lambda leaf: leaf[models], tree)


def _model_matrix(losses: Partial, models: PyTree, data: PyTree, centre: Scalar) -> Matrix:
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
    return Matrix(block, len(jax.tree.leaves(models)[0]), dtype, entry_bytes, is_computed=True)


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
        signs, losses, models, centre = shared
        where = signs, groups, rows, resources
        frozen = _model_matrix(*jax.lax.stop_gradient((losses, models, data, centre)))
        best, winners, error = _maximise(frozen, *where)
        if frozen.dtype == bool:
            return _two_level_sums(best, _sign_totals(*where), -centre, 1 - centre)
        proxy = _winners_sums(_model_matrix(losses, models, data, centre), winners, *where)
        return with_gradient_of(best, proxy), error

    shared = Signs.of(key, n, draws, resources), losses, models, centre
    sums, error = spread(work, shared, data, in_runs=True, draws=draws, resources=resources)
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


def _stored_matrix(values: jax.Array, convert: Callable[[jax.Array], jax.Array]) -> Matrix:
    def block(which: PyTree, start: jax.Array, size: int) -> jax.Array:
        if isinstance(which, tuple):
            return convert(jax.lax.dynamic_slice(values, (which[0], start), (which[1], size)))
        row = functools.partial(jax.lax.dynamic_slice, values, slice_sizes=(1, size))
        return convert(jax.vmap(lambda model: row((model, start))[0])(which))

    dtype = convert(values[:1, :1]).dtype
    return Matrix(block, len(values), dtype, 4 * dtype.itemsize)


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
        signs, levels = shared
        where = signs, groups, rows, resources
        frozen = jax.lax.stop_gradient(values)

        def multiplied() -> tuple:
            matrix = _stored_matrix(frozen, lambda block: summable(block, n))
            best, winners, error = _maximise(matrix, *where)
            return as_real(best), error, winners

        def counted() -> tuple:
            _, low, high = levels
            matrix = _stored_matrix(frozen, lambda block: as_real(block) == high)
            best, winners, _ = _maximise(matrix, *where)
            return *_two_level_sums(best, _sign_totals(*where), low, high), winners

        best, error, winners = (
            multiplied()
            if levels is None
            else jax.lax.platform_dependent(
                cpu=lambda: jax.lax.cond(levels[0], counted, multiplied), default=multiplied
            )
        )
        if is_real(values):
            proxy = _winners_sums(_stored_matrix(values, as_real), winners, *where)
            best = with_gradient_of(best, proxy)
        return best, error

    # Counting bits is worth its compilation time only on large inputs, and the branch that chooses
    # it would stall a GPU.
    may_count = values.dtype != bool and values.size * draws >= _WORTH_COUNTING
    signs = Signs.of(key, n, draws, resources)
    may_count &= min(draws, signs.table) < _MOST_COUNTED
    shared = signs, _two_levels(jax.lax.stop_gradient(values)) if may_count else None
    sums, error = spread(
        work, shared, values, row_dimension=1, in_runs=True, draws=draws, resources=resources
    )
    return conclude(sums / n, error / n)
