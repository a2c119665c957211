"""Preparing public names: each reports its public module, and runs under our JAX settings."""

import functools
import sys
import types

from boundjax._numerics.pytrees import Function, is_ours
from boundjax._numerics.settings import standard_promotion

PUBLIC_TYPES: dict[str, type] = {}
"""Every exported type by name, which is how a saved file refers to it."""


def publish(module_name: str) -> None:
    """Prepare the names in a public module's `__all__`.

    Pickles then name the public module, so that private modules are free to move. Functions and
    methods also work for users who have made JAX's promotion rules strict.
    """
    namespace = vars(sys.modules[module_name])
    for name in namespace["__all__"]:
        value = namespace[name]
        if isinstance(value, type) and name not in PUBLIC_TYPES:
            PUBLIC_TYPES[name] = value
            value.__module__ = module_name
            for owner in filter(is_ours, value.__mro__):
                _publish_methods(owner)
        elif isinstance(value, types.FunctionType):
            namespace[name] = _lenient(value, module_name)


@functools.cache
def _publish_methods(owner: type) -> None:
    for name, value in list(vars(owner).items()):
        if name.startswith("_") and name != "__call__":
            continue
        # A field's default may be another library's function, such as `optax.adam`.
        if isinstance(value, types.FunctionType) and is_ours(value):
            setattr(owner, name, _lenient(value, owner.__module__))
        elif isinstance(value, property) and value.fget is not None:
            setattr(owner, name, value.getter(_lenient(value.fget, owner.__module__)))


def _lenient(function: Function, module_name: str) -> Function:
    function.__module__ = module_name
    return standard_promotion()(function)
