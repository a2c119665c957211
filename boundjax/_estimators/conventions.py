"""scikit-learn's conventions for targets and seeds, and the fitted attributes that all share."""

from typing import Any

import jax
import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from boundjax._selection.selection import Selection
from boundjax.losses import ClassificationLoss, RegressionLoss


def key_from(random_state: Any) -> jax.Array | None:
    """`None` stays the fixed key: a new split at every call would invite keeping the luckiest."""
    if random_state is None:
        return None
    if isinstance(random_state, int | np.integer) and 0 <= random_state < 2**32:
        return jax.random.key(np.uint32(random_state))
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def checked_targets(estimator: Any, y: Any, *, classifies: bool) -> np.ndarray:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    y = check_array(
        column_or_1d(y, warn=True),
        ensure_2d=False,
        dtype=None if classifies else "numeric",
        ensure_min_samples=2,
        input_name="y",
        estimator=estimator,
    )
    if classifies:
        check_classification_targets(y)
        if (y == y[0]).all():
            raise ValueError(f"y holds only one class, {y[0]}. A classifier needs at least two.")
    return y


def refuse_other_kind(loss: Any, *, classifies: bool) -> None:
    if isinstance(loss, RegressionLoss if classifies else ClassificationLoss):
        kind, example = ("classifier", "ZeroOne") if classifies else ("regressor", "Squared")
        raise ValueError(
            f"{type(loss).__name__} is no loss for a {kind}. Use one such as bj.losses.{example}()."
        )


def record(estimator: Any, result: Selection) -> None:
    estimator.selection_ = result
    estimator.certificate_ = result.certificate
    estimator.bound_ = float(result.bound)
    estimator.best_index_ = int(result.index)
