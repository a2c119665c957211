"""Progressive validation, in which each row is first scored and then trained on (P1)."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import ClassVar

import jax
import numpy as np

from boundjax._classes.blends.blend import Stages, blend_params
from boundjax._classes.blends.members import warn_of_absent
from boundjax._contracts.family import Family
from boundjax._data.losses import padded_losses
from boundjax._data.rows import Rows
from boundjax._data.split import Shuffle
from boundjax._data.tables import joined_rows, take_rows
from boundjax._data.targets import UNLISTED_LABEL
from boundjax._fitting.problem import Problem
from boundjax._fitting.runs import Job
from boundjax._methods.method import Method, Outcome
from boundjax._methods.stages import (
    Stage,
    Walk,
    all_parts,
    refuse_changed_models,
    refuse_false_convexity,
    stage_shares,
)
from boundjax._numerics.keys import library_key
from boundjax._numerics.labels import UNKNOWN
from boundjax._numerics.padding import with_padding
from boundjax._numerics.pytrees import (
    Array,
    Scalar,
    array_module,
    is_traced,
    pytree,
    stack,
    static,
)
from boundjax._numerics.requirements import Requirement, enforce, probability, whole
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds import (
    Certificate,
    by_group,
    progressive_certificate,
    under_both_readings,
    uneven_progressive_certificate,
    weigh_bets,
)
from boundjax.losses import Loss

# The first rows are themselves divided, to find the first stage's weights and the bets.
_TRIAL_SHARE = 1 / 3
_NOT_CONVEX = (
    "an average of stages has a certificate only under a convex loss, which {} is not declared to "
    "be. For an error rate use method=bj.Holdout(folds=5), or certify probabilities with "
    "loss=bj.losses.Brier(). If a loss of your own is convex, pass Bounded(..., is_convex=True)."
)


@pytree
class Progressive(Method):
    """Train and certify on the same rows, by scoring each row before it is trained on.

    It suits regression on a small table, where `Holdout` has too few rows to certify on. The family
    is fitted on a first share of the rows, and scored on the next block; then fitted on both, and
    scored on the next; and so on. Each of these stages stacks the whole family, with weights from
    the earlier blocks, at no cost in δ. The result is one model, the average of the stages, and all
    the blocks count towards its certificate (P1).

    The loss must be convex, as `Squared`, `Absolute`, `Pinball` and `Brier` are. The loss's range
    and `preprocess` are fitted on the first share of the rows. The prior sets where the stacking
    starts, and a class of weight 0 is never used. The average gets the sum of the weights as its q.

    Args:
        start: The share of the rows before the first stage, which are never scored.
        stages: The number of stages. Each fits every class again.

    >>> x = np.random.default_rng(0).uniform(size=500)
    >>> result = bj.select([bj.Ridge(1e-3)], (x, 2 * x), method=bj.Progressive(stages=2))
    >>> int(result.certificate.n), result.predict([0.25]).round(1).tolist()
    (400, [0.5])
    """

    start: float = static(default=0.2)
    stages: int = static(default=8)

    takes_groups: ClassVar[bool] = True

    def fit_share(self, wanted: float) -> float:
        return self.start

    def requirements(self, loss: Loss) -> list[Requirement]:
        return [
            probability("start", self.start, 0.2),
            whole("stages", self.stages, 1, 1000),
            (loss.convex, _NOT_CONVEX.format(type(loss).__name__)),
        ]

    def run(self, problem: Problem) -> Outcome:
        # A method of the user's may call this with any loss.
        enforce(self.requirements(problem.task.loss), "Progressive")
        shuffle, first = _shuffled(problem)
        cuts = self._cuts(first, len(shuffle), shuffle.unit)
        indices = [(shuffle.rows(0, a), shuffle.rows(a, b)) for a, b in itertools.pairwise(cuts)]
        walk = Walk(problem, indices)
        job = dataclasses.replace(Job.of(problem), longest=(walk.most_trained, 0))
        planned, pool = cuts[-1] - cuts[1], problem._fit.then(problem._certify)
        try:
            for turn, stage in enumerate(job.splits(pool, indices, "stage")):
                ends = {"is_trial": turn == 0, "is_last": turn == self.stages}
                walk.advance(stage, cuts[turn] / cuts[-1], **ends)
        except KeyboardInterrupt:
            # The wealth is a martingale, so the certificate holds for the stages so far.
            if not walk.stages or is_traced(walk.stages[-1].losses):
                raise
            return dataclasses.replace(_outcome(problem, walk, planned), _is_interrupted=True)
        return _outcome(problem, walk, planned)

    def _cuts(self, first: int, total: int, unit: str) -> list[int]:
        """Where the trial block starts, where each stage's does, and where the last one ends."""
        if first < 2 or total - first < self.stages:
            raise ValueError(
                f"Progressive needs at least 2 {unit} before the first stage and one for each of "
                f"the {self.stages} stages, but has {first} and {total - first}. Use more data, "
                f"{'a larger start' if first < 2 else 'fewer stages'}, or method=bj.Holdout()."
            )
        trial = first - max(round(_TRIAL_SHARE * first), 1)
        return [
            trial,
            *(first + (total - first) * k // self.stages for k in range(self.stages + 1)),
        ]


def _shuffled(problem: Problem) -> tuple[Shuffle, int]:
    """An order for all the rows, and how many of its units are the `fit` rows."""
    if problem.task.fit is None:
        raise ValueError("Split.fit is None, but the first stage trains on it. Give it some rows.")
    if problem.task.loss.labels is not None and not is_traced(y := problem.task.certify[1]):
        enforce([(np.asarray(y) != UNKNOWN, UNLISTED_LABEL)])
    # A user's `Split` may be sorted, and the proof needs its rows in a random order.
    keys = jax.random.split(library_key(problem.task.key, "stages"))
    first, later = (
        Shuffle.of(len(rows.y), rows.groups, key)
        for rows, key in zip((problem._fit, problem._certify), keys, strict=True)
    )
    return first.then(later), len(first)


def _outcome(problem: Problem, walk: Walk, planned: int) -> Outcome:
    task, stages, names = problem.task, walk.stages, problem.family.names
    losses = joined_rows(*(stage.losses for stage in stages))
    params = blend_params(all_parts(stages), task.loss, len(names))
    notes: tuple[str, ...] = ()
    if not is_traced(losses):
        refuse_changed_models(problem, stages, walk.longest)
        refuse_false_convexity(stages, walk.longest)
        absent = [each[-1] if all(each) else None for each in zip(*walk.errors, strict=True)]
        warn_of_absent(names, absent, "at every stage")
        notes = _notes(stages, params["weights"], names)

    low, high = task.loss.range
    q = problem.weights.sum().clip(max=1)
    trial = walk.trial if len(walk.trial) else np.zeros(1)
    bets = weigh_bets(padded_losses(trial)[0], len(walk.trial), planned, task.delta, low, high)
    certificate = progressive_certificate(
        *padded_losses(losses), bets, delta=task.delta, q=q, low=low, high=high
    )
    is_new = np.concatenate([stage.new for stage in stages])
    if not is_new.all():
        readings = [certificate, _without_copies(problem, walk, q)]
        certificate = under_both_readings(readings, int((~is_new).sum()))
    # Under `jit`, a stage whose every model diverged has no weights, and is not in the average.
    has_weights = array_module(params["weights"]).isfinite(params["weights"]).all()
    certificate = certificate.voided(first_fault((has_weights, Status.FIT_FAILED)))
    certificates = jax.tree.map(stack, certificate)
    rows = joined_rows(*(Rows(stage.task.certify).positions for stage in stages)) - len(
        problem._fit.y
    )
    rows = rows if is_new.all() else rows[is_new]
    member = Stages(problem.family.members, names=names)
    solved = dataclasses.replace(
        problem,
        family=Family([member], [f"average of {len(stages)} stage{'s' * (len(stages) > 1)}"]),
        weights=stack(q),
        task=dataclasses.replace(task, certify=Rows(task.certify, counted=None)),
        certifying_rows=rows
        if problem.certifying_rows is None
        else take_rows(problem.certifying_rows, rows),
    )
    if problem._certify.groups is not None:
        certificates = by_group(certificates)
    return Outcome(
        (member,),
        (params,),
        certificates,
        certificates.bound,
        (None,),
        _solved=solved,
        notes=notes,
    )


def _without_copies(problem: Problem, walk: Walk, q: Scalar) -> Certificate:
    """The certificate on the rows that are no copies, of which the later stages have fewer (D2)."""
    shares = np.array(stage_shares(walk.stages))
    counts = np.array([len(stage.new_losses) for stage in walk.stages])
    if not (n := int(counts.sum())):
        raise ValueError("Every row that was scored is a copy of an earlier one. Drop the copies.")
    weights = np.repeat(shares / np.maximum(counts, 1), counts)
    scales, stretch, unscored = (
        weights / weights.max(),
        n * weights.max(),
        shares[counts == 0].sum(),
    )
    delta, (low, high) = problem.task.delta, problem.task.loss.range
    trial = low + (walk.trial - low) * scales.mean() if len(walk.trial) else np.zeros(1)
    bets = weigh_bets(padded_losses(trial)[0], len(walk.trial), n, delta, low, high)
    losses, _ = padded_losses(joined_rows(*(stage.new_losses for stage in walk.stages)))
    scales = with_padding(scales, len(losses))
    return uneven_progressive_certificate(
        losses, n, bets, scales, stretch, unscored, delta=delta, q=q, low=low, high=high
    )


def _notes(stages: list[Stage], weights: Array, names: Sequence[str]) -> tuple[str, ...]:
    trained = stages[0].trained, stages[-1].trained
    risks = ", ".join(f"{np.mean(stage.losses, dtype=float):.3g}" for stage in stages)
    heaviest = [k for k in np.argsort(-weights, kind="stable")[:5] if weights[k] > 0]
    shares = ", ".join(f"{names[k]} {weights[k]:.0%}" for k in heaviest)
    return (
        f"The stages trained on {trained[0]:,} to {trained[1]:,} rows. Their losses: {risks}.",
        f"The classes with most weight in the average: {shares}.",
    )
