"""A grid search that certifies its choice."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Self, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from boundjax._api.assembly import assemble
from boundjax._api.select import build_problem
from boundjax._classes.learner import Learner
from boundjax._contracts.family import Family
from boundjax._contracts.outputs import Reading, losses_of
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.arrays import as_targets
from boundjax._data.estimators import seed_from
from boundjax._data.extras import Scoring, read_groups, refuse_mask, refuse_misaligned
from boundjax._data.problem import Problem
from boundjax._data.split import Split
from boundjax._data.tables import take_rows
from boundjax._data.targets import encoded
from boundjax._fitting.subsets import folds_of
from boundjax._methods.folds import judge_with_folds
from boundjax._methods.holdout import Holdout
from boundjax._methods.validation import judge
from boundjax._numerics.messages import warn
from boundjax._numerics.pytrees import RawInput
from boundjax._numerics.requirements import enforce
from boundjax._results.selection import Selection
from boundjax._sklearn import grid
from boundjax._sklearn.columns import cv_results
from boundjax._sklearn.conventions import checked_targets, key_from, record, refuse_other_kind
from boundjax._sklearn.scoring import measured_score, response, what_to_certify
from boundjax._sklearn.trials import Job, as_runs, raise_if_all_failed, run_fold, run_trials
from boundjax.bounds import Certificate
from boundjax.losses import Loss, ScoredZeroOne
from boundjax.measures import Measure, Subgroup


def _delegated(name: str) -> Callable[..., RawInput]:
    """The chosen estimator's method `name`, which exists only if that estimator has it."""

    def method(search: "CertifiedSearch", X: RawInput) -> RawInput:
        check_is_fitted(search)
        return getattr(search.best_estimator_, name)(search._rows(X)[1])

    method.__name__, method.__doc__ = name, f"`best_estimator_.{name}(X)`."
    return available_if(
        lambda s: hasattr(
            s.best_estimator_ if hasattr(s, "best_estimator_") else s._typical(), name
        )
    )(method)


