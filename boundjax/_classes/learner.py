"""Any learning algorithm with `fit` and `predict`, such as scikit-learn's."""

import dataclasses
from typing import ClassVar

import jax
import numpy as np

from boundjax._classes.growth import log_subsets
from boundjax._classes.scaling import trains_by_log_loss
from boundjax._contracts.capabilities import can, refuse_other_losses
from boundjax._contracts.complexity import Capacity
from boundjax._contracts.family import describe
from boundjax._contracts.pooling import tag_scores
from boundjax._contracts.protocols import Data, Estimator, ModelClass
from boundjax._data.estimators import (
    call_on_rows,
    own_copy,
    seed_from,
    seeded_copy,
    settings_named,
)
from boundjax._data.tables import as_array
from boundjax._numerics.labels import UNKNOWN, Labels
from boundjax._numerics.pytrees import Array, PyTree, RawInput, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, whole
from boundjax.bounds import vc_complexity
from boundjax.losses import Loss, ScoredZeroOne, Squared, ZeroOne

_PAIRS = "a score for each label, as 'ovo' scores pairs (set decision_function_shape='ovr')"
_ONE_AT_A_TIME = (
    "If the estimator takes only one target a row, wrap it in scikit-learn's MultiOutputRegressor "
    "or MultiOutputClassifier."
)


