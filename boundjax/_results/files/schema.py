"""The names under which our types and their fields are saved, in files and pickles alike.

What was saved must open for ever, so these names are fixed, wherever the code moves. A field may
be added if it has a default, which what was saved earlier then takes.
"""

import dataclasses
import functools

from boundjax import priors
from boundjax._classes.blends.blend import Bagged, Part, Stages
from boundjax._classes.polynomial import Polynomial
from boundjax._data.features import Features
from boundjax._data.seen import SeenRows
from boundjax._numerics.exports import PUBLIC_TYPES
from boundjax._numerics.labels import Labels
from boundjax._numerics.packing import Packed
from boundjax._numerics.pytrees import PyTree, Static
from boundjax._results.guards import DecodeGuard, PartsGuard, RecordGuard, WitnessGuard
from boundjax._sampling.scored import ScoredParticles
from boundjax.bounds import Claim
from boundjax.losses import ScoredZeroOne

VERSION = 1

_PRIVATE_TYPES: dict[str, type] = {
    "Bagged": Bagged,
    "Claim": Claim,
    "Features": Features,
    "Labels": Labels,
    "Ledger": ScoredParticles,
    "Part": Part,
    "Polynomial": Polynomial,
    "ScoredZeroOne": ScoredZeroOne,
    "Stages": Stages,
}
# These hold code, or serve only beside it, so a file never has them.
_ONLY_PICKLED: dict[str, type] = {
    "DecodeGuard": DecodeGuard,
    "InverseSquare": type(priors.inverse_square),
    "Packed": Packed,
    "PartsGuard": PartsGuard,
    "RecordGuard": RecordGuard,
    "SeenRows": SeenRows,
    "Static": Static,
    "Telescoping": type(priors.telescoping),
    "Uniform": type(priors.uniform),
    "WitnessGuard": WitnessGuard,
}
# The fields whose saved names are not simply their own, without the underscore.
_SAVED_AS = {"_scored": "ledger"}


@functools.cache
def pickled_types() -> dict[str, type]:
    """Every type of ours that a result can hold: the public dataclasses, and their parts."""
    public = {name: kind for name, kind in PUBLIC_TYPES.items() if dataclasses.is_dataclass(kind)}
    return _PRIVATE_TYPES | _ONLY_PICKLED | public


@functools.cache
def own_types() -> dict[str, type]:
    """All that a file can ask to have built."""
    return {
        name: kind
        for name, kind in pickled_types().items()
        if name not in (*_ONLY_PICKLED, "Learner") and kind.__module__ != "boundjax.extend"
    }


def own_name(value: PyTree) -> str | None:
    """The name under which a file holds the type of `value`, if it is one of boundjax's."""
    return next((name for name, kind in own_types().items() if type(value) is kind), None)


def saved_name(field: str) -> str:
    """A field's name when saved, which never says whether it is private."""
    return _SAVED_AS.get(field, field.lstrip("_"))


def field_names(kind: type) -> dict[str, str]:
    """The name of each field of a type, by its saved name."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {saved_name(field.name): field.name for field in fields if field.init}
