"""Measures of how well one label is told from the rest."""

from collections.abc import Hashable
from typing import ClassVar

import jax
import jax.numpy as jnp

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import RawInput, Scalar, defining_class, is_ours, pytree, static
from boundjax._numerics.requirements import Requirement
from boundjax._numerics.requirements import positive as above_zero
from boundjax._numerics.rounding import as_float
from boundjax.bounds import Certificate, measure_certificate
from boundjax.measures._base import Measure, Observations, padded_rows, spelled
from boundjax.measures._ratio import Ratio, share_of


@pytree
class OneLabel(Measure):
    """A measure that is about one label."""

    positive: RawInput = static()

    def requirements(self) -> list[Requirement]:
        is_label = isinstance(self.positive, Hashable) and not isinstance(self.positive, tuple)
        return [(is_label and self.positive is not None, "positive must be one label, as in y.")]

    def _sides(self, rows: Observations) -> tuple[jax.Array, jax.Array]:
        """Which rows are positive, and which are predicted to be."""
        index = rows.index(self.positive)
        return jnp.equal(rows.y, index), jnp.equal(rows.predictions, index)


@pytree
class Precision(OneLabel, Ratio):
    """The share of the rows that are predicted to be positive which really are.

    Args:
        positive: The positive label, as y spells it. All others are negative.

    >>> y, called = [1] * 100 + [0] * 900, [1] * 90 + [0] * 900 + [1] * 10
    >>> print(bj.certify_predictions(y, called, bj.measures.Precision(1)).sentence())
    With confidence 95%, precision for 1 is at least 0.8362 (100 rows).
    """

    def parts(self, rows: Observations) -> tuple[jax.Array, jax.Array]:
        actual, called = self._sides(rows)
        return called & ~actual, called

    def describe(self) -> str:
        return f"precision for {spelled(self.positive)}"

    def _shortage(self) -> str:
        return f"no row was predicted to be {spelled(self.positive)}"


@pytree
class Recall(OneLabel, Ratio):
    """The share of the positive rows that are predicted to be positive.

    Args:
        positive: The positive label, as y spells it. All others are negative.

    >>> y, called = [1] * 100 + [0] * 900, [1] * 90 + [0] * 900 + [1] * 10
    >>> print(bj.certify_predictions(y, called, bj.measures.Recall(1)).sentence())
    With confidence 95%, recall for 1 is at least 0.8362 (100 rows).
    """

    def parts(self, rows: Observations) -> tuple[jax.Array, jax.Array]:
        actual, called = self._sides(rows)
        return actual & ~called, actual

    def describe(self) -> str:
        return f"recall for {spelled(self.positive)}"

    def _shortage(self) -> str:
        return f"no row has the label {spelled(self.positive)}"


@pytree
class Specificity(OneLabel, Ratio):
    """The share of the negative rows that are not predicted to be positive.

    Args:
        positive: The positive label, as y spells it. All others are negative.

    >>> y, called = [1] * 100 + [0] * 900, [1] * 90 + [0] * 900 + [1] * 10
    >>> print(bj.certify_predictions(y, called, bj.measures.Specificity(1)).sentence())
    With confidence 95%, specificity for 1 is at least 0.9812 (900 rows).
    """

    def parts(self, rows: Observations) -> tuple[jax.Array, jax.Array]:
        actual, called = self._sides(rows)
        return called & ~actual, ~actual

    def describe(self) -> str:
        return f"specificity for {spelled(self.positive)}"

    def _shortage(self) -> str:
        return f"no row has another label than {spelled(self.positive)}"


@pytree
class FScore(OneLabel, Ratio):
    """The harmonic mean of precision and recall: F1 or, with another `beta`, Fβ.

    Args:
        positive: The positive label, as y spells it. All others are negative.
        beta: How many times as important recall is as precision.

    >>> y, called = [1] * 100 + [0] * 900, [1] * 90 + [0] * 900 + [1] * 10
    >>> print(bj.certify_predictions(y, called, bj.measures.FScore(1)).sentence())
    With confidence 95%, F1 for 1 is at least 0.8550 (110 rows).
    """

    beta: float = static(default=1.0)

    takes_groups: ClassVar[bool] = True

    def requirements(self) -> list[Requirement]:
        return [*super().requirements(), above_zero("beta", self.beta)]

    def parts(self, rows: Observations) -> tuple[jax.Array, jax.Array]:
        return f_parts(*self._sides(rows), self.beta)

    def certify(self, rows: Observations, *, delta: Scalar, q: Scalar) -> Certificate:
        is_plain = rows.groups is None and rows.weights is None
        if self.beta == 1 and is_plain and is_ours(defining_class(type(self), "parts")):
            return _certify_f1(self, *padded_rows(rows), delta, q)
        return super().certify(rows, delta=delta, q=q)

    def describe(self) -> str:
        return f"F{self.beta:g} for {spelled(self.positive)}"

    def _shortage(self) -> str:
        return f"no row has the label {spelled(self.positive)}, or was predicted to"


def f_parts(actual: jax.Array, called: jax.Array, beta: float) -> tuple[jax.Array, jax.Array]:
    """The parts of 1 − Fβ, in units of a true positive."""
    missed, false = beta**2 / (1 + beta**2), 1 / (1 + beta**2)
    lost = jnp.where(actual == called, 0, jnp.where(actual, missed, false))
    return lost, lost + (actual & called)


@compiled()
def _certify_f1(score: FScore, rows: Observations, n: int, delta: Scalar, q: Scalar) -> Certificate:
    actual, called = (side & (jnp.arange(len(rows.y)) < n) for side in score._sides(rows))
    errors, count = (side.sum(dtype=jnp.int32) for side in (actual ^ called, actual | called))
    shortfall = share_of(errors, 2 * as_float(count) - errors)
    return measure_certificate("M1 F1", shortfall, n=count, delta=delta, q=q, errors=errors)
