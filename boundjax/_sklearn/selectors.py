"""`select` as a scikit-learn classifier and regressor."""

from collections.abc import Hashable
from typing import ClassVar, Self, cast

import numpy as np
import scipy.special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted, validate_data

from boundjax import families
from boundjax._api.select import select
from boundjax._classes.learner import as_model_class
from boundjax._contracts.capabilities import takes_raw_rows
from boundjax._contracts.family import as_family
from boundjax._data.extras import Scoring, refuse_misaligned
from boundjax._data.layouts import holds_parts
from boundjax._data.tables import as_table
from boundjax._data.timeline import read_times, unread_column, without_column
from boundjax._methods.holdout import Holdout
from boundjax._methods.method import Method
from boundjax._numerics.pytrees import RawInput
from boundjax._results.selection import Selection
from boundjax._sklearn.conventions import (
    checked_targets,
    key_from,
    predictions,
    record,
    refuse_other_kind,
    with_winner_only,
)
from boundjax._sklearn.scoring import what_to_certify
from boundjax.bounds import Certificate
from boundjax.losses import Loss


class _Selector(BaseEstimator):
    selection_: Selection
    certificate_: Certificate
    bound_: float
    best_index_: int
    repeats: str = "auto"  # Released pickles lack it.

    # Groups that scikit-learn routed only to an outer splitter would leave the certificate void.
    __metadata_request__fit: ClassVar = {"groups": True, "time": True}

    _has_parts = False
    _unread: Hashable = None

    def __init__(
        self,
        family: RawInput = None,
        *,
        prior: RawInput = None,
        method: Method | None = None,
        loss: Loss | None = None,
        delta: float = 0.05,
        preprocess: RawInput = None,
        random_state: RawInput = None,
        progress: bool = True,
        repeats: str = "auto",
    ) -> None:
        self.family = family
        self.prior = prior
        self.method = method
        self.loss = loss
        self.delta = delta
        self.preprocess = preprocess
        self.random_state = random_state
        self.progress = progress
        self.repeats = repeats

    def fit(
        self, X: RawInput, y: RawInput, *, groups: RawInput = None, time: RawInput = None
    ) -> Self:
        """Split the rows, choose a model and certify it. It is never refitted.

        With `groups`, no group is divided, and the certificate is for a random row of a new group.
        `time` is as for `bj.select`.
        """
        refuse_misaligned(Scoring(groups=groups), X, y)
        classifies = isinstance(self, ClassifierMixin)
        refuse_other_kind(self.loss, classifies=classifies)
        method = Holdout() if self.method is None else self.method
        defaults = families.classifiers if classifies else families.regressors
        family = defaults(method) if self.family is None else self.family
        members = [*map(as_model_class, as_family(family, self.prior))]
        self._takes_tables = self.preprocess is not None or all(map(takes_raw_rows, members))
        self._has_parts = holds_parts(X, y)
        given_y, y = y, checked_targets(self, y, classifies=classifies)
        times = read_times(time, [(X, given_y)])
        self._unread = unread_column(times, members, self.preprocess)
        X = self._checked(X, reset=True)
        result = select(
            family,
            (X, y),
            self.prior,
            method=method,
            loss=what_to_certify(None, self.loss, y, classifies=classifies)[0],
            delta=self.delta,
            labels=self._labels(y),
            preprocess=self.preprocess,
            key=key_from(self.random_state),
            progress=self.progress,
            groups=groups,
            repeats=self.repeats,
            time=times or False,
        )
        record(self, result)
        if classifies:
            self.classes_ = np.unique(y) if y.ndim == 1 else np.arange(y.shape[1])
        return self

    def predict(self, X: RawInput) -> np.ndarray:
        """The certified model's labels, or its values, clipped to the loss's range."""
        check_is_fitted(self, "selection_")
        return predictions(self.selection_, self._checked(X, reset=False))

    def _labels(self, y: np.ndarray) -> RawInput:
        return None

    def _checked(self, X: RawInput, *, reset: bool) -> RawInput:
        if self._has_parts:  # `select` checks several arrays, which scikit-learn cannot.
            return X
        X = without_column(X, self._unread)
        if self._takes_tables:
            # Whatever reads the table checks it, and `select` puts its columns in order by name.
            X = indexable(X)[0]
            return validate_data(self, X, skip_check_array=True) if reset else X
        try:
            array = validate_data(self, X, reset=reset, accept_sparse="csr")
        except ValueError as error:
            error.add_note("If the table has gaps or text, pass preprocess=.")
            raise
        # An estimator in the family may pick its columns by name.
        return array if as_table(X) is None else X

    def __getstate__(self) -> dict[str, RawInput]:
        return with_winner_only(super().__getstate__())

    def __sklearn_tags__(self) -> RawInput:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags


