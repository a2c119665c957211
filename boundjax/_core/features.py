"""The one route from the user's x to a model's input, for fitting and predicting alike."""

import copy
import dataclasses
import inspect
from collections.abc import Hashable
from typing import Any

import numpy as np

from boundjax._core.arrays import as_features, in_column_order, row_count, take_rows
from boundjax._pytree import is_traced

_SPOT_CHECK_ROWS = 16


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """What `select` learnt of x: its columns' names, a row's shape, and a fitted preprocessor.

    `made_columns` are the names of what that preprocessor made of the `fit` rows.
    """

    columns: tuple[Hashable, ...] | None = None
    row_shape: tuple[int, ...] | None = None
    preprocess: Any = None
    made_columns: tuple[Hashable, ...] | None = None

    def raw(self, x: Any) -> Any:
        """x as a class that reads tables itself gets it."""
        x = in_column_order(x, self.columns)
        if self.preprocess is None:
            return x
        if is_traced(x):
            raise TypeError("preprocess cannot run under jit. Call this outside jit.")
        transformed = self.preprocess.transform(copy.deepcopy(x))  # It may work in place.
        if row_count(transformed, "What preprocess returns") != row_count(x):
            raise ValueError("preprocess changed the number of rows. It must keep every row.")
        return in_column_order(transformed, self.made_columns)

    def numeric(self, x: Any) -> Any:
        """x as an array of floats, with rows of the shape that the model was fitted on."""
        return self.checked(as_features(self.raw(x)))

    def require_separate_rows(self, x: Any, features: np.ndarray) -> None:
        """Refuse a preprocessor whose `features` for some rows of x change without the others."""
        few = np.arange(min(len(features) // 2, _SPOT_CHECK_ROWS) or 1)
        alone, among = as_features(self.raw(take_rows(x, few))), features[few]
        slack = 1e-3 * np.abs(features).max(axis=0)
        if alone.shape != among.shape or (np.abs(alone - among) > slack).any():
            raise ValueError(
                "preprocess gives a row other features in another batch, which voids the "
                "certificate. Learn its statistics in `fit`, and use no others in `transform`."
            )

    def checked(self, features: Any) -> Any:
        if self.row_shape is not None and features.shape[1:] != self.row_shape:
            raise ValueError(
                f"x has rows of shape {features.shape[1:]}, but the model was fitted on rows of "
                f"shape {self.row_shape}. Pass a batch of rows with the same columns."
            )
        return features

    # Equal layouts must compare equal, or a function of a Selection is traced again for each one.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Features) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Any, ...]:
        return self.columns, self.row_shape, id(self.preprocess), self.made_columns


def unfitted_copy(estimator: Any) -> Any:
    """A copy that keeps nothing of an earlier fit, if the estimator knows how to make one."""
    clone = getattr(estimator, "__sklearn_clone__", None)
    return copy.deepcopy(estimator) if clone is None else clone()


def fitted_copy(preprocess: Any, x: Any, y: Any) -> Any:
    if not (hasattr(preprocess, "fit") and hasattr(preprocess, "transform")):
        raise TypeError(
            f"preprocess must have the methods fit and transform, which {preprocess!r} lacks. "
            "Wrap a plain function in scikit-learn's FunctionTransformer."
        )
    fitted = unfitted_copy(preprocess)
    takes_targets = len(inspect.signature(fitted.fit).parameters) > 1
    fitted.fit(*copy.deepcopy((x, y) if takes_targets else (x,)))
    return fitted
