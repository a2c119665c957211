"""Running the classes of one shape together, under one `vmap`."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import Wrapper, can, on_host, shaped_on, sharing_key_of
from boundjax._contracts.protocols import ModelClass, Shapeable
from boundjax._data.rows import Rows
from boundjax._fitting.problem import Run, Task, Work
from boundjax._numerics.compiling import compiled, compiling_ahead, holds_users_code
from boundjax._numerics.integers import unwrapped
from boundjax._numerics.interrupts import StopSignal, is_ready, stopping_on, wait_for
from boundjax._numerics.packing import is_key, is_traceable, pack, unpack
from boundjax._numerics.pytrees import PyTree, is_ours, is_traced, stack
from boundjax._numerics.settings import full_precision

# So many batches of classes are compiled side by side, before the first one runs.
_COMPILED_AHEAD = 4
# On longer tables, the padding would cost more time than compiling does.
_MOST_PADDED = 2**14


class Padding(NamedTuple):
    """Work that can take padded rows: the ability that it uses, and the rows to make room for."""

    ability: str
    fit: int
    certify: int

    def of(self, task: Task, member: ModelClass) -> Task:
        """A class's task, padded if that spares compiling again for a slightly longer table."""
        if holds_users_code((member, task.loss)):
            return task
        trains_on_fit = self.ability == "fit"
        rows = len((task.fit if trains_on_fit and task.fit else task.certify)[1])
        for most in (max(rows, self.fit), rows):
            if most <= _MOST_PADDED and Candidate(member).takes_padding(self.ability, most):
                fit = task.fit and Rows(task.fit).padded(most * trains_on_fit)
                certify = Rows(task.certify).padded(self.certify)
                return dataclasses.replace(task, fit=fit, certify=certify)
        return task


def launch_batches(
    members: Sequence[ModelClass],
    task: Task,
    work: Work,
    arguments: tuple[PyTree, ...],
    *,
    padding: Padding | None,
    traced: bool,
) -> Iterator[tuple[int, Run | Exception]]:
    """The usual `Launcher`, which compiles each batch while the one before it computes."""
    signal, batches = None if traced else StopSignal(), _batches_of(members)
    running: dict[tuple[int, ...], Started] = {}

    def start(batch: tuple[int, ...]) -> Started:
        own = task._for_class(members[batch[0]])
        own = own if padding is None else padding.of(own, members[batch[0]])
        return _start_batch(work, [members[position] for position in batch], own, arguments, signal)

    def finish(batch: tuple[int, ...]) -> Iterator[tuple[int, Run | Exception]]:
        runs: Sequence[Run | Exception]
        try:
            runs = running[batch].runs()
        except Exception as error:  # JAX reports running out of memory only once it is waited for.
            runs = [error] * len(batch)
        del running[batch]
        yield from zip(batch, runs, strict=True)

    try:
        for batch in batches[:_COMPILED_AHEAD] if len(batches) > 1 and not traced else ():
            member = members[batch[0]]
            if is_ours(work) and not (
                on_host(member) or holds_users_code((member, task.loss, arguments))
            ):
                with compiling_ahead(), contextlib.suppress(Exception):
                    start(batch)
        for batch in batches:
            earlier = list(running)
            try:
                running[batch] = start(batch)
            except Exception as error:
                yield from ((position, error) for position in batch)
            for each in earlier:
                yield from finish(each)
        for batch in list(running):
            yield from finish(batch)
    except (KeyboardInterrupt, GeneratorExit) as stop:
        ready = [batch for batch, started in running.items() if is_ready(started.found)]
        if signal is not None:
            signal.set()
        for batch in ready if isinstance(stop, KeyboardInterrupt) else ():
            yield from finish(batch)
        raise


class Started(NamedTuple):
    """A batch's shaped class and result, which may still be computing, and may be stacked."""

    members: Sequence[ModelClass]
    found: tuple[PyTree, ...]
    is_stacked: bool

    def runs(self) -> list[Run]:
        """Wait for the results, and give each class its own."""
        wait_for(self.found)
        each = [self.found] * len(self.members)
        if self.is_stacked:
            each = unstacked(self.found, self.members[0])
        is_packed = not on_host(self.members[0])
        opened = (tuple(map(unpack, parts)) if is_packed else parts for parts in each)
        pairs = zip(self.members, opened, strict=True)
        return [
            (member if shaped is None else shaped, result) for member, (shaped, result) in pairs
        ]


def unstacked(found: PyTree, member: ModelClass) -> list[PyTree]:
    """The parts of what a `vmap` returned for a class, or for several like it."""
    leaves, structure = jax.tree.flatten(found)
    unstack = jnp.unstack if _needs_exact_types(member) else _unstacked
    return [jax.tree.unflatten(structure, row) for row in zip(*map(unstack, leaves), strict=True)]


def _needs_exact_types(member: ModelClass) -> bool:
    """Whether stacking must keep each leaf's very type, and so cannot go through NumPy.

    A Python scalar takes on the type of the array that it meets, and a NumPy array does not. In a
    user's bfloat16 or uint8 code, the stacked class would then be another model than it is alone.
    """
    return holds_users_code(member)


