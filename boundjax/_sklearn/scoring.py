"""What scikit-learn's `scoring` means to a search that certifies its choice."""

import inspect
from collections.abc import Callable, Hashable

import numpy as np
from sklearn import metrics

from boundjax._data.targets import no_loss_for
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
_MEASURES: dict[str, Callable[..., Measure]] = {
    "balanced_accuracy": BalancedAccuracy,
    "f1": FScore,
    "f1_macro": MacroF1,
    "precision": Precision,
    "recall": Recall,
    "roc_auc": AUC,
}
_NEAREST = {
    "r2": "It ranks as scoring='neg_mean_squared_error' does. ",
    "neg_root_mean_squared_error": "Take the root of the bound for 'neg_mean_squared_error'. ",
    "neg_log_loss": "loss=bj.losses.ClippedCrossEntropy() is its bounded form. ",
}
_SCORERS = {name: metrics.get_scorer(name) for name in _LOSSES | _MEASURES}
_NAMES = {scorer._score_func: name for name, scorer in _SCORERS.items()}
_NAMES |= {metrics.f1_score: "f1", metrics.fbeta_score: "f1"}


def what_to_certify(
    scoring: RawInput, loss: Loss | None, y: np.ndarray, *, classifies: bool
) -> tuple[Loss | None, Measure | None]:
    """The loss and the measure that `scoring` stands for."""
    usual: Loss = ZeroOne() if classifies else Squared()
    if scoring is None:
        if loss is None and classifies and y.ndim > 1:
            raise no_loss_for(y)
        return loss or usual, None
    if isinstance(scoring, Subgroup) and scoring.loss is not None:
        return loss or scoring.loss, scoring
    if isinstance(scoring, Measure):
        return loss or usual, scoring
    if isinstance(scoring, str) and scoring in _SCORERS:
        name, options = scoring, dict[str, RawInput]()
    else:
        name, options = _read_scorer(scoring)
        if name == "roc_auc" and _methods(scoring)[0] == "predict_proba":
            usual = Brier()  # Under a loss on probabilities, the rows are ranked by those.
    if name in _MEASURES:
        if not classifies:
            raise ValueError(f"scoring={scoring!r} is for a classifier. Use one, or leave it out.")
        return loss or usual, _named_measure(name, np.unique(y).tolist(), **options)
    if loss is not None and type(loss) is not _LOSSES[name]:
        raise ValueError(
            f"scoring={scoring!r} and loss={type(loss).__name__} differ. Pass only one of them."
        )
    return loss or _LOSSES[name](), None


def _read_scorer(scorer: RawInput) -> tuple[str, dict[str, RawInput]]:
    """The name of the scoring that `make_scorer`'s result amounts to, and its label and beta."""
    if type(scorer) is not type(_SCORERS["f1"]) or scorer._score_func not in _NAMES:
        raise _refusal(scorer, _NEAREST.get(str(scorer), ""))
    name, options = _NAMES[scorer._score_func], _changed_options(scorer)
    if name == "f1" and options.get("average") == "macro" and options.get("beta", 1) == 1:
        name = "f1_macro"
    named = _SCORERS[name]
    understood = {"pos_label", "beta", *_changed_options(named)}
    if others := [f"{key}={options[key]!r}" for key in options if key not in understood]:
        raise _refusal(scorer, f"With {others[0]}, it is another score than {name!r}. ")
    if scorer._sign != named._sign:
        raise _refusal(scorer, f"It needs greater_is_better={named._sign > 0}. ")
    if not set(_methods(scorer)) <= set(_methods(named)):
        raise _refusal(scorer, f"It needs response_method={named._response_method!r}. ")
    if any(scorer.get_metadata_routing().score.requests.values()):
        raise _refusal(scorer, "It requests metadata, but the certified score is unweighted. ")
    return name, {key: options[key] for key in ("pos_label", "beta") if key in options}


def _changed_options(scorer: RawInput) -> dict[str, RawInput]:
    """The arguments that a scorer gives its metric, other than those that change nothing."""
    parameters = inspect.signature(scorer._score_func).parameters
    idle = {(key, each.default) for key, each in parameters.items()} | {("zero_division", 0)}
    return {
        key: value
        for key, value in scorer._kwargs.items()
        if not (isinstance(value, Hashable) and (key, value) in idle)
    }


def _methods(scorer: RawInput) -> list[str]:
    return np.ravel(scorer._response_method).tolist()


def _refusal(scoring: RawInput, cause: str) -> ValueError:
    return ValueError(
        f"scoring={scoring!r} cannot be certified. {cause}Use one of {', '.join(_SCORERS)}, or of "
        "bj.measures, or pass loss=."
    )


def _named_measure(
    name: str, labels: list[RawInput], pos_label: RawInput = 1, **options: float
) -> Measure:
    measure = _MEASURES[name]
    if measure in (BalancedAccuracy, MacroF1):
        return measure()
    # As in scikit-learn, a ranking takes the greater label as the positive one.
    positive = labels[-1] if measure is AUC else pos_label
    if len(labels) != 2 or positive not in labels:
        which = "" if measure is AUC else f", of which one is {positive!r}"
        raise ValueError(
            f"scoring={name!r} needs two labels{which}, but y has {labels[:5]}. Name the positive "
            f"one, as in scoring=bj.measures.{measure.__name__}({labels[-1]!r})."
        )
    return measure(labels[labels.index(positive)], **options)
