"""`jax.jit` for a library: it never runs a stale trace, and it keeps a bounded number of programs.

`jax.jit` traces a function once, and so freezes whatever globals a user's callback read at that
time. Here, a call whose arguments hold any code of the user's is traced again every time, and
compiled code is reused only if the new trace has the same operations.
"""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import cast

import jax
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import PyTreeDef

from boundjax._numerics.integers import unwrapped
from boundjax._numerics.packing import is_traceable
from boundjax._numerics.programs import Code, Program, record
from boundjax._numerics.pytrees import (
    Array,
    Function,
    PyTree,
    is_ours,
    is_traced,
    pytree,
    static,
    under_jit,
)
from boundjax._numerics.settings import standard_promotion

MAX_PROGRAMS = 64
"""How many compiled programs are kept. Each takes megabytes, and about a hundred memory maps."""

_IMMUTABLE = (type(None), bool, int, float, str, np.generic, np.dtype, Mesh, Code)
_CONTAINERS = (tuple, list, dict, type(None))


@pytree
class _Fixed:
    """A static argument. Unlike a `Static` of the caller's, it is unwrapped for the function."""

    value: PyTree = static()


@dataclasses.dataclass(frozen=True)
class _Call:
    """Everything about a call but its arrays. Calling it with those runs the function."""

    function: Callable[..., PyTree]
    structure: PyTreeDef
    # Structures alone can compare equal for different types.
    kinds: tuple[type, ...]

    def __call__(self, *arrays: jax.Array) -> PyTree:
        arguments, named = jax.tree.map(
            lambda node: node.value if isinstance(node, _Fixed) else node,
            self.structure.unflatten(arrays),
            is_leaf=lambda node: isinstance(node, _Fixed),
        )
        with standard_promotion():
            return self.function(*arguments, **named)


def compiled(*static_names: str) -> Callable[[Function], Function]:
    """Compile a function, with the named arguments static.

    Leaves that JAX cannot trace, such as functions, are static too. Integers that JAX would wrap
    around are passed as floats.
    """

    def decorate(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        parameters = list(inspect.signature(function).parameters)
        positions = [parameters.index(name) for name in static_names]

        @functools.wraps(function)
        def call(*arguments: PyTree, **named: PyTree) -> PyTree:
            given = (
                [_Fixed(value) if i in positions else value for i, value in enumerate(arguments)],
                {
                    key: _Fixed(value) if key in static_names else value
                    for key, value in named.items()
                },
            )
            arrays, structure = jax.tree.flatten(given)
            if not all(map(is_traceable, arrays)):
                hidden = (leaf if is_traceable(leaf) else _Fixed(leaf) for leaf in arrays)
                arrays, structure = jax.tree.flatten(jax.tree.unflatten(structure, hidden))
            kinds, is_users = inspect_structure(structure)
            run = _run_users_code if is_users else _run_our_code
            return run(_Call(function, structure, kinds), [*map(unwrapped, arrays)])

        return call

    return cast(Callable[[Function], Function], decorate)


def holds_users_code(tree: PyTree) -> bool:
    """Whether a pytree holds a type or a function whose behaviour could change between calls."""
    leaves, structure = jax.tree.flatten(tree)
    return inspect_structure(structure)[1] or not all(map(is_traceable, leaves))


def inspect_structure(structure: PyTreeDef) -> tuple[tuple[type, ...], bool]:
    """The types of a structure's nodes, and whether any of them or their fields is the user's."""
    kinds, is_users, pending = [], False, [structure]
    while pending:
        node = pending.pop()
        if (data := node.node_data()) is not None:
            kind, fields = data
            kinds.append(kind)
            is_users = is_users or not (
                (kind in _CONTAINERS or is_ours(kind)) and _is_fixed(fields)
            )
            pending += node.children()
    return tuple(kinds), is_users


def _is_fixed(value: object) -> bool:
    if isinstance(value, _IMMUTABLE):
        return True
    if isinstance(value, tuple | list):
        return all(map(_is_fixed, value))
    if isinstance(value, type | types.FunctionType):
        return is_ours(value) and "<locals>" not in value.__qualname__
    is_record = dataclasses.is_dataclass(value) and is_ours(type(value))
    return is_record and all(map(_is_fixed, vars(value).values()))


def _run_our_code(call: _Call, arrays: list[Array]) -> PyTree:
    # Inside a transformation, the caller's own program is what gets compiled and kept.
    cached = _traced if is_traced(arrays) else _kept
    return cached(call, tuple(getattr(array, "shape", ()) for array in arrays))(*arrays)


def _run_users_code(call: _Call, arrays: list[Array]) -> PyTree:
    if under_jit():
        return _jitted(call)(*arrays)
    program, shapes = record(call, *arrays)
    if is_traced(arrays):
        # The user's derivative rules are not among the recorded operations, so under `grad` the
        # functions must be the same objects too.
        code = dataclasses.replace(program.code, objects=(*program.code.objects, call))
        program = Program(program.constants, code)
    return jax.tree.unflatten(jax.tree.structure(shapes), _run_program(program, arrays))


@compiled()
def _run_program(program: Program, arrays: list[Array]) -> list[jax.Array]:
    return program(*arrays)


def _jitted(call: _Call, shapes: object = None) -> Callable[..., PyTree]:
    """A new function object, whose traces and programs JAX frees when the object goes."""

    def run(*arrays: jax.Array) -> PyTree:
        return call(*arrays)

    run.__name__ = call.function.__name__
    return jax.jit(run)


_kept = functools.lru_cache(MAX_PROGRAMS)(_jitted)
_traced = functools.lru_cache(8 * MAX_PROGRAMS)(_jitted)
