"""Fitting every class on many subsets of the rows, under one `vmap` wherever that is possible."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from boundjax._contracts.capabilities import aligned, on_host, sharing_key_of
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import ModelClass
from boundjax._data.rows import Rows
from boundjax._data.tables import take_rows
from boundjax._fitting.batches import returnable, run_one, unstacked
from boundjax._fitting.problem import Task, Work
from boundjax._fitting.runs import Job, Runs, fit_all
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.packing import unpack
from boundjax._numerics.pytrees import Array, PyTree, pytree, stack, static
from boundjax._numerics.resources import Resources, largest_array
from boundjax._suprema import automatic

# A fit holds about this many arrays of the size of its largest.
_HELD_AT_ONCE = 4


def fit_resamples(
    job: Job, rows: Rows, subsets: Sequence[Array], scored: Array, work: Work, resources: Resources
) -> list[Runs]:
    """For each subset of `rows`, the work on classes that were shaped on that subset alone.

    The work's `fit` rows are the subset, and its `certify` rows those at the positions `scored`.
    """
    sizes = {len(subset) for subset in subsets}
    if len(sizes) > 1 or any(map(on_host, job.family)) or rows.together is not None:
        job = dataclasses.replace(job, longest=(max(sizes), 0))
        jobs = job.splits(rows, [(subset, scored) for subset in subsets], "draw")
        return [fit_all(_afresh(each), work, ability="fit") for each in jobs]
    members = aligned(job.family.members)
    together = dataclasses.replace(
        job,
        family=Family(map(_Unshaped, members), job.family.names),
        task=dataclasses.replace(job.task, fit=rows, certify=rows.take(scored)),
    )
    plan = _Plan(stack(*subsets), work, resources.memory // len(members), resources.mesh)
    runs = fit_all(together, _work_on_each, plan)
    found = [
        [(None, None)] * len(subsets) if result is None else unstacked(result, member)
        for member, result in zip(members, runs.results, strict=True)
    ]

    def of_subset(parts: Sequence[tuple[PyTree, PyTree]]) -> Runs:
        pairs = zip(members, parts, strict=True)
        classes = tuple(own if shaped is None else unpack(shaped) for own, (shaped, _) in pairs)
        return dataclasses.replace(runs, classes=classes, results=tuple(p[1] for p in parts))

    return [*map(of_subset, zip(*found, strict=True))]


def _afresh(job: Job) -> Job:
    """A plain Python class may train on from its last fit, which saw rows that it is scored on."""

    def copied(member: ModelClass) -> ModelClass:
        with contextlib.suppress(TypeError):  # It holds a module, a lock or a connection.
            return copy.deepcopy(member) if on_host(member) else member
        return member

    return dataclasses.replace(job, family=Family(map(copied, job.family), job.family.names))


@pytree
class _Unshaped:
    """It hides a class from the runner, which would shape it on all the rows."""

    inner: ModelClass

    def fit(self) -> None: ...

    def apply(self) -> None: ...

    def sharing_key(self) -> Hashable:
        return sharing_key_of(self.inner)


@pytree
class _Plan:
    subsets: Array
    work: Work = static()
    memory: int = static()
    mesh: Mesh | None = static()


def _work_on_each(hidden: _Unshaped, task: Task, plan: _Plan) -> PyTree:
    def run(item: tuple[jax.Array, jax.Array]) -> PyTree:
        subset, key = item
        fit = tuple(take_rows(part, subset) for part in cast(Rows, task.fit))
        own = dataclasses.replace(task, fit=cast(PyTree, fit), key=key)
        shaped, result = run_one(plan.work, hidden.inner, own, ())
        return returnable(shaped), result

    # The memory is estimated from a trace, which `jit` keeps for the `vmap` below.
    run, count = jax.jit(run), len(plan.subsets)
    items = plan.subsets, jax.random.split(task.key, count)
    program = jax.make_jaxpr(run)(jax.tree.map(lambda leaf: leaf[0], items))
    most = plan.memory // (_HELD_AT_ONCE * largest_array(program.jaxpr))
    on_one = functools.partial(map_in_chunks, run, most=most)
    if plan.mesh is None:
        return on_one(items)
    mesh, by_draw = automatic(plan.mesh), PartitionSpec(plan.mesh.axis_names)
    spread = jax.shard_map(on_one, mesh=mesh, in_specs=by_draw, out_specs=by_draw, check_vma=False)
    found = spread(take_rows(items, jnp.arange(count + -count % mesh.size) % count))
    found = jax.lax.with_sharding_constraint(found, NamedSharding(mesh, PartitionSpec()))
    return jax.tree.map(lambda leaf: leaf[:count], found)
