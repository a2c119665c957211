"""Run a method's work on every class, batching similar classes and isolating failures."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np
from tqdm import tqdm

from boundjax._contracts.capabilities import (
    aligned,
    can,
    on_host,
    requirements_of,
)
from boundjax._contracts.protocols import ModelClass, TakesPadding
from boundjax._data.problem import Problem, Task
from boundjax._fitting.batches import Run, Started, Work, batches_of, stack, start_batch
from boundjax._numerics.compiling import compiling_ahead, holds_users_code
from boundjax._numerics.interrupts import StopSignal, is_ready
from boundjax._numerics.messages import error_text, printable
from boundjax._numerics.padding import padded
from boundjax._numerics.pytrees import PyTree, is_ours, is_traced, under_jit
from boundjax._numerics.requirements import enforce
from boundjax._numerics.status import first_fault
from boundjax.bounds import Status

QUIET_SECONDS = 2
# So many batches of classes are compiled side by side, before the first one runs.
_COMPILED_AHEAD = 4
# On longer tables, the padding would cost more time than compiling does.
_MOST_PADDED = 2**14

_TRACING_ERRORS = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_TRACED = (
    "A class's methods run under jit, where no shape or branch may depend on the data. Use masks, "
    "or set `on_host = True` on the class to run it as plain Python."
)


class NothingFitted(ValueError):
    """Every class of the family threw."""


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
    return run_padded(problem, None, work, *arguments)


def run_padded(problem: Problem, ability: str | None, work: Work, *arguments: PyTree) -> Runs:
    """`run_classes` for work that can take `Padded` rows, and uses this ability of a class."""
    members = aligned(problem.family.members)
    done, thrown = _run_all(problem, members, ability, work, arguments)
    if not done:
        position, first = next(iter(thrown.items()))
        name = printable(problem.family.names[position])
        remedy = f"\n\n{_TRACED}" if isinstance(first, _TRACING_ERRORS) else ""
        raise NothingFitted(
            f"No class could be fitted. {name} raised {error_text(first)}{remedy}"
        ) from first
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
    problem: Problem,
    members: Sequence[ModelClass],
    ability: str | None,
    work: Work,
    arguments: tuple[PyTree, ...],
) -> tuple[dict[int, Run], dict[int, Exception]]:
    """The finished runs and the errors, each by the position of its class."""
    done: dict[int, Run] = {}
    thrown: dict[int, Exception] = {}
    traced = under_jit() or is_traced(problem.task, members, arguments)
    signal = None if traced else StopSignal()

    running: dict[tuple[int, ...], Started] = {}

    batches = [*map(tuple, batches_of(members))]

    def start(batch: tuple[int, ...]) -> Started:
        task = _task_for(problem, members[batch[0]], None if traced else ability)
        return start_batch(work, [members[position] for position in batch], task, arguments, signal)

    def finish(batch: tuple[int, ...]) -> None:
        try:
            done.update(zip(batch, running[batch].runs(), strict=True))
        except Exception as error:  # JAX reports running out of memory only once it is waited for.
            thrown.update(dict.fromkeys(batch, error))
        del running[batch]
        bar.update(len(batch))

    with progress_bar(len(members), "class", silent=traced or not problem.progress) as bar:
        try:
            for batch in (
                []
                if traced or len(batches) == 1 or not is_ours(work)
                else batches[:_COMPILED_AHEAD]
            ):
                member = members[batch[0]]
                if not (
                    on_host(member) or holds_users_code((member, problem.task.loss, arguments))
                ):
                    with compiling_ahead(), contextlib.suppress(Exception):
                        start(batch)
            for batch in batches:
                earlier = list(running)
                try:
                    running[batch] = start(batch)
                except Exception as error:
                    thrown.update(dict.fromkeys(batch, error))
                    bar.update(len(batch))
                # Waiting one batch behind lets the next one compile while this one computes.
                for each in earlier:
                    finish(each)
            for batch in list(running):
                finish(batch)
        except KeyboardInterrupt:
            ready = [batch for batch, started in running.items() if is_ready(started.found)]
            if signal is not None:
                signal.set()
            for batch in ready:
                finish(batch)
            if traced or not done:
                raise
    return done, thrown


def _task_for(problem: Problem, member: ModelClass, ability: str | None) -> Task:
    """A class's task, padded if that spares compiling again for a slightly longer table."""
    task = problem.task_for(member)
    if ability is None or not can(member, TakesPadding) or holds_users_code((member, task.loss)):
        return task
    rows = len((task.fit if ability == "fit" and task.fit else task.certify)[1])
    as_fit, as_certify = problem._padded_as
    for most in (max(rows, as_fit), rows):
        if most <= _MOST_PADDED and member.takes_padding(ability, most):
            fit = task.fit and padded(task.fit, most if ability == "fit" else 0)
            return dataclasses.replace(task, fit=fit, certify=padded(task.certify, as_certify))
    return task


def progress_bar(total: int, unit: str, *, silent: bool) -> tqdm:
    """A bar that shows only on a terminal, and only once the work has taken a while."""
    disable = True if silent else None
    return tqdm(total=total, unit=unit, leave=False, delay=QUIET_SECONDS, disable=disable)


def _detached(member: ModelClass) -> ModelClass:
    """The class, with nothing in its leaves that the user's later changes could reach."""
    if on_host(member):
        return member
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, member)
