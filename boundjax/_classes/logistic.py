"""Logistic regression with an ℓ2 penalty."""

import jax
import jax.numpy as jnp

from boundjax._classes.affine import Affine, affine, whitening
from boundjax._classes.growth import HalfSpaces, lacks_two_labels
from boundjax._classes.priors import LogisticSampling
from boundjax._classes.scaling import Params, mean_and_spread, output_shape, trains_by_log_loss
from boundjax._contracts.protocols import Data
from boundjax._data.rows import Rows
from boundjax._data.targets import needs_labels
from boundjax._numerics.descent import minimise_convex
from boundjax._numerics.pytrees import ByColumn, pytree
from boundjax._numerics.requirements import Requirement, for_columns, positive_by_column
from boundjax._numerics.settings import full_precision
from boundjax.losses import Loss, ZeroOne


@pytree
class Logistic(LogisticSampling, HalfSpaces, Affine):
    """Logistic regression with an ℓ2 penalty, for any number of labels.

    It minimises Σ log loss + penalty · ‖w‖² / 2 by L-BFGS, as scikit-learn's
    `LogisticRegression(C=1 / penalty)` does.

    Args:
        penalty: The weight of the ℓ2 penalty, or an array with one for each column. The intercept
            is not penalised.
        standardize: Whether to centre and scale the features, using the mean and standard deviation
            of the training or reserved rows.
        sampler: How `Gibbs` samples the posterior: `"smc"` for sequential Monte Carlo, or
            `"gaussian"` for a trained Gaussian. `"auto"` is `"smc"` unless the data is large.

    >>> x = np.linspace(0, 1, 100)
    >>> model = bj.Logistic(1.0)
    >>> params = model.fit((x, x > 0.5), loss=bj.losses.ZeroOne())
    >>> (model.apply(params, jnp.array([0.1, 0.9])) > 0).tolist()
    [False, True]
    """

    penalty: ByColumn

    def default_loss(self) -> Loss:
        return ZeroOne()

    def requirements(self) -> list[Requirement]:
        return [positive_by_column("penalty", self.penalty, or_zero=True)]

    def missing(self, ability: str, loss: Loss) -> str | None:
        return (
            needs_labels(ability, loss)
            or lacks_two_labels(ability, loss)
            or super().missing(ability, loss)
        )

    def trains_on(self, loss: Loss) -> str | None:
        return None if trains_by_log_loss(loss) else "the log loss"

    def takes_padding(self, ability: str, rows: int) -> bool:
        return ability in ("fit", "particles")

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """The params that minimise the penalised log loss on `data`."""
        inputs, carried = self.training_inputs(data)
        rows, shape = Rows(data), output_shape(loss, data[1])
        mean, _ = mean_and_spread(inputs, rows.mask)
        centred = rows.masked(inputs - mean)
        penalty = for_columns("penalty", self.penalty, inputs.shape[1])
        basis = jax.lax.stop_gradient(whitening(centred, penalty, rows.size))

        def on_centred(whitened: Params) -> Params:
            weights = whitened["weights"]
            return whitened | {
                "weights": basis @ weights if basis.ndim == 2 else (weights.T * basis).T
            }

        def objective(whitened: Params) -> jax.Array:
            params = on_centred(whitened)
            log_loss = ZeroOne().surrogate(affine(params, centred), rows.y).sum(where=rows.mask)
            return (log_loss + (penalty * jnp.square(params["weights"]).T).sum() / 2) / rows.size

        start = {"weights": jnp.zeros((inputs.shape[1], *shape)), "intercept": jnp.zeros(shape)}
        with full_precision():
            params = on_centred(minimise_convex(objective, start))
            return params | {"intercept": params["intercept"] - mean @ params["weights"]} | carried
