"""Saving and loading a selection."""

import os
from pathlib import Path
from typing import Any

from boundjax._selection import saving_supplied as supplied
from boundjax._selection.saving_archive import Unreadable, damaged, read_archive, write_archive
from boundjax._selection.saving_tree import Decoder, Encoder, Mismatch, foreign_parts
from boundjax._selection.selection import Selection
from boundjax.losses import Loss


def save(result: Selection, path: str | os.PathLike[str]) -> None:
    encoder = Encoder(supplied.suppliable_parts(result))
    selection = encoder.encode(result)
    places = sorted(encoder.needed)
    document = {
        "selection": selection,
        "class_types": [supplied.type_name(member) for member in result.classes],
        "loss_type": None if result.loss is None else supplied.type_name(result.loss),
        "labels": encoder.encode(None if result.loss is None else result.loss.labels),
        "supplied": places,
        "behaviour": encoder.encode(supplied.behaviour(result, places)),
    }
    write_archive(Path(path), document, encoder.arrays)


def load(
    path: str | os.PathLike[str], family: Any = None, *, loss: Loss | None = None
) -> Selection:
    """Read what `Selection.save` wrote. No code is taken from the file, and none is imported.

    Built-in classes and losses load alone. The certificate is taken on trust, as is the model:
    `result.certificate.recompute()` checks only the arithmetic.

    Args:
        path: The file.
        family: The family that `select` was given, if it holds functions or classes of your own.
            Only those are taken from it, and they must compute what they did before.
        loss: Likewise, the loss, if it holds a function of your own.

    Raises:
        ValueError: If the file is truncated, foreign or from a newer boundjax, or if `family` or
            `loss` is missing or is not the one that it was saved with.

    >>> import tempfile, numpy as np, boundjax as bj
    >>> x = np.linspace(0, 1, 1000)
    >>> result = bj.select([bj.Stumps()], (x, x > 0.5))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/stump.bjx")
    ...     bj.load(f"{folder}/stump.bjx").predict([0.2, 0.8]).tolist()
    [False, True]
    """
    try:
        document, arrays = read_archive(Path(path))
        try:
            return _rebuild(document, Decoder(arrays), family, loss)
        except (Unreadable, Mismatch):
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise damaged(f"{type(error).__name__}: {error}") from error
    except Unreadable as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from error.__cause__
    except Mismatch as error:
        raise ValueError(
            f"{path} cannot be loaded: {error}. Pass bj.load the family and the loss that "
            "select was given, as family= and loss=."
        ) from error.__cause__


def _rebuild(document: dict[str, Any], decoder: Decoder, family: Any, loss: Any) -> Selection:
    places = document["supplied"]
    _supply_loss(document, decoder, loss)
    _supply_classes(document, decoder, family)
    result = decoder.decode(document["selection"])
    count = len(result.names)
    if not (
        isinstance(result, Selection)
        and result._is_readable()
        and 0 <= int(result.index) < count
        and result.bounds.shape == result.weights.shape == (count,)
        and len(result.classes) == len(result.fits) in (0, count)
    ):
        raise damaged("its parts do not agree on the number of classes")
    saved = decoder.decode(document["behaviour"])
    supplied.check_behaviour(saved, supplied.behaviour(result, places))
    return result


def _supply_loss(document: dict[str, Any], decoder: Decoder, loss: Any) -> None:
    if loss is not None:
        labels = decoder.decode(document["labels"])
        template = supplied.loss_template(loss, labels, document["loss_type"])
        decoder.supplied.update(foreign_parts(template, "loss"))
    elif any(place.startswith("loss") for place in document["supplied"]):
        raise Mismatch("its loss is your own, and a file holds no code")


def _supply_classes(document: dict[str, Any], decoder: Decoder, family: Any) -> None:
    fields = document["selection"]["fields"]
    names, loss, features = (decoder.decode(fields[key]) for key in ("names", "loss", "features"))
    owners = {tuple(place.split(".")[:2]) for place in document["supplied"]}
    needy = [i for i in range(len(names)) if {("classes", str(i)), ("fits", str(i))} & owners]
    if family is None and needy:
        raise Mismatch(f"{names[needy[0]]} has functions of your own, and a file holds no code")
    if family is None:
        return
    members = supplied.matched_members(family, names, document["class_types"])
    x_shape = (int(decoder.decode(fields["certificate"]).n), *(features.row_shape or ()))
    for position in needy:
        member = members[position]
        if fields["fits"]["tuple"][position] is not None:  # A class that threw was not shaped.
            member = supplied.class_template(member, loss, x_shape)
        decoder.supplied.update(foreign_parts(member, f"classes.{position}"))
        if ("fits", str(position)) in owners:
            shaped = decoder.decode(fields["classes"]["tuple"][position])
            fit = supplied.fit_template(shaped, loss, x_shape)
            decoder.supplied.update(foreign_parts(fit, f"fits.{position}"))
