"""The one place that asks a model class what it can do."""

import abc
from collections.abc import Callable, Hashable, Sequence
from typing import Self, TypeGuard, cast

import jax

from boundjax._contracts.protocols import (
    Alignable,
    Data,
    HasCapacity,
    HasDefaultLoss,
    HasGrowth,
    HasInnerValues,
    HasLabelCount,
    HasLimits,
    HasName,
    HasParts,
    HasRequirements,
    HasSuprema,
    IsFinite,
    ModelClass,
    Reserves,
    Shapeable,
    SharesWork,
)
from boundjax._numerics.pytrees import RawInput, T, fields_of, is_outdated
from boundjax._numerics.requirements import Requirement
from boundjax.losses import Loss

# These protocols make claims about the outputs of one particular `apply`.
_ABOUT_APPLY: dict[object, str] = {
    HasSuprema: "suprema",
    HasCapacity: "capacity",
    HasGrowth: "log_growth",
    IsFinite: "log_size",
}
_OF_EVERY_WRAPPER = (
    ModelClass,
    HasName,
    HasRequirements,
    HasLimits,
    Shapeable,
    Reserves,
    HasInnerValues,
)


class Wrapper(abc.ABC):
    """A class that hands other rows to an inner class, and can do whatever that class can."""

    inner: ModelClass

    @abc.abstractmethod
    def inner_rows(self, x: RawInput) -> jax.Array:
        """The rows that the inner class gets for x."""

    @abc.abstractmethod
    def fit_map(self, data: Data | None, key: jax.Array | None) -> tuple[Self, Data | None]:
        """This class with its map fitted on `data`, and those rows as the inner class gets them."""


def innermost(member: ModelClass, x: RawInput) -> tuple[ModelClass, RawInput]:
    """The class that does the work inside any wrappers, and its rows for x."""
    return (
        innermost(member.inner, member.inner_rows(x))
        if isinstance(member, Wrapper)
        else (member, x)
    )


def can(member: object, protocol: Callable[..., T]) -> TypeGuard[T]:
    """Whether a class has every method of a protocol. A field of the same name is not a method."""
    if protocol in _ABOUT_APPLY and is_outdated(type(member), _ABOUT_APPLY[protocol], ["apply"]):
        return False
    is_passed_on = isinstance(member, Wrapper) and protocol not in _OF_EVERY_WRAPPER
    if is_passed_on and not can(cast(Wrapper, member).inner, protocol):
        return False
    # `fit` and `apply` are required, so a field with such a name can mean nothing else.
    fields = () if protocol is ModelClass else _field_names(member)
    return all(
        name not in fields and callable(getattr(member, name, None))
        for name in vars(protocol)
        if not name.startswith("_")
    )


def _field_names(member: object) -> set[str]:
    in_named_tuple = getattr(type(member), "_fields", ())
    return {*in_named_tuple, *(field.name for field in fields_of(member))}


def on_host(member: object) -> bool:
    """Whether a class runs as plain Python, outside `jit`."""
    return getattr(member, "on_host", False) is True or jax.tree_util.all_leaves([member])


def takes_raw_rows(member: object) -> bool:
    """Whether a class is handed x as the user holds it, and not as an array of floats."""
    return "raw_rows" not in _field_names(member) and getattr(member, "raw_rows", False) is True


def uses_floats(member: object) -> bool:
    """Whether a class, or any class that it is made of, takes x as an array of floats."""
    if can(member, HasParts):
        return any(map(uses_floats, member.member_classes()))
    return not takes_raw_rows(member)


def requirements_of(member: object) -> Sequence[Requirement]:
    return member.requirements() if can(member, HasRequirements) else ()


def default_loss_of(member: object) -> Loss | None:
    return member.default_loss() if can(member, HasDefaultLoss) else None


def reserve_of(member: object) -> float:
    return member.reserve() if can(member, Reserves) else 0.0


def label_count_of(member: object, x: jax.Array) -> int | None:
    return member.label_count(x) if can(member, HasLabelCount) else None


def sharing_key_of(member: object) -> Hashable:
    return member.sharing_key() if can(member, SharesWork) else None


def missing_for(member: object, ability: str, loss: Loss) -> str | None:
    """What a class lacks for an ability. No theorem on complexity covers several targets a row."""
    if loss.target_shape and ability in ("complexity", "growth"):
        return "a bound on its complexity for several targets a row"
    return member.missing(ability, loss) if can(member, HasLimits) else None


def shaped_on(member: ModelClass, data: Data | None, loss: Loss, key: jax.Array) -> ModelClass:
    """The class, completed from rows that no certificate counts, if it wants to be."""
    return member.shape(data, loss=loss, key=key) if can(member, Shapeable) else member


def aligned(members: Sequence[ModelClass]) -> list[ModelClass]:
    """The classes, each padded to the shape of its relatives if it can share work with them."""
    return [m.aligned_with(members) if can(m, Alignable) else m for m in members]


def refuse_other_losses(member: object, loss: Loss, ability: str = "complexity") -> None:
    """Raise if a class's shortcut for its complexity is not valid for this loss.

    `SRM` asks before it trains, but a class that wraps another may not pass the question on.
    """
    if lack := missing_for(member, ability, loss):
        raise ValueError(f"{type(member).__name__} lacks {lack}.")
