"""Certificates for predictions that the user already holds."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._api.certify import certify
from boundjax._contracts.family import Family
from boundjax._contracts.outputs import losses_of
from boundjax._data.arrays import as_targets, as_values
from boundjax._data.extras import read_extras, read_scoring, refuse_misaligned
from boundjax._data.predictions import (
    as_outputs,
    in_label_order,
    in_target_order,
    tags_as_scores,
    unnormalised,
)
from boundjax._data.reading import read_sample
from boundjax._data.tables import most_telling, refuse_reordered, row_count
from boundjax._data.targets import MAX_LABELS, are_tags, for_targets, refuse_several, with_labels
from boundjax._numerics.labels import UNKNOWN, Labels
from boundjax._numerics.pytrees import Array, Flag, RawInput, Scalar, is_traced
from boundjax._numerics.requirements import enforce, probability
from boundjax._numerics.status import Status, first_fault
from boundjax._results.assumptions import assumptions_for
from boundjax.bounds import Certificate, restated
from boundjax.losses import Loss, ZeroOne
from boundjax.measures import ErrorQuantile, Measure, Observations, Subgroup, certify_measure

_REMEDY = "Give every row a prediction."


def certify_predictions(
    y: RawInput,
    predictions: RawInput,
    measure: Measure | Loss,
    *,
    delta: Scalar = 0.05,
    q: Scalar = 1.0,
    groups: RawInput = None,
    weights: RawInput = None,
    max_weight: Scalar | None = None,
    labels: RawInput = None,
    x: RawInput = None,
) -> Certificate:
    """Certify a model's recall, F1, AUC or any other measure, from its predictions on new rows.

    The model, and any threshold, must not depend on these rows.

    Args:
        y: The true labels or values. For a loss, a row may have several values or tags.
        predictions: The model's labels or values. `AUC` takes scores for the positive label. A loss
            on probabilities or scores, such as `Brier`, takes a column for each label or, for two
            labels, that of the greater alone. The columns follow their names, or else `labels`,
            or else the sorted labels.
        measure: One of `bj.measures`, or one of `bj.losses` for its mean.
        delta: The probability with which the certificate may fail.
        q: This certificate's share of `delta`, if you make several on the same rows.
        groups: Each row's group, such as its patient, if the rows of a group are not independent.
            The measure is then that of a random row of a new group.
        weights: Each row's weight in the measure.
        max_weight: The largest weight that any row can have. Without it, the certificate is for
            weights that are cut to the heaviest seen, and says so.
        labels: All the labels, as a list or their count, if some may be missing from y.
        x: The rows' features, for a measure that reads them, such as a `Subgroup` of a function.

    Returns:
        A `Certificate`. For a score, `score_bound` is the least that the true score can be, and
        `bound` is 1 less that. If no row bears on the measure, it is vacuous and says why.

    >>> y = ["fraud"] * 200 + ["fine"] * 800
    >>> called = ["fraud"] * 180 + ["fine"] * 820
    >>> print(bj.certify_predictions(y, called, bj.measures.Recall("fraud")).sentence())
    With confidence 95%, recall for 'fraud' is at least 0.8580 (200 rows).
    """
    enforce([probability("delta", delta, 0.05), probability("q", q, 0.5, closed=True)])
    if measure is None:
        raise TypeError("measure is None. Pass one of bj.measures, or of bj.losses.")
    scoring = read_scoring(measure, groups, weights, max_weight)
    refuse_reordered("predictions", predictions, y)
    rows_named = most_telling([y, predictions])
    refuse_reordered("x", x, rows_named)
    refuse_misaligned(scoring, rows_named, x)
    predictions = in_target_order(predictions, y)
    chosen, y = cast(Measure, scoring.measure), as_targets(y, several=True)
    refuse_several(chosen, y)
    predictions = list(predictions) if isinstance(predictions, tuple) else predictions
    if (count := row_count(predictions, "predictions")) != len(y) or not count:
        raise ValueError(
            f"There are {count:,} predictions for {len(y):,} targets. Give one for each, and at "
            "least one."
        )
    is_finite = enforce((jnp.isfinite(each), "") for each in (y, predictions) if _is_tracer(each))
    if chosen.reads == "losses":
        loss, rows = _with_losses(y, predictions, cast(Subgroup, chosen).loss, labels, delta)
        chosen = dataclasses.replace(cast(Subgroup, chosen), loss=loss)
    elif chosen.reads == "values":
        rows = Observations(_numbers(y, "y"), _numbers(predictions, "predictions"))
        if not isinstance(chosen, ErrorQuantile):  # That one allows for rounding itself.
            rows = Observations(as_values(rows.y), as_values(rows.predictions))
    else:
        rows = _with_labels(y, predictions, chosen, labels)
    is_listed = chosen.reads in ("losses", "values") or _are_labels(rows, chosen)
    if chosen.reads == "losses" and loss.has_tags:
        sides = [y, predictions] if loss.reads == "labels" else [y]
        is_listed = enforce((are_tags(side), "") for side in sides if _is_tracer(side))

    if isinstance(measure, Loss) and weights is None:
        low, high = loss.range
        certificate = certify(rows.predictions, delta=delta, q=q, low=low, high=high, groups=groups)
        certificate = restated(certificate, subject=f"the {chosen.describe()}")
        extras_valid: Flag = True
    else:
        (extras,), extras_valid = read_extras(scoring, [x], [len(y)])
        known = {name: getattr(extras, name) for name in ("groups", "weights", "covariates")}
        rows = dataclasses.replace(rows, max_weight=max_weight, **known)
        certificate = certify_measure(chosen, rows, delta, q)
    if labels is None and rows.labels is not None and "is_label" in certificate.inputs:
        proviso = f", if there are only {max(len(rows.labels), 2):,} labels"
        certificate = restated(certificate, proviso=proviso)
    if chosen.reads == "losses" and loss.target_range is not None:
        certificate = certificate.assuming(*assumptions_for(loss))
    return certificate.voided(
        first_fault(
            (is_finite & extras_valid, Status.BAD_DATA),
            (is_listed, Status.BAD_LABELS),
            (enforce(chosen.requirements()), Status.BAD_HYPERPARAMETER),
        )
    )


def _is_tracer(values: RawInput) -> bool:
    return isinstance(values, jax.core.Tracer)


def _numbers(values: RawInput, name: str) -> Array:
    held = as_targets(values, name, _REMEDY)
    if held.dtype.kind not in "biufV":
        raise TypeError(
            f"{name} must be numbers for this measure, and not labels such as {held[0]!r}."
        )
    return held if held.dtype.kind in "fV" else held.astype(float)


def _with_labels(
    y: Array, predictions: RawInput, measure: Measure, labels: RawInput
) -> Observations:
    """The rows with their labels numbered. Traced labels that are not listed keep their numbers."""
    is_scores = measure.reads == "scores"
    if is_scores:
        predictions = _numbers(predictions, "predictions (one score a row, for the positive label)")
    else:
        predictions = as_targets(predictions, "predictions", _REMEDY)
    sides = [y] if is_scores else [y, predictions]
    named = [] if measure.positive is None else [np.asarray([measure.positive])]
    if len({side.dtype.kind in "biuf" for side in (*sides, *named)}) > 1:
        raise TypeError(
            "y, predictions and the positive label must all be text, or all numbers. Spell them "
            "alike."
        )
    if labels is not None:
        known = cast(Labels, with_labels(ZeroOne(), labels, sides[:1], set()).labels)
    elif is_traced(sides):
        return Observations(y, predictions)
    else:
        known = _seen_labels(sides, named, measure._takes_strays)
    numbered = [known.encode(side) for side in sides]
    return Observations(numbered[0], predictions if is_scores else numbered[1], labels=known)


def _seen_labels(sides: list[Array], named: list[np.ndarray], takes_strays: bool) -> Labels:
    y, called = np.asarray(sides[0]), np.asarray(sides[-1])
    if called.dtype.kind == "f" and (called[~np.isin(called, y)] % 1 != 0).any():
        raise ValueError(
            "predictions holds fractions that are no labels of y. If they are scores, compare them "
            "with a threshold first, or certify them by bj.measures.AUC."
        )
    seen, true = Labels.of(np.concatenate(sides)), Labels.of(y).values
    spellings = {str(label).strip().casefold() for label in true}
    strays = sorted(set(seen.values) - set(true))
    alike = [label for label in strays if str(label).strip().casefold() in spellings]
    if alike or (len(true) > 1 and not np.isin(called, y).any()):
        raise ValueError(
            f"predictions holds {(alike or strays)[0]!r}, but y has the labels {true[:5]}. "
            "Spell them alike or, if they really differ, list every label in labels=."
        )
    seen = Labels.of(y) if takes_strays else seen
    enforce([(len(seen) <= MAX_LABELS, f"There are over {MAX_LABELS:,} labels. Are these values?")])
    # Beside a single label, the positive one is merely unseen. Beside several it may be misspelt.
    return Labels.of(np.concatenate([seen.array, *named])) if len(seen) == 1 else seen


def _are_labels(rows: Observations, measure: Measure) -> Flag:
    """Whether traced labels pass the checks that known ones raise an error for."""
    sides = [rows.y] if measure.reads == "scores" else [rows.y, rows.predictions]
    if rows.labels is None:
        seen = jnp.concatenate(sides) + 0
        are_scores = (seen % 1 != 0).any() & (seen[: len(rows.y)] % 1 == 0).all()
        is_named = measure.positive is None or (seen == measure.positive).any()
        return ~are_scores & (is_named | (seen == seen[0]).all())
    message = "y or predictions holds a label that is not in labels=. List every label."
    listed = [rows.y] if measure._takes_strays else sides
    return enforce((side != UNKNOWN, message) for side in listed)


def _with_losses(
    y: Array, predictions: RawInput, loss: Loss | None, labels: RawInput, delta: Scalar
) -> tuple[Loss, Observations]:
    """The loss with its labels, and the rows with each one's loss as its prediction."""
    if loss is None:
        raise ValueError("The Subgroup has no loss. Give it one, such as bj.losses.ZeroOne().")
    loss = for_targets(loss, [y], labels=labels)
    if loss.has_tags and loss.reads == "labels":
        outputs = tags_as_scores(predictions, loss)
    elif loss.reads == "labels":
        rows = _with_labels(y, predictions, Subgroup(None), labels)
        if loss.is_zero_one:
            return loss, Observations(
                rows.y,
                (rows.y != rows.predictions) | (rows.labels is not None and rows.y == UNKNOWN),
            )
        if rows.labels is None:
            raise ValueError("The labels are traced, so they cannot be read. Pass labels=.")
        labels = rows.labels.values
        outputs = rows.predictions[:, None] == np.arange(len(labels))
    else:
        predictions, labels = in_label_order(predictions, loss, y, labels)
        outputs = as_outputs(predictions, loss)
    sample = read_sample(
        (outputs, y),
        lambda _, x: x,
        None,
        Family([]),
        loss=loss,
        labels=labels,
        delta=delta,
        read_x=lambda x: x,
    )
    losses = unnormalised(sample.loss, *sample.data, losses_of(sample.loss, *sample.data)[0])
    if not is_traced(losses) and not np.isfinite(losses).all():
        raise ValueError("The loss is NaN, or leaves its range, on some rows. Widen the range.")
    if is_traced(sample.status):
        # Errors stay booleans, so that they are counted exactly.
        losses = jnp.where(sample.status == Status.OK, losses, losses.dtype == bool or jnp.nan)
    return sample.loss, Observations(sample.data[1], losses)
