"""A grid search that certifies its choice."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Mapping
from numbers import Real
from typing import ClassVar, Self, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import (
    WARN,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from boundjax._api.assembly import assemble
from boundjax._api.select import build_problem
from boundjax._classes.learner import Learner
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import ModelClass
from boundjax._data.arrays import as_targets
from boundjax._data.estimators import seed_from
from boundjax._data.extras import Scoring, read_extras, read_groups, refuse_mask, refuse_misaligned
from boundjax._data.split import Split
from boundjax._data.tables import take_rows
from boundjax._data.timeline import unread_column, without_column
from boundjax._fitting.problem import Problem
from boundjax._fitting.runs import NothingFitted
from boundjax._methods.holdout import Holdout
from boundjax._numerics.messages import printable, warn
from boundjax._numerics.pytrees import RawInput
from boundjax._numerics.requirements import enforce, whole
from boundjax._results.files.migrations import migrated_search
from boundjax._results.selection import Selection
from boundjax._sklearn import grid
from boundjax._sklearn.columns import cv_results
from boundjax._sklearn.conventions import (
    checked_targets,
    key_from,
    predictions,
    record,
    refuse_other_kind,
    with_winner_only,
)
from boundjax._sklearn.parallel import ThroughJoblib
from boundjax._sklearn.scores import Scorer, certify_by_row, clipped
from boundjax._sklearn.scoring import what_to_certify
from boundjax.bounds import Certificate, claim_of
from boundjax.losses import Loss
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

    It uses one split. Every candidate is trained on the training rows, and gets a confidence
    bound (V3) from the validation rows. The choice is made as in `bj.Holdout`, and is not
    retrained. Put all preprocessing in `estimator`, as a pipeline.

    Args:
        estimator: A classifier or a regressor.
        param_grid: A dict of the values to try for each parameter, or a list of such dicts.
        scoring: `"accuracy"`, `"balanced_accuracy"`, `"precision"`, `"recall"`, `"f1"`,
            `"f1_macro"`, `"roc_auc"`, `"neg_brier_score"`, `"neg_mean_squared_error"`,
            `"neg_mean_absolute_error"`, a `make_scorer` of one of those, or one of `bj.measures`.
            `None` certifies the error rate or the mean squared error, and reports accuracy or R²,
            as `GridSearchCV` does.
        n_jobs: How many candidates joblib fits at once.
        refit: If true, a copy is also fitted on all the rows, as `refitted_estimator_`, with a
            warning. `predict` never uses it, and only `selection_.certify_other` can certify it.
        cv: Which rows to validate on. Pass their share (0.2 by default), or a list of one
            `(train, validation)` pair. A number of folds, a `KFold` or a `ShuffleSplit` gives one
            split with the size of one fold, which is the splitter's first if it has a seed. A
            `TimeSeriesSplit` gives its last. If the rows are in time, the latest always validate.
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
        max_group_size: The most rows that any group can have, now or later. With `groups`, there is
            no `score_bound_` without it.
        repeats: As for `bj.select`.

    Attributes:
        bound_: With probability at least 1 − `delta`, the true risk of `predict` is at most this.
        score_bound_: The least that the true value of `score` can be, or NaN if that has no bound.
        certificate_: The `Certificate` behind it.
        selection_: The whole `Selection`. Print it for a table.
        best_estimator_: The chosen estimator, as it was validated. It does not clip its values.
        best_params_: Its parameters.
        best_index_: Its row in `cv_results_`.
        best_score_: Its score on the validation rows. This is optimistic, because the same rows
            chose it.
        cv_results_: `GridSearchCV`'s columns for one split, ranked as the choice was made, and
            also `bound`, `empirical_risk`, `q`, `failure` and, with `folds`, `cv_risk`.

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
    # Released pickles lack these.
    folds: int | None = None
    max_group_size: int | None = None
    repeats: str = "auto"
    _by_row: Certificate | None = None

    # Groups that scikit-learn routed only to an outer splitter would leave the certificate void.
    __metadata_request__fit: ClassVar = {"groups": True, "time": True}
    # Weights that are routed to `fit` neither change `score` nor stop it, until it requests them.
    __metadata_request__score: ClassVar = {"sample_weight": WARN}

    def __init__(
        self,
        estimator: RawInput,
        param_grid: RawInput,
        *,
        scoring: str | Measure | Callable[..., float] | None = None,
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
        max_group_size: int | None = None,
        repeats: str = "auto",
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
        self.max_group_size = max_group_size
        self.repeats = repeats

    def fit(
        self,
        X: RawInput,
        y: RawInput,
        *,
        groups: RawInput = None,
        time: RawInput = None,
        **params: RawInput,
    ) -> Self:
        """Fit and certify every candidate on the features `X` and targets `y`, and return `self`.

        With `groups=`, no group is divided, and the certificate is for a random row of a new group.
        `time=` is as for `bj.select`. The other `params` are passed to each candidate's `fit`.
        Sample weights among them affect training only: the certified risk is unweighted.
        """
        self._check_arguments()
        given = self.scoring if isinstance(self.scoring, Measure) else None
        refuse_misaligned(Scoring(given, groups), X, y)
        given_y, y = y, checked_targets(self, y, classifies=is_classifier(self))
        X, y = indexable(X, y)
        times = grid.search_times(self.cv, time, X, given_y)
        key = key_from(self.random_state)
        params = self._routed(params, groups)
        groups = None if groups is None else self._checked_groups(groups, len(y))
        sides = grid.split_rows(self.cv, y, groups, times, key)
        if not (settings := list(ParameterGrid(self.param_grid))):
            raise ValueError("param_grid is empty. Pass {} to certify the estimator as it is.")
        learners = [Learner(_candidate(self.estimator, setting)) for setting in settings]
        X = without_column(X, unread_column(times, learners, None))
        split = Split(*((take_rows(X, side), y[side]) for side in sides))
        method = Holdout(inequality=self.inequality, folds=self.folds)
        loss, measure = what_to_certify(self.scoring, self.loss, y, classifies=is_classifier(self))
        order = np.concatenate(sides)
        problem = self._build_problem(
            Family(learners, grid.candidate_names(settings)),
            split,
            method,
            loss=loss,
            measure=_on_rows(measure, order, len(y)),
            groups=None if groups is None else groups[order],
            time=False if times is None else times.take(order),
            key=key,
        )
        launcher = ThroughJoblib(
            split.fit[1],
            grid.training_params(params, sides[0], len(y)),
            {name: getattr(self, name) for name in ("n_jobs", "pre_dispatch", "verbose")},
            seed=seed_from(problem.task.key),
            scores_training=self.return_train_score,
            raises=self.error_score == "raise",
        )
        try:
            outcome = method.run(dataclasses.replace(problem, _launcher=launcher))
        except NothingFitted:
            # As in scikit-learn, the estimator's own error keeps its type.
            first, name = cast(Exception, launcher.trials[0].error), problem.family.names[0]
            first.add_note(printable(f"No candidate could be fitted. This is from {name}."))
            raise first from first.__cause__
        record(self, assemble(problem, method, outcome))
        self._by_row = None
        if groups is not None and self.max_group_size is not None:
            outputs = launcher.trials[self.best_index_].outputs
            self._by_row = certify_by_row(problem, self.selection_, outputs, self.max_group_size)

        self.cv_results_ = cv_results(
            self.selection_,
            self._score_in_split,
            self.error_score,
            with_training=self.return_train_score,
            settings=settings,
            trials=launcher.trials,
            split=split,
            criterion=np.asarray(outcome.criterion),
            counted=problem._certify.counted,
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
        if loss.error_power is None:
            return predictions(self.selection_, X)
        # Rounding these to JAX's floats, as the certificate did, would hardly move their error.
        return clipped(loss, self._outputs(X))

    def score(self, X: RawInput, y: RawInput, sample_weight: RawInput = None) -> float:
        """Score the chosen model on new rows, by the same measure as `best_score_`.

        A greater score is better. `score_bound_` is for the score with no `sample_weight`.
        """
        check_is_fitted(self)
        scorer, weighted = self._scorer(), Scoring(weights=sample_weight)
        if scorer.measure is not None:
            refuse_mask(scorer.measure)
        refuse_misaligned(weighted, X, y)
        y = np.asarray(as_targets(y, several=True))
        (extras,), _ = read_extras(weighted, [X], [len(y)])
        return scorer(self._outputs(X), X, y, extras.weights)

    def get_metadata_routing(self) -> MetadataRouter:
        """Where the arguments of `fit` go when scikit-learn's metadata routing is on."""
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self._typical(), method_mapping=to_fit)

    decision_function = _delegated("decision_function")
    predict_log_proba = _delegated("predict_log_proba")
    predict_proba = _delegated("predict_proba")

    @property
    def score_bound_(self) -> float:
        """With probability at least 1 − `delta`, the true value of `score` is at least this.

        It is NaN for scikit-learn's regression scores, which clip no target, and for groups with no
        `max_group_size`. For groups it is a claim apart from `bound_`, with a `delta` of its own.
        """
        check_is_fitted(self)
        is_grouped = claim_of(self.certificate_).unit == "groups"
        return self._scorer().least(self._by_row if is_grouped else self.certificate_)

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
        learner, rows = self._rows(X)
        return np.asarray(learner.apply(self.selection_.params, rows))

    def _rows(self, X: RawInput) -> tuple[ModelClass, RawInput]:
        return self.selection_._class_and_rows(self.best_index_, X)

    def _routed(self, params: dict[str, RawInput], groups: RawInput) -> dict[str, RawInput]:
        if not get_config()["enable_metadata_routing"]:
            return params
        if groups is not None and get_routing_for_object(self._typical()).consumes(
            "fit", ["groups"]
        ):
            params = params | {"groups": groups}
        return dict(process_routing(self, "fit", **params).estimator.fit)

    def _checked_groups(self, groups: RawInput, rows: int) -> np.ndarray:
        numbers = np.asarray(read_groups(groups, rows))
        if (most := self.max_group_size) is not None:
            largest = np.bincount(numbers).max()
            enforce([whole("max_group_size", most)])
            enforce([(largest <= most, f"A group has {largest:,} rows. Raise max_group_size.")])
        return numbers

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
                f"refit must be True or False, not {self.refit!r}: validation chooses. For a "
                "simpler model, see selection_.simplest."
            )
        if not (isinstance(self.error_score, Real) or self.error_score == "raise"):
            raise ValueError(f"error_score must be 'raise' or a number, not {self.error_score!r}.")

    def _build_problem(
        self, family: Family, split: Split, method: Holdout, **options: RawInput
    ) -> Problem:
        refuse_other_kind(options["loss"], classifies=is_classifier(self))
        options |= {"delta": self.delta, "progress": self.progress, "repeats": self.repeats}
        ours = not grid.is_own_split(self.cv)
        return build_problem(family, split, self.prior, method, is_our_split=ours, **options)

    def _scorer(self) -> Scorer:
        is_r2 = self.scoring is None and self.loss is None and is_regressor(self)
        result = self.selection_
        return Scorer("r2" if is_r2 else self.scoring, cast(Loss, result.loss), result._measure)

    def _score_in_split(
        self, outputs: RawInput, x: RawInput, y: np.ndarray, rows: np.ndarray
    ) -> float:
        """The score of the outputs for x, which has these positions among the rows of the split."""
        measure = _on_rows(self.selection_._measure, rows, self.selection_.total_rows)
        return dataclasses.replace(self._scorer(), measure=measure)(outputs, x, y)

    def __getstate__(self) -> dict[str, RawInput]:
        return with_winner_only(super().__getstate__())

    def __setstate__(self, state: dict[str, RawInput]) -> None:
        super().__setstate__(migrated_search(state))

    def __sklearn_tags__(self) -> RawInput:
        tags, inner = super().__sklearn_tags__(), copy.deepcopy(get_tags(self._typical()))
        tags.estimator_type, tags.input_tags = inner.estimator_type, inner.input_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.target_tags.required = True
        if tags.regressor_tags is not None:
            tags.target_tags.multi_output = inner.target_tags.multi_output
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


_REFIT_WARNING = (
    "refit=True also fitted `refitted_estimator_` on all the rows. It has no certificate: `predict`"
    " and `best_estimator_` keep to the model that was validated, which `bound_` is for. "
    "To certify it from new unlabelled rows, use selection_.certify_other."
)
