"""Fitting the members of an average, and applying them to rows that they were not given."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._classes.blends.blend import Part
from boundjax._contracts.capabilities import on_host, takes_raw_rows
from boundjax._contracts.outputs import check_outputs, outputs_of, portable
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.rows import Rows
from boundjax._data.tables import row_count
from boundjax._fitting.problem import Task
from boundjax._fitting.runs import Job, NothingFitted, fit_all
from boundjax._numerics.messages import printable, warn
from boundjax._numerics.packing import is_float
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, Flag, PyTree, RawInput, is_traced, stack
from boundjax._numerics.trees import as_arrays


class Members(NamedTuple):
    """The models of a family, from one set of training rows.

    Attributes:
        classes: Each class, as shaped.
        fits: Each class's model, or `None` if it threw.
        usable: Which models neither threw nor diverged.
        errors: What each class threw, as text, or `None`.
    """

    classes: tuple[ModelClass, ...]
    fits: tuple[PyTree, ...]
    usable: Array
    errors: tuple[str | None, ...]

    def parts(self, weights: Array, sharpness: Array) -> list[Part]:
        """The models that have, or under `jit` may have, any weight."""
        return [
            Part(self.classes[k], fit, weights[k], sharpness[k], k)
            for k, fit in enumerate(self.fits)
            if fit is not None and (is_traced(weights) or weights[k] > 0)
        ]

    def outputs(self, task: Task, length: int) -> list[Array | Exception | None]:
        """Each model's outputs on the task's certifying rows, or what it threw.

        The rows are padded as if there were `length`, so that all folds and stages share programs.
        """
        found: list[Array | Exception | None] = []
        for member, fit, usable in zip(self.classes, self.fits, self.usable, strict=True):
            try:
                is_absent = fit is None or not (is_traced(usable) or usable)
                found.append(None if is_absent else outputs_on(task, member, fit, length))
            except Exception as error:
                found.append(error)
        return found


def fit_members(job: Job, prior: Array) -> Members:
    """Fit every class on the `fit` rows. No class sees the certifying rows, even to fail on them.

    Raises:
        NothingFitted: If no class gave a model.
    """
    first = Rows(cast(Data, job.task.fit)).take(np.arange(1))
    blind = dataclasses.replace(job.task, certify=first)
    runs = fit_all(dataclasses.replace(job, task=blind, is_part=True), _fit, ability="fit")
    fits = runs.each(lambda result: result[0])
    usable = stack(*(result is not None and result[1] for result in runs.results))
    usable &= prior > 0
    errors = tuple(
        _DIVERGED if error is None and not is_traced(ok) and not ok and q > 0 else error
        for error, ok, q in zip(runs.errors, usable, prior, strict=True)
    )
    if not (is_traced(usable) or usable.any()):
        name, error = next(p for p in zip(job.family.names, errors, strict=True) if p[1])
        raise NothingFitted(printable(f"No class could be fitted. {name}: {error}"))
    return Members(runs.classes, fits, usable, errors)


_DIVERGED = "Training diverged. Scale the features, or lower the learning rate."


def _fit(member: ModelClass, task: Task) -> tuple[PyTree, Flag]:
    params = portable(member, member.fit(cast(Data, task.fit), loss=task.loss, key=task.key))
    if on_host(member):
        return params, True
    has_nan = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves(params) if is_float(leaf)]
    return params, ~jnp.array(has_nan, bool).any()


def outputs_on(task: Task, member: ModelClass, fit: PyTree, length: int) -> Array:
    """One model's outputs on the task's certifying rows."""
    x, y = cast(tuple[RawInput, Array], Rows(task.certify).for_class(member))
    if not (on_host(member) or is_traced(x)):
        x = with_padding(x, padded_length(length))
    elif not takes_raw_rows(member):
        x = as_arrays(x)
    outputs = outputs_of(member, fit, x)
    check_outputs(task.loss, outputs, row_count(x))
    return (outputs if is_traced(outputs) else np.asarray(outputs))[: len(y)]


def without_errors(outputs: Sequence[Array | Exception | None]) -> list[Array | None]:
    return [None if isinstance(each, Exception) else each for each in outputs]


def warn_of_absent(names: Sequence[str], errors: Sequence[str | None], where: str) -> None:
    """Warn of the members that have no part in an average because they failed."""
    failed = [f"{name}: {error}" for name, error in zip(names, errors, strict=True) if error]
    if failed:
        count = f"{len(failed)} of {len(names)} classes"
        warn(f"{count} failed {where}, and are left out. {' '.join(failed[:3])}", RuntimeWarning)
