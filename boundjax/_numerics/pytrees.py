"""Frozen dataclasses that JAX can trace, and the tests that tell values from tracers."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., object])

PyTree = Any
"""A user's nest of arrays, whose structure only the user knows."""

RawInput = Any
"""An argument as the user holds it, before it has been read and checked."""

Array = jax.Array | np.ndarray
Scalar = float | jax.Array
ByColumn = float | jax.Array | np.ndarray
"""One number, or an array with one for each column."""
Flag = bool | np.bool_ | Array
"""Whether something holds. It may be traced."""


def static(*, default: object = dataclasses.MISSING, kw_only: bool = False) -> RawInput:
    """Mark a field of a `pytree` class as a setting that JAX must not trace.

    Use it for values that determine shapes or control flow. The value must be hashable, and a new
    value causes a new compilation.

    Args:
        default: The field's default value, if it has one.
        kw_only: Whether the field must be passed by keyword.

    Returns:
        A dataclass field.

    >>> @bj.extend.pytree
    ... class Polynomials:
    ...     penalty: float
    ...     degree: int = bj.extend.static(default=3)
    >>> jax.tree.leaves(Polynomials(0.1))
    [0.1]
    """
    options = {"kw_only": True} if kw_only else {}
    return dataclasses.field(default=default, metadata={"static": True}, **options)  # type: ignore


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Turn a class into a frozen dataclass that can pass through `jit`, `vmap` and `grad`.

    Every field is a pytree leaf, unless it is marked `static`. JAX rebuilds instances from tracers
    and placeholders, so the class must not check its values on creation.

    Args:
        cls: A class with annotated fields, as for `dataclasses.dataclass`.

    Returns:
        The same class, registered with JAX.

    >>> @bj.extend.pytree
    ... class Ball:
    ...     radius: float
    >>> jax.tree.map(lambda leaf: 2 * leaf, Ball(1.5)).radius
    3.0
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]

    def flatten(node: T) -> tuple[list[PyTree], tuple[object, ...]]:
        return [getattr(node, name) for name in traced], tuple(getattr(node, n) for n in fixed)

    def flatten_with_keys(node: T) -> tuple[list[tuple[object, PyTree]], tuple[object, ...]]:
        children, values = flatten(node)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), values

    def unflatten(values: tuple[object, ...], children: Iterable[PyTree]) -> T:
        return cls(**dict(zip([*fixed, *traced], [*values, *children], strict=True)))

    # Under `register_dataclass`, two types with the same fields would have equal structures, and
    # `jit` could run one type's compiled code on the other.
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a tracer, whose value cannot be read, and so cannot raise an error."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def array_module(*trees: PyTree) -> PyTree:
    """`jax.numpy` if anything is traced, and otherwise NumPy, which has nothing to compile."""
    return jnp if is_traced(*trees) else np


def stack(*arrays: PyTree) -> PyTree:
    return array_module(arrays).stack(arrays)


def unfolded(arrays: T) -> T:
    """`arrays`, hidden from constant folding. Use it before a bitcast or a `searchsorted`.

    jaxlib 0.10 and 0.11 scramble the bitcast of gathered columns of a constant, such as data
    that a jitted function closes over.
    """
    return jax.lax.optimization_barrier(arrays)


@pytree
class Static:
    """A value that travels inside a pytree as part of its structure, and is never traced."""

    value: PyTree = static()


def is_static(node: object) -> bool:
    return isinstance(node, Static)


def without_static(tree: PyTree) -> PyTree:
    """The tree with each `Static` replaced by its value."""
    return jax.tree.map(
        lambda node: node.value if is_static(node) else node, tree, is_leaf=is_static
    )


def under_jit() -> bool:
    """Whether operations are being recorded for `jit`, even those on known values."""
    return is_traced(_nothing())


@jax.jit
def _nothing() -> jax.Array:
    return jnp.zeros((), bool)


def is_ours(definition: object) -> bool:
    """Whether a type or a function was written in boundjax, and not by a user."""
    return str(getattr(definition, "__module__", "")).partition(".")[0] == "boundjax"


def defining_class(kind: type, *names: str) -> type | None:
    """The first of a type's ancestors, starting with itself, that defines any of `names`."""
    return next((owner for owner in kind.__mro__ if vars(owner).keys() & names), None)


def is_outdated(kind: type, claim: str, behaviour: Iterable[str]) -> bool:
    """Whether `kind` inherits a `claim` from boundjax, but overrides the methods it was made for.

    A subclass of `ZeroOne` with another `__call__`, for example, is no longer the 0-1 loss.
    """
    claimant, author = defining_class(kind, claim), defining_class(kind, *behaviour)
    if claimant is None or author is None:
        return False
    overridden_later = kind.__mro__.index(author) < kind.__mro__.index(claimant)
    return overridden_later and is_ours(claimant) and not is_ours(author)


FROM_ROWS = {"from_rows": True}
"""The metadata of a field that is `None` until `shape` fills it in from the reserved rows."""


def fields_of(value: object) -> tuple[dataclasses.Field[object], ...]:
    """A dataclass's fields; any other object has none."""
    return dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
