"""Measures that are a ratio of two means: a conditional risk (M1), or any other (M3)."""

import abc
import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.rounding import as_float, from_unit, round_down, round_up, upper_sum
from boundjax._numerics.settings import full_precision
from boundjax.bounds import Certificate, group_means, histogram, measure_certificate, pair_histogram
from boundjax.measures._base import Measure, Observations, each_row, padded_rows


class Ratio(Measure):
    """A measure whose shortfall is what the rows lose, divided by how much they count.

    To write one, define `parts`. Choosing the theorem, and allowing for groups and weights, is done
    for you.

    >>> class NegativePredictiveValue(bj.measures.Ratio):
    ...     def parts(self, rows):
    ...         cleared = rows.predictions == rows.index("well")
    ...         return cleared & (rows.y != rows.predictions), cleared
    >>> y, called = ["well"] * 99 + ["ill"], ["well"] * 100
    >>> print(bj.certify_predictions(y, called, NegativePredictiveValue()).sentence())
    With confidence 95%, NegativePredictiveValue is at least 0.9534 (100 rows).
    """

    takes_groups: ClassVar[bool] = True

    @abc.abstractmethod
    def parts(self, rows: Observations) -> tuple[jax.Array, jax.Array]:
        """Return `(lost, counted)` for each row, with 0 ≤ lost ≤ counted ≤ 1.

        Booleans get the exact binomial bound. It must be written in JAX, and is given one row at a
        time, as a batch of one.
        """

    def certify(self, rows: Observations, *, delta: Scalar, q: Scalar) -> Certificate:
        return _certify(self, *padded_rows(rows), delta, q)

    def _range(self) -> tuple[Scalar, Scalar]:
        """The units that a shortfall from 0 to 1 is reported in."""
        return 0.0, 1.0


@compiled()
def _certify(measure: Ratio, rows: Observations, n: int, delta: Scalar, q: Scalar) -> Certificate:
    def of_row(row: Observations) -> tuple[jax.Array, ...]:
        with full_precision():
            parts = measure.parts(each_row(row, lambda value: value[None]))
        return tuple(jnp.reshape(part, ()) for part in parts)

    lost, counted = jax.vmap(of_row)(dataclasses.replace(rows, max_weight=None))
    valid = (lost >= 0) & (lost <= counted) & (counted <= 1)
    lost, counted = (jnp.where(valid, part, jnp.ones_like(part)) for part in (lost, counted))
    if rows.groups is None and rows.weights is None and counted.dtype == bool:
        theorem, summary = _conditional_summary(lost, counted & (jnp.arange(len(lost)) < n))
    else:
        theorem, summary = "M3", ratio_summary(lost, counted, rows, n)
    low, high = map(as_float, measure._range())
    empirical = jnp.where(valid.all(), from_unit(summary.pop("shortfall"), low, high), jnp.nan)
    return measure_certificate(
        theorem, empirical, n=summary.pop("counts"), delta=delta, q=q, low=low, high=high, **summary
    )


def _conditional_summary(lost: jax.Array, counted: jax.Array) -> tuple[str, dict[str, jax.Array]]:
    count = counted.sum(dtype=jnp.int32)
    summary = {"counts": count, "shortfall": share_of(upper_sum(as_float(lost * counted)), count)}
    if lost.dtype == bool:
        errors = (lost & counted).sum(dtype=jnp.int32)
        return "M1 binomial", summary | {"errors": errors, "shortfall": share_of(errors, count)}
    first = as_float(lost)[jnp.argsort(~counted, stable=True)]
    return "M1 betting", summary | {"histogram": histogram(first, count)}


def ratio_summary(
    lost: jax.Array, counted: jax.Array, rows: Observations, n: int
) -> dict[str, jax.Array]:
    """All that the bound on a ratio (M3) reads of the first n rows, with groups and weights."""
    is_real = jnp.arange(len(lost)) < n
    lost, kept = as_float(lost) * is_real, (as_float(counted) - as_float(lost)) * is_real
    summary = {}
    if rows.weights is not None:
        weights = jnp.where(lost + kept > 0, as_float(rows.weights), 0)
        cap = weights.max() if rows.max_weight is None else as_float(rows.max_weight)
        if rows.max_weight is None:
            summary["heaviest"] = cap
        shares = weights / jnp.where(cap > 0, cap, 1)
        lost, kept = round_up(lost * shares, 4), round_down(kept * shares, 4)
    if rows.groups is not None:
        groups = jnp.where(is_real, rows.groups, len(lost))
        lost = group_means(lost, groups, len(lost))
        kept = group_means(kept, groups, len(kept), up=False)
    counts = lost + kept > 0
    return summary | {
        "counts": counts.sum(dtype=jnp.int32),
        "shortfall": share_of(upper_sum(lost), upper_sum(lost) + upper_sum(kept)),
        "pairs": pair_histogram(lost, kept, counts),
    }


def share_of(part: Scalar, whole: jax.Array) -> jax.Array:
    """part / whole, or the worst value, 1, if there is no whole."""
    share = round_up(as_float(part) / jnp.where(whole > 0, as_float(whole), 1), 3)
    return jnp.where(whole > 0, jnp.minimum(share, 1), 1)
