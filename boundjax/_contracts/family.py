"""An ordered family of named model classes, and its weights q(θ)."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real

import jax
import jax.numpy as jnp
import numpy as np

from boundjax import priors
from boundjax._contracts.capabilities import can
from boundjax._contracts.protocols import HasName
from boundjax._numerics.packing import is_key
from boundjax._numerics.pytrees import Array, Flag, PyTree, RawInput, Scalar, fields_of, is_traced
from boundjax._numerics.requirements import enforce

# Weights such as [0.1] * 10 exceed 1 only by rounding. So small an excess is divided out.
_ROUNDING = 1e-5


@jax.tree_util.register_pytree_node_class
class Family:
    """An ordered list of named model classes to choose from, with the simplest first.

    `select` also takes a plain list or dict. Use a `Family` to give the classes both names and an
    order. Index it by position or by name.

    Args:
        members: The classes.
        names: A distinct name for each. By default they are made from the classes' arguments.

    >>> bj.Family([bj.Stumps(), bj.Logistic(penalty=0.1)]).names
    ('Stumps()', 'Logistic(penalty=0.1)')
    """

    __slots__ = ("_members", "_names")

    def __init__(self, members: Iterable[RawInput], names: Iterable[str] | None = None) -> None:
        if isinstance(members, Mapping):
            members, names = members.values(), members if names is None else names
        self._members = tuple(members)
        self._names = checked_names(names, [describe(member) for member in self._members])

    @property
    def members(self) -> tuple[RawInput, ...]:
        """The classes, in order."""
        return self._members

    @property
    def names(self) -> tuple[str, ...]:
        """The classes' names, in order."""
        return self._names

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[RawInput]:
        return iter(self.members)

    def __getitem__(self, position: int | str) -> RawInput:
        return self.members[self.names.index(position) if isinstance(position, str) else position]

    def __repr__(self) -> str:
        return f"Family({list(self.names)})"

    def tree_flatten(self) -> tuple[tuple[RawInput, ...], tuple[str, ...]]:
        return self.members, self.names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], members: Iterable[RawInput]) -> "Family":
        family = object.__new__(cls)
        family._members, family._names = tuple(members), names
        return family


def as_family(family: RawInput, prior: RawInput) -> Family:
    if isinstance(family, Mapping):
        if not (prior is None or isinstance(prior, type(priors.uniform)) or has_keys(prior)):
            raise ValueError(
                "A dict of classes takes only the uniform prior or a dict prior, because jit "
                "reorders a dict. For a prior by position, use bj.Family(members, names)."
            )
    elif hasattr(family, "fit") or not isinstance(family, Iterable):
        raise TypeError(
            f"family must be a list or dict of model classes, not {type(family).__name__}. "
            "Put a single class in a list."
        )
    elif not hasattr(family, "__len__"):
        raise TypeError(
            "family is an iterator, which may never end. Make it a list, or use "
            "bj.select_countable for an unending family."
        )
    family = family if isinstance(family, Family) else Family(family)
    if not len(family):
        raise ValueError("family is empty. Give at least one model class.")
    return family


def checked_names(names: Iterable[object] | None, defaults: Sequence[str]) -> tuple[str, ...]:
    if names is None:
        seen: Counter[str] = Counter()
        numbered = []
        for name in defaults:
            seen[name] += 1
            numbered.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
        return tuple(numbered)
    given = tuple(map(str, names))
    if not len(given) == len(set(given)) == len(defaults):
        raise ValueError(f"names must be {len(defaults)} distinct names, one a class, not {given}.")
    return given


def describe(member: object) -> str:
    """A class's name, with those of its arguments that are plain values and not the default."""
    if isinstance(member, type):
        return member.__name__
    if can(member, HasName) and (name := member.describe()):
        return name
    if hasattr(member, "get_params"):
        return " ".join(repr(member).split())
    arguments = []
    for field in sorted(fields_of(member), key=lambda field: field.kw_only is True):
        value = getattr(member, field.name)
        if (
            isinstance(value, jax.Array)
            and value.shape == ()
            and not (is_traced(value) or is_key(value))
        ):
            value = value.item()
        if field.repr and isinstance(value, Real | str | tuple) and _differs(value, field.default):
            text = f"{value:g}" if isinstance(value, float | np.floating) else str(value)
            arguments.append(f"{field.name}={text}")
    return f"{type(member).__name__}({', '.join(arguments)})"


def _differs(value: object, default: object) -> bool:
    plain = not isinstance(value, tuple) or all(isinstance(item, Real | str) for item in value)
    return plain and value != default


def resolve_weights(prior: RawInput, names: Sequence[str]) -> tuple[Array, Flag]:
    """Return the prior weight of each name, and a flag for whether traced weights are valid."""
    if prior is None or isinstance(prior, priors.Prior):
        prior = (prior or priors.uniform).weights(len(names))
    elif has_keys(prior):
        prior = _in_order_of(names, prior)
    traced = is_traced(prior)
    try:
        weights: PyTree = jnp.asarray(prior, float) if traced else np.asarray(prior, float)
    except (TypeError, ValueError):
        raise TypeError(
            f"prior must be an array of weights, a dict, or one of bj.priors, not {prior!r}."
        ) from None
    if weights.shape != (len(names),):
        raise ValueError(
            f"prior has shape {weights.shape}, but there are {len(names)} classes. "
            "Give one weight for each."
        )
    total = jax.lax.stop_gradient(weights.sum()) if traced else weights.sum()
    valid = enforce(
        [
            (weights >= 0, "prior has a weight that is negative or NaN. Each must be at least 0."),
            (total > 0, "prior gives every class the weight 0. Give at least one a positive one."),
            (
                total <= 1 + _ROUNDING,
                f"prior sums to {'more than 1' if traced else f'{total:.6g}'}, but the sum must "
                "be at most 1. It is never renormalised for you: divide it by its sum.",
            ),
        ]
    )
    return weights / total.clip(min=1), valid


def has_keys(prior: RawInput) -> bool:
    """Whether a prior says which weight is whose, as a dict and a pandas Series do."""
    return hasattr(prior, "items")


def _in_order_of(names: Sequence[str], prior: RawInput) -> list[Scalar]:
    keys = [str(key) for key, _ in prior.items()]
    by_key = {str(key): weight for key, weight in prior.items()}
    # A Series that was given no index of its own is keyed by position.
    positions = () if isinstance(prior, Mapping) else [str(i) for i in range(len(names))]
    for order in (names, positions):
        if order and sorted(keys) == sorted(order):
            return [by_key[key] for key in order]
    raise ValueError(
        f"prior has the keys {keys}, but the classes are named {list(names)}. "
        "Give each class one weight; 0 means that it is never chosen."
    )
