"""The one route from the user's x to a class's input, for fitting and predicting alike."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable

import jax
import numpy as np
import scipy.sparse

from boundjax._contracts.capabilities import takes_raw_rows
from boundjax._data.arrays import as_features
from boundjax._data.estimators import own_copy, seeded_copy
from boundjax._data.tables import (
    as_array,
    column_names,
    in_column_order,
    rounding_tolerance,
    row_count,
    same_values,
    take_rows,
)
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import Array, RawInput, is_traced
from boundjax._numerics.settings import float_dtype, full_precision

SPOT_CHECK_ROWS = 32
_ROWS_TRIED_ALONE = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """What `select` learnt of x, so that new rows reach a model as the certifying rows did.

    Attributes:
        columns: The names of a table's columns.
        row_shape: The shape of one row as floats, if any class takes floats.
        preprocess: The fitted preprocessor.
        made_columns: The names of the columns that the preprocessor makes.
        sparse: Whether x was a sparse matrix, or `None` if it was no matrix of numbers.
        dtype: The type of that matrix's entries.
        witness: A few rows, and what the preprocessor made of them when it was certified.
    """

    columns: tuple[Hashable, ...] | None = None
    row_shape: tuple[int, ...] | None = None
    preprocess: RawInput = None
    made_columns: tuple[Hashable, ...] | None = None
    sparse: bool | None = None
    dtype: str | None = None
    witness: tuple[RawInput, RawInput] | None = None

    @classmethod
    def of(cls, x: RawInput) -> "Features":
        """The form of these rows, before any preprocessing."""
        sparse = scipy.sparse.issparse(x)
        if (sparse or isinstance(x, np.ndarray | jax.Array)) and x.dtype.kind in "biuf":
            return cls(sparse=sparse, dtype=x.dtype.name)
        return cls(column_names(x))

    def for_class(self, member: object, x: RawInput) -> RawInput:
        """x in the form that this class takes."""
        return self.raw(x) if takes_raw_rows(member) else self.numeric(x)

    def raw(self, x: RawInput) -> RawInput:
        """x for a class that reads tables itself."""
        if self.witness is not None:
            rows, made = self.witness
            if not same_values(self.transformed(rows), made, rounding_tolerance(made, 1e-4)).all():
                raise changed_error("preprocess")
        return self.transformed(x)

    def numeric(self, x: RawInput) -> Array:
        """x as an array of floats, with rows of the shape that the model was fitted on."""
        table = in_column_order(x, self.columns) if self.preprocess is None else self.raw(x)
        return self.checked(as_features(table))

    def transformed(self, x: RawInput) -> RawInput:
        """x in the container that was certified, and then preprocessed."""
        x = self._in_container(in_column_order(x, self.columns))
        if self.preprocess is None:
            return x
        if is_traced(x):
            raise TypeError("preprocess cannot run under jit. Call this outside jit.")
        with full_precision():
            made = self.preprocess.transform(own_copy(x))
        return in_column_order(_with_every_row(made, x), self.made_columns)

    def checked(self, features: Array) -> Array:
        if self.row_shape is not None and features.shape[1:] != self.row_shape:
            raise ValueError(
                f"x has rows of shape {features.shape[1:]}, but the model was fitted on rows of "
                f"shape {self.row_shape}. Pass a batch of rows with the same columns."
            )
        return features

    def _in_container(self, x: RawInput) -> RawInput:
        """Some estimators read a sparse zero as a gap, or tell 0.1 in float32 from 0.1."""
        if self.sparse is None or is_traced(x):
            return x
        if self.sparse:
            x = x.tocsr() if scipy.sparse.issparse(x) else scipy.sparse.csr_array(as_array(x))
        elif not isinstance(x, np.ndarray):
            x = as_array(x)
        casts = np.dtype(self.dtype).kind == "f" and x.dtype.kind in "biuf"
        return x.astype(self.dtype, copy=False) if casts else x

    def __setstate__(self, state: dict[str, object]) -> None:
        unnamed = state["columns"] is None and state["preprocess"] is None
        if "sparse" not in state and state["row_shape"] is not None and unnamed:
            # Pickles without this field come from a release that gave estimators dense floats here.
            state |= {"sparse": False, "dtype": float_dtype().name}
        vars(self).update(state)

    # Equal layouts must compare equal, or a function of a Selection is traced again for each one.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Features) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Hashable, ...]:
        return self.columns, self.row_shape, id(self.preprocess), self.made_columns


def with_preprocessor(
    features: Features, preprocess: RawInput, x: RawInput, y: Array, seed: int
) -> tuple[Features, RawInput]:
    """Fit a copy of `preprocess`. Returns the route through it, and the rows that it made of x."""
    if not (hasattr(preprocess, "fit") and hasattr(preprocess, "transform")):
        raise TypeError(
            f"preprocess must have the methods fit and transform, which {preprocess!r} lacks. "
            "Wrap a plain function in scikit-learn's FunctionTransformer."
        )
    fitted, x = seeded_copy(preprocess, seed), features.transformed(x)
    takes_targets = len(inspect.signature(fitted.fit).parameters) > 1
    arguments = map(own_copy, (x, y) if takes_targets else (x,))
    # A target encoder's `fit_transform` keeps each row's own target out of its features.
    if hasattr(fitted, "fit_transform"):
        made = fitted.fit_transform(*arguments)
    else:
        fitted.fit(*arguments)
        made = fitted.transform(own_copy(x))
    features = dataclasses.replace(features, preprocess=fitted, made_columns=column_names(made))
    return features, _with_every_row(made, x)


def with_witness(features: Features, x: RawInput, made: RawInput) -> Features:
    """Check that the preprocessor treats rows one by one, and record what it does to a few."""
    rows, made = first_rows(x), first_rows(made)
    if share_changed_by_batch(features.transformed, rows, made):
        raise ValueError(batch_fault("preprocess", "features"))
    return dataclasses.replace(features, witness=(rows, features.transformed(rows)))


def first_rows(x: RawInput) -> RawInput:
    return take_rows(x, np.arange(min(row_count(x), SPOT_CHECK_ROWS)))


def share_changed_by_batch(
    function: Callable[[RawInput], RawInput], rows: RawInput, together: RawInput
) -> float:
    """How many of `rows` get another result in a smaller batch than they did `together`."""
    count, tolerance = row_count(rows), rounding_tolerance(together, 1e-3)

    def changed(index: np.ndarray) -> np.ndarray:
        found = function(take_rows(rows, index))
        return ~same_values(found, take_rows(together, index), tolerance)

    half = changed(np.arange(count // 2, count)).mean()
    try:
        alone = np.mean([changed(np.array([row])) for row in range(min(count, _ROWS_TRIED_ALONE))])
    except Exception:  # Code that fails on one row at least gives no wrong answer for it.
        return float(half)
    return float(max(half, alone))


def batch_fault(who: str, what: str) -> str:
    return (
        f"{who} gives a row other {what} in another batch, which voids the certificate. Learn all "
        "statistics in `fit`, as StandardScaler does, and draw no random numbers after it."
    )


def changed_error(who: str) -> RuntimeError:
    return RuntimeError(
        f"{printable(who)} no longer computes what it did when it was certified. It was refitted, "
        "or a value that it reads has changed. Undo that, or call select again."
    )


def _with_every_row(made: RawInput, x: RawInput) -> RawInput:
    if row_count(made, "What preprocess returns") != row_count(x):
        raise ValueError("preprocess changed the number of rows. It must keep every row.")
    return made
