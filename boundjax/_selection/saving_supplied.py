"""What a file cannot hold, and `load` is given again: the user's functions and pytree types."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from boundjax._core.arrays import float_dtype
from boundjax._core.family import Family, as_family
from boundjax._core.packing import pack
from boundjax._core.protocols import Shapeable, on_host, outputs_of
from boundjax._core.targets import label_total
from boundjax._labels import Labels
from boundjax._selection.saving_tree import Mismatch, Unsavable, foreign_parts, own_name
from boundjax._selection.selection import Selection
from boundjax.losses import Loss, RegressionLoss

# Part of the file format, as is all of `_probe_rows`.
_PROBE_SCALES = np.repeat([1.0, 1.0, 1.0, 1.0, 10.0, 100.0, 1e3, 1e5], 8)
_PROBE_TOLERANCE = 1e-3


def suppliable_parts(result: Selection) -> dict[str, Any]:
    """The foreign parts of a result that its family and its loss can provide again, by place."""
    if (preprocess := result._features.preprocess) is not None:
        raise Unsavable(f"a fitted preprocessor ({type(preprocess).__name__})")
    parts = dict(foreign_parts(result.loss, "loss"))
    for position, (member, fit) in enumerate(zip(result.classes, result.fits, strict=True)):
        # What plain Python code builds cannot be had again without running it on the data.
        if on_host(member) and isinstance(member, Shapeable):
            raise Unsavable(f"{result.names[position]}, an estimator fitted outside JAX")
        parts.update(foreign_parts(member, f"classes.{position}"))
        if not on_host(member):
            parts.update(foreign_parts(fit, f"fits.{position}"))
    return parts


def type_name(value: Any) -> str:
    return own_name(value) or type(value).__name__


def matched_members(family: Any, names: tuple[str, ...], types: list[str]) -> list[Any]:
    """The members of the family that was passed, in the order of the saved ones."""
    by_name = isinstance(family, Mapping | Family)
    try:
        family = as_family(family, None)
    except (TypeError, ValueError) as error:
        raise Mismatch(str(error).rstrip(".")) from None
    if len(family) != len(types):
        raise Mismatch(f"family has {len(family)} classes, but {len(types)} were saved")
    order = names if by_name and set(family.names) == set(names) else range(len(family))
    members = [family[position] for position in order]
    for name, member, saved in zip(names, members, types, strict=True):
        if type_name(member) != saved:
            raise Mismatch(f"{name} was a {saved}, but family has a {type_name(member)} there")
    return members


def loss_template(loss: Any, labels: Labels | None, saved_type: str | None) -> Loss:
    """The loss that was passed, with the structure that `select` gave it."""
    if type_name(loss) != saved_type:
        raise Mismatch(f"the loss was {saved_type}, but loss is {type_name(loss)}")
    if isinstance(loss, RegressionLoss) and not loss.has_ends:
        loss = loss.with_ends_of(np.arange(2.0))  # type: ignore[arg-type]
    return dataclasses.replace(loss, labels=labels)


def class_template(member: Any, loss: Loss, x_shape: tuple[int, ...]) -> Any:
    """A class with the structure that shaping gave it. Nothing is computed."""
    if on_host(member) or not isinstance(member, Shapeable):
        return member
    return _structure_from(member.shape, loss, x_shape)


def fit_template(member: Any, loss: Loss, x_shape: tuple[int, ...]) -> Any:
    """A model with the structure that fitting gave it. Nothing is computed."""
    return _structure_from(lambda data, **given: pack(member.fit(data, **given)), loss, x_shape)


def _structure_from(method: Any, loss: Loss, x_shape: tuple[int, ...]) -> Any:
    def run(x: jax.Array, y: jax.Array, key: jax.Array) -> Any:
        return method((x, y), loss=loss, key=key)

    x = jax.ShapeDtypeStruct(x_shape, float_dtype())
    for dtype in _target_dtypes(loss):
        try:
            y = jax.ShapeDtypeStruct(x_shape[:1], dtype)
            return jax.eval_shape(run, x, y, jax.random.key(0))
        except Exception as error:
            failure = error
    raise Mismatch(f"a class cannot take rows like the saved ones: {failure}") from failure


def _target_dtypes(loss: Loss) -> list[Any]:
    """A loss of the user's, with no labels, took its targets as they came."""
    return [np.int32] if loss.labels is not None else [float_dtype(), np.int32]


def behaviour(result: Selection, places: list[str]) -> dict[str, np.ndarray]:
    """What the loss and each model that needs a supplied part do on some fixed, made-up rows.

    Names and source code change harmlessly; what a function computes must not.
    """
    if result._features.row_shape is None or not places:
        return {}
    x, loss = _probe_rows(result._features.row_shape), result.loss
    assert loss is not None
    found = {}
    for position, (member, fit) in enumerate(zip(result.classes, result.fits, strict=True)):
        parts = next(foreign_parts((member, fit), ""), None)
        if fit is not None and parts is not None:
            found[result.names[position]] = _attempt(outputs_of, member, fit, x)
    if any(place.startswith("loss") for place in places):
        y = np.arange(len(x)) % label_total(loss)
        outputs = _attempt(outputs_of, result.model_class, result.fits[int(result.index)], x)
        for dtype in _target_dtypes(loss):
            found[f"the loss on {np.dtype(dtype).kind}"] = _attempt(loss, outputs, y.astype(dtype))
    return {what: values for what, values in found.items() if values is not None}


def check_behaviour(saved: dict[str, np.ndarray], found: dict[str, np.ndarray]) -> None:
    for what, expected in saved.items():
        values = found.get(what)
        if values is None or values.shape != expected.shape or not _close(values, expected):
            what = "the loss" if what.startswith("the loss on ") else what
            raise Mismatch(f"{what} no longer computes what it did when it was saved")


def _close(values: np.ndarray, expected: np.ndarray) -> bool:
    """Equal, but for what another device or another version of JAX may round differently."""
    sizes = np.abs(np.where(np.isfinite(expected), expected, 0)).reshape(8, -1)
    slack = _PROBE_TOLERANCE * sizes.max(axis=1, keepdims=True)
    return np.allclose(values.reshape(8, -1), expected.reshape(8, -1), 0, slack, equal_nan=True)


def _probe_rows(row_shape: tuple[int, ...]) -> np.ndarray:
    # Unlike NumPy's newer generators, RandomState is promised never to change its stream.
    rows = np.random.RandomState(0).uniform(-1, 2, (*row_shape, len(_PROBE_SCALES)))
    return np.moveaxis((rows * _PROBE_SCALES).astype(np.float32), -1, 0).astype(float_dtype())


def _attempt(function: Any, *arguments: Any) -> np.ndarray | None:
    try:
        return np.asarray(function(*arguments), np.float32)
    except Exception:  # A user's function may well refuse made-up rows.
        return None
