"""Run a method's work on every class, batching similar classes and isolating failures."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from boundjax._contracts.capabilities import (
    Wrapper,
    aligned,
    can,
    on_host,
    requirements_of,
    shaped_on,
    sharing_key_of,
)
from boundjax._contracts.protocols import ModelClass, Shapeable
from boundjax._data.problem import Problem, Task
from boundjax._numerics.compiling import compiled
from boundjax._numerics.interrupts import StopSignal, is_ready, stopping_on, wait_for
from boundjax._numerics.messages import error_text, printable
from boundjax._numerics.packing import is_traceable, pack, unpack
from boundjax._numerics.pytrees import PyTree, is_ours, is_traced, under_jit
from boundjax._numerics.requirements import enforce
from boundjax._numerics.settings import full_precision
from boundjax._numerics.status import first_fault
from boundjax.bounds import Status

Work = Callable[..., PyTree]
Run = tuple[ModelClass, PyTree]

QUIET_SECONDS = 2


@dataclasses.dataclass(frozen=True)
class Runs:
    """The work done on each class of a family.

    Attributes:
        classes: Each class, as set up from the training or reserved rows.
        results: What the work returned for each, or `None` if it threw or was never run.
        status: Non-zero for each class that must not be certified.
        errors: What each class threw, as text, or `None`.
    """

    classes: tuple[ModelClass, ...]
    results: tuple[PyTree, ...]
    status: jax.Array
    errors: tuple[str | None, ...]

    def each(self, part: Callable[[PyTree], PyTree]) -> tuple[PyTree, ...]:
        """One part of every result, or `None` where there is no result."""
        return tuple(None if result is None else part(result) for result in self.results)

    def stacked(self, part: Callable[[PyTree], PyTree]) -> PyTree:
        """Stack one part of every class's result.

        A class with no result gets another's as a placeholder, which is safe because its
        certificate is void.
        """
        parts = self.each(part)
        spare = next(each for each in parts if each is not None)
        return jax.tree.map(stack, *(spare if each is None else each for each in parts))


def stack(*arrays: PyTree) -> PyTree:
    return jnp.stack(arrays) if is_traced(arrays) else np.stack(arrays)


def run_classes(problem: Problem, work: Work, *arguments: PyTree) -> Runs:
    """Do a method's work on every class, with batching, progress and the handling of failures.

    Each class is first shaped on the `fit` rows. A class that raises, or runs out of memory, gets
    the status `FIT_FAILED` and does not affect the others. After Ctrl-C, the classes that were not
    finished get the status `NOT_RUN`.

    Args:
        problem: What the method's `run` was given.
        work: Called as `work(shaped_class, task, *arguments)`. For a JAX class it is compiled.
        *arguments: Pytrees to pass on to `work`.

    Returns:
        What `work` returned for each class, and each class's status.

    >>> class Least(bj.Holdout):
    ...     def run(self, problem):
    ...         def fit(member, task):
    ...             return member.fit(task.fit, loss=task.loss, key=task.key)
    ...
    ...         print(bj.extend.run_classes(problem, fit).results[0]["sign"])
    ...         return super().run(problem)
    >>> x = np.linspace(0, 1, 100)
    >>> result = bj.select([bj.Stumps()], (x, x > 0.5), method=Least())
    1.0
    """
    members = aligned(problem.family.members)
    done, thrown = _run_all(problem, members, work, arguments)
    if not done:
        position, first = next(iter(thrown.items()))
        name = printable(problem.family.names[position])
        raise ValueError(f"No class could be fitted. {name} raised {error_text(first)}") from first
    classes, results = zip(*(done.get(i, (m, None)) for i, m in enumerate(members)), strict=True)
    statuses = [
        first_fault(
            (given == Status.OK, given),
            (position not in thrown, Status.FIT_FAILED),
            (position in done, Status.NOT_RUN),
        )
        for position, given in enumerate(statuses_before_fitting(problem))
    ]
    errors = tuple(error_text(thrown[i]) if i in thrown else None for i in range(len(members)))
    return Runs(tuple(map(_detached, classes)), results, stack(*statuses), errors)


def statuses_before_fitting(problem: Problem) -> list[jax.Array]:
    """Each class's status from the arguments alone, which can be bad only if they are traced."""
    return [
        first_fault(
            (problem.status == Status.OK, problem.status),
            (enforce(requirements_of(member)), Status.BAD_HYPERPARAMETER),
        )
        for member in problem.family
    ]


def _run_all(
    problem: Problem, members: Sequence[ModelClass], work: Work, arguments: tuple[PyTree, ...]
) -> tuple[dict[int, Run], dict[int, Exception]]:
    """The finished runs and the errors, each by the position of its class."""
    done: dict[int, Run] = {}
    thrown: dict[int, Exception] = {}
    traced = under_jit() or is_traced(problem.task, members, arguments)
    signal = None if traced else StopSignal()

    def fail(group: Sequence[int], error: Exception) -> None:
        thrown.update(dict.fromkeys(group, error))
        for position in group:
            done.pop(position, None)

    def finish(group: Sequence[int]) -> None:
        try:
            wait_for([done.get(position) for position in group])
        except Exception as error:  # JAX reports running out of memory only once it is waited for.
            fail(group, error)
        bar.update(len(group))

    with progress_bar(len(members), "class", silent=traced or not problem.progress) as bar:
        try:
            running: Sequence[int] = ()
            for group in _groups(members):
                try:
                    task = problem.task_for(members[group[0]])
                    runs = _run_group(work, [members[i] for i in group], task, arguments, signal)
                    done.update(zip(group, runs, strict=True))
                except Exception as error:
                    fail(group, error)
                # Waiting one group behind lets the next one compile while this one computes.
                finish(running)
                running = group
            finish(running)
        except KeyboardInterrupt:
            done = {position: run for position, run in done.items() if is_ready(run)}
            if signal is not None:
                signal.set()
            for position in list(done):
                finish([position])
            if traced or not done:
                raise
    return done, thrown


