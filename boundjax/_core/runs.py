"""Doing a method's work on every class: one `vmap` for each shape, and no failure spreads."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from boundjax._core.problem import Problem, Task
from boundjax._core.protocols import Shapeable, aligned, declared, on_host, takes_raw_rows
from boundjax._pytree import PyTree, is_traced, jit_by_type
from boundjax._requirements import enforce
from boundjax.bounds import Status
from boundjax.bounds._status import first_fault

Work = Callable[..., PyTree]

QUIET_SECONDS = 2


@dataclasses.dataclass(frozen=True)
class Runs:
    """The work done on each class of a family.

    Attributes:
        classes: Each class, as shaped by the `fit` rows.
        results: What the work returned for each, or `None` if it threw or was never run.
        status: Non-zero for each class that must not be certified.
        errors: What each class threw, as text, or `None`.
    """

    classes: tuple[Any, ...]
    results: tuple[Any, ...]
    status: Any
    errors: tuple[str | None, ...]

    def each(self, part: Callable[[Any], Any]) -> tuple[Any, ...]:
        """One part of every result, or `None` where there is no result."""
        return tuple(None if result is None else part(result) for result in self.results)

    def stacked(self, part: Callable[[Any], PyTree]) -> PyTree:
        """One part of every result, stacked. A class with no result, being void, borrows one."""
        parts = self.each(part)
        spare = next(each for each in parts if each is not None)
        return jax.tree.map(stack, *(spare if each is None else each for each in parts))


def stack(*arrays: Any) -> Any:
    return jnp.stack(arrays) if is_traced(arrays) else np.stack(arrays)


def run_classes(problem: Problem, work: Work, *arguments: PyTree) -> Runs:
    """Shape each class on the `fit` rows, and call `work(shaped_class, task, *arguments)`.

    `work` is compiled, so it must be a module-level function, and its arguments pytrees. After an
    interrupt, the classes that were not finished have the status `NOT_RUN`.
    """
    members = aligned(problem.family.members)
    done: dict[int, tuple[Any, Any]] = {}
    thrown: dict[int, Exception] = {}
    silent = not problem.progress or is_traced(jnp.zeros(()), problem.task.certify[1], members)
    with progress_bar(len(members), "class", silent=silent) as bar:

        def settle(group: Sequence[int]) -> None:
            jax.block_until_ready([done.get(position) for position in group])
            bar.update(len(group))

        try:
            running: Sequence[int] = ()
            for group in _groups(members):
                try:
                    runs = _run_group(work, [members[i] for i in group], problem, arguments)
                    done.update(zip(group, runs, strict=True))
                except Exception as error:
                    thrown.update(dict.fromkeys(group, error))
                # Waiting one group behind lets the next one compile while this one computes.
                settle(running)
                running = group
            settle(running)
        except KeyboardInterrupt:
            done = {position: run for position, run in done.items() if _is_ready(run)}
            if not done:
                raise

    if not done:
        position, first = next(iter(thrown.items()))
        raise ValueError(
            f"No class could be fitted. {problem.family.names[position]} raised {error_text(first)}"
        ) from first
    classes, results = zip(*(done.get(i, (m, None)) for i, m in enumerate(members)), strict=True)
    statuses = [
        first_fault(
            (problem.status == Status.OK, problem.status),
            (enforce(declared(member, "requirements", default=())), Status.BAD_HYPERPARAMETER),
            (position not in thrown, Status.FIT_FAILED),
            (position in done, Status.NOT_RUN),
        )
        for position, member in enumerate(members)
    ]
    errors = tuple(error_text(thrown[i]) if i in thrown else None for i in range(len(members)))
    return Runs(classes, results, stack(*statuses), errors)


def progress_bar(total: int, unit: str, *, silent: bool) -> tqdm:
    """A bar that shows only on a terminal, and only once the work has taken a while."""
    disable = True if silent else None
    return tqdm(total=total, unit=unit, leave=False, delay=QUIET_SECONDS, disable=disable)


def error_text(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _is_ready(run: PyTree) -> bool:
    leaves: list[Any] = [leaf for leaf in jax.tree.leaves(run) if isinstance(leaf, jax.Array)]
    return not is_traced(leaves) and all(leaf.is_ready() for leaf in leaves)


def _groups(members: Sequence[Any]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for position, member in enumerate(members):
        leaves, structure = jax.tree.flatten(member)
        signature: Any = position
        if not on_host(member):
            shapes = tuple((np.shape(leaf), _kind(leaf)) for leaf in leaves)
            signature = (type(member), structure, shapes, declared(member, "sharing_key"))
        groups.setdefault(signature, []).append(position)
    return list(groups.values())


def _kind(leaf: Any) -> Any:
    return getattr(leaf, "dtype", None) if np.ndim(leaf) else None


def _run_group(
    work: Work, members: Sequence[Any], problem: Problem, arguments: tuple[PyTree, ...]
) -> list[tuple[Any, Any]]:
    if on_host(members[0]):
        task = problem.raw if takes_raw_rows(members[0]) else problem.task
        runs = [run_one(work, members[0], task, arguments)]
    else:
        # A leaf that all the classes share stays out of the vmap, and so does whatever is computed
        # from such leaves alone: a scaler, a Gram matrix, a factorisation.
        columns = list(zip(*map(jax.tree.leaves, members), strict=True))
        axes = tuple(None if _all_same(column) else 0 for column in columns)
        leaves = [
            c[0] if axis is None else stack(*c) for c, axis in zip(columns, axes, strict=True)
        ]
        stacked = jax.tree.unflatten(jax.tree.structure(members[0]), leaves)
        runs = _run_stacked(work, axes, len(members), stacked, problem.task, arguments)
    return [
        (member if shaped is None else shaped, result)
        for member, (shaped, result) in zip(members, runs, strict=True)
    ]


def _all_same(column: Sequence[Any]) -> bool:
    first = column[0]
    return all(
        leaf is first or (type(leaf) is type(first) is float and leaf == first) for leaf in column
    )


@jit_by_type(0, 1, 2)
def _run_stacked(
    work: Work,
    axes: tuple[int | None, ...],
    count: int,
    stacked: Any,
    task: Task,
    arguments: tuple[PyTree, ...],
) -> list[tuple[Any, Any]]:
    leaves, structure = jax.tree.flatten(stacked)

    def run(*leaves: Any) -> tuple[Any, Any]:
        return run_one(work, jax.tree.unflatten(structure, leaves), task, arguments)

    if 0 not in axes:
        return [run(*leaves)] * count
    results, layout = jax.tree.flatten(jax.vmap(run, in_axes=axes)(*leaves))
    columns = [jnp.unstack(result) for result in results]
    return [jax.tree.unflatten(layout, row) for row in zip(*columns, strict=True)]


def run_one(work: Work, member: Any, task: Task, arguments: tuple[PyTree, ...]) -> tuple[Any, Any]:
    shaping_key, key = jax.random.split(task.key)
    task = dataclasses.replace(task, key=key)
    if not isinstance(member, Shapeable):
        return None, work(member, task, *arguments)
    shaped = member.shape(task.fit, loss=task.loss, key=shaping_key)
    return shaped, work(shaped, task, *arguments)
