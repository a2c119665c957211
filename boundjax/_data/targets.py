"""Settling the loss: which one, with what labels or range, and the targets in its terms."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import TypeGuard

import numpy as np

from boundjax._contracts.capabilities import default_loss_of
from boundjax._contracts.outputs import losses_of
from boundjax._data.arrays import IF_ONE_HOT, as_targets, as_values
from boundjax._numerics.compiling import holds_users_code
from boundjax._numerics.integers import USE_64_BITS, too_wide_for_floats, wraps
from boundjax._numerics.labels import UNKNOWN, Labels
from boundjax._numerics.pytrees import Array, Flag, RawInput, is_traced
from boundjax._numerics.requirements import Requirement, enforce, shown, whole
from boundjax._numerics.settings import float_dtype
from boundjax.losses import (
    Bounded,
    ClippedLoss,
    Loss,
    ScoredZeroOne,
    Squared,
    ZeroOne,
    for_each_output,
    is_single,
)
from boundjax.measures import Measure, Observations, Subgroup

MAX_LABELS = 2**15
UNLISTED_LABEL = "y holds a label that is not in labels=. List every label."
_CHOICES = (
    "For tags, pass loss=bj.losses.Hamming() to count the wrong ones, or loss=bj.losses.ZeroOne() "
    f"to ask that all be right. For values, pass loss=bj.losses.Squared(). {IF_ONE_HOT}"
)


def resolve_loss(loss: RawInput, members: Iterable[object], y: Array) -> Loss:
    """The loss given, or else the one that the classes name, unless `y` could mean several."""
    if loss is not None:
        if not isinstance(loss, Loss):
            raise TypeError(
                f"loss must be an instance from bj.losses, such as ZeroOne(), not {loss!r}. "
                "Wrap a function of your own in bj.losses.Bounded(fn, low, high), and pass a "
                "measure, such as AUC, as measure=."
            )
        return loss
    named = {type(loss).__name__: loss for loss in _named_losses(members)}
    if y.ndim > 1:
        may_be_tags = y.dtype == bool if is_traced(y) else np.all(are_tags(y))
        if may_be_tags or any(each.predicts == "labels" for each in named.values()):
            raise no_loss_for(y)
    if len(named) != 1:
        cause = f"different losses ({', '.join(named)})" if named else "no loss"
        raise ValueError(
            f"The classes name {cause}, and it is never guessed from y. Pass "
            "loss=bj.losses.ZeroOne() for labels, or loss=bj.losses.Squared() for values."
        )
    return named.popitem()[1]


def no_loss_for(y: Array) -> ValueError:
    return ValueError(f"y has shape {y.shape}, so say which loss to certify. {_CHOICES}")


def _named_losses(members: Iterable[object]) -> list[Loss]:
    return [loss for loss in map(default_loss_of, members) if loss is not None]


def classifies(loss: Loss, members: Iterable[object], labels: RawInput) -> bool:
    if loss.predicts == "values":
        if labels is not None:
            raise ValueError(f"labels has no meaning for {type(loss).__name__}. Leave it out.")
        return False
    losses = [loss, *_named_losses(members)]
    return labels is not None or any(each.predicts == "labels" for each in losses)


def are_tags(y: Array) -> Flag:
    """Which entries are 0 or 1."""
    return y.dtype.kind in "biuf" and (y == 0) | (y == 1)


def for_targets(
    loss: Loss, targets: Sequence[Array], members: Iterable[object] = (), labels: RawInput = None
) -> Loss:
    """The loss with the shape of these targets and, if they are tags, with the labels 0 and 1."""
    if targets[0].shape[1:] != targets[-1].shape[1:]:
        raise ValueError(
            f"y has shape {targets[0].shape} in Split.fit, but {targets[-1].shape} in "
            "Split.certify. Give both the same columns."
        )
    loss = with_shape(loss, targets[0].shape[1:])
    if not (loss.target_shape and classifies(loss, members, labels)):
        return loss
    if not loss.takes_tags:
        raise ValueError(
            f"{type(loss).__name__} is for one label a row, but y has shape {targets[0].shape}. "
            f"{_CHOICES}"
        )
    message = (
        "With several labels a row, each must be a tag that is 0 or 1. Certify other labels one "
        "column at a time. For values, pass loss=bj.losses.Squared(), or give Bounded "
        "predicts='values'."
    )
    enforce((are_tags(y), message) for y in targets)
    if labels is not None and not (np.array_equal(labels, 2) or np.array_equal(labels, [0, 1])):
        raise ValueError("labels has no meaning for tags, which are 0 or 1. Leave it out.")
    return dataclasses.replace(loss, labels=Labels.of(np.array([0, 1], targets[0].dtype)))


def with_shape(loss: Loss, shape: tuple[int, ...]) -> Loss:
    """The loss for targets of this shape, to which any ends that differ by output are spread."""
    changes: dict[str, RawInput] = {} if shape == loss.target_shape else {"target_shape": shape}
    if isinstance(loss, ClippedLoss | Bounded):
        ends = {"low": loss.low, "high": loss.high}
        changes |= {k: for_each_output(end, shape) for k, end in ends.items() if not is_single(end)}
    return dataclasses.replace(loss, **changes) if changes else loss


def with_labels(
    loss: Loss, labels: RawInput, candidates: Sequence[Array], counts: set[int]
) -> Loss:
    """The loss with its labels set.

    Args:
        loss: The loss to complete.
        labels: What the user passed: the labels, their count, or `None`.
        candidates: Targets to read the labels from, the preferred first.
        counts: The numbers of labels that classes with fixed outputs are made for.
    """
    if is_traced(labels):
        raise TypeError("labels sets shapes, so it cannot be traced. Make it a static argument.")
    if loss.has_tags or (labels is None and loss.labels is not None):
        return loss
    if labels is None or isinstance(labels, Integral):
        found = _read_labels(candidates, labels, counts)
    else:
        found = _listed_labels(labels)
    if not 2 <= len(found) <= MAX_LABELS:
        raise ValueError(
            f"There are {len(found):,} distinct labels; a classifier takes 2 to {MAX_LABELS:,}."
            " List them all in labels=, or for values pass loss=bj.losses.Squared()."
        )
    if counts - {len(found)}:
        raise ValueError(
            f"There are {len(found)} labels, but a class in the family scores "
            f"{min(counts - {len(found)})}. List the labels that it scores in labels= (any other "
            "counts as an error), or use a class for any number of labels, such as bj.Logistic."
        )
    if is_traced(candidates) and not found.numeric:
        raise TypeError("y is traced, so labels must be numbers. Pass their count.")
    return dataclasses.replace(loss, labels=found)


def _listed_labels(labels: RawInput) -> Labels:
    as_targets(listed := list(labels), "labels", "Leave it out.")
    return Labels.of(listed)


def _read_labels(candidates: Sequence[Array], count: RawInput, counts: set[int]) -> Labels:
    if count is not None:
        enforce([whole("labels", count, 2, MAX_LABELS)])
        counts = {int(count)}
    if is_traced(candidates):
        if candidates[0].dtype == bool:
            return Labels.of([False, True])
        if not counts:
            raise ValueError(
                "y is traced, so its labels cannot be read. Pass labels=, as their count (for "
                "labels 0, 1, …) or as a list."
            )
        return Labels.of(np.arange(min(counts)))
    sets = [Labels.of(y) for y in candidates]
    everything = max(sets, key=len)
    if count is not None and set(everything.values) <= set(range(count)):
        return Labels.of(np.arange(count).astype(everything.dtype if count == 2 else int))
    _refuse_measurements(everything, max(map(len, candidates)))
    for found in sets:
        if len(found) >= 2 and counts <= {len(found)}:
            return found
    if count is not None:
        raise ValueError(
            f"labels={count}, but y holds {len(everything)} labels that are not among 0 to "
            f"{count - 1}. Pass the labels themselves as a list."
        )
    if everything.values in ((0,), (1,), (-1,)):
        return Labels.of(np.array([min(everything.values[0], 0), 1], everything.dtype))
    return everything


def _refuse_measurements(labels: Labels, rows: int) -> None:
    fractional = np.dtype(labels.dtype).kind == "f" and (labels.array % 1 != 0).any()
    if fractional and len(labels) > max(20, rows / 4):
        raise ValueError(
            f"y holds {len(labels):,} distinct fractional values, and the loss treats each as a "
            "label. For regression pass loss=bj.losses.Squared(), or give Bounded "
            "predicts='values'; otherwise list them in labels=."
        )


def lacks_range(loss: Loss) -> TypeGuard[ClippedLoss]:
    """Whether the loss must still take its range from the `fit` rows."""
    return isinstance(loss, ClippedLoss) and not loss.has_ends


def encoded(loss: Loss, y: Array) -> Array:
    """Targets as the loss and the classes take them."""
    if y.shape[1:] != loss.target_shape:
        wanted = f"shape {loss.target_shape}" if loss.target_shape else "one target"
        raise ValueError(
            f"y has shape {y.shape}, but the model is for {wanted} a row. Give every y the columns "
            "of the one that it is fitted to."
        )
    if loss.labels is not None:
        return loss.labels.encode(y)
    if isinstance(loss, ClippedLoss):
        ends = None if loss.low is None or loss.high is None else (loss.low, loss.high)
        return as_values(y, ends)
    if y.dtype.kind not in "biu" or loss.predicts == "values":
        return as_values(y)
    if wraps(y):
        raise ValueError(
            f"y holds integers that do not fit JAX's 32 bits. Number them from 0, or {USE_64_BITS}."
        )
    return y


def mostly_in_range(loss: Loss, y: Array) -> Requirement:
    """A range that the user gave must hold most targets, or the certificate says little of them."""
    if not isinstance(loss, ClippedLoss):
        return True, ""
    y = encoded(loss, y)
    low: RawInput = -np.inf if loss.low is None else loss.low
    high: RawInput = np.inf if loss.high is None else loss.high
    where = " in some output" if loss.target_shape else f", from {shown(low)} to {shown(high)}"
    return ((y < low) | (y > high)).mean(axis=0) <= 0.5, (
        f"Most targets lie outside the range of {type(loss).__name__}{where}, so nearly all of "
        "their error would be clipped away. Give low and high in the units of y or, if you mean "
        "to clip so many, clip y yourself."
    )


def refuse_blurred_integers(loss: Loss, y: Array, has_integer_outputs: Callable[[], bool]) -> None:
    """A loss of the user's may test whole numbers for equality, so floats must keep them apart."""
    if loss.labels is not None or loss.error_power is not None or is_traced(y):
        return
    y = np.asarray(y)
    is_whole = y.dtype.kind in "iu" or (y.dtype.kind == "f" and not (y % 1).any())
    integers = y.astype(float).clip(-(2.0**62), 2.0**62).astype(int) if is_whole else None
    if integers is None or not np.any(too_wide_for_floats(integers)):
        return
    # Floats that were given in JAX's own type lose nothing on their way in.
    if y.dtype == float_dtype() or (y.dtype.kind in "iu" and y.ndim == 1 and has_integer_outputs()):
        return
    raise ValueError(
        f"y holds whole numbers that {float_dtype()} cannot tell from their neighbours, and the "
        "loss would compare them as such. If they are labels, list them in labels=. Otherwise "
        f"subtract a fixed offset from them, or {USE_64_BITS}."
    )


