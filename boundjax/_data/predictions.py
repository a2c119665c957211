"""Predictions as users hold them, turned into the outputs that a loss reads."""

import contextlib
from collections.abc import Hashable, Sequence, Set
from numbers import Integral

import jax.numpy as jnp
import numpy as np

from boundjax._contracts.pooling import tag_scores
from boundjax._data.arrays import as_targets, as_values, checked_shape
from boundjax._data.tables import as_array, column_names, in_column_order
from boundjax._data.targets import are_tags
from boundjax._numerics.labels import UNKNOWN, Labels
from boundjax._numerics.pytrees import Array, RawInput, array_module, defining_class, is_traced
from boundjax._numerics.requirements import enforce
from boundjax.losses import Brier, ClippedCrossEntropy, ClippedLoss, Loss

_LIST_THEM = "Name the columns after their labels, or list those in the columns' order in labels=."


def in_label_order(
    predictions: RawInput, loss: Loss, y: Array | None = None, labels: RawInput = None
) -> tuple[RawInput, RawInput]:
    """Scores or probabilities with their columns in the labels' sorted order, and the labels.

    The columns follow their names, or else `labels`. With neither, they are taken to be in order.
    """
    shape = checked_shape(predictions, "predictions")
    has_columns = loss.predicts == "labels" and loss.reads != "labels" and not loss.has_tags
    if not has_columns or is_traced(labels) or len(shape) > 2:
        return predictions, labels
    width = shape[1] if len(shape) == 2 else 1
    is_listed = labels is not None and not isinstance(labels, Integral)
    if is_listed:
        labels = sorted(labels) if isinstance(labels, Set) else list(labels)
    known = Labels.of(labels) if is_listed else loss.labels
    if known is None and y is not None and not is_traced(y):
        known = Labels.of(y)
    names = column_names(predictions) or (getattr(predictions, "name", None) or 0,)
    if known is None and all(isinstance(name, Integral) for name in names):
        known = Labels.of(names)
    if known is None:
        return predictions, labels
    order = _named_labels(names, known.values, labels is not None)
    if width == 1:
        if order is None and is_listed and len(labels) == 2 and tuple(labels) != known.values:
            raise ValueError(
                f"A lone column may be for either of the labels {labels}. Pass a column for each, "
                "or pass that of the greater label and sort labels=."
            )
        # A number as a name may only be the column's place in a wider table.
        if order == [known.values[0]] and len(known) == 2 and not known.numeric:
            return float(loss.reads == "probabilities") - as_array(predictions), labels
        return predictions, labels
    order = order or (labels if is_listed else None)
    if order is not None and len(set(order)) == len(order) == width:
        held = jnp.asarray(predictions) if is_traced(predictions) else as_array(predictions)
        return held[:, np.argsort(order)], labels if is_listed else order
    if labels is None and known.dtype != "|b1" and set(known.values) <= set(range(1, width)):
        raise ValueError(
            f"There are {width} columns, and y holds only {known.values[:5]}, so the labels may "
            f"start from 0 or from 1. {_LIST_THEM}"
        )
    return predictions, labels


def _named_labels(
    names: Sequence[Hashable], known: Sequence[RawInput], are_given: bool
) -> list[RawInput] | None:
    """The label that each column is named after, if they are."""
    if all(str(name) == str(place) for place, name in enumerate(names)):
        return None
    # A table read from a file has text for names, whatever the labels are.
    spellings = {_spelling(label): label for label in known}
    order = [name if name in known else spellings.get(_spelling(name), name) for name in names]
    if set(order) <= set(known) and (len(order) == 1 or len(set(order)) == len(known)):
        return order
    if set(known) <= set(order):
        # A column for a label that y lacks must be of the labels' own type.
        kind = type(known[0])
        with contextlib.suppress(TypeError, ValueError):
            return [name if name in known else kind(name) for name in order]
    mentions = np.array([[word in _spelling(name) for name in names] for word in spellings])
    is_suggestive = mentions.any(axis=1).all() or not set(order).isdisjoint(known)
    if len(names) > 1 and not are_given and is_suggestive and not mentions.diagonal().all():
        raise ValueError(
            f"The columns {names[:5]} are neither the labels {known[:5]} nor in their sorted "
            f"order. {_LIST_THEM}"
        )
    return None


