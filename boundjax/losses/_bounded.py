"""A loss made from a function of the user's."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from boundjax._numerics.labels import Labels
from boundjax._numerics.pytrees import Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, one_of, positive
from boundjax._numerics.settings import full_precision
from boundjax.losses._base import Loss, over_outputs, shaped_if_possible
from boundjax.losses._ends import End, mean_end, ordered_ends

RowLoss = Callable[[jax.Array, jax.Array], jax.Array]


@pytree
class Bounded(Loss):
    """Make a loss from your own function, whose values you promise lie in [low, high].

    A value outside the range is never clipped: it voids the certificate. `fn` sees one row at a
    time, as a batch of one, with `y` as you gave it (text labels arrive as their indices).

    Args:
        fn: `fn(outputs, y)` returns the loss of each row. It must be written in JAX. With several
            targets a row it may return a loss for each, and the row's loss is their mean.
        low: The least value that `fn` can take on any row, seen or not: a number, or one for each
            output.
        high: The greatest value that `fn` can take.
        lipschitz_constant: The Lipschitz constant of `fn` in the ℓ2 norm of the outputs. A
            class-wide penalty needs it for classes that are norm balls.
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
    low: End = 0.0
    high: End = 1.0
    lipschitz_constant: Scalar | None = dataclasses.field(default=None, kw_only=True)
    is_convex: bool = static(default=False, kw_only=True)
    predicts: Literal["labels", "values"] | None = static(default=None, kw_only=True)  # type: ignore[misc]
    _surrogate: RowLoss | None = static(default=None, kw_only=True)

    takes_tags = True

    # This is written out because `surrogate` is the name of a method too, and so cannot be a field.
    def __init__(
        self,
        fn: RowLoss,
        low: End = 0.0,
        high: End = 1.0,
        *,
        labels: Labels | None = None,
        target_shape: tuple[int, ...] = (),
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
            target_shape=target_shape,
            lipschitz_constant=lipschitz_constant,
            is_convex=is_convex,
            predicts=predicts,
            _surrogate=surrogate or _surrogate,
        )
        self.__post_init__()

    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        losses = self._by_row(self.fn, outputs, y)
        if losses.ndim == 1:
            return losses
        # A mean could hide a value that breaks the promise, and its rounding could seem to.
        axes, (low, high) = over_outputs(losses), map(jnp.asarray, (self.low, self.high))
        is_kept = ((losses >= low) & (losses <= high)).all(axes)
        return jnp.where(is_kept, losses.mean(axes).clip(*self.range), jnp.nan)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """What gradient descent minimises: the function given as `surrogate`, or else the loss."""
        if self._surrogate is None:
            return self(outputs, y)
        losses = self._by_row(self._surrogate, outputs, y)
        return losses.mean(over_outputs(losses))

    def _by_row(self, function: RowLoss, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """What `function` gives for each row, or for each of its targets."""

        def of_row(output: jax.Array, target: jax.Array) -> jax.Array:
            with full_precision():
                value = jnp.asarray(function(output[None], target[None]), float)
            if target.ndim and value.shape == (1, *target.shape):
                return value[0]
            if value.size != 1:
                each = ", or one for each target" * bool(target.ndim)
                raise ValueError(
                    f"fn must give one loss a row{each}, but gave shape {value.shape}."
                )
            return value.reshape(())

        outputs = shaped_if_possible(outputs, jnp.shape(y)[1:])
        if self.labels is None:
            return jax.vmap(of_row)(outputs, y)
        spelled = self.labels.on_device()[y] if self.labels.numeric else y
        losses = jax.vmap(of_row)(outputs, spelled)
        if losses.ndim > 1:
            return jnp.where(y >= 0, losses, jnp.asarray(self.high))
        return jnp.where((y >= 0).all(over_outputs(y)), losses, self.range[1])

    @property
    def range(self) -> tuple[Scalar, Scalar]:
        return mean_end(self.low, -1), mean_end(self.high)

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
            ordered_ends(self.low, self.high),
            *smooth,
        ]
