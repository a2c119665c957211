"""The one runner: a method's work on every class, with progress, failures and Ctrl-C."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import jax
import numpy as np

from boundjax._contracts.capabilities import aligned, on_host
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import ModelClass
from boundjax._data.rows import Rows
from boundjax._fitting.batches import Padding, launch_batches
from boundjax._fitting.problem import Launcher, Problem, Run, Task, Work
from boundjax._numerics.messages import error_text, printable, progress_bar
from boundjax._numerics.pytrees import Array, PyTree, is_traced, stack, under_jit
from boundjax._numerics.status import Status, joined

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


@dataclasses.dataclass(frozen=True)
class Job:
    """A family, and the rows to run it on.

    Attributes:
        family: The classes, not yet shaped.
        task: The rows, as `Rows`, with the loss and the key.
        status: What is known against each class beforehand.
        progress: Whether long work may show a progress bar.
        launcher: What does the work, if not `launch_batches`.
        longest: The most rows on each side among the jobs that are to share compiled programs.
        is_part: Whether it is a fold or a stage, of which an interrupt leaves nothing of use.
    """

    family: Family
    task: Task
    status: Array
    progress: bool = False
    launcher: Launcher | None = None
    longest: tuple[int, int] = (0, 0)
    is_part: bool = False

    @classmethod
    def of(cls, problem: Problem) -> Self:
        given = problem._task, problem._statuses, problem.progress, problem._launcher
        return cls(problem.family, *given)

    def splits(
        self, rows: Rows, indices: Sequence[tuple[Array, Array]], unit: str
    ) -> Iterator["Job"]:
        """A job for each pair of positions among `rows`: those to fit on, and those to score."""
        with progress_bar(len(indices), unit, silent=not self.progress or under_jit()) as bar:
            for turn, (fit, certify) in enumerate(indices):
                key = jax.random.fold_in(self.task.key, turn)
                task = Task(
                    rows.take(fit), rows.take(certify), self.task.loss, self.task.delta, key
                )
                yield dataclasses.replace(self, task=task, progress=False, is_part=True)
                bar.update()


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
    return fit_all(Job.of(problem), work, *arguments)


def fit_all(job: Job, work: Work, *arguments: PyTree, ability: str | None = None) -> Runs:
    """`run_classes` on a job. If `work` can take padded rows, name the `ability` that it uses."""
    members = aligned(job.family.members)
    traced = under_jit() or is_traced(job.task, members, arguments)
    padding = None if traced or ability is None else Padding(ability, *job.longest)
    launch = job.launcher or functools.partial(launch_batches, padding=padding, traced=traced)
    done: dict[int, Run] = {}
    thrown: dict[int, Exception] = {}
    with progress_bar(len(members), "class", silent=traced or not job.progress) as bar:
        try:
            for position, run in launch(members, job.task, work, arguments):
                if isinstance(run, Exception):
                    thrown[position] = run
                else:
                    done[position] = run
                bar.update()
        except KeyboardInterrupt:
            if traced or job.is_part or not done:
                raise
    if not done:
        position, first = next(iter(thrown.items()))
        name = printable(job.family.names[position])
        remedy = f"\n\n{_TRACED}" if isinstance(first, _TRACING_ERRORS) else ""
        raise NothingFitted(
            f"No class could be fitted. {name} raised {error_text(first)}{remedy}"
        ) from first
    status = np.full(len(members), Status.NOT_RUN, np.int32)
    status[list(done)], status[list(thrown)] = Status.OK, Status.FIT_FAILED
    classes, results = zip(*(done.get(i, (m, None)) for i, m in enumerate(members)), strict=True)
    errors = tuple(error_text(thrown[i]) if i in thrown else None for i in range(len(members)))
    return Runs(tuple(map(_detached, classes)), results, joined(job.status, status), errors)


def _detached(member: ModelClass) -> ModelClass:
    """The class, with nothing in its leaves that the user's later changes could reach."""
    if on_host(member):
        return member
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, member)
