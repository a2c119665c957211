"""Classifiers and regressors in the ball of a kernel's Hilbert space."""

import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from boundjax._classes.affine import affine
from boundjax._classes.kernels import (
    UNCODED_CENTRES,
    KernelFunction,
    bandwidth_key,
    gram,
    gram_by_feature,
    kernel_requirements,
    pick_centres,
)
from boundjax._classes.linear import fit_in_ball, into_euclidean_ball, trained_in_ball
from boundjax._classes.normed import Normed, rescaled, total, upper_root
from boundjax._classes.scaling import Params, output_shape, output_units
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.protocols import Data
from boundjax._data.targets import needs_one_target
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.factors import cholesky, solve_lower
from boundjax._numerics.pytrees import ByColumn, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, positive, whole
from boundjax._numerics.resources import Resources
from boundjax._numerics.settings import full_precision
from boundjax._suprema import kernel_suprema
from boundjax.bounds import ball_complexity
from boundjax.losses import Loss, ZeroOne

_DIFFERENCES_AT_ONCE = 2**22
# With more features, a sum that is written out takes too long to compile.
_MOST_WRITTEN_OUT = 32


@pytree
class Kernel(Normed):
    """Kernel classifiers or regressors of bounded norm, which `SRM` can certify.

    The models are f + b with ‖f‖² + b² ≤ radius², in the kernel's Hilbert space. The class
    classifies by default. Under a regression loss it regresses, and the radius is then in units of
    half the targets' range.

    With more rows than `centres`, f is built from only that many rows (Nyström's approximation). It
    still lies in the ball, so the certificate is unaffected. Classes in a family that differ only
    in radius share their Gram matrix.

    Args:
        bandwidth: The length h that distances are divided by, or an array with one a column.
        radius: The ball's radius.
        kernel: `"rbf"`, exp(−d²/2h²); `"laplace"`, exp(−d/h); `"matern"`, of order 3/2; or a
            positive definite function of two batches of rows, already divided by h.
        centres: The maximum number of rows to use as kernel centres, up to 16,384.
        steps: The number of descent steps.
        standardize: Whether to centre and scale the features, using the mean and standard deviation
            of the training or reserved rows.

    >>> x = np.linspace(0, 1, 100)
    >>> model = bj.Kernel(0.3, 5.0, steps=20)
    >>> params = model.fit((x, x > 0.5), loss=bj.losses.ZeroOne())
    >>> (model.apply(params, jnp.array([0.1, 0.9])) > 0).tolist()
    [False, True]
    """

    bandwidth: ByColumn
    radius: Scalar
    kernel: str | KernelFunction = static(default="rbf", kw_only=True)
    centres: int = static(default=1024, kw_only=True)
    steps: int = static(default=300, kw_only=True)

    def default_loss(self) -> Loss:
        return ZeroOne()

    def requirements(self) -> list[Requirement]:
        return [
            *kernel_requirements(self.kernel, self.bandwidth, self.centres),
            positive("radius", self.radius),
            whole("steps", self.steps),
        ]

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability == "description":
            return UNCODED_CENTRES
        return needs_one_target(loss) or super().missing(ability, loss)

    def trains_on(self, loss: Loss) -> str | None:
        return trained_in_ball(loss)

    def sharing_key(self) -> Hashable:
        return bandwidth_key(self.bandwidth)

    def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> Params:
        """Return small random params, as a starting point for your own training loop."""
        inputs, carried = self.training_inputs(data)
        centres, shape = pick_centres(inputs, self.centres, None), output_shape(loss, data[1])
        weights = jax.random.normal(key, (len(centres), *shape)) / len(centres)
        return {"centres": centres, "weights": weights, "intercept": jnp.zeros(shape)} | carried

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """The params in the ball that minimise the loss's surrogate on `data`."""
        inputs, carried = self.training_inputs(data)
        centres = pick_centres(inputs, self.centres, key)
        origin, unit = output_units(loss)
        y = (data[1] - origin) / unit if loss.predicts == "values" else data[1]
        with full_precision():
            among = self._gram(centres, centres)
            jitter = 2e-6 * jnp.trace(among) + 1e-30
            factor = cholesky(among + jitter * jnp.eye(len(centres)))
            features = solve_lower(factor, self._gram(inputs, centres).T).T
            project = functools.partial(into_euclidean_ball, radius=self.radius)
            params = fit_in_ball(features, y, loss, project, self.steps)
            params["weights"] = solve_lower(factor, params["weights"], transposed=True)
        return rescaled(params, unit, 0.0, origin) | {"centres": centres} | carried

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """The outputs for a batch of rows."""
        return affine(params, self._gram(self.inputs(x, params), params["centres"]))

    def unit_norm(self, params: Params) -> jax.Array:
        centres = params["centres"]
        weights = params["weights"].reshape(len(centres), -1)
        among = self._gram(centres, centres)
        squares = total((jnp.matmul(weights, weights.T, precision="highest") * among).ravel())
        # Large weights of opposite signs cancel, and could hide a norm in the rounding.
        reach = jax.lax.stop_gradient(
            total(upper_root(jnp.square(weights).sum(1) * jnp.diag(among)))
        )
        roundings = centres.shape[1] + weights.shape[1] + 8
        hidden = roundings * jnp.finfo(among.dtype).eps * reach**2
        return upper_root(squares + hidden + jnp.square(params["intercept"]).sum())

    def unit_complexity(self, inputs: jax.Array, width: int) -> jax.Array:
        diagonal = jax.vmap(lambda row: self._gram(row[None], row[None])[0, 0])(inputs)
        return ball_complexity(1.0, width * total(diagonal + 1), n=len(inputs))

    def score_suprema(
        self, x: jax.Array, *, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """The suprema of one score over the ball."""
        kernel = Partial(_gram_with_intercept, self)
        return kernel_suprema(
            kernel, self.inputs(x), self.radius, draws=draws, key=key, resources=resources
        )

    def _gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        def of_row(row: jax.Array) -> jax.Array:
            return gram(self.kernel, self.bandwidth, row[None], b)[0]

        return map_in_chunks(of_row, a, _DIFFERENCES_AT_ONCE // b.size)


def _gram_with_intercept(ball: Kernel, a: jax.Array, b: jax.Array) -> jax.Array:
    if callable(ball.kernel) or a.shape[1] > _MOST_WRITTEN_OUT:
        return ball._gram(a, b) + 1
    return gram_by_feature(ball.kernel, ball.bandwidth, a, b) + 1
