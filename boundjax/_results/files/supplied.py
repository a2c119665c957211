"""What a file cannot hold, and `load` is given again: the user's functions and pytree types."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np

from boundjax._classes.blends.blend import Bagged, Stages
from boundjax._contracts.capabilities import can, on_host
from boundjax._contracts.family import Family, as_family, describe
from boundjax._contracts.outputs import outputs_of
from boundjax._contracts.protocols import HasParts, ModelClass, Shapeable
from boundjax._data.targets import label_total, lacks_range, with_shape
from boundjax._numerics.labels import Labels
from boundjax._numerics.packing import pack
from boundjax._numerics.pytrees import Array, PyTree, RawInput
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.trees import length_of
from boundjax._results.files.schema import own_name
from boundjax._results.files.tree import Mismatch, Unsavable, foreign_parts
from boundjax._results.guards import RecordGuard, single_guards
from boundjax._results.probes import probe_rows, same_behaviour
from boundjax._results.record import Record
from boundjax.losses import Loss

# These are part of the file format.
_LOSS_KEYS = {"f": "the loss on f", "i": "the loss on i"}


def suppliable_parts(result: Record) -> dict[str, PyTree]:
    """The foreign parts of a result that its family and its loss can provide again, by place."""
    if (preprocess := result._features.preprocess) is not None:
        raise Unsavable(f"a fitted preprocessor ({type(preprocess).__name__})")
    parts = dict(foreign_parts(result.loss, "loss"))
    for position, (member, fit) in enumerate(zip(result.classes, result.fits, strict=True)):
        _refuse_plain_python(member, result.names[position])
        parts.update(foreign_parts(member, f"classes.{position}"))
        parts.update(_parts_of_model(member, fit, f"fits.{position}"))
    return parts


def _refuse_plain_python(member: ModelClass, name: str) -> None:
    """What plain Python code builds cannot be had again without running it on the data."""
    if on_host(member) and can(member, Shapeable):
        raise Unsavable(f"{name}, an estimator or a transformer fitted outside JAX")
    for inner in member.member_classes() if can(member, HasParts) else ():
        _refuse_plain_python(inner, describe(inner))


def _parts_of_model(member: ModelClass, fit: PyTree, place: str) -> Iterator[tuple[str, PyTree]]:
    if can(member, HasParts) and fit is not None:
        for part in fit["parts"]:
            yield from foreign_parts(part.member, f"{place}.{part.source}.class")
            yield from _parts_of_model(part.member, part.fit, f"{place}.{part.source}.fit")
    elif not on_host(member):
        yield from foreign_parts(fit, place)


def model_templates(
    member: ModelClass, loss: Loss, x: PyTree, place: str, wanted: list[str]
) -> Iterator[tuple[str, PyTree]]:
    """The foreign parts of a shaped class's models, where any of the `wanted` places needs them."""

    def is_wanted(inside: str) -> bool:
        return any(f"{each}.".startswith(f"{inside}.") for each in wanted)

    if not can(member, HasParts):
        if is_wanted(place):
            yield from foreign_parts(fit_template(member, loss, x), place)
        return
    for source, inner in enumerate(member.member_classes()):
        if is_wanted(f"{place}.{source}"):
            shaped = class_template(inner, loss, x)
            yield from foreign_parts(shaped, f"{place}.{source}.class")
            yield from model_templates(shaped, loss, x, f"{place}.{source}.fit", wanted)


def type_name(value: object) -> str:
    return own_name(value) or type(value).__name__


def matched_members(family: RawInput, names: tuple[str, ...], types: list[str]) -> list[ModelClass]:
    """The members of the family that was passed, in the order of the saved ones."""
    by_name = isinstance(family, Mapping | Family)
    try:
        family = as_family(family, None)
    except (TypeError, ValueError) as error:
        raise Mismatch(str(error).rstrip(".")) from None
    if types == ["Stages"]:
        return [Stages(family)]
    if len(family) != len(types):
        raise Mismatch(f"family has {len(family)} classes, but {len(types)} were saved")
    order = names if by_name and set(family.names) == set(names) else range(len(family))
    pairs = zip((family[position] for position in order), types, strict=True)
    members = [Bagged((member,)) if saved == "Bagged" else member for member, saved in pairs]
    for name, member, saved in zip(names, members, types, strict=True):
        if saved not in (type_name(member), type_name(None)):  # A class may have been left out.
            raise Mismatch(f"{name} was a {saved}, but family has a {type_name(member)} there")
    return members