class CertifiedSearch(MetaEstimatorMixin, BaseEstimator):
    """A replacement for `GridSearchCV` that also bounds the chosen model's true risk.

    It uses one random split. Every candidate is trained on the training rows, and gets a confidence
    bound (V3) from the validation rows. The candidate with the least bound is kept, and is not
    retrained. Put all preprocessing in `estimator`, as a pipeline.

    Args:
        estimator: A classifier or a regressor.
        param_grid: A dict of the values to try for each parameter, or a list of such dicts.
        scoring: `"accuracy"`, `"balanced_accuracy"`, `"precision"`, `"recall"`, `"f1"`,
            `"f1_macro"`, `"roc_auc"`, `"neg_brier_score"`, `"neg_mean_squared_error"`,
            `"neg_mean_absolute_error"`, or one of `bj.measures`. `None` certifies the error rate or
            the mean squared error, and reports accuracy or R², as `GridSearchCV` does.
        n_jobs: How many candidates joblib fits at once.
        refit: If true, a copy is also fitted on all the rows, as `refitted_estimator_`, with a
            warning. `predict` never uses it, and only `selection_.certify_other` can certify it.
        cv: Which rows to validate on. Pass their share (0.2 by default), or a list of one
            `(train, validation)` pair. A number of folds, a `KFold` or a `ShuffleSplit` gives one
            split with the size of one fold.
        verbose: If positive, joblib reports its progress and the table is printed.
        pre_dispatch: As for `GridSearchCV`.
        error_score: `"raise"`, or the score to list for a candidate that fails. Such a candidate is
            not chosen.
        return_train_score: Whether `cv_results_` lists the scores on the training rows.
        loss: In place of `scoring`, one of `bj.losses`, such as `Squared(low, high)`.
        delta: The probability with which the certificate may fail.
        prior: The weights q, in the order of `ParameterGrid(param_grid)`. Uniform by default.
        inequality: As for `bj.Holdout`.
        random_state: The seed of the split, and of estimators that have none; `None` is fixed.
        progress: Whether a long search shows a progress bar on a terminal.
        folds: If it is a number, the candidates are also cross-validated inside the training rows,
            and the winner gets most of q, as in `bj.Holdout`. Use it for a large grid.

    Attributes:
        bound_: With probability at least 1 − `delta`, the true risk of `predict` is at most this.
        score_bound_: The same guarantee as a score: the least that the true score can be.
        certificate_: The `Certificate` behind it.
        selection_: The whole `Selection`. Print it for a table.
        best_estimator_: The chosen estimator, as it was validated. It does not clip its values.
        best_params_: Its parameters.
        best_index_: Its row in `cv_results_`.
        best_score_: Its score on the validation rows. This is optimistic, because the same rows
            chose it.
        cv_results_: `GridSearchCV`'s columns for one split, ranked by bound, and also `bound`,
            `empirical_risk`, `q`, `failure` and, with `folds`, `cv_risk`.

    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> search = bj.sklearn.CertifiedSearch(KNeighborsClassifier(), {"n_neighbors": [9, 400]})
    >>> search = search.fit(*load_breast_cancer(return_X_y=True))
    >>> search.best_params_, 1 - search.best_score_ < search.bound_ < 0.2
    ({'n_neighbors': 9}, True)
    """

    selection_: Selection
    certificate_: Certificate
    bound_: float
    best_index_: int
    folds: int | None = None  # Released pickles lack it.

    def __init__(
        self,
        estimator: RawInput,
        param_grid: RawInput,
        *,
        scoring: str | Measure | None = None,
        n_jobs: int | None = None,
        refit: bool = False,
        cv: RawInput = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        loss: Loss | None = None,
        delta: float = 0.05,
        prior: RawInput = None,
        inequality: str = "auto",
        random_state: RawInput = None,
        progress: bool = True,
        folds: int | None = None,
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
        self.folds = folds

    def fit(self, X: RawInput, y: RawInput, **params: RawInput) -> Self:
        """Fit and certify every candidate on the features `X` and targets `y`, and return `self`.

        With `groups=`, no group is divided, and the certificate is for a random row of a new group.
        The other `params` are passed to each candidate's `fit`. Sample weights among them affect
        training only: the certified risk is unweighted.
        """
        self._check_arguments()
        refuse_misaligned(
            Scoring(
                self.scoring if isinstance(self.scoring, Measure) else None, params.get("groups")
            ),
            X,
            y,
        )
        y = checked_targets(self, y, classifies=is_classifier(self))
        X, y = indexable(X, y)
        key = key_from(self.random_state)
        groups = params.pop("groups", None)
        groups = None if groups is None else read_groups(groups, len(y))
        sides = grid.split_rows(self.cv, y, groups, key)
        params = self._routed(params)
        fit_params = grid.training_params(params, sides[0], len(y))
        split = Split(*((take_rows(X, side), y[side]) for side in sides))
        settings = list(ParameterGrid(self.param_grid))
        method = Holdout(inequality=self.inequality, folds=self.folds)
        loss, measure = what_to_certify(self.scoring, self.loss, y, classifies=is_classifier(self))
        order = np.concatenate(sides)
        problem = self._build_problem(
            settings,
            split,
            method,
            loss=loss,
            measure=_on_rows(measure, order, len(y)),
            groups=None if groups is None else groups[order],
            key=key,
        )
        folds = None if self.folds is None else folds_of(problem, self.folds)

        job = Job(
            (cast(Data, problem.raw.fit)[0], split.fit[1]),
            problem.raw.certify[0],
            fit_params,
            seed=seed_from(problem.task.key),
            scores_training=self.return_train_score,
            raises=self.error_score == "raise",
            reading=Reading.of(measure, problem.task.loss),
        )
        options = {name: getattr(self, name) for name in ("n_jobs", "pre_dispatch", "verbose")}
        trials = run_trials(problem, job, **options)
        raise_if_all_failed(problem, trials)
        if folds is None:
            outcome = judge(problem, as_runs(problem, trials), self.inequality)
        else:
            on_fold = functools.partial(run_fold, job, options)
            outcome = judge_with_folds(
                problem, as_runs(problem, trials), on_fold, folds, self.inequality
            )
        record(self, assemble(problem, method, outcome))

        self.cv_results_ = cv_results(
            self.selection_,
            self._score,
            self.error_score,
            with_training=self.return_train_score,
            settings=settings,
            trials=trials,
            split=split,
            criterion=np.asarray(outcome.criterion),
        )
        self.best_estimator_ = self.selection_.params
        self.best_params_ = settings[self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        self.n_splits_ = 1
        if self.verbose > 0:
            print(self.selection_)
        self.__dict__.pop("refitted_estimator_", None)
        if self.refit:
            warn(_REFIT_WARNING)
            every_row = grid.training_params(params, np.arange(len(y)), len(y))
            self.refitted_estimator_ = clone(self.best_estimator_).fit(X, y, **every_row)
        return self

    def predict(self, X: RawInput) -> np.ndarray:
        """The certified model's labels, or its values, clipped to the loss's range."""
        check_is_fitted(self)
        loss = cast(Loss, self.selection_.loss)
        if isinstance(loss, ScoredZeroOne):
            # Only the ranking is certified, so the labels are left to the estimator.
            return self.best_estimator_.predict(self._rows(X)[1])
        if loss.error_power is None:
            return self.selection_.predict(X)
        # Rounding these to JAX's floats, as the certificate did, would hardly move their error.
        return _clipped(loss, self._outputs(X))

    def score(self, X: RawInput, y: RawInput) -> float:
        """Score the chosen model on new rows, by the same measure as `best_score_`.

        A greater score is better.
        """
        check_is_fitted(self)
        return self._score(self._outputs(X), X, np.asarray(as_targets(y)))

    def get_metadata_routing(self) -> MetadataRouter:
        """Where the arguments of `fit` go when scikit-learn's metadata routing is on."""
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        return MetadataRouter(owner=type(self).__name__).add(
            estimator=self._typical(), method_mapping=to_fit
        )

    decision_function = _delegated("decision_function")
    predict_log_proba = _delegated("predict_log_proba")
    predict_proba = _delegated("predict_proba")

    @property
    def score_bound_(self) -> float:
        """The least that the chosen model's true score can be.

        As with `bound_`, a regression's targets count as clipped to the loss's range. It is NaN for
        R², and if unclipped targets have already pulled `best_score_` below it.
        """
        check_is_fitted(self)
        result = self.selection_
        if result.score_bound is not None:
            return float(result.score_bound)
        if result._measure is not None:
            return -self.bound_
        loss = cast(Loss, result.loss)
        if loss.is_zero_one:
            return 1 - self.bound_
        is_r2 = self.scoring is None and self.loss is None
        return np.nan if is_r2 or self.best_score_ < -self.bound_ else -self.bound_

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
        """The names of the columns that the chosen estimator was fitted on, if they had any."""
        return self.best_estimator_.feature_names_in_

    def _outputs(self, X: RawInput) -> np.ndarray:
        result, (learner, rows) = self.selection_, self._rows(X)
        reading = Reading.of(result._measure, cast(Loss, result.loss))
        return response(cast(Learner, learner), result.params, rows, reading)

    def _rows(self, X: RawInput) -> tuple[ModelClass, RawInput]:
        return self.selection_._class_and_rows(self.best_index_, X)

    def _routed(self, params: dict[str, RawInput]) -> dict[str, RawInput]:
        if not get_config()["enable_metadata_routing"]:
            return params
        return dict(process_routing(self, "fit", **params).estimator.fit)

    def _typical(self) -> RawInput:
        """The estimator, or the first candidate if the grid fills a pipeline's last step."""
        steps = getattr(self.estimator, "steps", None)
        if steps and steps[-1][1] in (None, "passthrough"):
            for setting in itertools.islice(ParameterGrid(self.param_grid), 1):
                return _candidate(self.estimator, setting)
        return self.estimator

    def _check_arguments(self) -> None:
        if not (is_classifier(self) or is_regressor(self)):
            raise TypeError(f"estimator must be a classifier or a regressor, not {self.estimator}.")
        if get_tags(self._typical()).input_tags.pairwise:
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

    def _build_problem(
        self, settings: list[RawInput], split: Split, method: Holdout, **options: RawInput
    ) -> Problem:
        if not settings:
            raise ValueError("param_grid is empty. Pass {} to certify the estimator as it is.")
        refuse_other_kind(options["loss"], classifies=is_classifier(self))
        candidates = [_candidate(self.estimator, setting) for setting in settings]
        family = Family(map(Learner, candidates), grid.candidate_names(settings))
        options |= {"delta": self.delta, "progress": self.progress}
        ours = not grid.is_own_split(self.cv)
        return build_problem(family, split, self.prior, method, is_our_split=ours, **options)

    def _score(
        self, outputs: RawInput, x: RawInput, y: np.ndarray, rows: np.ndarray | None = None
    ) -> float:
        """The score of the outputs for x, which has these positions among the rows of the split."""
        loss, measure = cast(Loss, self.selection_.loss), self.selection_._measure
        if measure is not None:
            if rows is None:
                refuse_mask(measure)
            else:
                measure = _on_rows(measure, rows, self.selection_.total_rows)
            return measured_score(self.scoring, cast(Measure, measure), loss, outputs, x, y)
        if loss.error_power is not None and (self.scoring is not None or self.loss is None):
            # These are scikit-learn's scores of `predict`, so the targets are not clipped.
            predictions = _clipped(loss, outputs)
            if self.scoring is None:
                return r2_score(y, predictions)
            return -float(np.mean(np.abs(predictions - y) ** loss.error_power))
        losses, _ = losses_of(loss, outputs, encoded(loss, y))
        risk = float(np.asarray(losses).mean(dtype=float))
        return 1 - risk if loss.is_zero_one else -risk

    def __sklearn_tags__(self) -> RawInput:
        tags, inner = super().__sklearn_tags__(), copy.deepcopy(get_tags(self._typical()))
        tags.estimator_type, tags.input_tags = inner.estimator_type, inner.input_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.target_tags.required = True
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = False
        return tags


def _candidate(estimator: RawInput, setting: Mapping[str, object]) -> RawInput:
    candidate = clone(estimator)
    candidate.set_params(**clone(setting, safe=False))
    return candidate


def _on_rows(measure: Measure | None, index: np.ndarray, rows: int | None) -> Measure | None:
    """A subgroup's mask must follow its rows. Any other measure stays as it is."""
    if not isinstance(measure, Subgroup) or measure._mask is None:
        return measure
    enforce([(len(measure._mask) == rows, "The Subgroup's where needs one entry for each row.")])
    return dataclasses.replace(measure, _mask=measure._mask[index])


def _clipped(loss: Loss, outputs: np.ndarray) -> np.ndarray:
    low, high = map(float, loss.target_range or (-np.inf, np.inf))
    return np.clip(np.ravel(outputs), low, high)


_REFIT_WARNING = (
    "refit=True also fitted `refitted_estimator_` on all the rows. It has no certificate: `predict`"
    " and `best_estimator_` keep to the model that was validated, which `bound_` is for. "
    "To certify it from new unlabelled rows, use selection_.certify_other."
)
