"""The private modules that released pickles name, and which have moved since."""

import sys
import types

from boundjax._data.features import Features
from boundjax._numerics.labels import Labels
from boundjax._numerics.packing import Packed
from boundjax._sampling.scored import ScoredParticles

# Each name in these modules is looked up among the public ones, or else in `_PRIVATE_TYPES`.
_OLD_MODULES = (  # noqa: SIM905
    "_complexity _complexity.public _complexity.result "
    "_core _core.family _core.features _core.packing _core.problem "
    "_core.protocols _core.resources _core.runs _core.split "
    "_labels _pytree "
    "_posterior _posterior.gaussian _posterior.gaussian_certificates "
    "_posterior.ledger _posterior.particles "
    "_selection _selection.complexity _selection.countable _selection.external _selection.gibbs "
    "_selection.gibbs_method _selection.gibbs_posterior _selection.holdout _selection.method "
    "_selection.objectives _selection.saving _selection.select _selection.selection _selection.srm "
    "bounds._rounding bounds._status"
).split()
_PRIVATE_TYPES = {
    "Features": Features,
    "Labels": Labels,
    "Ledger": ScoredParticles,
    "Packed": Packed,
}
_PUBLIC_MODULES = ("boundjax", "boundjax.bounds", "boundjax.extend")


def keep_released_paths() -> None:
    """Make each old path importable, which is all that `pickle` asks of it."""
    for name in _OLD_MODULES:
        module = sys.modules[f"boundjax.{name}"] = types.ModuleType(f"boundjax.{name}")
        vars(module).update(_PRIVATE_TYPES)
        for public in map(sys.modules.__getitem__, _PUBLIC_MODULES):
            vars(module).update({each: getattr(public, each) for each in public.__all__})