def label_total(loss: Loss) -> int:
    """How many labels there are; two if the loss has not been told."""
    return 2 if loss.labels is None else len(loss.labels)


def needs_labels(ability: str, loss: Loss) -> str | None:
    """What a class that only classifies lacks for `ability` under `loss`, if anything."""
    if ability == "fit" and loss.labels is None:
        return f"a way to predict values for {type(loss).__name__}: it is a classifier"
    return None


def needs_one_target(loss: Loss) -> str | None:
    """What a class with one prediction a row lacks under `loss`, if anything."""
    if loss.target_shape:
        return "a way to predict several targets a row (use Ridge, Logistic, KernelRidge or MLP)"
    return None


def refuse_blurred_values(loss: Loss, y: Array) -> None:
    """Raise if a loss of the user's would notice that the targets are rounded to JAX's floats."""
    if (
        loss.labels is not None
        or is_traced(y, loss)
        or y.dtype.kind != "f"
        or not holds_users_code(loss)
    ):
        return
    exact = np.resize(np.asarray(y)[:: len(y) // 64 + 1], (64, *y.shape[1:]))
    rounded = exact.astype(float_dtype())
    if (rounded == exact).all():
        return
    beside = np.where(rounded == exact, rounded, np.nextafter(rounded, np.inf, dtype=rounded.dtype))
    try:
        same, off = (
            np.asarray(losses_of(loss, rounded, each)[0], float) for each in (rounded, beside)
        )
    except Exception:  # The loss may be for outputs of another shape.
        return
    if np.mean(np.abs(same - off) > 0.01 * float(loss.range[1] - loss.range[0])) > 0.1:
        raise ValueError(
            f"The loss tells apart values of y that {float_dtype()} cannot. Give it a wider "
            f"tolerance, subtract a fixed offset from y, or {USE_64_BITS}."
        )


def loss_for_measure(
    measure: Measure | None, loss: RawInput, members: Iterable[object], y: Array
) -> Loss:
    """The loss to train on, and to decode outputs by, when a measure chooses and is certified."""
    if isinstance(measure, Subgroup) and measure.loss is not None:
        if loss is not None and loss is not measure.loss and repr(loss) != repr(measure.loss):
            raise ValueError("measure holds a loss, and loss= is another. Pass only one of them.")
        return measure.loss
    if measure is None or measure.reads == "losses":
        return resolve_loss(loss, members, y)
    refuse_several(measure, y)
    wanted = "values" if measure.reads == "values" else "labels"
    if loss is None:
        loss = Squared() if wanted == "values" else ZeroOne()
    if resolve_loss(loss, (), y).predicts not in (None, wanted):
        raise ValueError(
            f"{type(measure).__name__} is for {wanted}, but {type(loss).__name__} is not. Leave "
            "out loss=, or choose another measure."
        )
    if measure.reads == "scores" and type(loss) is ZeroOne:
        return ScoredZeroOne(labels=loss.labels)
    return loss


def refuse_several(measure: Measure, y: Array) -> None:
    """Raise if a row has several targets, unless the measure is a mean of losses."""
    if y.ndim > 1 and measure.reads != "losses":
        raise ValueError(
            f"{type(measure).__name__} is for one target a row, but y has shape {y.shape}. Certify "
            f"one column at a time, or a loss such as bj.losses.Hamming(). {IF_ONE_HOT}"
        )


def settled_measure(measure: Measure | None, loss: Loss, y: Array) -> tuple[Measure | None, Flag]:
    """The measure with its loss, and whether traced targets `y` have only labels that it knows."""
    if isinstance(measure, Subgroup):
        return dataclasses.replace(measure, loss=loss), True
    if measure is None or measure.reads == "losses":
        return measure, True
    if (loss.labels is None) != (measure.reads == "values"):
        remedy = "List them in labels=" if loss.labels is None else "Use regressors"
        raise ValueError(
            f"{type(measure).__name__} reads {measure.reads}, and the classes do not predict "
            f"those. {remedy}."
        )
    if loss.labels is None:
        return measure, True
    if measure.positive is not None:
        Observations(y, y, labels=loss.labels).index(measure.positive)
    return measure, enforce([(y != UNKNOWN, UNLISTED_LABEL)])
