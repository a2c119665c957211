"""Kernel ridge regression, and classification by least squares."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp

from boundjax._classes.affine import affine
from boundjax._classes.kernels import (
    UNCODED_CENTRES,
    KernelFunction,
    bandwidth_key,
    gram,
    kernel_requirements,
    pick_centres,
    quick_gram,
)
from boundjax._classes.scaling import Params, Scaled, flat_targets, mean_and_spread, output_shape
from boundjax._contracts.protocols import Data
from boundjax._data.rows import Rows
from boundjax._numerics.chunks import even_chunk, fold_blocks, take
from boundjax._numerics.descent import is_differentiating
from boundjax._numerics.factors import cholesky, solve_lower
from boundjax._numerics.padding import padded_length
from boundjax._numerics.pytrees import ByColumn, PyTree, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, positive
from boundjax._numerics.settings import full_precision
from boundjax.losses import Loss

_ENTRIES_AT_ONCE = 2**23
# The solve grows with the cube of the rows, so beyond these, padding costs more than compiling.
_MOST_PADDED = 2048


@pytree
class KernelRidge(Scaled):
    """Kernel ridge regression, which also classifies by least squares.

    It minimises Σ (f(x) + ȳ − y)² + penalty · ‖f‖² in the kernel's Hilbert space. For
    classification, the target is +1 for the right label and −1 for the others.

    A direct solve makes it much faster than `Kernel`, but it has no class-wide complexity bound.
    Classes in a family that differ only in penalty share their Gram matrix.

    Args:
        bandwidth: The length h that distances are divided by, or an array with one a column.
            With `standardize`, its unit is √(number of features), so that one value suits tables
            of any width.
        penalty: The weight of the squared norm.
        kernel: As for `Kernel`.
        centres: The number of kernel centres in Nyström's approximation, which is used when there
            are over three times as many rows.
        standardize: Whether to centre and scale the features, using the mean and standard deviation
            of the training or reserved rows.

    >>> x = np.linspace(0, 1, 100)
    >>> model = bj.KernelRidge(0.3, 0.1)
    >>> params = model.fit((x, x > 0.5), loss=bj.losses.ZeroOne())
    >>> (model.apply(params, jnp.array([0.1, 0.9])) > 0).tolist()
    [False, True]
    """

    bandwidth: ByColumn
    penalty: Scalar
    kernel: str | KernelFunction = static(default="rbf", kw_only=True)
    centres: int = static(default=2048, kw_only=True)

    def requirements(self) -> list[Requirement]:
        shared = kernel_requirements(self.kernel, self.bandwidth, self.centres)
        return [*shared, positive("penalty", self.penalty)]

    def missing(self, ability: str, loss: Loss) -> str | None:
        return UNCODED_CENTRES if ability == "description" else None

    def trains_on(self, loss: Loss) -> str | None:
        return None if loss.error_power == 2 or loss.reads == "labels" else "the squared error"

    def sharing_key(self) -> Hashable:
        return bandwidth_key(self.bandwidth)

    def takes_padding(self, ability: str, rows: int) -> bool:
        return ability == "fit" and padded_length(rows) <= min(3 * self.centres, _MOST_PADDED)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """The params that minimise the penalised squared error on `data`."""
        inputs, carried = self.training_inputs(data)
        rows, y = Rows(data), flat_targets(data[1])
        if loss.labels is not None or loss.predicts == "labels":
            shape = output_shape(loss, y)
            y = 2 * (jax.nn.one_hot(y, *shape) if shape and y.ndim == 1 else y > 0) - 1.0
        mean, _ = mean_and_spread(y.astype(float), rows.mask)
        # Up to here, the exact solve takes fewer operations than the approximate one.
        exact = len(inputs) <= 3 * self.centres
        centres = pick_centres(inputs, len(inputs) if exact else self.centres, None)
        # A centre that is padding has no kernel with any row, and so gets the weight 0.
        among = rows.masked(rows.masked(self._gram(centres, centres)).T)
        # Enough to keep Cholesky's pivots positive through the rounding of the Gram matrix.
        jitter = 1e-6 * jnp.trace(among)
        ridge = jnp.maximum(self.penalty, jitter)
        with full_precision():
            if exact:
                weights = _solve(among, ridge, rows.masked(y - mean))
            else:
                factor = _factor(among, jitter)
                moments, right = self._normal_equations(factor, centres, inputs, y - mean)
                whitened = _solve(moments, ridge, right)
                weights = solve_lower(factor, whitened, transposed=True)
        return {"centres": centres, "weights": weights, "intercept": mean} | carried

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """The outputs for a batch of rows."""
        inputs = self.inputs(x, params)
        # The exact form's gradient would hold a number for each row, centre and column.
        between = quick_gram if is_differentiating() else gram
        return affine(params, between(self.kernel, self._length(inputs), inputs, params["centres"]))

    def _normal_equations(
        self, factor: jax.Array, centres: jax.Array, inputs: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """FᵀF and Fᵀy for the whitened features F, of which only a block of rows is ever held."""
        size = even_chunk(len(inputs), _ENTRIES_AT_ONCE // len(centres))

        def add(sums: tuple[jax.Array, ...], start: jax.Array, fresh: jax.Array) -> PyTree:
            rows, targets = take((inputs, y), start, size)
            features = solve_lower(factor, self._gram(rows, centres).T) * fresh
            return sums[0] + features @ features.T, sums[1] + features @ targets

        empty = jnp.zeros_like(factor), jnp.zeros((len(centres), *y.shape[1:]))
        return fold_blocks(add, empty, len(inputs), size)

    def _gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return quick_gram(self.kernel, self._length(a), a, b)

    def _length(self, inputs: jax.Array) -> ByColumn:
        return self.bandwidth * (inputs.shape[1] ** 0.5 if self.standardize else 1)


def _factor(matrix: jax.Array, ridge: Scalar) -> jax.Array:
    return cholesky(matrix + ridge * jnp.eye(len(matrix)))


def _solve(matrix: jax.Array, ridge: Scalar, right: jax.Array) -> jax.Array:
    """The solution, whose gradient takes one more solve, and none of the factorisation."""
    factor = _factor(*jax.lax.stop_gradient((matrix, ridge)))
    return jax.lax.custom_linear_solve(
        lambda x: matrix @ x + ridge * x,
        right,
        lambda _, values: solve_lower(factor, solve_lower(factor, values), transposed=True),
        symmetric=True,
    )
