"""Reading a saved selection back."""

import os
from pathlib import Path
from typing import cast

import jax
import numpy as np

from boundjax._contracts.protocols import ModelClass
from boundjax._numerics.pytrees import PyTree, RawInput
from boundjax._numerics.trees import length_of
from boundjax._results.comparison import Comparison
from boundjax._results.difference import Difference
from boundjax._results.files import supplied
from boundjax._results.files.archive import Unreadable, damaged, read_archive
from boundjax._results.files.tree import Decoder, Mismatch, Node, foreign_parts
from boundjax._results.guards import Guard, guard_for
from boundjax._results.probes import probe_rows, shape_of
from boundjax._results.selection import Selection, with_guards
from boundjax.losses import Loss


def load(
    path: str | os.PathLike[str], family: RawInput = None, *, loss: Loss | None = None
) -> Selection | Comparison | Difference:
    """Read a result that its `save` wrote.

    The file holds no code, and loading it imports none. Built-in classes and losses need only the
    file. The stored certificate and model are trusted as they are: `result.certificate.recompute()`
    checks only the arithmetic.

    Args:
        path: The file.
        family: The family that `select` was given, if it holds functions or classes of your own.
            Only that code is taken from it, and it must compute what it did when it was saved.
        loss: The loss that `select` was given, if it holds a function of your own.

    Returns:
        The `Selection`, ready to predict, or the `Comparison` or `Difference`.

    Raises:
        ValueError: If the file is truncated, foreign or from a newer boundjax, or if `family` or
            `loss` is missing or is not the one that it was saved with.

    >>> import tempfile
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
            if "result" in document:
                return _plain(document["result"], Decoder(arrays))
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


def _plain(node: Node, decoder: Decoder) -> Comparison | Difference:
    result = decoder.decode(node)
    if not (isinstance(result, Comparison | Difference) and result._is_readable()):
        raise damaged("its parts do not agree with each other")
    return result


def _rebuild(
    document: dict[str, Node], decoder: Decoder, family: RawInput, loss: Loss | None
) -> Selection:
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
    probes = None
    if "in_range" in document:
        probes, saved = decoder.decode(document["in_range"])
        supplied.check_behaviour(saved, supplied.behaviour(result, places, probes))
    return _guarded(result, probes)


def _supply_loss(document: dict[str, Node], decoder: Decoder, loss: Loss | None) -> None:
    if loss is not None:
        labels = decoder.decode(document["labels"])
        shape = tuple(document.get("target_shape", ()))
        template = supplied.loss_template(loss, labels, shape, document["loss_type"])
        decoder.supplied.update(foreign_parts(template, "loss"))
    elif any(place.startswith("loss") for place in document["supplied"]):
        raise Mismatch("its loss is your own, and a file holds no code")


def _supply_classes(document: dict[str, Node], decoder: Decoder, family: RawInput) -> None:
    fields = document["selection"]["fields"]
    names, loss, features = (decoder.decode(fields[key]) for key in ("names", "loss", "features"))
    owners = {tuple(place.split(".")[:2]) for place in document["supplied"]}
    needy = [i for i in range(len(names)) if {("classes", str(i)), ("fits", str(i))} & owners]
    if family is None and needy:
        raise Mismatch(f"{names[needy[0]]} has functions of your own, and a file holds no code")
    if family is None:
        return
    members = supplied.matched_members(family, names, document["class_types"])
    x = shape_of(features.form, int(decoder.decode(fields["certificate"]).n))
    for position in needy:
        member = members[position]
        if fields["fits"]["tuple"][position] is not None:  # A class that threw was not shaped.
            member = supplied.class_template(member, loss, x)
        decoder.supplied.update(foreign_parts(member, f"classes.{position}"))
        if ("fits", str(position)) in owners:
            shaped = decoder.decode(fields["classes"]["tuple"][position])
            place, wanted = f"fits.{position}", document["supplied"]
            decoder.supplied.update(supplied.model_templates(shaped, loss, x, place, wanted))


def _guarded(result: Selection, probes: PyTree) -> Selection:
    """Record what the result's functions compute, so that a later change can be detected."""
    features, posterior = result._features, result.posterior
    if features.form is None:
        return result
    x = probe_rows(features.form) if probes is None else probes
    data = jax.device_put((x, np.zeros(length_of(x), int)))

    def guard(member: ModelClass, fit: PyTree) -> Guard | None:
        try:
            return guard_for(
                member, fit, data, cast(Loss, result.loss), row_by_row=posterior is not None
            )
        except Exception:  # The class may have failed then too, or may refuse made-up rows.
            return None

    return with_guards(result, tuple(map(guard, result.classes, result.fits)))
