"""Classes whose complexity grows with a norm: contraction (R6) and nested balls (R7)."""

import abc
import math
from typing import cast

import jax
import jax.numpy as jnp

from boundjax._classes.scaling import Params, Scaled, output_units
from boundjax._contracts.complexity import Capacity
from boundjax._contracts.outputs import row_outputs
from boundjax._contracts.protocols import Data
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.rounding import safe_sqrt
from boundjax.bounds import contraction, covering_ball, round_up, upper_mean, vector_contraction
from boundjax.losses import Loss, Ramp

# The nested balls (R7) have radii SMALLEST_RADIUS · RADIUS_RATIO^j, independent of the data.
SMALLEST_RADIUS = 0.01
RADIUS_RATIO = 1.1

_INSIDE = 1 - 1e-4


class Normed(Scaled, abc.ABC):
    """A class whose outputs are linear in `params["weights"]` and `params["intercept"]`.

    Its norm is measured in `output_units`, and the intercept is part of it.
    """

    @abc.abstractmethod
    def apply(self, params: Params, x: jax.Array) -> jax.Array: ...

    @abc.abstractmethod
    def unit_norm(self, params: Params) -> jax.Array:
        """An upper bound on the norm of params that are already in `output_units`."""

    @abc.abstractmethod
    def unit_complexity(self, inputs: jax.Array, width: int) -> jax.Array:
        """An upper bound on E sup (1/n) Σ σ_ik f_k(x_i) in the unit ball, for `width` outputs k."""

    @property
    def fixed_radius(self) -> Scalar | None:
        """The radius of the class, or `None` if it holds models of any norm."""
        return getattr(self, "radius", None)

    def missing(self, ability: str, loss: Loss) -> str | None:
        """What the class lacks for `ability` under `loss`, if anything."""
        return lacks_contraction(loss) if ability == "complexity" else None

    def norm_of(self, params: Params, *, loss: Loss) -> jax.Array:
        """An upper bound on the model's norm."""
        origin, unit = output_units(loss)
        return self.unit_norm(rescaled(params, 1 / unit, origin, 0.0))

    def project(self, params: Params, *, loss: Loss) -> Params:
        """The model, shrunk into the class if it lies outside."""
        if self.fixed_radius is None:
            return params
        limit, norm = _INSIDE * self.fixed_radius, self.norm_of(params, loss=loss)
        origin, _ = output_units(loss)
        return rescaled(params, limit / jnp.maximum(norm, limit), origin, origin)

    def ball_complexity(self, inputs: jax.Array, width: int, loss: Loss) -> jax.Array:
        """An upper bound on the complexity of a Lipschitz `loss` over the ball of radius 1."""
        of_outputs = round_up(output_units(loss)[1] * self.unit_complexity(inputs, width), 16)
        return contracted(of_outputs, loss, width)

    def capacity(self, params: Params, data: Data, *, loss: Loss) -> Capacity:
        """The complexity of the class's ball or, if it has none, of one that holds `params`."""
        if self.fixed_radius is None:
            return self.covering_capacity(params, data, loss=loss)
        loss, norm = lipschitz_envelope(loss), self.norm_of(params, loss=loss)
        slope = self.ball_complexity(self.inputs(data[0]), _width(params), loss)
        # A model outside the ball is not certified, but training needs the gradient of its norm.
        radius = jnp.where(norm <= self.fixed_radius, self.fixed_radius, norm)
        return Capacity(slope * radius, loss, holds_model=norm <= self.fixed_radius)

    def covering_capacity(self, params: Params, data: Data, *, loss: Loss) -> Capacity:
        """The complexity and prior weight of the smallest nested ball (R7) that holds `params`."""
        norm, certified = self.norm_of(params, loss=loss), lipschitz_envelope(loss)
        slope = self.ball_complexity(self.inputs(data[0]), _width(params), certified)
        if loss.is_zero_one:
            # The margin may depend on the data: dividing the scores by it changes no label, and
            # the nested-balls bound (R7) holds for all weights.
            outputs = row_outputs(self.apply, params, data[0])
            margin = _best_margin(outputs, data[1], slope * norm)
            norm, certified = norm / margin, Ramp(margin, labels=loss.labels)
        radius, weight = covering_ball(norm, smallest=SMALLEST_RADIUS, ratio=RADIUS_RATIO)
        return Capacity(slope * radius, certified, weight)


def lipschitz_envelope(loss: Loss) -> Loss:
    """The loss that contraction certifies: the ramp in place of the 0-1 loss."""
    return Ramp(labels=loss.labels) if loss.is_zero_one else loss


def lacks_contraction(loss: Loss) -> str | None:
    if lipschitz_envelope(loss).lipschitz(1) is not None:
        return None
    return (
        "a Lipschitz constant for the loss (give Bounded its lipschitz_constant=, or a loss of "
        "your own the method lipschitz)"
    )


def contracted(complexity: Scalar, loss: Loss, width: int) -> jax.Array:
    """The complexity of a Lipschitz loss, from that of a model's `width` outputs."""
    theorem = contraction if width == 1 else vector_contraction
    return theorem(complexity, cast(Scalar, loss.lipschitz(width)))


def rescaled(params: Params, factor: Scalar, origin: Scalar, new_origin: Scalar) -> Params:
    """The params whose outputs are new_origin + factor · (outputs − origin)."""
    return params | {
        "weights": factor * params["weights"],
        "intercept": new_origin + factor * (params["intercept"] - origin),
    }


def total(values: jax.Array, axis: int = -1) -> jax.Array:
    """The sum, rounded up."""
    return round_up(upper_mean(values, axis) * values.shape[axis])


def upper_root(squares: jax.Array) -> jax.Array:
    """The square root, rounded up, with a gradient of 0 at 0."""
    return round_up(safe_sqrt(squares))


def length(*arrays: jax.Array) -> jax.Array:
    """The ℓ2 norm of all the arrays' entries together, rounded up."""
    underflow = 4 * sum(map(jnp.size, arrays)) * jnp.finfo(jnp.float32).tiny
    return upper_root(sum((total(jnp.square(jnp.ravel(array))) for array in arrays), underflow))


def squared_norms(inputs: jax.Array) -> jax.Array:
    """Σ (‖x_i‖² + 1), in which the 1 is the feature that the intercept multiplies."""
    return round_up(jnp.square(length(inputs)) + len(inputs))


def _width(params: Params) -> int:
    return math.prod(jnp.shape(params["intercept"]))


def _best_margin(outputs: jax.Array, y: jax.Array, complexity: jax.Array) -> jax.Array:
    outputs, complexity = jax.lax.stop_gradient((outputs, complexity))
    margins = 2 ** jnp.linspace(-6, 8, 57)
    risks = jax.lax.map(lambda margin: Ramp(margin)(outputs, y).mean(), margins)
    return margins[jnp.argmin(risks + 2 * RADIUS_RATIO * complexity / margins)]