@pytree
class Learner:
    """Use a scikit-learn estimator or pipeline, or any object like one, as a model class.

    `select` wraps estimators in a `Learner` for you. It fits a copy, outside `jit`, on the features
    and labels in their original form. The fitted copy is the model's `params`. Its prediction for a
    row must not depend on the other rows of the batch.

    Args:
        estimator: Has `fit(x, y)` and `predict(x)`; for a loss on scores, also `predict_proba` or
            `decision_function`. A loss on probabilities, such as `Brier`, needs the first.
        vc_dimension: For a class-wide `SRM`: a bound on the VC dimension of all the binary
            classifiers that the estimator can return, which is taken on trust.
        labels: The set of labels. `select` fills it in from the loss.
        scores: Whether the loss needs scores and not only labels. `select` fills this in too.
        ranks: Whether only the order of those scores counts, as for `AUC`. With two labels, they
            are then from `decision_function` if there is one. `select` fills this in as well.
        tags: Whether each row has several tags, which is also for `select` to fill in.

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> x = np.linspace(0, 1, 100)
    >>> result = bj.select([bj.Learner(DecisionTreeClassifier())], (x, x > 0.5))
    >>> result.predict([0.1, 0.9]).tolist()
    [False, True]
    """

    estimator: RawInput = static()
    vc_dimension: int | None = static(default=None)
    labels: Labels | None = static(default=None, kw_only=True)
    scores: bool = static(default=False, kw_only=True)
    ranks: bool = static(default=False, kw_only=True)
    tags: bool = static(default=False, kw_only=True)

    on_host: ClassVar[bool] = True
    raw_rows: ClassVar[bool] = True

    def describe(self) -> str:
        return describe(self.estimator)

    def default_loss(self) -> Loss | None:
        try:
            kind = self.estimator.__sklearn_tags__().estimator_type
        except AttributeError:
            return None
        return {"classifier": ZeroOne(), "regressor": Squared()}.get(kind)

    def requirements(self) -> list[Requirement]:
        dimension = [] if self.vc_dimension is None else [whole("vc_dimension", self.vc_dimension)]
        return [(is_estimator(self.estimator), "estimator must have fit and predict."), *dimension]

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability == "fit":
            return self._missing_scores(loss) if _needs_scores(loss) else None
        if not (loss.is_zero_one and loss.width == 1):
            return "a bound on its complexity, which it can have only for ZeroOne on two labels"
        if self.vc_dimension is None:
            return "a bound on its complexity (pass bj.Learner(estimator, vc_dimension=d))"
        return None

    def _missing_scores(self, loss: Loss) -> str | None:
        if hasattr(self.estimator, "predict_proba"):
            return None
        name = "the measure" if isinstance(loss, ScoredZeroOne) else type(loss).__name__
        remedy = "wrap it in scikit-learn's CalibratedClassifierCV"
        if loss.reads == "probabilities":
            return f"the probabilities of predict_proba, which {name} needs ({remedy})"
        if not hasattr(self.estimator, "decision_function"):
            return f"predict_proba or decision_function, which {name} needs"
        if loss.width > 1 and not loss.has_tags and _scores_pairs(self.estimator):
            return _PAIRS
        return None

    def shape(self, data: Data | None, *, loss: Loss, key: jax.Array | None = None) -> "Learner":
        """Return a copy that knows the labels, and whether `loss` needs scores."""
        # One that already gives scores is in an average, which needs its probabilities.
        ranks = self.ranks or (isinstance(loss, ScoredZeroOne) and not self.scores)
        scores = self.scores or _needs_scores(loss)
        return dataclasses.replace(
            self, labels=loss.labels, scores=scores, ranks=ranks, tags=loss.has_tags
        )

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Estimator:
        """A copy of the estimator, fitted on `data`. A `random_state` of `None` is set by `key`."""
        y = np.asarray(data[1])
        targets = y if loss.labels is None else loss.labels.spell(y)
        seed = None if key is None else seed_from(key)
        return call_on_rows(lambda x: fitted_estimator(self, x, targets, seed), data[0])

    def apply(self, params: Estimator, x: RawInput) -> PyTree:
        """The fitted estimator's predictions, as values or as a score for each label."""
        if self.labels is None:
            return np.asarray(call_on_rows(params.predict, x), float)
        if self.scores:
            if (scores := self._scores(params, x, ranks=self.ranks)) is None:
                raise ValueError(f"The estimator lacks {_PAIRS}.")
            return scores
        index = self.labels.encode(as_array(call_on_rows(params.predict, x)))
        if (index == UNKNOWN).any():
            raise ValueError("The estimator predicted something that is not one of the labels.")
        if self.tags:
            return 2.0 * index - 1
        return np.where(index.reshape(-1, 1) == np.arange(len(self.labels)), 1.0, 0.0)

    def inner_scores(self, params: RawInput, x: RawInput) -> np.ndarray | None:
        """A score for each label, or `None` if the fitted estimator has none."""
        return self._scores(params, x, ranks=False)

    def _scores(self, params: RawInput, x: RawInput, *, ranks: bool) -> np.ndarray | None:
        if self.labels is None:
            return None
        if self.tags:
            return _scores_by_tag(params, x)
        classes = getattr(params, "classes_", self.labels.array)
        # One label's own score says little among many, as they may all rise together.
        ranks = ranks and len(self.labels) == len(classes) == 2
        if ranks and not hasattr(params, "decision_function"):
            # The first column, or a higher floor, would order the rows unlike the second column.
            second = np.asarray(call_on_rows(params.predict_proba, x), float)[:, 1]
            own = np.log(np.maximum(np.stack([1 - second, second], axis=1), np.finfo(float).tiny))
        elif hasattr(params, "predict_proba") and not ranks:
            own = np.log(
                np.maximum(np.asarray(call_on_rows(params.predict_proba, x), float), 1e-30)
            )
        elif hasattr(params, "decision_function"):
            own = np.asarray(call_on_rows(params.decision_function, x), float)
            if own.ndim == 1:
                own = np.stack([np.zeros_like(own), own], axis=1)
            elif _scores_pairs(getattr(params, "best_estimator_", params)):
                return None
        else:
            return None
        scores = np.full((len(own), len(self.labels)), -np.inf)
        scores[:, self.labels.encode(classes)] = own
        return scores

    def inner_features(self, params: RawInput, x: RawInput) -> list[RawInput]:
        """What the steps of each pipeline make of x, inside searches, votes and stacks too."""
        params = getattr(params, "best_estimator_", params)
        if not _is_pipeline(params):
            voters = getattr(params, "named_estimators_", {}).values()
            return [made for voter in voters for made in self.inner_features(voter, x)]
        if len(params) == 1:
            return self.inner_features(params[-1], x)
        if not hasattr(params[:-1], "transform"):
            return []
        made = call_on_rows(params[:-1].transform, x)
        return self.inner_features(params[-1], made) or [made]

    def trains_on(self, loss: Loss) -> str | None:
        # Nobody expects an estimator to minimise the usual losses exactly, so those get no remark.
        is_usual = loss.error_power == 2 or trains_by_log_loss(loss)
        return None if is_usual else "the estimator's own objective"

    def log_growth(self, rows: int, x: RawInput, loss: Loss) -> Scalar:
        """Bound the log of the growth function from the VC dimension, by Sauer's lemma."""
        refuse_other_losses(self, loss, "growth")
        return float(log_subsets(rows, min(rows, self.vc_dimension or 0))[-1])

    def capacity(self, params: Estimator, data: Data, *, loss: Loss) -> Capacity:
        """The complexity that the VC dimension implies."""
        refuse_other_losses(self, loss)
        assert self.vc_dimension is not None
        return Capacity(vc_complexity(self.vc_dimension, len(data[1])), loss)


