"""Measures that come from sorting: the area under the ROC curve (M4), and quantiles (M5)."""

import dataclasses
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Scalar, is_traced, pytree, unfolded
from boundjax._numerics.requirements import Requirement, probability
from boundjax._numerics.rounding import as_float, round_up, upper_sum
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds import Certificate, measure_certificate, quantile_certificate, restated
from boundjax.measures._base import Measure, Observations, padded_rows, spelled
from boundjax.measures._binary import OneLabel
from boundjax.measures._ratio import share_of


@pytree
class AUC(OneLabel):
    """The area under the ROC curve: the chance that a positive row outscores a negative one.

    A tie counts a half. The predictions are scores that rise with the chance of `positive`. The
    certificate's n is the number of positive rows or of negative ones, whichever is less.

    Args:
        positive: The positive label, as y spells it. All others are negative.

    >>> y = np.arange(1000) >= 800
    >>> print(bj.certify_predictions(y, np.arange(1000), bj.measures.AUC(True)).sentence())
    With confidence 95%, AUC for True is at least 0.9851 (200 pairs).
    """

    reads = "scores"

    def certify(self, rows: Observations, *, delta: Scalar, q: Scalar) -> Certificate:
        scores = rows.predictions
        if not is_traced(scores):
            # Rounding to float32 would tie scores that differ, so their ranks stand in for them.
            ranks = np.unique(np.asarray(scores), return_inverse=True)[1].astype(np.int32)
            rows = dataclasses.replace(rows, predictions=ranks)
        certificate = restated(_certify_ranking(self, *padded_rows(rows), delta, q), unit="pairs")
        return certificate.voided(first_fault(((scores == scores).all(), Status.BAD_LOSSES)))

    def describe(self) -> str:
        return f"AUC for {spelled(self.positive)}"

    def _shortage(self) -> str:
        return f"it needs both a row with the label {spelled(self.positive)} and a row without"


@compiled()
def _certify_ranking(auc: AUC, rows: Observations, n: int, delta: Scalar, q: Scalar) -> Certificate:
    is_real, is_positive = jnp.arange(len(rows.y)) < n, rows.y == rows.index(auc.positive)
    positive, negative = is_real & is_positive, is_real & ~is_positive
    scores = unfolded(rows.predictions + 0)
    # The other rows take the top score, so they sort behind all the negative ones.
    ordered, negatives = jnp.sort(jnp.where(negative, scores, scores.max())), negative.sum()
    beaten_by = sum(
        as_float(negatives - jnp.minimum(jnp.searchsorted(ordered, scores, side), negatives))
        for side in ("left", "right")
    )
    each = share_of(beaten_by / 2, negatives)
    misordered = share_of(upper_sum(each * positive), positive.sum())
    pairs = jnp.minimum(positive.sum(), negatives)
    return measure_certificate("M4", misordered, n=pairs, delta=delta, q=q, misordered=misordered)


@pytree
class ErrorQuantile(Measure):
    """The distance from the prediction within which a given share of the targets lie.

    It is a quantile of the absolute error, and needs no range. With too few rows the bound is
    infinite: at δ = 0.05, a share of 0.9 takes 29 rows, and 0.99 takes 299.

    Args:
        share: That share, strictly between 0 and 1.

    >>> errors = np.arange(1000) / 4
    >>> bj.certify_predictions(errors, np.zeros(1000), bj.measures.ErrorQuantile(0.9)).sentence()
    'With confidence 95%, the 90% quantile of the absolute error is at most 228.8 (1,000 rows).'
    """

    share: Scalar

    reads = "values"
    is_score: ClassVar[bool] = False
    _article: ClassVar[str] = "the "

    def requirements(self) -> list[Requirement]:
        return [probability("share", self.share, 0.9)]

    def certify(self, rows: Observations, *, delta: Scalar, q: Scalar) -> Certificate:
        rows, n = padded_rows(rows)
        y, predictions = (cast(jax.Array, 1.0 * side) for side in (rows.y, rows.predictions))
        # Either side may have been rounded on its way here, which must not make an error smaller.
        rounding = sum(abs(side) * (jnp.finfo(side.dtype).eps / 2) for side in (y, predictions))
        return _certify_quantile(abs(predictions - y) + rounding, n, self.share, delta, q)

    def describe(self) -> str:
        share = "given" if is_traced(self.share) else f"{100 * float(self.share):g}%"
        return f"{share} quantile of the absolute error"

    def _shortage(self) -> str:
        return "the rows are too few for this quantile"


@compiled()
def _certify_quantile(
    errors: jax.Array, n: int, share: Scalar, delta: Scalar, q: Scalar
) -> Certificate:
    return quantile_certificate(round_up(errors, 3), n, share, delta=delta, q=q)
