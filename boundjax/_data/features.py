"""The one route from the user's x to a class's input, for fitting and predicting alike."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable

import jax
import numpy as np
import scipy.sparse

from boundjax._contracts.capabilities import takes_raw_rows, uses_floats
from boundjax._data.arrays import as_features
from boundjax._data.estimators import call_on_rows, own_copy, seeded_copy
from boundjax._data.layouts import as_rows, described, in_layout, layout_of
from boundjax._data.made_up import made_up_witness
from boundjax._data.tables import (
    as_array,
    as_table,
    column_names,
    float_type,
    in_column_order,
    rounding_tolerance,
    row_count,
    same_values,
    take_rows,
    with_float_type,
)
from boundjax._data.times import TimeType, time_types, with_time_types
from boundjax._numerics.integers import USE_64_BITS
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced
from boundjax._numerics.settings import float_dtype, full_precision
from boundjax._numerics.trees import is_tree
from boundjax.losses import Loss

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
        sparse: Whether x was a sparse matrix, or `None` if no class cares.
        dtype: The type of a matrix's entries, or of a table's floats.
        witness: A few rows, and what the preprocessor made of them when it was certified.
            In a pickle they are made-up rows.
        in_64_bits: Whether JAX's 64-bit mode was on.
        times: The unit and the zone of each column of dates or durations.
        layout: If the classes take several arrays, those arrays with no rows.
        has_parts: Whether the user's x was several arrays, so that a tuple is not one of rows.
    """

    columns: tuple[Hashable, ...] | None = None
    row_shape: tuple[int, ...] | None = None
    preprocess: RawInput = None
    made_columns: tuple[Hashable, ...] | None = None
    sparse: bool | None = None
    dtype: str | None = None
    witness: tuple[RawInput, RawInput] | None = None
    in_64_bits: bool = False
    times: tuple[TimeType | None, ...] = ()
    layout: PyTree = None
    has_parts: bool = False

    @classmethod
    def of(cls, x: RawInput) -> "Features":
        """The form of these rows, before any preprocessing."""
        sparse = scipy.sparse.issparse(x)
        is_matrix = (sparse or isinstance(x, np.ndarray | jax.Array)) and x.dtype.kind in "biuf"
        dtype = x.dtype if is_matrix else None if as_table(x) is None else float_type(x)
        name = None if dtype is None else dtype.name
        return cls(
            column_names(x), sparse=sparse, dtype=name, times=time_types(x), has_parts=is_tree(x)
        )

    def with_form_of(self, features: PyTree) -> "Features":
        """The same route, which is to end in rows of the form that these have."""
        row_shape = None if is_tree(features) else features.shape[1:]
        return dataclasses.replace(self, row_shape=row_shape, layout=layout_of(features))

    @property
    def form(self) -> PyTree:
        """The classes' input with no rows, or `None` if they all read tables themselves."""
        return self.layout if self.row_shape is None else np.zeros((0, *self.row_shape), np.float32)

    def in_order(self, x: RawInput) -> RawInput:
        """New rows, in the user's container, with their columns where the model expects them."""
        return in_column_order(as_rows(x, has_parts=self.has_parts), self.columns)

    def for_class(self, member: object, x: RawInput) -> RawInput:
        """x in the form that this class takes."""
        if self.in_64_bits and float_dtype() != np.float64 and uses_floats(member):
            raise RuntimeError(
                "This model was certified in JAX's 64-bit mode, and rounding would make it another "
                f"model. To predict, {USE_64_BITS}."
            )
        return self.raw(x) if takes_raw_rows(member) else self.numeric(x)

    def raw(self, x: RawInput) -> RawInput:
        """x for a class that reads tables itself."""
        if self.witness is not None:
            refuse_changed("preprocess", self.transformed, *self.witness)
            refuse_coarser_floats(self.transformed, *self.witness, x)
        return self.transformed(x)

    def numeric(self, x: RawInput) -> Array:
        """x as an array of floats, with rows of the shape that the model was fitted on."""
        table = self.in_order(x) if self.preprocess is None else self.raw(x)
        return self.checked(as_features(table))

    def transformed(self, x: RawInput) -> RawInput:
        """x in the container that was certified, and then preprocessed."""
        x = self._in_container(with_time_types(self.in_order(x), self.times))
        if self.preprocess is None:
            return x
        if is_traced(x):
            raise TypeError("preprocess cannot run under jit. Call this outside jit.")
        with full_precision():
            made = call_on_rows(self.preprocess.transform, x)
        return in_column_order(_with_every_row(made, x), self.made_columns)

    def checked(self, features: PyTree) -> PyTree:
        if self.layout is not None:
            return in_layout(features, self.layout)
        if self.row_shape is not None and is_tree(features):
            raise ValueError("x holds several arrays, but the model was fitted on one. Pass one.")
        if self.row_shape is not None and features.shape[1:] != self.row_shape:
            raise ValueError(
                f"x has rows of shape {features.shape[1:]}, but the model was fitted on rows of "
                f"shape {self.row_shape}. Pass a batch of rows with the same columns."
            )
        return features

    def _in_container(self, x: RawInput) -> RawInput:
        """Some estimators read a sparse zero as a gap, or tell 0.1 in float32 from 0.1."""
        if self.sparse is None or is_traced(x) or is_tree(x):
            return x
        was_matrix = self.dtype is not None and self.columns is None
        if self.sparse:
            x = x.tocsr() if scipy.sparse.issparse(x) else scipy.sparse.csr_array(as_array(x))
        elif scipy.sparse.issparse(x) or (was_matrix and not isinstance(x, np.ndarray)):
            x = as_array(x)
        if self.dtype is None or (dtype := np.dtype(self.dtype)).kind != "f":
            return x
        casts = (
            x.dtype.kind in "biuf"
            if was_matrix
            else (found := float_type(x)) is not None and found != dtype
        )
        return with_float_type(x, dtype) if casts else x

    def __getstate__(self) -> dict[str, object]:
        if self.witness is None:
            return vars(self)
        refuse_changed("preprocess", self.transformed, *self.witness)
        return vars(self) | {"witness": made_up_witness(self.transformed, self.witness[0])}

    # Equal layouts must compare equal, or a function of a Selection is traced again for each one.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Features) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Hashable, ...]:
        form = self.row_shape, described(self.layout)
        return self.columns, form, id(self.preprocess), self.made_columns, self.times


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
    targets = [own_copy(y)] if takes_targets else []
    # A target encoder's `fit_transform` keeps each row's own target out of its features.
    if hasattr(fitted, "fit_transform"):
        made = call_on_rows(lambda x: fitted.fit_transform(x, *targets), x)
    else:
        call_on_rows(lambda x: fitted.fit(x, *targets), x)
        made = call_on_rows(fitted.transform, x)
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