def _unstacked(leaf: jax.Array) -> Sequence[jax.Array]:
    # A program that returned every class's part by itself would take longer to compile with each.
    return (
        jnp.unstack(leaf)
        if is_traced(leaf) or is_key(leaf)
        else jax.device_put(list(np.asarray(leaf)))
    )


def _stack_exactly(*leaves: PyTree) -> jax.Array:
    return jnp.stack([*map(unwrapped, leaves)])


def _batches_of(members: Sequence[ModelClass]) -> list[tuple[int, ...]]:
    batches: dict[Hashable, list[int]] = {}
    for position, member in enumerate(members):
        leaves, structure = jax.tree.flatten(member)
        signature: Hashable = position
        if not on_host(member):
            is_exact = _needs_exact_types(member)
            shapes = tuple(_kind(leaf, is_exact) for leaf in leaves)
            signature = (type(member), structure, shapes, sharing_key_of(member))
        batches.setdefault(signature, []).append(position)
    return [*map(tuple, batches.values())]


def _kind(leaf: PyTree, is_exact: bool) -> Hashable:
    """What must agree for two leaves to be stacked."""
    if not is_traceable(leaf):
        return id(leaf)
    if is_exact:
        return jax.typeof(unwrapped(leaf))
    return np.shape(leaf), getattr(leaf, "dtype", None) if np.ndim(leaf) else None


def _start_batch(
    work: Work,
    members: Sequence[ModelClass],
    task: Task,
    arguments: tuple[PyTree, ...],
    signal: StopSignal | None,
) -> Started:
    first = members[0]
    if on_host(first) and isinstance(first, Wrapper):
        return Started(members, _run_inside(work, first, task, arguments, signal), False)
    if on_host(first):
        return Started(members, run_one(work, first, task, arguments), False)
    # A leaf that all the classes share stays out of the vmap, and so does whatever is computed
    # from such leaves alone: a scaler, a Gram matrix, a factorisation.
    columns = list(zip(*map(jax.tree.leaves, members), strict=True))
    axes = tuple(None if _all_same(column) else 0 for column in columns)
    join = _stack_exactly if _needs_exact_types(first) else stack
    leaves = [c[0] if axis is None else join(*c) for c, axis in zip(columns, axes, strict=True)]
    stacked = jax.tree.unflatten(jax.tree.structure(first), leaves)
    # A user's class could keep the signal's tracer in a `jit` of its own, and leak it.
    stop = signal.array if signal is not None and is_ours(type(first)) else None
    return Started(members, _run_stacked(work, axes, stacked, task, arguments, stop), 0 in axes)


def _run_inside(
    work: Work,
    wrapper: PyTree,
    task: Task,
    arguments: tuple[PyTree, ...],
    signal: StopSignal | None,
) -> Run:
    """Map the rows once, in plain Python, so that the work on the inner class can be compiled."""
    wrapper, fit = wrapper.fit_map(task.fit, task.key)
    certify = Rows(task.certify).replace(wrapper.inner_rows(task.certify[0])).bare()
    task = dataclasses.replace(task, fit=fit, certify=certify)
    ((inner, result),) = _start_batch(work, [wrapper.inner], task, arguments, signal).runs()
    return dataclasses.replace(wrapper, inner=inner), result


def _all_same(column: Sequence[object]) -> bool:
    first = column[0]
    return all(
        leaf is first or (type(leaf) is type(first) is float and leaf == first) for leaf in column
    )


@compiled("work", "axes")
def _run_stacked(
    work: Work,
    axes: tuple[int | None, ...],
    stacked: ModelClass,
    task: Task,
    arguments: tuple[PyTree, ...],
    stop: jax.Array | None,
) -> tuple[PyTree, ...]:
    leaves, structure = jax.tree.flatten(stacked)

    def run(*leaves: PyTree) -> tuple[PyTree, ...]:
        with stopping_on(stop):
            parts = run_one(work, jax.tree.unflatten(structure, leaves), task, arguments)
        return tuple(map(returnable, parts))

    return jax.vmap(run, in_axes=axes)(*leaves) if 0 in axes else run(*leaves)


def returnable(part: PyTree) -> PyTree:
    """A model may hold functions, as Equinox's do, and those cannot leave `jit` as leaves."""
    return part if all(map(is_traceable, jax.tree.leaves(part))) else pack(part)


def run_one(
    work: Work, member: ModelClass, task: Task, arguments: tuple[PyTree, ...]
) -> tuple[ModelClass | None, PyTree]:
    """The class as shaped, or `None` if it needs no shaping, and the result of the work on it."""
    shaping_key, key = jax.random.split(task.key)
    task = dataclasses.replace(task, key=key)
    with full_precision():
        shaped = shaped_on(member, task.fit, task.loss, shaping_key)
        return shaped if can(member, Shapeable) else None, work(shaped, task, *arguments)
