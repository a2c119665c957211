"""What a selection method is, and what it returns."""

import abc
import dataclasses
from typing import ClassVar, Self

import jax

from boundjax._contracts.capabilities import can, missing_for
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import ModelClass
from boundjax._data.extras import Scoring
from boundjax._fitting.problem import Problem
from boundjax._numerics.pytrees import Array, PyTree, is_outdated
from boundjax._numerics.requirements import Requirement, number
from boundjax._results.posterior import Posterior
from boundjax.bounds import Certificate
from boundjax.losses import Loss


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a method found for each class of a family.

    Attributes:
        classes: The classes, as set up from the training or reserved rows.
        fits: Each class's model, or `None` if it has none.
        certificates: A batch with one certificate for each class. They must all hold together.
        criterion: What the method minimises, to choose a class.
        errors: What each class threw, as text, or `None`.
        posterior: The method's `Posterior`, if it has one.
        rule: The criterion in words, if it is not the bound. A new criterion drops the old words.
        notes: Remarks to print under the table.
    """

    classes: tuple[ModelClass, ...]
    fits: tuple[PyTree, ...]
    certificates: Certificate
    criterion: jax.Array
    errors: tuple[str | None, ...]
    posterior: Posterior | None = None
    rule: str | None = None
    notes: tuple[str, ...] = ()
    # The problem as it was solved, if the method changed its family, its q or its certifying rows.
    _solved: Problem | None = None
    # Each model's loss on each certifying row or group, if the models can be compared on those.
    _losses: Array | None = None
    _cv_risks: Array | None = None
    _is_interrupted: bool = False
    _described: tuple[jax.Array, str | None] | None = None

    def __post_init__(self) -> None:
        criterion, rule = self._described or (self.criterion, self.rule)
        if criterion is not self.criterion and rule == self.rule:
            object.__setattr__(self, "rule", None)
        object.__setattr__(self, "_described", (self.criterion, self.rule))


class Method(abc.ABC):
    """A way to fit, certify and rank the classes of a family."""

    trains_on_fit: ClassVar[bool] = False
    """Whether the `fit` rows are training rows, and not only reserved ones."""

    retrains: ClassVar[bool] = False
    """Whether the method fits the models to the loss, whatever a class's own `fit` minimises."""

    takes_groups: ClassVar[bool] = False
    """Whether `run` allows for groups. If not, they are refused."""

    takes_measures: ClassVar[bool] = False
    """Whether `run` certifies a measure, or weighted rows. If not, they are refused."""

    takes_times: ClassVar[bool] = False
    """Whether `run` allows for rows in time. If not, they are refused."""

    scores_every_row: ClassVar[bool] = False
    """Whether no certificate's `empirical` is below the model's mean loss on the certifying rows.

    If so, a plain Python model is scored again at the end, and fails if it has changed.
    """

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        # These are claims about one particular `run`.
        for claim in ("takes_groups", "takes_measures", "takes_times", "scores_every_row"):
            if is_outdated(cls, claim, ["run"]):
                setattr(cls, claim, False)

    @abc.abstractmethod
    def fit_share(self, wanted: float) -> float:
        """The share of rows to put in `fit`, when the classes ask for `wanted` to be reserved."""

    @abc.abstractmethod
    def run(self, problem: Problem) -> Outcome:
        """Fit and certify every class."""

    def adapted(self, member: ModelClass) -> ModelClass:
        """The class in the form that this method needs, before any rows are reserved for it."""
        return member

    def _settled(self, family: Family, loss: Loss, *, grouped: bool) -> Self:
        """The method with any choice made that it leaves to the problem."""
        return self

    @property
    def _reserves_for_classes(self) -> bool:
        """Whether the classes are shaped on the `fit` rows, and so may ask for some."""
        return True

    def _refusal(self, scoring: Scoring) -> str | None:
        """Why this method has no proof for the measure, weights, groups or times asked for."""
        name = type(self).__name__
        if scoring.times is not None and (scoring.groups is not None or not self.takes_times):
            what = name if scoring.groups is None else "groups="
            return (
                f"The rows are in time, by {scoring.times.source}, and {what} has no proof for "
                "that. Use method=bj.Holdout() with no groups, which certifies on the later rows. "
                f"If the {'rows' if scoring.groups is None else 'groups'} are independent draws, "
                "pass time=False."
            )
        if scoring.measure is not None and not self.takes_measures:
            what = "weights" if scoring.weights is not None else type(scoring.measure).__name__
            return (
                f"{name} can certify only the plain mean of a loss, and not with {what}. Use "
                "method=bj.Holdout(), or bj.certify_predictions on rows that select has not seen."
            )
        if scoring.groups is not None and not self.takes_groups:
            return (
                f"{name} has no proof for groups. Use bj.Holdout(), bj.Progressive() or bj.SRM()."
            )
        return None

    def requirements(self, loss: Loss) -> list[Requirement]:
        """What the method's own arguments must satisfy."""
        return []

    def obstacle(self, member: ModelClass, loss: Loss) -> str | None:
        """Say why this method cannot use the class `member` under `loss`, before any training.

        Returns:
            A phrase that completes the sentence "The class lacks …", or `None` if the class is
            usable.
        """
        if not can(member, ModelClass):
            return "the methods fit and apply"
        return missing_for(member, "fit", loss)


def reserve_requirement(reserve: float | None) -> Requirement:
    holds = reserve is None or 0 <= number("reserve", reserve) < 1
    return holds, f"reserve must be None, or at least 0 and below 1, but it is {reserve}."
