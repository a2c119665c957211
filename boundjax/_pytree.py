"""Frozen dataclasses that JAX can trace, and the tests that tell values from tracers."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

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
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a tracer, whose value cannot be read, and so cannot raise an error."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
