"""The stages of progressive validation: fitting, weighting, scoring and checking them."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from boundjax._classes.blends.blend import Part, averaged
from boundjax._classes.blends.members import Members, fit_members, outputs_on, without_errors
from boundjax._classes.blends.stacking import Record
from boundjax._contracts.capabilities import on_host
from boundjax._contracts.outputs import losses_of
from boundjax._contracts.protocols import Data
from boundjax._data.copies import are_new
from boundjax._data.losses import kept_losses
from boundjax._data.rows import Rows
from boundjax._data.tables import rounding_tolerance, same_values
from boundjax._fitting.problem import Problem, Task
from boundjax._fitting.runs import Job, NothingFitted
from boundjax._numerics.compiling import holds_users_code
from boundjax._numerics.messages import error_text, printable
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, PyTree, is_traced, stack, under_jit

# A block's say in the weights grows as this power of the rows that its models were trained on.
_RECENCY = 2.0


class Stage(NamedTuple):
    """One stage: its models, its rows, and what the models gave and lost on its block.

    If the table holds copies, `new` says which rows are none, and `new_losses` has their losses.
    """

    parts: list[Part]
    task: Task
    trained: int
    outputs: list[Array]
    losses: Array
    new: np.ndarray
    new_losses: Array


class Walk:
    """The stages so far. Whatever shapes a stage is settled before its block is read.

    Args:
        problem: The problem.
        indices: For the trial and then each stage, the rows to train on and the block to score.
    """

    def __init__(self, problem: Problem, indices: list[tuple[Array, Array]]) -> None:
        self.prior, self.names = problem.weights, problem.family.names
        self.longest = max(len(block) for _, block in indices)
        self.most_trained = len(indices[-1][0])
        self.record = Record(problem.task.loss, self.most_trained - len(indices[0][0]))
        self.members: Members | None = None
        self.trial: Array = np.zeros(0)
        self.stages: list[Stage] = []
        self.errors: list[tuple[str | None, ...]] = []

    def advance(self, job: Job, recency: float, *, is_trial: bool, is_last: bool) -> None:
        """Fit the family on the rows before a block, which are `recency` of all, and score it."""
        try:
            self.members = fit_members(job, self.prior)
            self.errors.append(self.members.errors)
        except NothingFitted:
            # The first rows may lack a label. Earlier models serve, or the stages start later.
            if self.members is None and is_last:
                raise
        if (members := self.members) is None:
            return
        task, prior = job.task, self.prior * members.usable
        earlier, block = Rows(cast(Data, task.fit)), Rows(task.certify)
        weights = self.record.weights(prior)
        outputs = members.outputs(task, self.longest)
        new = telling = np.ones(len(block.y), bool)
        if earlier.originals is not None and block.originals is not None:
            new = are_new(earlier.originals, block.originals, block.groups)
            # Copies would give the weight to whichever class memorises them.
            telling = new if block.groups is None and block.together is not None else telling
        if telling.any():
            self.record.add(without_errors(outputs), block.y, telling * recency**_RECENCY)
        if is_trial:
            gave = stack(*(each is not None for each in without_errors(outputs)))
            if gave.any():
                parts = members.parts(*self.record.weights(prior * gave))
                losses = self._losses(task, parts, [outputs[part.source] for part in parts])
                self.trial = _by_unit(task, losses, telling)
            return
        parts = members.parts(*weights)
        for part in parts:
            # To go on without the model would be to choose the stage by looking at its block.
            if isinstance(error := outputs[part.source], Exception):
                raise ValueError(
                    f"{printable(self.names[part.source])} was fitted, but could not predict new "
                    f"rows: {error_text(error)} Make it accept every row, or take it out of the "
                    "family."
                ) from error
        own = cast(list[Array], [outputs[part.source] for part in parts])
        losses = self._losses(task, parts, own)
        every = _by_unit(task, losses, np.ones(len(new), bool))
        fresh = every if new.all() else _by_unit(task, losses, new)
        # A stage keeps no copy of its training rows.
        task = dataclasses.replace(task, fit=None)
        self.stages.append(Stage(parts, task, len(earlier.y), own, every, new, fresh))

    def _losses(self, task: Task, parts: list[Part], outputs: Sequence[PyTree]) -> Array:
        """The loss of the parts' average on each of the block's rows."""
        loss, y = task.loss, task.certify[1]
        if is_traced(outputs, y, [part.weight for part in parts], loss) or under_jit():
            return losses_of(loss, averaged(parts, outputs, loss), y)[0]
        *padded, targets = (with_padding(a, padded_length(self.longest)) for a in (*outputs, y))
        return np.asarray(losses_of(loss, averaged(parts, padded, loss), targets)[0])[: len(y)]


def _by_unit(task: Task, losses: Array, kept: np.ndarray) -> Array:
    index = None if kept.all() else np.flatnonzero(kept)
    return kept_losses(losses, Rows(task.certify).groups, index, *task.loss.range)


def all_parts(stages: list[Stage]) -> list[Part]:
    """The models of the stages' average, in which a stage's share is that of its block."""
    return [
        dataclasses.replace(part, weight=share * part.weight)
        for stage, share in zip(stages, stage_shares(stages), strict=True)
        for part in stage.parts
    ]


def stage_shares(stages: list[Stage]) -> list[float]:
    sizes = [len(stage.losses) for stage in stages]
    return [size / sum(sizes) for size in sizes]


def refuse_changed_models(problem: Problem, stages: list[Stage], longest: int) -> None:
    """Raise if a plain Python model gives other outputs than were scored, on the user's rows."""
    for stage in (stage for stage in stages if any(on_host(part.member) for part in stage.parts)):
        # Joining the two sides may have changed the rows' container, so these are the user's own.
        positions = cast(Array, Rows(stage.task.certify).positions) - len(problem._fit.y)
        block = dataclasses.replace(stage.task, certify=problem._certify.take(positions))
        for part, scored in zip(stage.parts, stage.outputs, strict=True):
            if not on_host(part.member):
                continue
            found = outputs_on(block, part.member, part.fit, longest)
            if not same_values(found, scored, rounding_tolerance(scored, 1e-4)).all():
                raise ValueError(
                    f"A model of {printable(problem.family.names[part.source])} changed after "
                    "it was scored, as it does if `fit` writes to a shared object or `predict` is "
                    "random. Let each `fit` make a fixed model of its own."
                )


def refuse_false_convexity(stages: list[Stage], longest: int) -> None:
    """Raise if a loss of the user's charges the stages' average more than it does the stages."""
    block = stages[0].task
    loss, y = block.loss, block.certify[1]
    if not holds_users_code(loss):
        return
    outputs = [[outputs_on(block, p.member, p.fit, longest) for p in s.parts] for s in stages]
    separately = sum(
        share * losses_of(loss, averaged(stage.parts, own, loss), y)[0]
        for stage, own, share in zip(stages, outputs, stage_shares(stages), strict=True)
    )
    together = losses_of(loss, averaged(all_parts(stages), itertools.chain(*outputs), loss), y)[0]
    if not (together <= separately + 1e-3 * (loss.range[1] - loss.range[0])).all():
        raise ValueError(
            f"{type(loss).__name__} is declared convex, but on some rows the average of the stages "
            "loses more than the stages do. Capping a loss makes it non-convex: clip the "
            "predictions instead, as bj.losses.Squared does, or use method=bj.Holdout()."
        )
