"""Suprema of NumPy arrays, such as memory maps, that visit the device a tile at a time."""

import dataclasses
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import even_chunk, take
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.resources import Resources
from boundjax._suprema.driver import Rows, sharded_jit, spread
from boundjax._suprema.finite import Matrix, summable
from boundjax._suprema.linear import dual_norm, scaled_norms
from boundjax._suprema.result import accumulated, as_real, conclude
from boundjax._suprema.sums import signed_sums
from boundjax._suprema.words import WORD, Signs, power_below


@sharded_jit("n", "row_dimension")
def _tile_sums(
    tile: jax.Array,
    first_row: int,
    first_group: int,
    signs: Signs,
    *,
    n: int,
    row_dimension: int,
    draws: int,
    resources: Resources,
) -> tuple[jax.Array, jax.Array]:
    """A tile's signed sums [draws, width], and a bound on the error of each column."""

    def work(groups: jax.Array, shared: tuple, tile: jax.Array, rows: Rows) -> tuple:
        signs, first_row, first_group = shared
        rows = dataclasses.replace(rows, first=first_row + rows.first, end=first_row + rows.end)

        def block(start: jax.Array, size: int) -> jax.Array:
            return summable(take(tile, start, size, row_dimension), n)

        width, dtype = tile.shape[1 - row_dimension], summable(tile[:1, :1], n).dtype
        matrix = Matrix(lambda _, start, size: block(start, size), width, dtype)
        plan = matrix.in_one_pass(signs, groups, rows.count, resources, width)
        plan = plan or matrix.direct(rows.count, resources)

        def of_groups(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
            sums_of, error = signed_sums(plan, signs, groups, rows, row_dimension=row_dimension)
            sums, masses = sums_of(block)
            # All the tiles are added up afterwards, and that rounds too.
            error += (1 + error) * accumulated(math.ceil(n / rows.count))
            return sums.T, jnp.broadcast_to(masses * error, sums.T.shape)

        return plan.map(of_groups, first_group + groups)

    shared = signs, first_row, first_group
    sums, errors = spread(
        work,
        shared,
        tile,
        row_dimension=row_dimension,
        in_runs=True,
        draws=draws,
        resources=resources,
    )
    return sums, errors[0]


def safe_dtype(array: np.ndarray) -> np.dtype:
    """The type to hand to JAX, which would silently wrap 64-bit integers into 32."""
    return np.dtype(float) if array.itemsize == 8 else array.dtype


def _column_sums(
    array: np.ndarray, row_dimension: int, draws: int, key: jax.Array, resources: Resources
) -> Iterator[Iterator[tuple[jax.Array, jax.Array]]]:
    """For each chunk of draws, for each chunk of columns: `_tile_sums` over all the rows."""
    n, columns = array.shape[row_dimension], array.shape[1 - row_dimension]
    half = dataclasses.replace(resources, memory=max(resources.memory // 2, 1))
    width = even_chunk(columns, math.isqrt(resources.memory // 256))
    size = even_chunk(n, resources.memory // (8 * max(array.itemsize, 4) * width))
    chunk = min(draws, WORD * power_below(resources.memory // (64 * WORD * width)))
    signs = Signs.of(key, n, draws, resources)

    def over_rows(first_column: int, first_draw: int) -> tuple[jax.Array, jax.Array]:
        total = None
        for first_row in range(0, n, size):
            where = [slice(first_row, first_row + size), slice(first_column, first_column + width)]
            part = array[tuple(where[:: 1 - 2 * row_dimension])]
            # Zeros add nothing, and keep every tile in the one shape that was compiled.
            tile = np.zeros((size, width)[:: 1 - 2 * row_dimension], safe_dtype(array))
            tile[: part.shape[0], : part.shape[1]] = part
            jax.block_until_ready(total)  # Reading runs one tile ahead of the device, no more.
            sums = _tile_sums(
                tile,  # type: ignore[arg-type]
                first_row,
                first_draw // WORD,
                signs,
                n=n,
                row_dimension=row_dimension,
                draws=chunk,
                resources=half,
            )
            total = sums if total is None else (total[0] + sums[0], total[1] + sums[1])
        assert total is not None
        kept = columns - first_column
        return as_real(total[0][: draws - first_draw, :kept]), total[1][:kept]

    for first_draw in range(0, draws, chunk):
        yield (over_rows(first, first_draw) for first in range(0, columns, width))


def streamed_matrix_suprema(
    values: np.ndarray, *, draws: int, key: jax.Array, resources: Resources
) -> Complexity:
    """As `matrix_suprema`."""
    best, error = [], jnp.float32(0)
    for chunks in _column_sums(values, 1, draws, key, resources):
        top = jnp.float32(-jnp.inf)
        for sums, errors in chunks:
            top, error = jnp.maximum(top, sums.max(axis=1)), jnp.maximum(error, errors.max())
        best.append(top)
    n = values.shape[1]
    return _conclude(jnp.concatenate(best), error, n=n)


@compiled("n")
def _conclude(sums: jax.Array, error: jax.Array, *, n: int) -> Complexity:
    # Compiled, so that it divides to the last bit as `matrix_suprema` does.
    return conclude(sums / n, error / n)


def streamed_linear_suprema(
    x: np.ndarray, radius: Scalar, norm: float, *, draws: int, key: jax.Array, resources: Resources
) -> Complexity:
    """As `linear_suprema`. The norm of a vector is the norm of its parts' norms."""
    norms = []
    for chunks in _column_sums(x, 0, draws, key, resources):
        parts = [(dual_norm(sums.T, norm), dual_norm(errors, norm)) for sums, errors in chunks]
        of_sums, error = (dual_norm(jnp.stack(part), norm) for part in zip(*parts, strict=True))
        norms.append(of_sums)
    joined = jnp.concatenate(norms)
    error += accumulated(len(parts) + 4) * joined
    return scaled_norms(joined, error, radius, *x.shape)