def loss_template(
    loss: Loss, labels: Labels | None, target_shape: tuple[int, ...], saved_type: str | None
) -> Loss:
    """The loss that was passed, with the structure that `select` gave it."""
    if type_name(loss) != saved_type:
        raise Mismatch(f"the loss was {saved_type}, but loss is {type_name(loss)}")
    if lacks_range(loss):
        loss = loss.with_ends_of(np.arange(2.0))
    return with_shape(dataclasses.replace(loss, labels=labels), target_shape)


def class_template(member: ModelClass, loss: Loss, x: PyTree) -> PyTree:
    """A class with the structure that shaping gave it. Nothing is computed."""
    if on_host(member) or not can(member, Shapeable):
        return member
    return _structure_from(member.shape, loss, x)


def fit_template(member: ModelClass, loss: Loss, x: PyTree) -> PyTree:
    """A model with the structure that fitting gave it. Nothing is computed."""
    return _structure_from(lambda data, **given: pack(member.fit(data, **given)), loss, x)


def _structure_from(method: Callable[..., PyTree], loss: Loss, x: PyTree) -> PyTree:
    def run(x: jax.Array, y: jax.Array, key: jax.Array) -> PyTree:
        return method((x, y), loss=loss, key=key)

    for dtype in _target_dtypes(loss):
        try:
            y = jax.ShapeDtypeStruct((len(jax.tree.leaves(x)[0]), *loss.target_shape), dtype)
            return jax.eval_shape(run, x, y, jax.random.key(0))
        except Exception as error:
            failure = error
    raise Mismatch(f"a class cannot take rows like the saved ones: {failure}") from failure


def _target_dtypes(loss: Loss) -> list[np.dtype]:
    """A loss of the user's, with no labels, took its targets as they came."""
    return [np.dtype(np.int32)] if loss.labels is not None else [float_dtype(), np.dtype(np.int32)]


def probes_in_range(result: Record) -> PyTree:
    """The made-up rows that span the certifying rows' range, if any class has recorded code."""
    records = single_guards(result._guards, RecordGuard)
    return jax.tree.map(lambda leaf: np.split(leaf, 2)[1], records[0].probes) if records else None


def behaviour(result: Record, places: list[str], x: PyTree = None) -> dict[str, np.ndarray]:
    """What the loss and each model that needs a supplied part do on x, or on some fixed rows.

    Names and source code change harmlessly; what a function computes must not.
    """
    if result._features.form is None or not places:
        return {}
    x, loss = probe_rows(result._features.form) if x is None else x, result.loss
    assert loss is not None
    found = {}
    for position, (member, fit) in enumerate(zip(result.classes, result.fits, strict=True)):
        parts = next(foreign_parts((member, fit), ""), None)
        if fit is not None and parts is not None:
            found[result.names[position]] = _attempt(
                outputs_of, result._certified_class(position), fit, x
            )
    if any(place.startswith("loss") for place in places):
        y = np.resize(np.arange(label_total(loss)), (length_of(x), *loss.target_shape))
        outputs = _attempt(
            outputs_of,
            result._certified_class(int(result.index)),
            result.fits[int(result.index)],
            x,
        )
        for dtype in _target_dtypes(loss):
            found[_LOSS_KEYS[np.dtype(dtype).kind]] = _attempt(loss, outputs, y.astype(dtype))
    return {what: values for what, values in found.items() if values is not None}


def check_behaviour(saved: dict[str, np.ndarray], found: dict[str, np.ndarray]) -> None:
    for what, expected in saved.items():
        values = found.get(what)
        if values is None or not same_behaviour(values, expected):
            what = "the loss" if what in _LOSS_KEYS.values() else what
            raise Mismatch(f"{what} no longer computes what it did when it was saved")


def _attempt(function: Callable[..., Array], *arguments: PyTree) -> np.ndarray | None:
    try:
        return np.asarray(function(*arguments), np.float32)
    except Exception:  # A user's function may well refuse made-up rows.
        return None
