"""What a Python function computes at one moment, recorded so that it can be compared and rerun."""

import dataclasses
import gc
import hashlib
import weakref
from collections.abc import Callable

import jax
import numpy as np
from jax.extend import core
from jax.typing import ArrayLike

from boundjax._numerics.packing import is_key
from boundjax._numerics.pytrees import Array, PyTree, pytree, static

# These operations carry Python rules for their derivatives, which are new objects in every trace.
_WITH_RULES = {"custom_jvp_call", "custom_vjp_call", "custom_vmap_call"}
_PLAIN = (bool, int, float, str, np.generic, np.dtype, type(None))
_JAXPRS = (core.Jaxpr, core.ClosedJaxpr)

# JAX reuses its float32 conversion of a NumPy array for as long as that conversion is alive, even
# if the array has been written to since. These are the ones that earlier traces have left behind.
_CONVERSIONS: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class Code:
    """A jaxpr that compares equal to any other with the same operations.

    Attributes:
        jaxpr: The operations.
        digest: A hash of the operations, their types and the numbers written into them.
        objects: The operations' other arguments, such as callbacks, which compare by `==`.
    """

    jaxpr: core.Jaxpr = dataclasses.field(compare=False, repr=False)
    digest: bytes
    objects: tuple[object, ...] = dataclasses.field(hash=False, repr=False)


@pytree
class Program:
    """A traced function of arrays, with the values of the arrays that it closed over."""

    constants: list[Array]
    code: Code = static()

    def __call__(self, *arrays: ArrayLike) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self.code.jaxpr, self.constants, *arrays)

    def fingerprint(self) -> bytes:
        """A hash of the code and the constants, none of which may be traced."""
        return hashlib.sha256(
            self.code.digest + b"".join(map(_hash_array, self.constants))
        ).digest()


def record(function: Callable[..., PyTree], *arrays: PyTree) -> tuple[Program, PyTree]:
    """Trace `function` as it is now. Returns its program, and the shapes of its result."""
    if _CONVERSIONS:
        gc.collect()
        _CONVERSIONS.clear()
    # JAX remembers its trace of a function object, so it is given one that it has never seen.
    traced, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arrays)
    objects: list[object] = []
    digest = _hash_jaxpr(traced.jaxpr, objects, {})
    return Program(_own_constants(traced), Code(traced.jaxpr, digest, tuple(objects))), shapes


def _own_constants(jaxpr: PyTree) -> list[Array]:
    """A jaxpr's constants, with each NumPy array swapped for a copy that nothing else holds."""
    constants = getattr(jaxpr, "consts", [])
    for position, constant in enumerate(constants):
        if isinstance(constant, np.ndarray) and isinstance(constants, list):
            _CONVERSIONS[id(constant)] = constant
            constants[position] = constant.copy()
    return list(constants)


def _hash_jaxpr(jaxpr: core.Jaxpr, objects: list[object], known: dict[int, bytes]) -> bytes:
    numbers: dict[core.Var, int] = {}

    def atom(value: core.Var | core.Literal) -> object:
        if isinstance(value, core.Literal):
            return _hash_array(value.val), str(value.aval)
        if value in numbers:
            return numbers[value]
        numbers[value] = len(numbers)
        return str(value.aval)

    def argument(value: PyTree) -> object:
        if isinstance(value, _JAXPRS):
            if id(value) not in known:
                opened = value.jaxpr if isinstance(value, core.ClosedJaxpr) else value
                inner = _hash_jaxpr(opened, objects, known)
                known[id(value)] = inner + b"".join(map(_hash_array, _own_constants(value)))
            return known[id(value)]
        if isinstance(value, tuple | list):
            return [argument(item) for item in value]
        if isinstance(value, np.ndarray | jax.Array):
            return _hash_array(value)
        if isinstance(value, _PLAIN):
            return value
        objects.append(value)
        return type(value).__name__

    lines: list[object] = [[*map(atom, [*jaxpr.constvars, *jaxpr.invars])]]
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        arguments = [
            (key, argument(value))
            for key, value in sorted(equation.params.items())
            if name not in _WITH_RULES or isinstance(value, _JAXPRS)
        ]
        lines.append((name, arguments, [*map(atom, [*equation.invars, *equation.outvars])]))
    lines.append([*map(atom, jaxpr.outvars)])
    return hashlib.sha256(repr(lines).encode()).digest()


def _hash_array(value: PyTree) -> bytes:
    if is_key(value):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return hashlib.sha256(repr((array.dtype, array.shape)).encode() + array.tobytes()).digest()