def _spelling(label: RawInput) -> str:
    return str(label).strip().casefold().removesuffix(".0")


def in_target_order(predictions: RawInput, y: RawInput) -> RawInput:
    """A table of predictions with its columns in the order of y's, if they have the same names."""
    own, wanted = column_names(predictions), column_names(y)
    is_permuted = own is not None and wanted is not None and set(own) == set(wanted)
    return in_column_order(predictions, wanted) if is_permuted else predictions


def as_shaped(predictions: Array, loss: Loss) -> Array:
    """Predictions of several targets in those targets' shape, if they have it or are flat rows."""
    if not loss.target_shape:
        return predictions
    if predictions.shape[1:] not in (loss.target_shape, (loss.width,)):
        raise ValueError(
            f"The predictions have shape {predictions.shape}, but each row of y has shape "
            f"{loss.target_shape}. Give one for each target."
        )
    return predictions.reshape(-1, *loss.target_shape)


def tags_as_scores(predictions: RawInput, loss: Loss) -> Array:
    """A positive score for each tag that is set. A traced value that is no tag is an error."""
    tags = as_targets(predictions, "predictions", "Give every row a prediction.", several=True)
    tags = as_shaped(tags, loss)
    message = "The predicted tags must be 0 or 1. Compare scores with a threshold first."
    enforce([(are_tags(tags), message)])
    return array_module(tags).where(are_tags(tags), 2.0 * tags - 1, np.nan)


def as_outputs(predictions: RawInput, loss: Loss) -> Array:
    """Values and scores as they are, and probabilities as their logarithms."""
    held = jnp.asarray(predictions) if is_traced(predictions) else as_array(predictions)
    if held.dtype.kind not in "biufV":
        raise TypeError(f"The predictions must be numbers for {type(loss).__name__}, with no gaps.")
    held = held[:, 0] if held.shape[1:] == (1,) else held
    if not is_traced(held) and not np.isfinite(held).all():
        raise ValueError("The predictions hold NaN or infinity. Give every row a prediction.")
    if isinstance(loss, ClippedLoss):
        return as_values(as_shaped(held, loss), loss.ends)
    if loss.reads != "probabilities":
        return held
    xp, held = array_module(held), held.astype(float)
    if loss.has_tags:
        are_chances = (held >= 0) & (held <= 1)
        enforce([(are_chances, "The predictions must be each tag's probability, from 0 to 1.")])
        return tag_scores(as_shaped(xp.where(are_chances, held, np.nan), loss))
    chances = xp.stack([1 - held, held], axis=1) if held.ndim == 1 else held
    # This leaves room for half precision, and for a few decimals in each of many columns.
    slack = 0.021 + 5e-5 * chances.shape[1]
    holds = (chances >= 0) & (abs(chances.sum(axis=1, keepdims=True) - 1) < slack)
    message = (
        f"{type(loss).__name__} takes probabilities: a column for each label, which sum to 1, or "
        "for two labels that of the second. Pass the output of predict_proba."
    )
    return xp.where(enforce([(holds, message)]), xp.log(xp.maximum(chances, 1e-30)), np.nan)


def unnormalised(loss: Loss, logs: Array, y: Array, losses: Array) -> Array:
    """The `losses` of the probabilities as they were given, whose sum a softmax would make 1."""
    kind = defining_class(type(loss), "__call__")
    if kind not in (Brier, ClippedCrossEntropy) or loss.has_tags:
        return losses
    xp = array_module(logs, y, loss, losses)
    logs, y, most = xp.asarray(logs), xp.asarray(y), xp.asarray(loss.range[1])
    is_own = y[:, None] == xp.arange(logs.shape[1])
    if kind is Brier:
        losses = xp.square(xp.exp(logs) - is_own).sum(axis=1) * (most / 2)
    else:
        losses = -xp.where(is_own, logs, 0).sum(axis=1)
    return xp.where(y == UNKNOWN, most, losses.clip(0, most))
