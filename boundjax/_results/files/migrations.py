"""Opening the pickles of the releases that had no versioned description. Files need no migration.

Those pickles name Python's own modules, types and fields, as they then were.
"""

import dataclasses
import sys
import types

from boundjax._data.features import Features
from boundjax._numerics.exports import PUBLIC_TYPES
from boundjax._numerics.pytrees import PyTree
from boundjax._numerics.settings import float_dtype
from boundjax._results.files.schema import field_names, pickled_types, saved_name

_OLD_MODULES = (  # noqa: SIM905
    "_classes.blends.blend _classes.centred _classes.finite _classes.intervals _classes.kernel "
    "_classes.kernel_ridge _classes.learner _classes.linear _classes.logistic _classes.mlp "
    "_classes.parametric _classes.partition _classes.polynomial _classes.pruning _classes.ridge "
    "_classes.stumps _complexity _complexity.public _complexity.result "
    "_core _core.family _core.features _core.packing _core.problem "
    "_core.protocols _core.resources _core.runs _core.split _data.features "
    "_labels _numerics.labels _numerics.packing _numerics.pytrees _pytree "
    "_posterior _posterior.gaussian _posterior.gaussian_certificates "
    "_posterior.ledger _posterior.particles _results.guards _sampling.scored "
    "_selection _selection.complexity _selection.countable _selection.external _selection.gibbs "
    "_selection.gibbs_method _selection.gibbs_posterior _selection.holdout _selection.method "
    "_selection.objectives _selection.saving _selection.select _selection.selection _selection.srm "
    "bounds._certificate bounds._claim bounds._rounding bounds._status losses._classification"
).split()


def open_released_pickles() -> None:
    """Let each old module, whether or not it still exists, find any name that was pickled."""
    for name in _OLD_MODULES:
        path = f"boundjax.{name}"
        vars(sys.modules.setdefault(path, types.ModuleType(path)))["__getattr__"] = _found
    # Today's pickles go through `restore`, so only old ones reach these.
    for name in ("Features", "Posterior"):
        pickled_types()[name].__setstate__ = _set_old_state  # type: ignore[attr-defined]


def _found(name: str) -> object:
    known = pickled_types() | PUBLIC_TYPES | {"ScoredParticles": pickled_types()["Ledger"]}
    if name in known:
        return known[name]
    for module in map(sys.modules.__getitem__, ("boundjax", "boundjax.bounds", "boundjax.extend")):
        if name in module.__all__:
            return getattr(module, name)
    raise AttributeError(name)


def _set_old_state(value: object, state: dict[str, object]) -> None:
    if isinstance(value, Features) and "sparse" not in state and state["row_shape"] is not None:
        # This release gave estimators dense floats, unless the columns had names.
        is_plain = state["columns"] is None and state["preprocess"] is None
        state |= {"sparse": False, "dtype": float_dtype().name} if is_plain else {}
    names = field_names(type(value))
    vars(value).update({names.get(saved_name(key), key): each for key, each in state.items()})


def migrated_search(state: dict[str, PyTree]) -> dict[str, PyTree]:
    """A released search certified the scores of `ranks`, which its classes did not know."""
    result = state.get("selection_")
    if result is None or getattr(result._measure, "reads", None) != "scores":
        return state
    classes = (
        each if each is None or "ranks" in vars(each) else dataclasses.replace(each, ranks=True)
        for each in result.classes
    )
    return state | {"selection_": dataclasses.replace(result, classes=tuple(classes))}
