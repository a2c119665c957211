"""What `Linear`, `Logistic` and `Ridge` share: outputs w·x + b."""

import math

import jax
import jax.numpy as jnp

from boundjax._classes.normed import Normed, length, squared_norms
from boundjax._classes.scaling import Params, flat, output_shape
from boundjax._contracts.protocols import Data
from boundjax._numerics.factors import cholesky, solve_lower
from boundjax._numerics.pytrees import Scalar
from boundjax.bounds import ball_complexity
from boundjax.losses import Loss

_MOST_WHITENED = 1024


class Affine(Normed):
    """Params are `{"weights": [features] or [features, labels], "intercept": [] or [labels]}`."""

    def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> Params:
        """Return small random params, as a starting point for your own training loop."""
        shape = output_shape(loss, data[1])
        weights = 0.01 * jax.random.normal(key, (flat(data[0]).shape[1], *shape))
        return {"weights": weights, "intercept": jnp.zeros(shape)}

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """The outputs for a batch of rows."""
        return affine(params, self.inputs(x, params))

    def unit_norm(self, params: Params) -> jax.Array:
        return length(params["weights"], params["intercept"])

    def unit_complexity(self, inputs: jax.Array, width: int) -> jax.Array:
        return ball_complexity(1.0, width * squared_norms(inputs), n=len(inputs))


def affine(params: Params, inputs: jax.Array) -> jax.Array:
    weights, intercept = jnp.shape(params["weights"]), jnp.shape(params["intercept"])
    # An intercept that was broadcast would count only once in the norm.
    if len(weights) > 2 or math.prod(weights[1:]) != math.prod(intercept):
        raise ValueError(
            f"params has weights of shape {weights} and an intercept of shape {intercept}. "
            "Give each output one column of weights and one intercept."
        )
    return inputs @ params["weights"] + params["intercept"]


def with_ones(inputs: jax.Array) -> jax.Array:
    return jnp.pad(inputs, ((0, 0), (0, 1)), constant_values=1)


def whitening(centred: jax.Array, penalty: Scalar, rows: int | jax.Array) -> jax.Array:
    """A basis in which the Hessian is near a multiple of I; only its diagonal for many columns.

    Without it, L-BFGS in float32 stalls on columns that are unscaled or correlated.
    """
    columns = centred.shape[1]
    damping = 8 * penalty / rows
    diagonal = jnp.square(centred).sum(axis=0) / rows + damping
    scale = jax.lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    if columns > _MOST_WHITENED:
        return scale
    scaled = centred * scale
    hessian = jnp.matmul(scaled.T, scaled, precision="highest") / rows
    factor = cholesky(hessian + jnp.diag(damping * scale**2 + 1e-5 * columns))
    return solve_lower(factor, jnp.diag(scale)).T
