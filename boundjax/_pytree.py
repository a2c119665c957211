"""Frozen dataclasses that JAX can trace, and the tests that tell values from tracers."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

PyTree = Any
Scalar = float | jax.Array


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """A field that sets shapes or control flow: it must be hashable, and a new value recompiles."""
    options = {"kw_only": True} if kw_only else {}
    return dataclasses.field(default=default, metadata={"static": True}, **options)  # type: ignore


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass whose fields, bar the `static` ones, are pytree leaves.

    JAX rebuilds instances from tracers and placeholders, so they must not check values on creation.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]

    def flatten(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, name) for name in traced], tuple(getattr(node, n) for n in fixed)

    def flatten_with_keys(node: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, values = flatten(node)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), values

    def unflatten(values: tuple[Any, ...], children: Iterable[Any]) -> T:
        return cls(**dict(zip([*fixed, *traced], [*values, *children], strict=True)))

    # Not `register_dataclass`: see `jit_by_type`.
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def jit_by_type(*static_argnums: int) -> Callable[[Function], Function]:
    """`jax.jit` for a function of a user's classes, which also tells its arguments apart by type.

    The structures of two types made by `jax.tree_util.register_dataclass` compare equal if their
    fields do, so `jit` alone may run one type's compiled code on the other.
    """

    def decorate(function: Function) -> Function:
        def typed(types: tuple[type, ...], *arguments: Any) -> Any:
            return function(*arguments)

        typed.__name__ = function.__name__
        compiled = jax.jit(typed, static_argnums=[0, *(n + 1 for n in static_argnums)])

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return compiled(
                tuple(type(a) for a in arguments if dataclasses.is_dataclass(a)), *arguments
            )

        return call  # type: ignore[return-value]

    return decorate


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a tracer, whose value cannot be read, and so cannot raise an error."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def unfolded(arrays: T) -> T:
    """`arrays`, hidden from constant folding. Use it before a bitcast or a `searchsorted`.

    jaxlib 0.10 and 0.11 scramble the bitcast of gathered columns of a constant, such as data
    that a jitted function closes over.
    """
    return jax.lax.optimization_barrier(arrays)
