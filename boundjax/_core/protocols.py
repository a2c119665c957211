"""What a model class can declare. Methods use these abilities, and never test for a class."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import jax

from boundjax._core.packing import pack, unpack
from boundjax._core.resources import Resources
from boundjax._core.rows import row_outputs
from boundjax._pytree import PyTree, Scalar, jit_by_type, pytree
from boundjax.losses import Loss

Data = tuple[jax.Array, jax.Array]
"""Float features, and targets: label indices for a classifier, floats otherwise."""

SMALL_RESERVE = 0.1
"""The share of rows that scaling, a loss's range or a preprocessor asks to have reserved."""


@runtime_checkable
class ModelClass(Protocol):
    """A set of models and a way to pick one: all that `Holdout` needs."""

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree: ...

    def apply(self, params: PyTree, x: jax.Array, /) -> jax.Array: ...


@runtime_checkable
class Shapeable(Protocol):
    """A class that is completed from the `fit` rows (`None` if there are none)."""

    def shape(self, data: Data | None, *, loss: Loss, key: jax.Array) -> Any: ...


@runtime_checkable
class HasSuprema(Protocol):
    """A class that returns a `Complexity`: the suprema of its centred loss, one for each draw."""

    def suprema(
        self, data: Data, *, loss: Loss, draws: int, key: jax.Array, resources: Resources
    ) -> Any: ...


@pytree
class Capacity:
    """A bound, with no sampling, on the complexity of a class that holds one given model.

    Attributes:
        complexity: At least the empirical Rademacher complexity of `loss` over the class.
        loss: The loss to certify, which lies on or above the one that was asked for.
        weight: The share of q that pays for this class, if it was picked to hold the model.
        holds_model: Whether the model lies in the class.
    """

    complexity: Scalar
    loss: Loss
    weight: Scalar = 1.0
    holds_model: bool | jax.Array = True


@runtime_checkable
class HasCapacity(Protocol):
    """A class with an analytic bound on its complexity."""

    def capacity(self, params: PyTree, data: Data, *, loss: Loss) -> Capacity: ...


@runtime_checkable
class Climbable(Protocol):
    """A class whose supremum can be approached by projected gradient ascent."""

    def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree: ...

    def project(self, params: PyTree, *, loss: Loss) -> PyTree: ...


def declared(member: Any, name: str, *arguments: Any, default: Any = None) -> Any:
    """What a class says in its optional method `name`, or `default` if it has no such method."""
    method = getattr(member, name, None)
    return default if method is None else method(*arguments)


def aligned(members: Sequence[Any]) -> list[Any]:
    """The classes, each padded to the shape of its relatives if it can share work with them."""
    return [declared(member, "aligned_with", members, default=member) for member in members]


def on_host(member: Any) -> bool:
    """Whether a class runs as plain Python, outside `jit`."""
    return getattr(member, "on_host", False) or jax.tree_util.all_leaves([member])


def takes_raw_rows(member: Any) -> bool:
    """Whether a class is handed x as the user holds it, and not as an array of floats."""
    return getattr(member, "raw_rows", False)


def portable(member: Any, params: PyTree) -> PyTree:
    """A model in the form that can leave the `jit` that its class runs under."""
    return params if on_host(member) else pack(params)


def outputs_of(member: Any, params: PyTree, x: Any) -> jax.Array:
    """A model's outputs, the same for certifying as for predicting."""
    if on_host(member):
        return jax.numpy.asarray(member.apply(unpack(params), x))
    return _compiled_outputs(member, params, x)


@jit_by_type()
def _compiled_outputs(member: Any, params: PyTree, x: jax.Array) -> jax.Array:
    return row_outputs(member.apply, unpack(params), x)
