"""Objects in scikit-learn's style: fresh copies of them, and what a copy still remembers."""

import copy
import dis
import functools
import inspect
import itertools
import re
import types
from collections.abc import Callable, Iterable, Mapping

import jax
import numpy as np

from boundjax._contracts.capabilities import can, reserve_of, takes_raw_rows
from boundjax._contracts.protocols import ModelClass, Reserves, Shapeable
from boundjax._data.tables import as_array, take_rows
from boundjax._numerics.messages import printable
from boundjax._numerics.packing import is_array
from boundjax._numerics.pytrees import FROM_ROWS, RawInput, T, defining_class, fields_of, is_ours

_DEEPEST = 12
_LONGEST = 256
_SEEN_ROWS = "The parts that were fitted before this call did not see any of the certifying rows."


def seed_from(key: jax.Array) -> int:
    return int(jax.random.bits(key, dtype=np.uint16))


def unfitted_copy(estimator: T) -> T:
    """A copy that keeps nothing of an earlier fit, if the estimator knows how to make one."""
    clone = getattr(estimator, "__sklearn_clone__", None)
    return copy.deepcopy(estimator) if clone is None else clone()


def seeded_copy(estimator: RawInput, seed: int | None) -> RawInput:
    """An unfitted copy, in which every `random_state` that was `None` is `seed`."""
    estimator = unfitted_copy(estimator)
    unseeded = [name for name, value in settings_named("random_state", estimator) if value is None]
    if unseeded:
        estimator.set_params(**dict.fromkeys(unseeded, seed))
    return estimator


def settings_named(wanted: str, estimator: RawInput) -> list[tuple[str, object]]:
    """The full name and the value of one parameter, in an estimator and in all its parts."""
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return [(name, value) for name, value in settings.items() if name.split("__")[-1] == wanted]


def own_copy(rows: RawInput) -> RawInput:
    """An estimator may write to its input (`copy=False`), and the next must not see that."""
    return np.array(rows) if isinstance(rows, jax.Array) else copy.deepcopy(rows)


def has_seen_rows(value: RawInput, depth: int = 0) -> bool:
    """Whether a class or a preprocessor holds anything that an earlier fit has left in it.

    It looks through fields, containers and closures. It cannot tell where a bare array came from.
    """
    if depth > _DEEPEST or isinstance(value, type | types.ModuleType):
        return False
    if hasattr(value, "__sklearn_clone__") and depth == 0:
        value = unfitted_copy(value)
    if _is_fitted_estimator(value) or _is_shaped_class(value):
        return True
    if isinstance(value, types.FunctionType):
        return _reads_fitted_estimator(value)
    methods = (getattr(type(value), name, None) for name in ("apply", "predict", "transform"))
    if any(isinstance(m, types.FunctionType) and _reads_fitted_estimator(m) for m in methods):
        return True
    # A Learner copies its estimator before it fits, as `select` does with a preprocessor.
    inner_depth = 0 if takes_raw_rows(value) and is_ours(type(value)) else depth + 1
    return any(has_seen_rows(part, inner_depth) for part in _parts(value))


def values_read(function: RawInput) -> list[object]:
    """What a function reads besides its arguments: closures, defaults, globals and their items."""
    function = inspect.unwrap(function)
    if isinstance(function, types.FunctionType):
        cells = [
            cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()
        ]
        named = [function.__globals__.get(name) for name in _globals_read(function.__code__)]
        read = [
            *cells,
            *named,
            *(function.__defaults__ or ()),
            *(function.__kwdefaults__ or {}).values(),
        ]
    else:
        read = [*_parts(function), *getattr(function, "__dict__", {}).values()]
    inside = (
        part for each in read if isinstance(each, list | tuple | dict) for part in _parts(each)
    )
    return [*read, *inside]


def _reads_fitted_estimator(function: types.FunctionType) -> bool:
    return any(map(_is_fitted_estimator, values_read(function)))


@functools.lru_cache(256)
def _globals_read(code: types.CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]


def _parts(value: RawInput) -> Iterable[object]:
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, list | tuple | dict):
        return itertools.islice(value.values() if isinstance(value, dict) else value, _LONGEST)
    return getattr(value, "__dict__", {}).values() if hasattr(value, "fit") else ()


def _is_fitted_estimator(value: RawInput) -> bool:
    if isinstance(value, type | types.ModuleType):
        return False
    if not hasattr(value, "fit"):  # What can only predict, as a booster can, was trained elsewhere.
        return callable(getattr(type(value), "predict", None))
    if hasattr(value, "__sklearn_clone__") and unfitted_copy(value) is value:
        return True
    learnt = {name for name in getattr(value, "__dict__", ()) if re.fullmatch(r"[^_].*_", name)}
    # An argument such as `lambda_` ends in an underscore too.
    return bool(learnt and learnt - set(inspect.signature(type(value).__init__).parameters))


def _is_shaped_class(value: RawInput) -> bool:
    if not (can(value, Shapeable) and can(value, Reserves)):
        return False
    fields = fields_of(value)
    if any(
        getattr(value, f.name) is not None
        for f in fields
        if FROM_ROWS.items() <= f.metadata.items()
    ):
        return True
    if is_ours(defining_class(type(value), "shape")):
        return False
    # A user's class does not mark what `shape` sets. Arrays in an optional field are the sign, as
    # is any array in a class that wants no more rows.
    optional = [getattr(value, field.name) for field in fields if field.default is None]
    held = optional if reserve_of(value) else [*optional, *getattr(value, "__dict__", {}).values()]
    return any(map(is_array, jax.tree.leaves([part for part in held if not can(part, ModelClass)])))


def earlier_fits(parts: Mapping[str, object], *, is_own_split: bool) -> tuple[str, ...]:
    """The assumption that fitted parts call for. Only the user's own split can vouch for it."""
    fitted = [name for name, part in parts.items() if has_seen_rows(part)]
    if fitted and not is_own_split:
        raise ValueError(
            f"{printable(fitted[0])} is already fitted or shaped, or holds a part that is, and may "
            "have seen these rows. Pass it unfitted, or name certifying rows that it has never "
            "seen: with a bj.Split as the data, or with cv=[(train, validation)] in a search."
        )
    return (_SEEN_ROWS,) if fitted else ()


def call_on_rows(method: Callable[[RawInput], T], x: RawInput) -> T:
    """Call an estimator's method on a copy of x. A vector is one column, if it insists on that."""
    try:
        return method(own_copy(x))
    except (ValueError, IndexError):
        first = as_array(take_rows(x, np.arange(1)))
        columns = getattr(getattr(method, "__self__", None), "n_features_in_", 1)
        if first.ndim != 1 or first.dtype.kind not in "biuf" or columns != 1:
            raise
    return method(np.array(x)[:, None])
