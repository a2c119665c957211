"""A loss made from a function of the user's."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from boundjax._numerics.pytrees import Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, ordered, positive
from boundjax._numerics.settings import full_precision
from boundjax.losses._base import Loss


@pytree
class Bounded(Loss):
    """Your own loss, `fn(outputs, y) -> [n]`, which you promise lies in [low, high].

    A value outside the range is never clipped: it voids the certificate. `fn` sees one row at a
    time, as a batch of one, with `y` as you gave it (text labels arrive as their indices).

    Args:
        fn: The loss of each row, written in JAX.
        low: The least value that `fn` can take on any row, seen or not.
        high: The greatest.
        lipschitz_constant: Of `fn` in the ℓ2 norm of the outputs; `SRM` needs it for norm balls.
        is_convex: Whether `fn` is convex in the outputs; certifying an average needs it.
    """

    fn: Callable[[jax.Array, jax.Array], jax.Array] = static()
    low: Scalar = 0.0
    high: Scalar = 1.0
    lipschitz_constant: Scalar | None = dataclasses.field(default=None, kw_only=True)
    is_convex: bool = static(default=False, kw_only=True)

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        def of_row(output: jax.Array, target: jax.Array) -> jax.Array:
            with full_precision():
                value = jnp.asarray(self.fn(output[None], target[None]), float)
            if value.size != 1:
                raise ValueError(f"fn must give one loss a row, but gave shape {value.shape}.")
            return value.reshape(())

        if self.labels is None:
            return jax.vmap(of_row)(outputs, y)
        spelled = self.labels.on_device()[y] if self.labels.numeric else y
        return jnp.where(y >= 0, jax.vmap(of_row)(outputs, spelled), self.high)

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high

    @property
    def convex(self) -> bool:
        return self.is_convex

    def lipschitz(self, width: int) -> Scalar | None:
        return self.lipschitz_constant

    def requirements(self) -> list[Requirement]:
        constant = self.lipschitz_constant
        smooth = [] if constant is None else [positive("lipschitz_constant", constant)]
        return [ordered(self.low, self.high), *smooth]
