"""What a selection method is, and the one rule by which a class is chosen."""

import abc
import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from boundjax._core.problem import Problem
from boundjax._core.protocols import ModelClass, declared
from boundjax._requirements import Requirement
from boundjax.bounds import Certificate, Status
from boundjax.losses import Loss


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a method found for each class of a family.

    Attributes:
        classes: The classes, as shaped by the `fit` rows.
        fits: Each class's model, or `None` if it has none.
        certificates: A batch with an entry a class. All must hold at once.
        criterion: What the method minimises, to choose a class.
        errors: What each class threw, as text, or `None`.
        posterior: The method's `Posterior`, if it has one.
    """

    classes: tuple[Any, ...]
    fits: tuple[Any, ...]
    certificates: Certificate
    criterion: jax.Array
    errors: tuple[str | None, ...]
    posterior: Any = None


class Method(abc.ABC):
    """A way to fit, certify and rank the classes of a family."""

    trains_on_fit: ClassVar[bool] = False
    """Whether the `fit` rows are training rows, and not only reserved ones."""

    @abc.abstractmethod
    def fit_share(self, wanted: float) -> float:
        """The share of rows to put in `fit`, when the classes ask for `wanted` to be reserved."""

    @abc.abstractmethod
    def run(self, problem: Problem) -> Outcome:
        """Fit and certify every class."""

    def requirements(self, loss: Loss) -> list[Requirement]:
        """What the method's own arguments must satisfy."""
        return []

    def obstacle(self, member: Any, loss: Loss) -> str | None:
        """What a class lacks for this method, or `None` if it can be used."""
        if not isinstance(member, ModelClass):
            return "the methods fit and apply"
        return declared(member, "missing", "fit", loss)


@jax.jit
def choose(criterion: jax.Array, weights: jax.Array, status: jax.Array) -> jax.Array:
    """The sound class of least criterion. A tie goes to the larger q, then to the earlier class."""
    weighted = weights > 0
    eligible = weighted & (status == Status.OK)
    tied = jnp.where(eligible.any(), eligible, weighted)
    for rank in (jnp.nan_to_num(criterion, nan=jnp.inf), -weights):
        tied &= rank == jnp.where(tied, rank, jnp.inf).min()
    return jnp.argmax(tied)
