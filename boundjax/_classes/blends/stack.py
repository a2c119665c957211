"""Stacking: a weighted average of a family's models, with weights from cross-validation."""

import contextlib
import dataclasses
from typing import cast

import jax
import numpy as np

from boundjax._classes.blends.blend import Blend, blend_params
from boundjax._classes.blends.members import fit_members, warn_of_absent, without_errors
from boundjax._classes.blends.stacking import Record
from boundjax._classes.learner import Learner
from boundjax._classes.scaling import Params
from boundjax._contracts.capabilities import (
    default_loss_of,
    label_count_of,
    missing_for,
    takes_raw_rows,
)
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.arrays import as_features
from boundjax._data.rows import Rows
from boundjax._data.split import folds_of
from boundjax._data.targets import encoded, for_targets, lacks_range, with_labels
from boundjax._fitting.problem import Task
from boundjax._fitting.runs import Job, NothingFitted
from boundjax._numerics.pytrees import array_module, pytree, static
from boundjax._numerics.requirements import Requirement, whole
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.status import first_fault
from boundjax.losses import Loss, ScoredZeroOne


@pytree
class Stack(Blend):
    """A weighted average of the models of a whole family, which often beats the best of them.

    Each class is cross-validated on the training rows. The weights, which are at least 0 and sum to
    1, are those under which the out-of-fold predictions do best. Each class is then fitted on all
    the training rows. A classifier's probabilities are averaged, after each is calibrated by one
    factor. Add a stack to a family as one more class, and `Holdout` certifies it like any other.

    The weights are in `params["weights"]`, in the order of the family.

    Args:
        family: A list of model classes or estimators, a dict of them by name, or a `Family`.
        folds: The number of folds.

    >>> x = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    >>> family = [bj.Histogram(8, (0,)), bj.Histogram(8, (1,))]
    >>> loss = bj.losses.Squared()
    >>> result = bj.select([*family, bj.Stack(family, 2)], (x, x[:, 0] + x[:, 1]), loss=loss)
    >>> result.empirical_risks.argmin().item(), round(float(result[2].params["weights"].sum()), 3)
    (2, 1.0)
    """

    folds: int = static(default=5)

    def describe(self) -> str:
        count = len(self.family)
        return f"Stack({count} class{'es' * (count != 1)})"

    def default_loss(self) -> Loss | None:
        named = {type(loss): loss for loss in map(default_loss_of, self.family) if loss is not None}
        return named.popitem()[1] if len(named) == 1 else None

    def requirements(self) -> list[Requirement]:
        return [whole("folds", self.folds, 2), *super().requirements()]

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability != "fit":
            return "a bound on its complexity, as its members are fitted freely"
        lacks = zip(
            self.names or (), (missing_for(m, "fit", loss) for m in self.family), strict=True
        )
        return next((f"in {name}, {lack}" for name, lack in lacks if lack), None)

    def label_count(self, x: jax.Array) -> int | None:
        counts = (label_count_of(member, x) for member in self.family)
        return next((count for count in counts if count is not None), None)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> Params:
        """The members' models, fitted on all of `data`, with their weights."""
        data, loss = _settled(data, loss)
        x, y = data[0], array_module(data[1]).asarray(data[1])
        floats = x if all(map(takes_raw_rows, self.family)) else as_features(x)
        rows, prior = Rows(data).replace(floats, y, table=x), np.ones(len(self.family))
        family = Family((_with_scores(member, loss) for member in self.family), self.names)
        task = Task(rows, rows, loss, 0.5, key)
        job = Job(family, task, first_fault(), longest=(len(y), 0))
        folds = folds_of(rows, self.folds, loss, key)
        members, record = fit_members(job, prior), Record(loss, len(y))
        warn_of_absent(family.names, members.errors, "in a Stack")
        longest = max((len(held) for _, held in folds), default=0)
        for fold in job.splits(rows, folds, "fold"):
            with contextlib.suppress(NothingFitted):  # The other folds still give the weights.
                outputs = fit_members(fold, prior).outputs(fold.task, longest)
                record.add(without_errors(outputs), fold.task.certify[1])
        weights = record.weights(members.usable.astype(float_dtype()))
        return blend_params(members.parts(*weights), loss, len(self.family))


def _settled(data: Data, loss: Loss) -> tuple[Data, Loss]:
    """Only a direct call of `fit` needs this: `select` always settles the labels and the range."""
    loss = for_targets(loss, [data[1]]) if loss.labels is None else loss
    if lacks_range(loss):
        return data, loss.with_ends_of(data[1])
    if loss.labels is not None or loss.predicts != "labels":
        return data, loss
    loss = with_labels(loss, None, [data[1]], set())
    return cast(Data, (data[0], encoded(loss, data[1]))), loss


def _with_scores(member: ModelClass, loss: Loss) -> ModelClass:
    """An estimator's probabilities make a better average than its labels do."""
    scored = ScoredZeroOne(labels=loss.labels, target_shape=loss.target_shape)
    if isinstance(member, Learner) and loss.labels and member.missing("fit", scored) is None:
        return dataclasses.replace(member, scores=True)
    return member
