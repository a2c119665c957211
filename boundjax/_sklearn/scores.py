"""A search's scores, for which greater is better, and what its certificate says of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import cast

import numpy as np
from sklearn import metrics

from boundjax._contracts.outputs import Reading, read_outputs
from boundjax._data.extras import Scoring, read_extras
from boundjax._data.targets import encoded
from boundjax._fitting.problem import Problem
from boundjax._methods.validation import observed
from boundjax._numerics.labels import Labels
from boundjax._numerics.pytrees import Array, RawInput
from boundjax._results.selection import Selection
from boundjax.bounds import Certificate
from boundjax.losses import Loss
from boundjax.measures import (
    AUC,
    BalancedAccuracy,
    FScore,
    MacroF1,
    Measure,
    Observations,
    Precision,
    Recall,
    Subgroup,
    certify_measure,
)

# These give scikit-learn's very digits, which JAX's floats would not.
_METRICS: dict[type, Callable[..., float]] = {
    AUC: metrics.roc_auc_score,
    BalancedAccuracy: metrics.balanced_accuracy_score,
    FScore: functools.partial(metrics.fbeta_score, zero_division=0),
    MacroF1: functools.partial(metrics.f1_score, average="macro"),
    Precision: functools.partial(metrics.precision_score, zero_division=0),
    Recall: functools.partial(metrics.recall_score, zero_division=0),
}


@dataclasses.dataclass(frozen=True)
class Scorer:
    """How a search scores a model's outputs, with every row counting equally unless weighted.

    Attributes:
        scoring: The search's argument, or `"r2"` if that is what its default stands for.
        loss: The certified loss.
        measure: The certified measure, if there is one.
    """

    scoring: RawInput
    loss: Loss
    measure: Measure | None

    @property
    def is_unclipped(self) -> bool:
        """Whether it is one of scikit-learn's regression scores, which clip no target."""
        is_regression = self.measure is None and self.loss.error_power is not None
        return is_regression and self.scoring is not None

    def __call__(
        self, outputs: np.ndarray, x: RawInput, y: np.ndarray, weights: Array | None = None
    ) -> float:
        loss = self.loss
        if self.is_unclipped:
            predictions = clipped(loss, outputs)
            if self.scoring == "r2":
                return metrics.r2_score(y, predictions, sample_weight=weights)
            errors = abs(predictions - y) ** loss.error_power
            return -float(np.average(errors, axis=0, weights=weights).mean())
        reading = Reading.of(self.measure, loss)
        values = np.asarray(read_outputs(reading, loss, outputs, encoded(loss, y))[0])
        if self.measure is None:
            return self._from_risk(np.average(values.astype(float), weights=weights))
        is_plain = isinstance(self.scoring, Measure) and weights is None
        if type(self.measure) in _METRICS and not is_plain:
            return _metric(self.measure, cast(Labels, loss.labels), y, values, weights)
        if weights is not None and not self.measure.takes_groups:
            raise ValueError(f"{type(self.measure).__name__} takes no sample_weight. Leave it out.")
        (extras,), _ = read_extras(Scoring(self.measure), [x], [len(y)])
        rows = Observations(
            encoded(loss, y), values, extras.covariates, weights, labels=loss.labels
        )
        return self._from_risk(self.measure.certify(rows, delta=0.5, q=1.0).empirical)

    def least(self, certificate: Certificate | None) -> float:
        """The least that the true score can be, given a certificate of the risk of a row."""
        if certificate is None or self.is_unclipped:
            return np.nan
        least = certificate.score_bound
        return self._from_risk(certificate.bound) if least is None else float(least)

    def _from_risk(self, risk: RawInput) -> float:
        is_share = self.loss.is_zero_one if self.measure is None else self.measure.is_score
        return 1 - float(risk) if is_share else -float(risk)


def _metric(
    measure: Measure, labels: Labels, y: np.ndarray, values: np.ndarray, weights: Array | None
) -> float:
    called = values if measure.reads == "scores" else labels.spell(values)
    if measure.positive is not None:
        y = y == measure.positive
        called = called if measure.reads == "scores" else called == measure.positive
    options = {"beta": measure.beta} if isinstance(measure, FScore) else {}
    return float(_METRICS[type(measure)](y, called, sample_weight=weights, **options))


def clipped(loss: Loss, outputs: np.ndarray) -> np.ndarray:
    low, high = (np.asarray(end, float) for end in loss.target_range or (-np.inf, np.inf))
    return np.clip(np.reshape(outputs, (-1, *loss.target_shape)), low, high)


def certify_by_row(
    problem: Problem, result: Selection, outputs: Array, max_group_size: int
) -> Certificate | None:
    """The chosen model's risk with every row of the groups counting equally, by M3.

    A group's mean, weighted by its size, is its sum. A limit that was only seen would not do, as a
    rare large group can hold most of the rows. The model's own q pays for having chosen it.
    """
    held, loss = problem._certify, problem.task.loss
    if held.counted is not None:  # Nothing is proved for copies across groups.
        return None
    values, _ = read_outputs(Reading.of(problem._measure, loss), loss, outputs, held.y)
    rows = observed(problem, held, values)
    sizes = np.bincount(np.asarray(rows.groups))[rows.groups]
    rows = dataclasses.replace(rows, weights=sizes.astype(float), max_weight=float(max_group_size))
    measure = problem._measure or Subgroup(None, problem.task.loss)
    return certify_measure(measure, rows, problem.task.delta, result.weights[result.index])