def telling_rows(x: RawInput, y: jax.Array, loss: Loss, followed_by: int = 0) -> RawInput:
    """A few rows to check a model on. The labels take turns, so that rare ones are among them.

    After them come the first `followed_by` rows of x, which make the batch an ordinary one.
    """
    order = np.arange(len(y))
    if loss.labels is not None and y.ndim == 1 and not is_traced(y):
        by_label = np.argsort(np.asarray(y), kind="stable")
        ordered = np.asarray(y)[by_label]
        order = by_label[np.argsort(order - np.searchsorted(ordered, ordered), kind="stable")]
    return take_rows(x, np.append(order[:SPOT_CHECK_ROWS], np.arange(min(followed_by, len(y)))))


def share_changed_by_batch(
    function: Callable[[RawInput], RawInput],
    rows: RawInput,
    together: RawInput,
    share: float = 1e-3,
) -> float:
    """How many of `rows` get another result in a smaller batch than they did `together`.

    A number may move by a `share` of its column's spread.
    """
    count, tolerance = row_count(rows), rounding_tolerance(together, share)

    def changed(index: np.ndarray) -> np.ndarray:
        found = function(take_rows(rows, index))
        return ~same_values(found, take_rows(together, index), tolerance)

    half = changed(np.arange(count // 2, count)).mean()
    try:
        alone = np.mean([changed(np.array([row])) for row in range(min(count, _ROWS_TRIED_ALONE))])
    except Exception:  # Code that fails on one row at least gives no wrong answer for it.
        return float(half)
    return float(max(half, alone))


def refuse_changed(
    who: str, function: Callable[[RawInput], RawInput], rows: RawInput, expected: RawInput
) -> None:
    """Raise unless `function` still gives the `expected` results for these rows."""
    if not same_values(function(rows), expected, rounding_tolerance(expected, 1e-4)).all():
        raise changed_error(who)


def refuse_coarser_floats(
    function: Callable[[RawInput], RawInput], rows: RawInput, expected: RawInput, x: RawInput
) -> None:
    """Raise if x has coarser floats than the certifying `rows` had, and `function` can tell."""
    given, certified = float_type(x), float_type(rows)
    if given is None or certified is None or given.itemsize >= certified.itemsize:
        return
    found = function(with_float_type(with_float_type(rows, given), certified))
    if same_values(found, expected, rounding_tolerance(expected, 0.05)).mean() < 0.8:
        raise ValueError(
            f"x holds {given}, but the model was certified on {certified}, and rounding changes "
            f"what it predicts. Pass rows that have been {certified} all along."
        )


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
