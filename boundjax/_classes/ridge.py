"""Ridge regression."""

import jax
import jax.numpy as jnp

from boundjax._classes.affine import Affine
from boundjax._classes.priors import RidgeSampling
from boundjax._classes.scaling import Params, mean_and_spread
from boundjax._contracts.protocols import Data
from boundjax._numerics.factors import constant_svd
from boundjax._numerics.pytrees import Scalar, pytree
from boundjax._numerics.requirements import Requirement, positive
from boundjax._numerics.settings import full_precision
from boundjax.losses import Loss, Squared


@pytree
class Ridge(RidgeSampling, Affine):
    """The minimiser of Σ (w·x + b − y)² + penalty · ‖w‖², as in scikit-learn.

    One factorisation serves every penalty in a family.

    Args:
        penalty: The weight λ of the ℓ2 penalty, which spares the intercept.
        standardize: Whether to centre and scale the features, by statistics of the `fit` rows.
    """

    penalty: Scalar

    def default_loss(self) -> Loss:
        return Squared()

    def requirements(self) -> list[Requirement]:
        return [positive("penalty", self.penalty, or_zero=True)]

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability == "fit" and loss.labels is not None:
            return "a way to score labels: it predicts values (for labels, use bj.Logistic)"
        return super().missing(ability, loss)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """The params that minimise the penalised squared error on `data`."""
        inputs, carried = self.training_inputs(data)
        y = jnp.asarray(data[1], float)
        (mean, _), (y_mean, _) = mean_and_spread(inputs), mean_and_spread(y)
        with full_precision():
            weights = _ridge_weights(inputs - mean, y - y_mean, self.penalty)
            return {"weights": weights, "intercept": y_mean - mean @ weights} | carried


def _ridge_weights(centred: jax.Array, y: jax.Array, penalty: Scalar) -> jax.Array:
    # The SVD, because XᵀX squares the condition number, which float32 cannot afford.
    left, singular, right = constant_svd(centred)
    noise = jnp.where(penalty > 0, 0, 16 * jnp.finfo(y.dtype).eps * singular[0])
    inverse = jnp.where(singular > noise, 1 / (singular**2 + jax.lax.stop_gradient(penalty)), 0)
    weights = jax.lax.stop_gradient(right.T @ (inverse * singular * (y @ left)))

    # A Newton step, which is zero here, carries the gradient: the SVD's own would turn
    # to NaN wherever singular values repeat.
    slope = (y - centred @ weights) @ centred - penalty * weights
    along = right @ slope
    step = right.T @ (inverse * along)
    if centred.shape[1] > len(centred):
        step += (slope - right.T @ along) / jnp.where(penalty > 0, penalty, jnp.inf)
    return weights + (step - jax.lax.stop_gradient(step))