def is_estimator(candidate: object) -> bool:
    # Some estimators, such as stacks, show their `predict` only once they are fitted.
    return hasattr(candidate, "fit") and any(
        hasattr(each, "predict") for each in (candidate, type(candidate))
    )


def as_model_class(member: RawInput) -> ModelClass:
    """A member of a family as a model class: an estimator is wrapped in a `Learner`."""
    if isinstance(member, type):
        raise TypeError(f"family holds the type {member.__name__}. Call it, to make an instance.")
    # Some estimators, such as forests, have an unrelated method named `apply`.
    if is_estimator(member) and (hasattr(member, "get_params") or not hasattr(member, "apply")):
        return Learner(member)
    if not can(member, ModelClass):
        raise TypeError(
            f"family holds {member!r}, which is not a model class. It needs the methods fit and "
            "apply, or fit and predict."
        )
    return member


def fitted_estimator(
    learner: Learner, x: RawInput, y: Array, seed: int | None, /, **fit_params: object
) -> Estimator:
    """A copy of the learner's estimator, fitted on rows and labels as the user holds them."""
    estimator = seeded_copy(learner.estimator, seed)
    try:
        estimator.fit(x, own_copy(y.reshape(len(y), -1) if y.ndim > 2 else y), **fit_params)
    except ValueError as error:
        if y.ndim == 1:
            raise
        raise ValueError(f"{error} {_ONE_AT_A_TIME}") from error
    return estimator


def _scores_by_tag(estimator: RawInput, x: RawInput) -> np.ndarray | None:
    """The log odds of each tag, or else its decision function, if the estimator has either."""
    if not hasattr(estimator, "predict_proba"):
        scores = getattr(estimator, "decision_function", None)
        return None if scores is None else np.asarray(call_on_rows(scores, x), float)
    chances = call_on_rows(estimator.predict_proba, x)
    if isinstance(chances, list):
        # Each tag has a table, with a column for each value that it took in training.
        pairs = zip(chances, estimator.classes_, strict=True)
        chances = np.stack([table @ (values == 1) for table, values in pairs], axis=1)
    return np.asarray(tag_scores(np.asarray(as_array(chances), float)))


def _needs_scores(loss: Loss) -> bool:
    return loss.labels is not None and loss.reads != "labels"


def _scores_pairs(estimator: RawInput) -> bool:
    """Whether `decision_function` has a column for each pair of labels, as an SVM's may."""
    while _is_pipeline(estimator):
        estimator = estimator[-1]
    # These two combine their inner estimators' scores into one for each label.
    if type(estimator).__name__ in ("OneVsRestClassifier", "OneVsOneClassifier"):
        return False
    return any(value == "ovo" for _, value in settings_named("decision_function_shape", estimator))


def _is_pipeline(estimator: object) -> bool:
    return hasattr(estimator, "named_steps")
