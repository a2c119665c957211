"""scikit-learn's conventions for targets, seeds and labels, and the attributes that all share."""

from dataclasses import replace
from typing import cast

import jax
import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from boundjax._classes.learner import Learner
from boundjax._data.arrays import as_targets
from boundjax._data.estimators import call_on_rows
from boundjax._data.tables import as_array
from boundjax._numerics.pytrees import RawInput
from boundjax._results.privacy import without_models, without_values
from boundjax._results.selection import Selection
from boundjax.losses import Brier, ClippedCrossEntropy, Loss


def key_from(random_state: RawInput) -> jax.Array | None:
    """The key for a `random_state`. `None` is fixed, so that reruns cannot seek a lucky split."""
    if random_state is None:
        return None
    if isinstance(random_state, int | np.integer) and 0 <= random_state < 2**32:
        return jax.random.key(np.uint32(random_state))
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def checked_targets(estimator: RawInput, y: RawInput, *, classifies: bool) -> np.ndarray:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    held = as_array(y)
    if held.dtype.kind in "OSTU" and held.size == len(held):
        # scikit-learn would read a NaN among text as the label "nan", and cannot take StringDType.
        checked = np.asarray(as_targets(y))
        held = checked if held.dtype.kind == "T" else held
    y = check_array(
        held if held.ndim == 2 and held.shape[1] > 1 else column_or_1d(held, warn=True),
        ensure_2d=False,
        dtype=None if classifies else "numeric",
        ensure_min_samples=2,
        input_name="y",
        estimator=estimator,
    )
    if classifies:
        check_classification_targets(y)
        if y.ndim == 1 and (y == y[0]).all():
            raise ValueError(f"y holds only one class, {y[0]}. A classifier needs at least two.")
    return y


def refuse_other_kind(loss: Loss | None, *, classifies: bool) -> None:
    if isinstance(loss, Loss) and loss.predicts == ("values" if classifies else "labels"):
        kind, example = ("classifier", "ZeroOne") if classifies else ("regressor", "Squared")
        raise ValueError(
            f"{type(loss).__name__} is no loss for a {kind}. Use one such as bj.losses.{example}()."
        )


def predictions(result: Selection, X: RawInput) -> np.ndarray:
    """The certified predictions, or the estimator's own labels if only its scores are certified."""
    reads = "losses" if result._measure is None else result._measure.reads
    is_on_probabilities = reads == "losses" and type(result.loss) in (Brier, ClippedCrossEntropy)
    if isinstance(result.model_class, Learner) and (reads == "scores" or is_on_probabilities):
        return call_on_rows(result.params.predict, result._class_and_rows(int(result.index), X)[1])
    found, loss = result.predict(X), cast(Loss, result.loss)
    # scikit-learn requires doubles of a regressor with several outputs.
    return found.astype(float) if loss.target_shape and not loss.has_tags else found


def record(estimator: RawInput, result: Selection) -> None:
    estimator.selection_ = result
    estimator.certificate_ = result.certificate
    estimator.bound_ = float(result.bound)
    estimator.best_index_ = int(result.index)


def with_winner_only(state: dict[str, RawInput]) -> dict[str, RawInput]:
    """An estimator's state for a pickle, which like `GridSearchCV`'s holds no losing model."""
    if (result := state.get("selection_")) is None:
        return state
    losers = set(range(len(result.names))) - {int(result.index)}
    state = state | {"selection_": without_models(replace(result, posterior=None), losers)}
    if "failure" in (columns := state.get("cv_results_", {})):
        state["cv_results_"] = columns | {"failure": [*map(without_values, columns["failure"])]}
    return state
