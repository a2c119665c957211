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
from boundjax._data.extras import Extras
from boundjax._data.losses import unit_losses
from boundjax._data.problem import Problem
from boundjax._data.split import Shuffle
from boundjax._data.tables import rounding_tolerance, same_values, take_rows
from boundjax._fitting.batches import stack
from boundjax._fitting.runs import NothingFitted
from boundjax._fitting.subsets import on_rows
from boundjax._numerics.compiling import holds_users_code
from boundjax._numerics.messages import error_text, printable
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, PyTree, is_traced, under_jit

# A block's say in the weights grows as this power of the rows that its models were trained on.
_RECENCY = 2.0


class Stage(NamedTuple):
    """One stage: its models, its block of rows, and what they gave and lost there.

    If the table holds copies, `new` says which rows are none, and `new_losses` has their losses.
    """

    parts: list[Part]
    block: Problem
    rows: Array
    outputs: list[Array]
    losses: Array
    new: np.ndarray
    new_losses: Array


class Walk:
    """The stages so far. Whatever shapes a stage is settled before its block is read."""

    def __init__(self, pool: Problem, shuffle: Shuffle, cuts: list[int]) -> None:
        self.shuffle, self.cuts, self.copies = shuffle, cuts, pool._copies
        starts = shuffle.starts[cuts]
        self.longest = int(np.diff(starts).max())
        self.pool = dataclasses.replace(pool, _padded_as=(int(starts[-2]), 0))
        self.record = Record(pool.task.loss, int(starts[-2] - starts[0]))
        self.members: Members | None = None
        self.trial: Array = np.zeros(0)
        self.stages: list[Stage] = []
        self.errors: list[tuple[str | None, ...]] = []

    def advance(self, turn: int) -> None:
        """Fit the family on the rows before a block, and score it there. Block 0 is the trial."""
        start, end = self.cuts[turn : turn + 2]
        rows = self.shuffle.rows(start, end)
        block = on_rows(self.pool, self.shuffle.rows(0, start), rows, turn)
        try:
            self.members = fit_members(block)
            self.errors.append(self.members.errors)
        except NothingFitted:
            # The first rows may lack a label. Earlier models serve, or the stages start later.
            if self.members is None and end == self.cuts[-1]:
                raise
        if (members := self.members) is None:
            return
        prior = self.pool.weights * members.usable
        weights = self.record.weights(prior)
        outputs = members.outputs(block, self.longest)
        new = self._new_rows(start, rows)
        # Copies would give the weight to whichever class memorises them.
        telling = new if self.copies and self.copies.is_seen_in_fit else np.ones(len(rows), bool)
        importance = telling * (start / self.cuts[-1]) ** _RECENCY
        if telling.any():
            self.record.add(without_errors(outputs), block.task.certify[1], importance)
        if turn == 0:
            gave = stack(*(each is not None for each in without_errors(outputs)))
            if gave.any():
                parts = members.parts(*self.record.weights(prior * gave))
                losses = self._losses(block, parts, [outputs[p.source] for p in parts])
                self.trial = _by_unit(block, losses, telling)
            return
        parts = members.parts(*weights)
        for part in parts:
            # To go on without the model would be to choose the stage by looking at its block.
            if isinstance(error := outputs[part.source], Exception):
                name = printable(self.pool.family.names[part.source])
                raise ValueError(
                    f"{name} was fitted, but could not predict new rows: {error_text(error)} "
                    "Make it accept every row, or take it out of the family."
                ) from error
        own = cast(list[Array], [outputs[part.source] for part in parts])
        losses = self._losses(block, parts, own)
        every = _by_unit(block, losses, np.ones(len(rows), bool))
        fresh = every if new.all() else _by_unit(block, losses, new)
        self.stages.append(Stage(parts, block, rows, own, every, new, fresh))

    def _new_rows(self, start: int, rows: Array) -> np.ndarray:
        """Which of a block's rows are no copies of a row before them."""
        if self.copies is None:
            return np.ones(len(rows), bool)
        originals = np.append(self.copies.fit, self.copies.certify)
        earlier = originals[self.shuffle.rows(0, start)]
        return are_new(earlier, originals[rows], self.pool._fit_extras.groups, rows)

    def _losses(self, block: Problem, parts: list[Part], outputs: Sequence[PyTree]) -> Array:
        """The loss of the parts' average on each of the block's rows."""
        loss, y = block.task.loss, block.task.certify[1]
        if is_traced(outputs, y, [part.weight for part in parts], loss) or under_jit():
            losses: Array = losses_of(loss, averaged(parts, outputs, loss), y)[0]
        else:
            *padded, targets = (with_padding(a, padded_length(self.longest)) for a in (*outputs, y))
            losses = np.asarray(losses_of(loss, averaged(parts, padded, loss), targets)[0])
        return losses[: len(y)]


def _by_unit(block: Problem, losses: Array, kept: np.ndarray) -> Array:
    """The losses of the `kept` rows, or of their groups."""
    if not kept.any():
        return losses[:0]
    index = None if kept.all() else np.flatnonzero(kept)
    groups = block._extras.take(index).groups
    return unit_losses(take_rows(losses, index), groups, *block.task.loss.range)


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
    first = len(cast(Data, problem.task.fit)[1])
    unjoined = dataclasses.replace(
        problem,
        task=(task := dataclasses.replace(problem.task, fit=problem.task.certify)),
        raw=task
        if problem.raw is problem.task
        else dataclasses.replace(problem.raw, fit=problem.raw.certify),
        _fit_extras=Extras(),
        _together=None,
    )
    for stage in (stage for stage in stages if any(on_host(part.member) for part in stage.parts)):
        block = on_rows(unjoined, stage.rows[:1] - first, stage.rows - first, 0)
        for part, scored in zip(stage.parts, stage.outputs, strict=True):
            if not on_host(part.member):
                continue
            found = outputs_on(block, part.member, part.fit, longest)
            if not same_values(found, scored, rounding_tolerance(scored, 1e-4)).all():
                raise ValueError(
                    f"A model of {printable(stage.block.family.names[part.source])} changed after "
                    "it was scored, as it does if `fit` writes to a shared object or `predict` is "
                    "random. Let each `fit` make a fixed model of its own."
                )


def refuse_false_convexity(stages: list[Stage], longest: int) -> None:
    """Raise if a loss of the user's charges the stages' average more than it does the stages."""
    block = stages[0].block
    loss, y = block.task.loss, block.task.certify[1]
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
