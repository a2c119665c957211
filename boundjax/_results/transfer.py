"""Certifying another model by how far its predictions are from the certified model's (P3)."""

import decimal
from collections.abc import Callable
from typing import cast

import jax
import numpy as np
import scipy.sparse

from boundjax._contracts.outputs import check_outputs, decoded
from boundjax._data.arrays import as_targets
from boundjax._data.copies import certify_both
from boundjax._data.estimators import own_copy
from boundjax._data.extras import read_groups
from boundjax._data.features import batch_fault, first_rows, share_changed_by_batch
from boundjax._data.losses import kept_losses, padded_losses
from boundjax._data.predictions import as_outputs, in_label_order
from boundjax._data.rows import Rows
from boundjax._data.tables import as_array, refuse_reordered, row_count
from boundjax._numerics.labels import UNKNOWN, Labels
from boundjax._numerics.pytrees import Array, RawInput, Scalar
from boundjax._numerics.requirements import enforce, probability
from boundjax._results.assumptions import assumptions_for
from boundjax.bounds import (
    Certificate,
    allowing_for_clipping,
    by_group,
    claim_of,
    restated,
    transfer_certificate,
)
from boundjax.losses import Brier, Loss, Pinball, label_scores, risk_name

Predict = Callable[[RawInput], RawInput]


def certify_other(
    first: Certificate,
    loss: Loss,
    outputs: jax.Array,
    predict: Predict,
    x: RawInput,
    delta: Scalar,
    groups: Array | None,
    counted: np.ndarray | None,
) -> Certificate:
    """The certificate of `predict`, from the certified model's `outputs` on the same rows x.

    If some rows are copies, `counted` has the positions of the others.
    """
    enforce([probability("delta", delta, 0.05)])
    # The two levels are added as they were typed, so that 0.05 and 0.05 print as 90%.
    levels = [decimal.Decimal(str(np.asarray(each))) for each in (first.delta, delta)]
    enforce([(sum(levels) < 1, "delta and the result's own δ must sum to under 1. Lower delta.")])
    distances, power, reach = _distances(loss, outputs, _predictions(predict, x, loss))

    def certify(index: np.ndarray | None, _: int) -> Certificate:
        own = kept_losses(distances, groups, index, 0.0, reach)
        return transfer_certificate(
            first,
            *padded_losses(own),
            power=float(power),
            reach=reach,
            delta=delta,
            total_delta=float(sum(levels)),
            inequality="binomial" if own.dtype == bool else "betting",
        )

    readings = [None] if counted is None else [None, counted]
    certificate = certify_both(Rows((None, distances), counted=counted), readings, certify)
    if first.bound > first.high:  # The new bound is capped, and must not lose that allowance.
        rows = first.inputs["clipped_rows"]
        certificate = allowing_for_clipping(certificate, rows, first.bound - first.high)
    spent = "{:g} + {:g} = {:g}".format(*map(float, (*levels, sum(levels))))
    certificate = restated(
        certificate.assuming(*assumptions_for(loss)),
        subject=f"the other model's true {risk_name(loss)}",
        proviso=f", provided that x is new to both models. The total δ is {spent}",
    )
    return certificate if groups is None else by_group(certificate)


def read_other_groups(first: Certificate, groups: RawInput, x: RawInput) -> Array | None:
    """The numbered groups of the new rows, which must be given if the first certificate had any."""
    refuse_reordered("groups", groups, x)
    if claim_of(first).unit == "groups" and groups is None:
        raise ValueError("The result was certified on groups, so pass the groups= of x too.")
    return None if groups is None else read_groups(groups, row_count(x))


def refuse_without_triangle(loss: Loss) -> None:
    """Raise unless the loss is a power of a distance, or changes by at most a multiple of one."""
    if loss.target_shape:
        raise ValueError(
            "certify_other is for one target a row. Use bj.certify_predictions on labelled rows."
        )
    is_power = loss.error_power is not None and loss.error_power >= 1
    if not (loss.is_zero_one or is_power or type(loss) in (Brier, Pinball)):
        raise ValueError(
            f"certify_other needs ZeroOne, Squared, Absolute, Pinball or Brier, and not "
            f"{type(loss).__name__}. Use bj.certify_predictions on labelled rows."
        )


def _predictions(predict: Predict, x: RawInput, loss: Loss) -> np.ndarray:
    if not callable(predict):
        raise TypeError(f"predict must be a function, such as model.predict, not {predict!r}.")

    def run(rows: RawInput) -> np.ndarray:
        given = predict(rows if isinstance(rows, jax.Array) else own_copy(rows))
        return as_array(in_label_order(given, loss)[0])

    found = run(x)
    if found.shape[:1] != (row_count(x),):
        raise ValueError(
            f"predict gave shape {found.shape} for {row_count(x):,} rows. Give one a row."
        )
    if share_changed_by_batch(run, first_rows(x), first_rows(found), 0.05) > 0.2:
        raise ValueError(batch_fault("predict", "predictions"))
    return found


def _distances(loss: Loss, outputs: jax.Array, other: np.ndarray) -> tuple[Array, int, float]:
    """Each row's distance between the two models, the power that it is of a norm, and its most."""
    own, high = np.asarray(decoded(loss, outputs)), float(loss.range[1])
    if loss.is_zero_one:
        labels = cast(Labels, loss.labels)
        called = labels.encode(as_targets(other, "What predict returns", "Predict every row."))
        if (called == UNKNOWN).all():
            raise ValueError(
                f"predict gave none of the labels {labels.values[:5]}. It must return labels, "
                "spelled as in y."
            )
        return (
            (called != own) | np.isnan(np.asarray(outputs, float).reshape(len(own), -1)).any(1),
            1,
            high,
        )
    theirs = np.asarray(as_outputs(other, loss), float)
    if loss.target_range is None:
        check_outputs(loss, theirs, len(own))
        ours = scipy.special.softmax(np.asarray(label_scores(outputs), float), axis=1)
        squares = np.square(ours - np.exp(theirs)).sum(axis=1) * (high / 2)
        return np.minimum(np.nan_to_num(squares, nan=high), high), 2, high
    if theirs.ndim != 1:
        raise ValueError(f"predict gave shape {theirs.shape}. It must give one value a row.")
    ends = np.asarray(loss.target_range, float)
    # A share of the range, so that no distance can round to beyond the loss's greatest value.
    gaps = np.nan_to_num(abs(theirs.clip(*ends) - own) / np.ptp(ends), nan=1).clip(0, 1)
    power = loss.error_power or 1
    return gaps**power * high, power, high
