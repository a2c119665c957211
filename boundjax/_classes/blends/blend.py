"""What a stack and progressive validation share: a family, and the average of its models."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import ClassVar, cast

import jax
import jax.numpy as jnp

from boundjax._classes.learner import as_model_class
from boundjax._classes.scaling import Params, flat
from boundjax._contracts.capabilities import requirements_of, takes_raw_rows
from boundjax._contracts.family import as_family, describe
from boundjax._contracts.outputs import outputs_of
from boundjax._contracts.pooling import LEAST_PROBABILITY, contribution, pooled, pools_labels
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.arrays import as_features
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, PyTree, RawInput, Scalar, pytree, stack, static
from boundjax._numerics.requirements import Requirement
from boundjax.losses import Loss


@pytree
class Part:
    """One model in an average.

    Attributes:
        member: Its class, as shaped.
        fit: Its params.
        weight: Its share of the average.
        sharpness: For a classifier, the factor that calibrates its scores.
        source: Its class's position in the family.
    """

    member: ModelClass
    fit: PyTree
    weight: Scalar
    sharpness: Scalar
    source: int = static()


@pytree
class Blend:
    """A family, as one class whose models are averages of its members' models.

    The params hold the `"parts"`, the `"loss"` that says how they are averaged, and the `"weights"`
    of the family's classes.
    """

    family: tuple[ModelClass, ...]
    names: tuple[str, ...] | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata={"static": True}
    )

    # The members are compiled one by one, so that their programs serve every fold and stage.
    on_host: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.names is None:
            named = as_family(self.family, None)
            object.__setattr__(self, "family", tuple(map(as_model_class, named)))
            object.__setattr__(self, "names", named.names)

    @property
    def raw_rows(self) -> bool:
        return any(map(takes_raw_rows, self.family))

    def member_classes(self) -> Sequence[ModelClass]:
        return self.family

    def requirements(self) -> list[Requirement]:
        return [
            (holds, f"{name}: {message}")
            for name, member in zip(self.names or (), self.family, strict=True)
            for holds, message in requirements_of(member)
        ]

    def apply(self, params: Params, x: RawInput) -> jax.Array:
        """The weighted average of the models' values, or of their probabilities as scores."""
        parts = params["parts"]
        floats = as_features(x) if any(not takes_raw_rows(p.member) for p in parts) else None
        outputs = (
            outputs_of(p.member, p.fit, x if takes_raw_rows(p.member) else floats) for p in parts
        )
        return averaged(parts, outputs, params["loss"])


@pytree
class Stages(Blend):
    """The class of what `Progressive` returns: the average of its stages."""

    def missing(self, ability: str, loss: Loss) -> str | None:
        return "a way to fit by itself (pass its `family` to select, with bj.Progressive())"

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> Params:
        raise TypeError("Only bj.Progressive() can fit the stages.")


@pytree
class Bagged(Blend):
    """The class of what the local penalty returns: the average of one class's draws."""

    def describe(self) -> str:
        return f"Bagged({describe(self.family[0])})"

    def missing(self, ability: str, loss: Loss) -> str | None:
        return "a way to fit by itself (pass its `family` to select, with bj.SRM())"

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> Params:
        raise TypeError("Only bj.SRM() can fit the draws.")


def blend_params(parts: Sequence[Part], loss: Loss, classes: int) -> Params:
    weights = [sum((p.weight for p in parts if p.source == k), 0.0) for k in range(classes)]
    return {"parts": tuple(parts), "loss": loss, "weights": stack(*weights)}


def averaged(parts: Sequence[Part], outputs: Iterable[Array], loss: Loss) -> jax.Array:
    """The outputs of an average, from those of its parts. Only one part's are held at a time."""
    total = None
    for part, own in zip(parts, outputs, strict=True):
        total = _added(total, own, part.weight, part.sharpness, loss)
    return _finished(cast(jax.Array, total), loss)


@compiled()
def _added(
    total: jax.Array | None, outputs: Array, weight: Scalar, sharpness: Scalar, loss: Loss
) -> jax.Array:
    own = flat(contribution(outputs, loss, sharpness))
    # Under `jit` a model that diverged stays, with the weight 0, and must not spread its NaN.
    own = jnp.where(weight > 0, weight * own, 0)
    if total is not None and total.shape != own.shape:
        raise ValueError(unequal_widths(total.shape[1], own.shape[1]))
    return own if total is None else total + own


def average_of(total: jax.Array, loss: Loss) -> jax.Array:
    """The outputs for a weighted sum of contributions, with one number a row where one will do."""
    if loss.has_tags or not pools_labels(loss):
        return pooled(total[:, 0] if total.shape[1] == 1 else total, loss)
    scores = pooled(jnp.maximum(total, LEAST_PROBABILITY), loss)
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


_finished = compiled()(average_of)


def unequal_widths(first: int, second: int) -> str:
    return (
        f"One class gives {first} outputs a row, and another {second}, so they cannot be averaged. "
        "Use classes of one kind."
    )
