"""The Monte Carlo driver: limits, devices, and loops over bounded chunks of draws and rows.

Every loop body is rematerialised, so a backward pass needs about the memory of a forward one.
"""

import dataclasses
import functools
import inspect
import math
import numbers
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from boundjax._numerics.chunks import fold_blocks, map_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Function, PyTree
from boundjax._numerics.resources import Resources
from boundjax._suprema.words import WORD, group_count, power_above

MAX_ROWS = 2**29  # Three times a signed count must fit in int32.
MAX_DRAWS = 2**24
ROW_AXIS = "rows"


def check_request(rows: int, draws: int, resources: Resources) -> None:
    """Raise if the sizes pass the limits, or the mesh has more devices than there is work for."""
    for name, value in (("draws", draws), ("memory", resources.memory)):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(
                f"{name} must be a Python integer, not {value!r}: it sets shapes, so under jit "
                "it must be static."
            )
    if not 1 <= draws <= MAX_DRAWS:
        raise ValueError(f"draws must lie between 1 and {MAX_DRAWS:,}, but is {draws:,}.")
    if not 1 <= rows <= MAX_ROWS:
        raise ValueError(f"The data must have between 1 and {MAX_ROWS:,} rows, but has {rows:,}.")
    if resources.memory < 1:
        raise ValueError(f"memory is in bytes and must be positive, but is {resources.memory}.")
    mesh = resources.mesh
    if mesh is None:
        return
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(
            f"mesh must be a jax.sharding.Mesh with devices, not {mesh!r}: "
            "pass jax.make_mesh((jax.device_count(),), ('draws',))."
        )
    row_devices = mesh.shape.get(ROW_AXIS, 1)
    shares = (("rows", rows, row_devices), ("draws", draws, mesh.size // row_devices))
    for name, count, devices in shares:
        if devices > count:
            raise ValueError(
                f"mesh spreads {name} over {devices} devices, but there are only {count} {name}: "
                f"use a smaller mesh or more {name}."
            )


def sharded_jit(*static: str) -> Callable[[Function], Function]:
    """`compiled`, for inputs that may be sharded. `draws` and `resources` are always static."""
    names = ("draws", "resources", *static)

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: PyTree, **kwargs: PyTree) -> PyTree:
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments
            fixed = {name: arguments.pop(name) for name in names}
            meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments)]
            explicit = [m for m in (jax.sharding.get_abstract_mesh(), *meshes) if m.explicit_axes]
            if not explicit:
                return function(**arguments, **fixed)
            # `jax.make_mesh` puts shardings into types, and those forbid slicing rows freely.
            with jax.sharding.use_abstract_mesh(explicit[0]):
                return jax.sharding.auto_axes(
                    lambda arguments: function(**arguments, **fixed), out_sharding=PartitionSpec()
                )(arguments)

        return compiled(*names, may_hurry=False)(cast(Function, call))

    return decorate


