"""Pickling our types through the versioned names that files use.

Every pickle names `restore` in this module, so neither may ever move.
"""

import copyreg
import functools

from boundjax._numerics.pytrees import PyTree
from boundjax._results.files.schema import VERSION, field_names, pickled_types, saved_name


def pickle_by_schema() -> None:
    for name, kind in pickled_types().items():
        copyreg.pickle(kind, functools.partial(_described, name))


def _described(name: str, value: PyTree) -> tuple[PyTree, ...]:
    state, fields = value.__getstate__() or {}, field_names(type(value)).values()
    saved = {saved_name(key) if key in fields else key: each for key, each in state.items()}
    return restore, (name, VERSION, saved)


def restore(name: str, version: int, saved: dict[str, object]) -> object:
    kind = pickled_types().get(name)
    if kind is None or version > VERSION:
        raise ValueError(f"This {name} was pickled by a newer boundjax. Upgrade boundjax.")
    value: object = object.__new__(kind)
    names = field_names(kind)
    vars(value).update({names.get(key, key): each for key, each in saved.items()})
    return value
