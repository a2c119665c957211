"""What scikit-learn's `scoring` means to a search that certifies its choice."""

import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from sklearn import metrics

from boundjax._classes.learner import Learner
from boundjax._contracts.outputs import Reading, log_odds, read_outputs
from boundjax._data.estimators import call_on_rows
from boundjax._data.extras import measured
from boundjax._data.targets import encoded
from boundjax._numerics.labels import Labels
from boundjax._numerics.pytrees import RawInput
from boundjax.losses import Absolute, Brier, Loss, Squared, ZeroOne
from boundjax.measures import (
    AUC,
    BalancedAccuracy,
    FScore,
    MacroF1,
    Measure,
    Precision,
    Recall,
    Subgroup,
)

_LOSSES: dict[str, type[Loss]] = {
    "accuracy": ZeroOne,
    "neg_brier_score": Brier,
    "neg_mean_squared_error": Squared,
    "neg_mean_absolute_error": Absolute,
}
_NEAREST = {
    "r2": "It ranks as scoring='neg_mean_squared_error' does. ",
    "neg_root_mean_squared_error": "Take the root of the bound for 'neg_mean_squared_error'. ",
    "neg_log_loss": "loss=bj.losses.ClippedCrossEntropy() is its bounded form. ",
}


class _Named(NamedTuple):
    """A scoring that is no mean loss: our measure, and scikit-learn's function for its value."""

    measure: Callable[..., Measure]
    metric: Callable[..., float]
    is_binary: bool = True


_MEASURES = {
    "balanced_accuracy": _Named(BalancedAccuracy, metrics.balanced_accuracy_score, False),
    "f1": _Named(FScore, functools.partial(metrics.f1_score, zero_division=0)),
    "f1_macro": _Named(MacroF1, functools.partial(metrics.f1_score, average="macro"), False),
    "precision": _Named(Precision, functools.partial(metrics.precision_score, zero_division=0)),
    "recall": _Named(Recall, functools.partial(metrics.recall_score, zero_division=0)),
    "roc_auc": _Named(AUC, metrics.roc_auc_score),
}


def what_to_certify(
    scoring: RawInput, loss: Loss | None, y: np.ndarray, *, classifies: bool
) -> tuple[Loss | None, Measure | None]:
    """The loss and the measure that `scoring` stands for."""
    usual = ZeroOne() if classifies else Squared()
    if scoring is None:
        return loss or usual, None
    if isinstance(scoring, Subgroup) and scoring.loss is not None:
        return loss or scoring.loss, scoring
    if isinstance(scoring, Measure):
        return loss or usual, scoring
    if not isinstance(scoring, str) or scoring not in _LOSSES | _MEASURES:
        raise ValueError(
            f"scoring={scoring!r} cannot be certified. {_NEAREST.get(str(scoring), '')}Use one of "
            f"{', '.join(_LOSSES | _MEASURES)}, or of bj.measures, or pass loss=."
        )
    if scoring in _MEASURES:
        if not classifies:
            raise ValueError(f"scoring={scoring!r} is for a classifier. Use one, or leave it out.")
        return loss or usual, _named_measure(scoring, np.unique(y).tolist())
    if loss is not None and type(loss) is not _LOSSES[scoring]:
        raise ValueError(
            f"scoring={scoring!r} and loss={type(loss).__name__} differ. Pass only one of them."
        )
    return loss or _LOSSES[scoring](), None


def _named_measure(name: str, labels: list[RawInput]) -> Measure:
    named = _MEASURES[name]
    if not named.is_binary:
        return named.measure()
    # As in scikit-learn, the positive label is 1, except that a ranking takes the greater one.
    positive = labels[-1] if name == "roc_auc" else 1
    if len(labels) != 2 or positive not in labels:
        raise ValueError(
            f"scoring={name!r} needs two labels{'' if name == 'roc_auc' else ', of which one is 1'}"
            f", but y has {labels[:5]}. Name the positive one, as in "
            f"scoring=bj.measures.{named.measure.__name__}({labels[-1]!r})."
        )
    return named.measure(labels[labels.index(positive)])


def response(learner: Learner, estimator: RawInput, x: RawInput, reading: Reading) -> np.ndarray:
    """An estimator's outputs or, for a ranking, the very scores that scikit-learn would rank by."""
    if reading.reads != "scores":
        return np.asarray(learner.apply(estimator, x))
    labels, position = cast(Labels, learner.labels), cast(int, reading.positive)
    if len(labels) > 2 or len(estimator.classes_) < 2:
        # One label's own score says little among many, as they may all rise together.
        return np.asarray(log_odds(jnp.asarray(learner.apply(estimator, x)), position))
    method = getattr(estimator, "decision_function", None) or estimator.predict_proba
    scores = np.asarray(call_on_rows(method, x), float)
    return scores[:, position] if scores.ndim == 2 else scores * (2 * position - 1)


def measured_score(
    scoring: RawInput, measure: Measure, loss: Loss, outputs: np.ndarray, x: RawInput, y: np.ndarray
) -> float:
    """The measure's value on these rows, with its sign such that a greater one is better."""
    reading, targets = Reading.of(measure, loss), encoded(loss, y)
    values = outputs
    if reading.reads != "scores":
        values = np.asarray(read_outputs(reading, loss, outputs, targets)[0])
    if isinstance(scoring, str):
        called = values if reading.reads == "scores" else cast(Labels, loss.labels).spell(values)
        return float(_MEASURES[scoring].metric(y, called))
    shortfall = measured(measure, x, targets, values, loss.labels)
    return 1 - shortfall if measure.is_score else -shortfall