def map_groups(function: Callable[[jax.Array], PyTree], groups: jax.Array, most: int) -> PyTree:
    """Apply `function`, whose results have a row a draw, to `most` draws' groups at a time."""
    return map_chunks(function, groups, most // WORD)


@dataclasses.dataclass(frozen=True)
class Rows:
    """The `count` rows that one device holds. They begin at row `first` of all the data.

    Rows from `end` on are padding. `axis` names the mesh axis that holds the others, if any. With
    a `period`, row 0 follows row `period` − 1.
    """

    count: int
    first: jax.Array | int
    end: jax.Array | int
    axis: str | None = None
    period: int | None = None

    def numbers(self, start: jax.Array | int, size: int) -> jax.Array:
        """The numbers, in all the data, of `size` rows from the local row `start` on."""
        numbers = self.first + start + jnp.arange(size, dtype=jnp.int32)
        return numbers if self.period is None else numbers % self.period

    def sum(self, term: Callable[..., PyTree], size: int) -> PyTree:
        """Σ `term(start, numbers, counted)` over blocks of `size` rows, and over devices.

        `start` is local, `numbers` are the block's rows in all the data, and the term must
        leave out those that are not `counted`.
        """

        @jax.jit  # Traced once, for both its shape and its value.
        def block(start: jax.Array, fresh: jax.Array) -> PyTree:
            numbers = self.numbers(start, size)
            return term(start, numbers, fresh & (numbers < self.end))

        shapes = block.eval_shape(jnp.int32(0), jnp.ones(size, bool))
        total = fold_blocks(
            lambda total, *where: jax.tree.map(jnp.add, total, block(*where)),
            jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes),
            self.count,
            size,
        )
        return self.joined(total)

    def joined(self, part: PyTree) -> PyTree:
        """The sum of every device's `part`."""
        return part if self.axis is None else jax.lax.psum(part, self.axis)

    def additions(self, size: int) -> int:
        """The most additions that `sum` makes to a block's term."""
        devices = 1 if self.axis is None else jax.lax.axis_size(self.axis)
        return math.ceil(self.count / size) + devices


def spread(
    work: Callable[..., PyTree],
    shared: PyTree,
    by_row: PyTree = None,
    *,
    row_dimension: int = 0,
    in_runs: bool = False,
    draws: int,
    resources: Resources,
) -> PyTree:
    """Run `work(groups, shared)` on each device's groups of draws, and join the results.

    With `by_row` it is `work(groups, shared, by_row, rows)`, and a mesh axis named "rows" splits
    those arrays. Every other axis splits the draws. Results have a row a draw. Work that may
    take its draws `in_runs` gets a power of two of them, so that no run is split between devices.
    """
    n = 0 if by_row is None else jax.tree.leaves(by_row)[0].shape[row_dimension]
    mesh = resources.mesh
    row_axis = ROW_AXIS if n and mesh is not None and ROW_AXIS in mesh.shape else None
    row_devices = mesh.shape[ROW_AXIS] if mesh is not None and row_axis else 1
    draw_devices = 1 if mesh is None else mesh.size // row_devices
    count = math.ceil(n / row_devices)
    share = math.ceil(group_count(draws) / draw_devices)
    if in_runs and resources._pairwise and draw_devices > 1:
        share = power_above(share)
    groups = jnp.arange(share * draw_devices)

    def local(groups: jax.Array, shared: PyTree, by_row: PyTree) -> PyTree:
        if by_row is None:
            return work(groups, shared)
        first = jax.lax.axis_index(row_axis) * count if row_axis else 0
        return work(groups, shared, by_row, Rows(count, first, n, row_axis))

    def padded(leaf: jax.Array) -> jax.Array:
        if count * row_devices == n:
            return leaf
        widths = [(0, 0)] * leaf.ndim
        widths[row_dimension] = (0, count * row_devices - n)
        return jnp.pad(leaf, widths, mode="edge")

    if mesh is None:
        return jax.tree.map(lambda result: result[:draws], local(groups, shared, by_row))
    mesh = automatic(mesh)
    by_draw = PartitionSpec(tuple(name for name in mesh.axis_names if name != row_axis) or None)
    specs = (by_draw, PartitionSpec(), PartitionSpec(*[None] * row_dimension, row_axis))
    sharded = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=by_draw, check_vma=False)
    results = sharded(groups, shared, jax.tree.map(padded, by_row))
    # Every process gets all the results, so that it can read them.
    results = jax.lax.with_sharding_constraint(results, NamedSharding(mesh, PartitionSpec()))
    return jax.tree.map(lambda result: result[:draws], results)


def automatic(mesh: Mesh) -> Mesh:
    """The same devices, with axes along which JAX moves the inputs by itself."""
    kinds = (jax.sharding.AxisType.Auto,) * len(mesh.axis_names)
    return Mesh(mesh.devices, mesh.axis_names, axis_types=kinds)
