"""Writing a selection to a file."""

import dataclasses
import os
from pathlib import Path

from boundjax._numerics.pytrees import PyTree
from boundjax._numerics.requirements import enforce, one_of
from boundjax._results.files import supplied
from boundjax._results.files.archive import write_archive
from boundjax._results.files.tree import Encoder, foreign_parts
from boundjax._results.privacy import losers_with_rows, without_models
from boundjax._results.record import Record


def write_selection(result: Record, path: str | os.PathLike[str], models: str) -> None:
    enforce([one_of("models", models, ("auto", "all"))])
    types = [supplied.type_name(member) for member in result.classes]
    result = without_models(result, () if models == "all" else losers_with_rows(result))
    if next(foreign_parts(result._measure, ""), None):
        # The certificates hold all their own words, so only `evaluate` will miss the measure.
        result = dataclasses.replace(result, _measure=None)
    encoder = Encoder(supplied.suppliable_parts(result))
    selection = encoder.encode(result)
    places = sorted(encoder.needed)
    document = {
        "selection": selection,
        "class_types": types,
        "loss_type": None if result.loss is None else supplied.type_name(result.loss),
        "labels": encoder.encode(None if result.loss is None else result.loss.labels),
        "target_shape": () if result.loss is None else result.loss.target_shape,
        "supplied": places,
        "behaviour": encoder.encode(supplied.behaviour(result, places)),
    }
    if (probes := supplied.probes_in_range(result)) is not None:
        document["in_range"] = encoder.encode((probes, supplied.behaviour(result, places, probes)))
    write_archive(Path(path), document, encoder.arrays)


def write_plain(result: PyTree, path: str | os.PathLike[str]) -> None:
    """Write a result that holds no model, and so no code."""
    encoder = Encoder({})
    write_archive(Path(path), {"result": encoder.encode(result)}, encoder.arrays)
