"""A grid search that certifies its choice."""

import copy
import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
import scipy.stats
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from boundjax._classes.learner import Learner
from boundjax._core.arrays import take_rows
from boundjax._core.family import Family
from boundjax._core.problem import Problem
from boundjax._core.rows import losses_of
from boundjax._core.split import Split
from boundjax._core.targets import encoded
from boundjax._estimators import grid
from boundjax._estimators.conventions import checked_targets, key_from, record, refuse_other_kind
from boundjax._estimators.trials import Job, Trial, judge, run_trials
from boundjax._selection.holdout import Holdout
from boundjax._selection.select import conclude, pose
from boundjax._selection.selection import Selection
from boundjax.bounds import Certificate, Status
from boundjax.losses import Loss, ZeroOne


def _delegated(name: str) -> Callable[..., Any]:
    """The chosen estimator's method `name`, which exists only if that estimator has it."""

    def method(search: "CertifiedSearch", X: Any) -> Any:
        check_is_fitted(search)
        return getattr(search.best_estimator_, name)(search.selection_._features.raw(X))

    method.__name__, method.__doc__ = name, f"`best_estimator_.{name}(X)`."
    return available_if(lambda s: hasattr(getattr(s, "best_estimator_", s.estimator), name))(method)


class CertifiedSearch(MetaEstimatorMixin, BaseEstimator):
    """`GridSearchCV` on one random split, with a bound on the chosen model's true risk (V3).

    Every candidate is trained on the same rows, and the one with the least bound on the others is
    kept as it is. Put all preprocessing in `estimator`, as a pipeline.

    Args:
        estimator: A classifier or a regressor.
        param_grid: A dict of the values to try for each parameter, or a list of such dicts.
        scoring: `"accuracy"`, `"neg_brier_score"`, `"neg_mean_squared_error"` or
            `"neg_mean_absolute_error"`; no other can be certified. `None` certifies the error rate
            or the mean squared error, and reports accuracy or R², as `GridSearchCV` does.
        n_jobs: How many candidates joblib fits at once.
        refit: If true, a copy is also fitted on all the rows, as `refitted_estimator_`, with a
            warning. It has no certificate, and `predict` never uses it.
        cv: The rows to validate on: a share (0.2 by default), or one fold's worth of a number of
            folds or of a `KFold` or `ShuffleSplit`; or a list of one `(train, validation)` pair.
        verbose: If positive, joblib reports its progress and the table is printed.
        pre_dispatch: As for `GridSearchCV`.
        error_score: `"raise"`, or the score to list for a candidate that fails. It always loses.
        return_train_score: Whether `cv_results_` lists the scores on the training rows.
        loss: In place of `scoring`, one of `bj.losses`, such as `Squared(low, high)`.
        delta: The probability with which the certificate may fail.
        prior: The weights q, in the order of `ParameterGrid(param_grid)`. Uniform by default.
        inequality: As for `bj.Holdout`.
        random_state: The seed of the split, and of estimators that have none; `None` is fixed.
        progress: Whether a long search shows a progress bar on a terminal.

    Attributes:
        bound_: With probability at least 1 − `delta`, the true risk of `predict` is at most this.
        certificate_: The `Certificate` behind it.
        selection_: The whole `Selection`. Print it for a table.
        best_estimator_: The chosen estimator, as it was validated. It does not clip its values.
        best_params_: Its parameters.
        best_index_: Its row in `cv_results_`.
        best_score_: Its score on the validation rows: an estimate, which choosing has flattered.
        cv_results_: `GridSearchCV`'s columns for one split, ranked by bound, and also `bound`,
            `empirical_risk`, `q` and `failure`.

    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> search = CertifiedSearch(KNeighborsClassifier(), {"n_neighbors": [9, 400]})
    >>> search = search.fit(*load_breast_cancer(return_X_y=True))
    >>> search.best_params_, 1 - search.best_score_ < search.bound_ < 0.2
    ({'n_neighbors': 9}, True)
    """

    selection_: Selection
    certificate_: Certificate
    bound_: float
    best_index_: int

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: str | None = None,
        n_jobs: int | None = None,
        refit: bool = False,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        loss: Loss | None = None,
        delta: float = 0.05,
        prior: Any = None,
        inequality: str = "auto",
        random_state: Any = None,
        progress: bool = True,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score
        self.return_train_score = return_train_score
        self.loss = loss
        self.delta = delta
        self.prior = prior
        self.inequality = inequality
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Fit and certify every candidate. `params` go to their `fit`, and never weigh the risk."""
        self._check_arguments()
        y = checked_targets(self, y, classifies=is_classifier(self))
        X, y = indexable(X, y)
        key = key_from(self.random_state)
        sides = grid.split_rows(self.cv, y, key)
        fit_params = grid.training_params(params, sides[0], len(y))
        split = Split(*((take_rows(X, side), y[side]) for side in sides))
        settings = list(ParameterGrid(self.param_grid))
        method = Holdout(inequality=self.inequality)
        problem = self._pose(settings, split, method, key)

        job = Job(
            split.fit,
            split.certify[0],
            fit_params,
            seed=int(jax.random.bits(problem.task.key, dtype=np.uint16)),
            scores_training=self.return_train_score,
            raises=self.error_score == "raise",
        )
        options = {name: getattr(self, name) for name in ("n_jobs", "pre_dispatch", "verbose")}
        trials = run_trials(problem, job, **options)
        outcome = judge(problem, method, trials)
        record(self, conclude(problem, method, outcome))

        self.cv_results_ = self._results(settings, trials, split, np.asarray(outcome.criterion))
        self.best_estimator_ = self.selection_.params
        self.best_params_ = settings[self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        self.n_splits_ = 1
        if self.verbose > 0:
            print(self.selection_)
        self.__dict__.pop("refitted_estimator_", None)
        if self.refit:
            warnings.warn(_REFIT_WARNING, UserWarning, stacklevel=2)
            every_row = grid.training_params(params, np.arange(len(y)), len(y))
            self.refitted_estimator_ = clone(self.best_estimator_).fit(X, y, **every_row)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The certified model's labels, or its values, clipped to the loss's range."""
        check_is_fitted(self)
        if is_classifier(self):  # A loss on scores certifies their argmax, which may differ.
            return self.selection_.predict(X)
        predictions = self.best_estimator_.predict(self.selection_._features.raw(X))
        ends = getattr(self.selection_.loss, "ends", None)
        return predictions if ends is None else np.clip(predictions, float(ends[0]), float(ends[1]))

    def score(self, X: Any, y: Any) -> float:
        """The measure of `best_score_`, on other rows. Greater is better."""
        check_is_fitted(self)
        result = self.selection_
        outputs = result.model_class.apply(self.best_estimator_, result._features.raw(X))
        return self._score(outputs, np.ravel(np.asarray(y)))

    decision_function = _delegated("decision_function")
    predict_log_proba = _delegated("predict_log_proba")
    predict_proba = _delegated("predict_proba")

    @property
    def classes_(self) -> np.ndarray:
        """The chosen classifier's labels, in the order of `predict_proba`'s columns."""
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the chosen estimator was fitted on."""
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they had any."""
        return self.best_estimator_.feature_names_in_

    def _check_arguments(self) -> None:
        if not (is_classifier(self) or is_regressor(self)):
            raise TypeError(f"estimator must be a classifier or a regressor, not {self.estimator}.")
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(
                "estimator takes a precomputed kernel or distance, whose columns would show it the "
                "validation rows. Give it the features, and the kernel as a function."
            )
        if not isinstance(self.refit, bool | np.bool_):
            raise ValueError(
                f"refit must be True or False, not {self.refit!r}: the least bound chooses. For a "
                "simpler model, see selection_.simplest."
            )
        if not (isinstance(self.error_score, Real) or self.error_score == "raise"):
            raise ValueError(f"error_score must be 'raise' or a number, not {self.error_score!r}.")

    def _pose(self, settings: list[Any], split: Split, method: Holdout, key: Any) -> Problem:
        if not settings:
            raise ValueError("param_grid is empty. Pass {} to certify the estimator as it is.")
        loss = grid.loss_for(self.scoring, self.loss, classifies=is_classifier(self))
        refuse_other_kind(loss, classifies=is_classifier(self))
        candidates = [clone(self.estimator).set_params(**clone(s, safe=False)) for s in settings]
        family = Family(map(Learner, candidates), grid.candidate_names(settings))
        options = {"delta": self.delta, "key": key, "progress": self.progress}
        return pose(family, split, self.prior, method, loss=loss, **options)

    def _score(self, outputs: Any, y: np.ndarray) -> float:
        loss = self.selection_.loss
        assert loss is not None
        if self.scoring is None and self.loss is None and is_regressor(self):
            return r2_score(y, np.clip(np.ravel(outputs), *map(float, loss.ends)))  # type: ignore
        risk = float(np.asarray(losses_of(loss, outputs, encoded(loss, y))[0], float).mean())
        return 1 - risk if isinstance(loss, ZeroOne) else -risk

    def _results(
        self, settings: list[Any], trials: Sequence[Trial], split: Split, criterion: np.ndarray
    ) -> dict[str, Any]:
        result = self.selection_
        sound = np.asarray(result.certificates.status) == Status.OK
        failed = np.nan if self.error_score == "raise" else self.error_score
        columns: dict[str, Any] = {}

        def add(name: str, values: list[Any]) -> None:
            columns[f"mean_{name}"] = np.array(values, float)
            columns[f"std_{name}"] = np.zeros(len(values))

        def add_scores(name: str, outputs: list[Any], y: np.ndarray) -> None:
            pairs = zip(outputs, sound, strict=True)
            scores = [self._score(each, y) if ok else failed for each, ok in pairs]
            columns[f"split0_{name}"] = np.array(scores, float)
            add(name, scores)

        add("fit_time", [trial.fit_time for trial in trials])
        add("score_time", [trial.score_time for trial in trials])
        columns |= {**grid.parameter_columns(settings), "params": settings}
        add_scores("test_score", [trial.outputs for trial in trials], split.certify[1])
        ranked = np.where(sound & (np.asarray(result.weights) > 0), criterion, np.inf)
        columns["rank_test_score"] = scipy.stats.rankdata(ranked, "min").astype(np.int32)
        if self.return_train_score:
            add_scores("train_score", [trial.training_outputs for trial in trials], split.fit[1])
        failures = result.failures
        return columns | {
            "q": np.asarray(result.weights, float),
            "empirical_risk": np.where(sound, np.asarray(result.empirical_risks, float), np.nan),
            "bound": np.asarray(result.bounds, float),
            "failure": [failures.get(name) for name in result.names],
        }

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), copy.deepcopy(get_tags(self.estimator))
        tags.estimator_type, tags.input_tags = inner.estimator_type, inner.input_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.target_tags.required = True
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = False
        return tags


_REFIT_WARNING = (
    "refit=True also fitted `refitted_estimator_` on all the rows. It has no certificate: `predict`"
    " and `best_estimator_` keep to the model that was validated, which `bound_` is for."
)
