"""A loss made from a function of the user's."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from boundjax._numerics.labels import Labels
from boundjax._numerics.pytrees import Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, one_of, ordered, positive
from boundjax._numerics.settings import full_precision
from boundjax.losses._base import Loss

RowLoss = Callable[[jax.Array, jax.Array], jax.Array]


@pytree
class Bounded(Loss):
    """Make a loss from your own function, whose values you promise lie in [low, high].

    A value outside the range is never clipped: it voids the certificate. `fn` sees one row at a
    time, as a batch of one, with `y` as you gave it (text labels arrive as their indices).

    Args:
        fn: `fn(outputs, y)` returns the loss of each row. It must be written in JAX.
        low: The least value that `fn` can take on any row, seen or not.
        high: The greatest value that `fn` can take.
        lipschitz_constant: The Lipschitz constant of `fn` in the ℓ2 norm of the outputs. `SRM`
            needs it for classes that are norm balls.
        is_convex: Whether `fn` is convex in the outputs; certifying an average needs it.
        surrogate: A function like `fn` to train on. It need not be bounded, and should have a slope
            wherever the model is wrong, which a clipped `fn` does not.
        predicts: `"values"` or `"labels"`. By default the classes in the family decide.

    >>> def missed(outputs, y):
    ...     return abs(outputs - y) > 0.5
    >>> loss = bj.losses.Bounded(missed, surrogate=lambda o, y: abs(o - y), predicts="values")
    >>> loss(jnp.array([1.0, 2.0]), jnp.array([1.2, 1.2])).tolist()
    [0.0, 1.0]
    """

    fn: RowLoss = static()
    low: Scalar = 0.0
    high: Scalar = 1.0
    lipschitz_constant: Scalar | None = dataclasses.field(default=None, kw_only=True)
    is_convex: bool = static(default=False, kw_only=True)
    predicts: Literal["labels", "values"] | None = static(default=None, kw_only=True)  # type: ignore[misc]
    _surrogate: RowLoss | None = static(default=None, kw_only=True)

    # This is written out because `surrogate` is the name of a method too, and so cannot be a field.
    def __init__(
        self,
        fn: RowLoss,
        low: Scalar = 0.0,
        high: Scalar = 1.0,
        *,
        labels: Labels | None = None,
        lipschitz_constant: Scalar | None = None,
        is_convex: bool = False,
        surrogate: RowLoss | None = None,
        predicts: Literal["labels", "values"] | None = None,
        _surrogate: RowLoss | None = None,
    ) -> None:
        vars(self).update(
            fn=fn,
            low=low,
            high=high,
            labels=labels,
            lipschitz_constant=lipschitz_constant,
            is_convex=is_convex,
            predicts=predicts,
            _surrogate=surrogate or _surrogate,
        )
        self.__post_init__()

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        return self._by_row(self.fn, outputs, y)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """What gradient descent minimises: the function given as `surrogate`, or else the loss."""
        return (
            self(outputs, y)
            if self._surrogate is None
            else self._by_row(self._surrogate, outputs, y)
        )

    def _by_row(self, function: RowLoss, outputs: jax.Array, y: jax.Array) -> jax.Array:
        def of_row(output: jax.Array, target: jax.Array) -> jax.Array:
            with full_precision():
                value = jnp.asarray(function(output[None], target[None]), float)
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
        functions = callable(self.fn) and (self._surrogate is None or callable(self._surrogate))
        return [
            (functions, "fn and surrogate must be functions of (outputs, y)."),
            one_of("predicts", self.predicts, (None, "labels", "values")),
            ordered(self.low, self.high),
            *smooth,
        ]