def progress_bar(total: int, unit: str, *, silent: bool) -> tqdm:
    """A bar that shows only on a terminal, and only once the work has taken a while."""
    disable = True if silent else None
    return tqdm(total=total, unit=unit, leave=False, delay=QUIET_SECONDS, disable=disable)


def _groups(members: Sequence[ModelClass]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for position, member in enumerate(members):
        leaves, structure = jax.tree.flatten(member)
        signature: Hashable = position
        if not on_host(member):
            shapes = tuple(map(_kind, leaves))
            signature = (type(member), structure, shapes, sharing_key_of(member))
        groups.setdefault(signature, []).append(position)
    return list(groups.values())


def _kind(leaf: PyTree) -> Hashable:
    """What must agree for two leaves to be stacked."""
    if not is_traceable(leaf):
        return id(leaf)
    return np.shape(leaf), getattr(leaf, "dtype", None) if np.ndim(leaf) else None


def _run_group(
    work: Work,
    members: Sequence[ModelClass],
    task: Task,
    arguments: tuple[PyTree, ...],
    signal: StopSignal | None,
) -> list[Run]:
    first = members[0]
    if on_host(first) and isinstance(first, Wrapper):
        runs: list[tuple[ModelClass | None, PyTree]] = [
            _run_inside(work, first, task, arguments, signal)
        ]
    elif on_host(first):
        runs = [run_one(work, first, task, arguments)]
    else:
        # A leaf that all the classes share stays out of the vmap, and so does whatever is computed
        # from such leaves alone: a scaler, a Gram matrix, a factorisation.
        columns = list(zip(*map(jax.tree.leaves, members), strict=True))
        axes = tuple(None if _all_same(column) else 0 for column in columns)
        leaves = [
            c[0] if axis is None else stack(*c) for c, axis in zip(columns, axes, strict=True)
        ]
        stacked = jax.tree.unflatten(jax.tree.structure(first), leaves)
        # A user's class could keep the signal's tracer in a `jit` of its own, and leak it.
        stop = signal.array if signal is not None and is_ours(type(first)) else None
        packed = _run_stacked(work, axes, len(members), stacked, task, arguments, stop)
        runs = [(unpack(shaped), unpack(result)) for shaped, result in packed]
    return [
        (member if shaped is None else shaped, result)
        for member, (shaped, result) in zip(members, runs, strict=True)
    ]


def _run_inside(
    work: Work,
    wrapper: PyTree,
    task: Task,
    arguments: tuple[PyTree, ...],
    signal: StopSignal | None,
) -> Run:
    """Map the rows once, in plain Python, so that the work on the inner class can be compiled."""
    wrapper, fit = wrapper.fit_map(task.fit, task.key)
    task = dataclasses.replace(
        task, fit=fit, certify=(wrapper.inner_rows(task.certify[0]), task.certify[1])
    )
    ((inner, result),) = _run_group(work, [wrapper.inner], task, arguments, signal)
    return dataclasses.replace(wrapper, inner=inner), result


def _all_same(column: Sequence[object]) -> bool:
    first = column[0]
    return all(
        leaf is first or (type(leaf) is type(first) is float and leaf == first) for leaf in column
    )


@compiled("work", "axes", "count")
def _run_stacked(
    work: Work,
    axes: tuple[int | None, ...],
    count: int,
    stacked: ModelClass,
    task: Task,
    arguments: tuple[PyTree, ...],
    stop: jax.Array | None,
) -> list[tuple[PyTree, PyTree]]:
    leaves, structure = jax.tree.flatten(stacked)

    def run(*leaves: PyTree) -> tuple[PyTree, ...]:
        with stopping_on(stop):
            parts = run_one(work, jax.tree.unflatten(structure, leaves), task, arguments)
        # A model may hold functions, as Equinox's do, and those cannot leave `jit` as leaves.
        return tuple(p if all(map(is_traceable, jax.tree.leaves(p))) else pack(p) for p in parts)

    if 0 not in axes:
        return [run(*leaves)] * count
    results, layout = jax.tree.flatten(jax.vmap(run, in_axes=axes)(*leaves))
    columns = [jnp.unstack(result) for result in results]
    return [jax.tree.unflatten(layout, [column[i] for column in columns]) for i in range(count)]


def run_one(
    work: Work, member: ModelClass, task: Task, arguments: tuple[PyTree, ...]
) -> tuple[ModelClass | None, PyTree]:
    """The class as shaped, or `None` if it needs no shaping, and the result of the work on it."""
    shaping_key, key = jax.random.split(task.key)
    task = dataclasses.replace(task, key=key)
    with full_precision():
        shaped = shaped_on(member, task.fit, task.loss, shaping_key)
        return shaped if can(member, Shapeable) else None, work(shaped, task, *arguments)


def _detached(member: ModelClass) -> ModelClass:
    """The class, with nothing in its leaves that the user's later changes could reach."""
    if on_host(member):
        return member
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, member)
