"""Measures that are a mean over the labels (M2)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.labels import UNKNOWN
from boundjax._numerics.pytrees import Array, Flag, Scalar, pytree, unfolded
from boundjax._numerics.rounding import as_float, upper_sum
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds import Certificate, measure_certificate
from boundjax.measures._base import Measure, Observations, padded_rows
from boundjax.measures._binary import f_parts
from boundjax.measures._ratio import ratio_summary, share_of

# Traced labels cannot be counted, so room is made for this many, unless they are listed.
_MOST_UNLISTED = 64
_ENTRIES_AT_ONCE = 2**20


@pytree
class BalancedAccuracy(Measure):
    """The mean of the labels' recalls.

    A label with no rows is left out of the empirical value, and has a recall of 0 in the bound.
    A prediction that is no label, such as "unsure", is a miss.

    >>> y, called = [1] * 100 + [0] * 900, [1] * 90 + [0] * 900 + [1] * 10
    >>> measure = bj.measures.BalancedAccuracy()
    >>> print(bj.certify_predictions(y, called, measure, labels=2).sentence())
    With confidence 95%, balanced accuracy is at least 0.9017 (1,000 rows).
    """

    takes_groups: ClassVar[bool] = True
    _takes_strays: ClassVar[bool] = True

    def certify(self, rows: Observations, *, delta: Scalar, q: Scalar) -> Certificate:
        return _certify(*padded_rows(rows), delta, q, is_f1=False)

    def describe(self) -> str:
        return "balanced accuracy"


@pytree
class MacroF1(Measure):
    """The mean of the labels' F1 scores.

    A label with no rows is left out of the empirical value, and has an F1 of 0 in the bound.
    A prediction that is no label, such as "unsure", is a miss.

    >>> y, called = [1] * 100 + [0] * 900, [1] * 90 + [0] * 900 + [1] * 10
    >>> print(bj.certify_predictions(y, called, bj.measures.MacroF1(), labels=2).sentence())
    With confidence 95%, macro F1 is at least 0.9144 (1,000 rows).
    """

    takes_groups: ClassVar[bool] = True
    _takes_strays: ClassVar[bool] = True

    def certify(self, rows: Observations, *, delta: Scalar, q: Scalar) -> Certificate:
        return _certify(*padded_rows(rows), delta, q, is_f1=True)

    def describe(self) -> str:
        return "macro F1"


@compiled("is_f1")
def _certify(rows: Observations, n: int, delta: Scalar, q: Scalar, *, is_f1: bool) -> Certificate:
    rows, is_label, fits = _numbered(rows)
    if rows.groups is None and rows.weights is None:
        theorem = "M2 F1" if is_f1 else "M2 balanced"
        summary = _counted(rows, n, len(is_label), is_f1)
    else:

        def of_label(label: jax.Array) -> dict[str, jax.Array]:
            actual, called = rows.y == label, rows.predictions == label
            parts = f_parts(actual, called, 1.0) if is_f1 else (actual & ~called, actual)
            return ratio_summary(*parts, rows, n)

        theorem, at_once = "M2 ratio", _ENTRIES_AT_ONCE // len(rows.y)
        summary = map_in_chunks(of_label, jnp.arange(len(is_label)), at_once)
    seen = summary["counts"] > 0
    empirical = share_of(upper_sum(summary.pop("shortfall") * seen), seen.sum())
    units = n if rows.groups is None else rows.groups.max() + 1
    return measure_certificate(
        theorem, empirical, n=units, delta=delta, q=q, is_label=is_label.astype(int), **summary
    ).voided(first_fault((fits, Status.BAD_LABELS)))


def _numbered(rows: Observations) -> tuple[Observations, jax.Array, Flag]:
    """The rows with labels numbered from 0, which numbers are in use, and whether all had room."""
    # A classifier has at least two labels, even if only one of them was seen.
    if rows.labels is not None:
        return rows, jnp.ones(max(len(rows.labels), 2), bool), True
    actual, called = unfolded(jnp.stack([rows.y, rows.predictions]) + 0)
    seen, y = jnp.unique(actual, return_inverse=True, size=_MOST_UNLISTED, fill_value=actual.max())
    nearest = jnp.searchsorted(seen, called).clip(max=_MOST_UNLISTED - 1)
    predictions = jnp.where(seen[nearest] == called, nearest, UNKNOWN)
    last = jnp.maximum(y.max(), 1)
    numbered = dataclasses.replace(rows, y=y, predictions=predictions)
    return numbered, jnp.arange(_MOST_UNLISTED) <= last, last < _MOST_UNLISTED


def _counted(rows: Observations, n: int, labels: int, is_f1: bool) -> dict[str, jax.Array]:
    """Each label's errors, and the rows that they are among."""
    is_real = jnp.arange(len(rows.y)) < n

    def tally(which: Array, where: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(where.astype(jnp.int32), which, labels)

    wrong = is_real & (rows.y != rows.predictions)
    false = tally(rows.predictions, wrong) if is_f1 else 0
    errors, counts = tally(rows.y, wrong) + false, tally(rows.y, is_real) + false
    whole = 2 * as_float(counts) - errors if is_f1 else counts
    return {"errors": errors, "counts": counts, "shortfall": share_of(errors, whole)}
