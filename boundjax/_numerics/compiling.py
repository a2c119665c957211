"""`jax.jit` for a library: it never runs a stale trace, and it keeps a bounded number of programs.

`jax.jit` traces a function once, and so freezes whatever globals a user's callback read at that
time. Here, a call whose arguments hold any code of the user's is traced again every time, and
compiled code is reused only if the new trace has the same operations.
"""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import math
import os
import types
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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
from boundjax._numerics.resources import numbers_computed
from boundjax._numerics.settings import prefers_wide_steps, standard_promotion

MAX_PROGRAMS = 64
"""How many compiled programs are kept. Each takes megabytes, and about a hundred memory maps."""

# With up to this many numbers as its input, a program takes longer to compile than to run.
_SMALL = 2**18
# A program that computes up to this many numbers takes milliseconds even with no optimisation.
_LIGHT = 2**26

_AHEAD: contextvars.ContextVar[ThreadPoolExecutor | None] = contextvars.ContextVar(
    "ahead", default=None
)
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
    may_hurry: bool

    def __call__(self, *arrays: jax.Array) -> PyTree:
        arguments, named = jax.tree.map(
            lambda node: node.value if isinstance(node, _Fixed) else node,
            self.structure.unflatten(arrays),
            is_leaf=lambda node: isinstance(node, _Fixed),
        )
        with standard_promotion():
            return self.function(*arguments, **named)


def compiled(*static_names: str, may_hurry: bool = True) -> Callable[[Function], Function]:
    """Compile a function, with the named arguments static.

    Leaves that JAX cannot trace, such as functions, are static too. Integers that JAX would wrap
    around are passed as floats. Small inputs are compiled in a hurry, unless `may_hurry` is false
    because the work can be large even then.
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
            return run(_Call(function, structure, kinds, may_hurry), [*map(unwrapped, arrays)])

        return call

    return cast(Callable[[Function], Function], decorate)


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    """In this block, a compiled function of ours only starts to compile, and returns `None`."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    token = _AHEAD.set(pool)
    try:
        yield
    finally:
        _AHEAD.reset(token)
        pool.shutdown(wait=False)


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
    shapes = tuple(getattr(array, "shape", ()) for array in arrays)
    # Inside a transformation, the caller's own program is what gets compiled and kept.
    if is_traced(arrays) or under_jit():
        return _traced(call, shapes)(*arrays)
    is_small = call.may_hurry and sum(map(math.prod, shapes)) <= _SMALL
    program = _kept(call, shapes, is_small and not prefers_wide_steps())
    if (pool := _AHEAD.get()) is None:
        return program.run(arrays)
    return program.compile_in(pool, arrays)


def _run_users_code(call: _Call, arrays: list[Array]) -> PyTree:
    if under_jit():
        return _jitted(call)(*arrays)
    program, shapes = record(call, *arrays)
    if is_traced(arrays):
        # The user's derivative rules are not among the recorded operations, so under `grad` the
        # functions must be the same objects too.
        code = dataclasses.replace(program.code, objects=(*program.code.objects, call))
        program = Program(program.constants, code)
    run = compiled(may_hurry=call.may_hurry)(_run_program)
    return jax.tree.unflatten(jax.tree.structure(shapes), run(program, arrays))


def _run_program(program: Program, arrays: list[Array]) -> list[jax.Array]:
    return program(*arrays)


def _jitted(call: _Call, shapes: object = None) -> Callable[..., PyTree]:
    return jax.jit(_new_function(call))


def _new_function(call: _Call) -> Callable[..., PyTree]:
    """A new function object, whose traces and programs JAX frees when the object goes."""

    def run(*arrays: jax.Array) -> PyTree:
        return call(*arrays)

    run.__name__ = call.function.__name__
    return run


def _hurried_options(*, is_light: bool) -> dict[str, object]:
    """Options that halve the time that XLA takes to compile for a CPU."""
    options: dict[str, object] = {
        "xla_backend_optimization_level": 0 if is_light else 1,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": min(os.cpu_count() or 1, 8),
    }
    if jax.__version_info__ < (0, 11):  # Later versions have only the slower emitters.
        options["xla_cpu_use_fusion_emitters"] = False
    # The user's own flags come first.
    return {
        name: value
        for name, value in options.items()
        if name not in os.environ.get("XLA_FLAGS", "")
    }


class _Kept:
    """A program in the cache, which another thread may be compiling."""

    def __init__(self, call: _Call, shapes: object, hurries: bool) -> None:
        self.plain, self.hurries = _new_function(call), hurries
        self.jitted: PyTree = None
        self.compiling: Future[object] | None = None

    def function(self, arrays: list[Array]) -> PyTree:
        if self.jitted is None:
            options = None
            if self.hurries:  # JAX keeps this trace for the jit below.
                work = numbers_computed(jax.jit(self.plain).trace(*arrays).jaxpr.jaxpr)
                options = _hurried_options(is_light=work <= _LIGHT)
            self.jitted = jax.jit(self.plain, compiler_options=options)
        return self.jitted

    def compile_in(self, pool: ThreadPoolExecutor, arrays: list[Array]) -> None:
        # Tracing depends on this thread's settings, so only XLA's part is handed over.
        if self.jitted is None:
            lowered = contextvars.Context().run(lambda: self.function(arrays).lower(*arrays))
            self.compiling = pool.submit(lowered.compile)

    def run(self, arrays: list[Array]) -> PyTree:
        if self.compiling is not None:
            with contextlib.suppress(Exception):  # The call below reports any error itself.
                self.compiling.result()
        return self.function(arrays)(*arrays)


_kept = functools.lru_cache(MAX_PROGRAMS)(_Kept)
_traced = functools.lru_cache(8 * MAX_PROGRAMS)(_jitted)