class CertifiedClassifier(ClassifierMixin, _Selector):
    """A scikit-learn classifier that chooses its model by `bj.select` and bounds its error rate.

    Args:
        family: Model classes or scikit-learn classifiers; by default `bj.families.classifiers`.
        prior: The weights q, as for `select`.
        method: How to choose and certify the model; by default `bj.Holdout()`.
        loss: The loss to certify; by default `bj.losses.ZeroOne()`. Tags have no default.
        delta: The probability with which the certificate may fail.
        preprocess: A transformer, fitted on rows that the certificate does not count. Put it here,
            and not before this estimator in a pipeline, where it would see every row.
        random_state: The seed of the split and of training; `None` is a fixed one.
        progress: Whether long work shows a progress bar on a terminal.
        repeats: As for `select`.

    Attributes:
        bound_: With probability at least 1 − `delta`, the true risk of `predict` is at most this.
        certificate_: The `Certificate` behind it.
        selection_: The whole `Selection`. Print it for a table.
        best_index_: The position of the chosen class.
        classes_: The labels in y, sorted; for a matrix of tags, the numbers of its columns.

    >>> X = np.linspace(0, 1, 1000)[:, None]
    >>> y = np.where(X[:, 0] > 0.5, "hi", "lo")
    >>> model = bj.sklearn.CertifiedClassifier([bj.Stumps()]).fit(X, y)
    >>> model.predict([[0.1], [0.9]]).tolist(), model.bound_ < 0.03
    (['lo', 'hi'], True)
    """

    def decision_function(self, X: RawInput) -> np.ndarray:
        """A score for each of `classes_`; for two, one score that is positive for the second."""
        scores = self._scores(X)
        return (
            scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 and not self._has_tags else scores
        )

    def predict_proba(self, X: RawInput) -> np.ndarray:
        """The softmax of the scores. It is certified only by a loss on it, such as `Brier`."""
        scores = self._scores(X)
        if self._has_tags:
            return scipy.special.expit(scores.astype(float))
        return scipy.special.softmax(scores.astype(float), axis=1).astype(scores.dtype)

    @property
    def _has_tags(self) -> bool:
        return cast(Loss, self.selection_.loss).has_tags

    def _scores(self, X: RawInput) -> np.ndarray:
        """A column for each of `classes_`, even one that was only among the certifying rows."""
        check_is_fitted(self, "selection_")
        loss = self.selection_.loss
        assert loss is not None and loss.labels is not None
        own = np.asarray(self.selection_._scores(self._checked(X, reset=False)))
        own = own.astype(np.promote_types(own.dtype, np.float32)).reshape(len(own), -1)
        if loss.has_tags:
            return own
        if own.shape[1] == 1:
            own = np.hstack([np.zeros_like(own), own])
        columns = loss.labels.encode(self.classes_)
        return np.where(columns < 0, -np.inf, own[:, columns])

    def _labels(self, y: np.ndarray) -> RawInput:
        # A loss of the user's does not tell `select` that this is classification.
        if not (isinstance(self.loss, Loss) and self.loss.predicts is None):
            return None
        return np.unique(y) if y.ndim == 1 else 2

    def __sklearn_tags__(self) -> RawInput:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = isinstance(self.loss, Loss) and self.loss.takes_tags
        return tags


class CertifiedRegressor(RegressorMixin, _Selector):
    """A scikit-learn regressor that chooses a model by `bj.select` and bounds its squared error.

    Predictions and targets are clipped to the loss's range, which is that of the training targets
    unless you give it. `score` is R², as in all of scikit-learn, and is not what `bound_` bounds.

    The arguments and attributes are those of `CertifiedClassifier`, with `bj.families.regressors`
    and `bj.losses.Squared()` as the defaults.

    >>> X = np.linspace(0, 1, 1000)[:, None]
    >>> model = bj.sklearn.CertifiedRegressor([bj.Ridge(1e-3)], loss=bj.losses.Squared(0, 2))
    >>> model.fit(X, 2 * X[:, 0]).predict([[0.25], [9.0]]).round(2).tolist()
    [0.5, 2.0]
    """
