"""Ridge regression."""

import jax
import jax.numpy as jnp
import optax

from boundjax._classes.affine import Affine, whitening
from boundjax._classes.priors import RidgeSampling
from boundjax._classes.scaling import Params, flat_targets, mean_and_spread
from boundjax._contracts.protocols import Data
from boundjax._data.rows import Rows
from boundjax._numerics.descent import minimise_stochastic
from boundjax._numerics.factors import constant_svd
from boundjax._numerics.pytrees import ByColumn, Scalar, pytree
from boundjax._numerics.requirements import Requirement, for_columns, positive_by_column
from boundjax._numerics.settings import full_precision
from boundjax.losses import Loss, Squared

_STEPS = 1000


@pytree
class Ridge(RidgeSampling, Affine):
    """Linear regression with an ℓ2 penalty.

    It minimises Σ (w·x + b − y)² + penalty · ‖w‖², as scikit-learn's `Ridge` does. Under `Pinball`,
    or your own loss with `predicts="values"`, that solution is the starting point for training on
    the loss itself. One factorisation serves every penalty in a family.

    Args:
        penalty: The weight of the ℓ2 penalty, or an array with one for each column. The intercept
            is not penalised.
        standardize: Whether to centre and scale the features, using the mean and standard deviation
            of the training or reserved rows.

    >>> x = np.linspace(0, 1, 100)
    >>> params = bj.Ridge(0.0).fit((x, 2 * x + 1), loss=bj.losses.Squared())
    >>> round(float(params["weights"][0]), 2), round(float(params["intercept"]), 2)
    (2.0, 1.0)
    """

    penalty: ByColumn

    def default_loss(self) -> Loss:
        return Squared()

    def requirements(self) -> list[Requirement]:
        return [positive_by_column("penalty", self.penalty, or_zero=True)]

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability == "fit" and loss.labels is not None:
            return "a way to score labels: it predicts values (for labels, use bj.Logistic)"
        return super().missing(ability, loss)

    def trains_on(self, loss: Loss) -> str | None:
        return None if loss.error_power == 2 or _follows(loss) else "the squared error"

    def takes_padding(self, ability: str, rows: int) -> bool:
        return ability == "fit"

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """The params that minimise the penalised squared error on `data`."""
        inputs, carried = self.training_inputs(data)
        rows, y = Rows(data), jnp.asarray(data[1], float)
        columns = flat_targets(y)
        mean, y_mean = (mean_and_spread(values, rows.mask)[0] for values in (inputs, columns))
        penalty = for_columns("penalty", self.penalty, inputs.shape[1])
        # A penalty for each column is the penalty 1 on columns that are divided by their roots.
        roots, penalty = (jnp.sqrt(penalty), 1.0) if jnp.ndim(penalty) else (1.0, penalty)
        with full_precision():
            # A row of zeros adds nothing to a least-squares problem.
            centred = rows.masked(inputs - mean) / roots
            solve = _ridge_weights if y.ndim == 1 else jax.vmap(_ridge_weights, (None, 1, None), 1)
            weights = solve(centred, rows.masked(columns - y_mean), penalty)
            offset = y_mean
            if _follows(loss):
                weights, offset = _refined(rows.replace(centred, y), weights, offset, penalty, loss)
            weights = (weights.T / roots).T
            return {"weights": weights, "intercept": offset - mean @ weights} | carried


def _follows(loss: Loss) -> bool:
    return loss.predicts == "values" and loss.error_power is None


def _refined(
    rows: Rows,
    weights: jax.Array,
    offset: jax.Array,
    penalty: Scalar,
    loss: Loss,
) -> tuple[jax.Array, jax.Array]:
    """The weights and the offset after descent on the loss's surrogate from least squares."""
    (centred, y), real = rows, rows.mask
    start = centred @ weights + offset
    # Steps are taken in units of the residuals, along uncorrelated combinations of the columns.
    unit = jnp.sqrt(jnp.square(start - flat_targets(y)).T.mean(axis=-1, where=real) + 1e-30)
    basis = whitening(centred, penalty, rows.size)
    # The surrogate is rescaled to the squared error's size, so that the penalty keeps its meaning.
    size = jnp.abs(loss.surrogate(start, y).mean(where=real)) + 1e-30

    def moved(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        change = basis @ shift[:-1] if basis.ndim == 2 else (shift[:-1].T * basis).T
        return weights + unit * change, offset + unit * shift[-1]

    def objective(
        shift: jax.Array, state: None, batch: Data, key: jax.Array | None
    ) -> tuple[jax.Array, None]:
        weights, offset = moved(shift)
        risk = loss.surrogate(batch[0] @ weights + offset, batch[1]).mean(where=Rows(batch).mask)
        squares = (jnp.square(weights) / unit).sum() / unit.sum()
        return risk / size + penalty * squares / rows.size, state

    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, _STEPS))
    none = jnp.zeros((len(weights) + 1, *weights.shape[1:]))
    shift, _ = minimise_stochastic(
        objective,
        none,
        None,
        rows,
        optimizer,
        steps=_STEPS,
        batch_size=1024,
        key=jax.random.key(0),
        real=rows.size,
    )
    after, before = (objective(each, None, rows, None)[0] for each in (shift, none))
    return moved(jnp.where(after < before, shift, none))


def _ridge_weights(centred: jax.Array, y: jax.Array, penalty: Scalar) -> jax.Array:
    # The SVD avoids forming XᵀX, whose squared condition number is too large for float32.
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
