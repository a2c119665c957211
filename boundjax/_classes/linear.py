"""Linear classifiers in a norm ball."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from boundjax._classes.affine import Affine, affine, with_ones
from boundjax._classes.growth import HalfSpaces, lacks_two_labels
from boundjax._classes.normed import lipschitz_envelope, total, upper_root
from boundjax._classes.scaling import Params, output_shape
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.protocols import Data
from boundjax._data.targets import needs_labels, needs_one_target
from boundjax._numerics.descent import minimise_projected
from boundjax._numerics.pytrees import Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, one_of, positive, whole
from boundjax._numerics.resources import Resources
from boundjax._suprema import linear_suprema
from boundjax.losses import Bounded, Loss, Ramp, ZeroOne


@pytree
class Linear(HalfSpaces, Affine):
    """Linear classifiers whose weights have a bounded norm.

    The scores are w·x + b with ‖(w, b)‖ ≤ radius, fitted by projected gradient descent. A smaller
    radius gives a smaller complexity penalty under `SRM`.

    Args:
        radius: The ball's radius. For more than two labels, the norm is over all the weights.
        norm: 1, 2 or `math.inf`.
        steps: The number of descent steps.
        standardize: Whether to centre and scale the features, using the mean and standard deviation
            of the training or reserved rows.

    >>> x = np.linspace(0, 1, 100)
    >>> model = bj.Linear(5.0)
    >>> params = model.fit((x, x > 0.5), loss=bj.losses.ZeroOne())
    >>> (model.apply(params, jnp.array([0.1, 0.9])) > 0).tolist()
    [False, True]
    """

    radius: Scalar
    norm: float = static(default=2)
    steps: int = static(default=500, kw_only=True)

    def default_loss(self) -> Loss:
        return ZeroOne()

    def requirements(self) -> list[Requirement]:
        return [
            positive("radius", self.radius),
            one_of("norm", self.norm, (1, 2, math.inf)),
            whole("steps", self.steps),
        ]

    def missing(self, ability: str, loss: Loss) -> str | None:
        return (
            needs_labels(ability, loss)
            or needs_one_target(loss)
            or lacks_two_labels(ability, loss)
            or super().missing(ability, loss)
        )

    def trains_on(self, loss: Loss) -> str | None:
        return trained_in_ball(loss)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """The params in the ball that minimise the loss's surrogate on `data`."""
        inputs, carried = self.training_inputs(data)
        params = fit_in_ball(inputs, data[1], loss, self._nearest_in_ball, self.steps)
        return self.project(params, loss=loss) | carried

    def project(self, params: Params, *, loss: Loss) -> Params:
        nearest = self._nearest_in_ball({name: params[name] for name in ("weights", "intercept")})
        return super().project(params | nearest, loss=loss)

    def _nearest_in_ball(self, params: Params) -> Params:
        if self.norm == 1:
            return optax.projections.projection_l1_ball(params, self.radius)
        if self.norm == 2:
            return into_euclidean_ball(params, self.radius)
        return optax.projections.projection_linf_ball(params, self.radius)

    def unit_norm(self, params: Params) -> jax.Array:
        if self.norm == 2:
            return super().unit_norm(params)
        sizes = jnp.abs(jnp.append(params["weights"], params["intercept"]))
        return total(sizes) if self.norm == 1 else sizes.max()

    def unit_complexity(self, inputs: jax.Array, width: int) -> jax.Array:
        if self.norm == 2:
            return super().unit_complexity(inputs, width)
        columns = upper_root(total(jnp.square(with_ones(inputs)), axis=0)) / len(inputs)
        if self.norm == 1:  # Massart's lemma, on the ball's corners.
            return columns.max() * math.sqrt(2 * math.log(2 * width * len(columns)))
        return width * total(columns)

    def score_suprema(
        self, x: jax.Array, *, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """The suprema of one score over the ball."""
        inputs = with_ones(self.inputs(x))
        return linear_suprema(
            inputs, self.radius, self.norm, draws=draws, key=key, resources=resources
        )


def into_euclidean_ball(params: Params, radius: Scalar) -> Params:
    squares = optax.tree.norm(params, squared=True)
    return optax.tree.scale(radius * jax.lax.rsqrt(jnp.maximum(squares, radius**2)), params)


def trained_in_ball(loss: Loss) -> str | None:
    """What `fit_in_ball` minimises, if that is not the loss's own surrogate."""
    if loss.predicts == "values":
        return None if loss.error_power == 2 else "the squared error"
    return "the hinge loss" if _is_opaque(loss) else None


def _is_opaque(loss: Loss) -> bool:
    """Whether nothing is known of the surrogate's curvature, which sets the length of a step."""
    return loss.predicts is None or isinstance(loss, Bounded)


def fit_in_ball(
    inputs: jax.Array, y: jax.Array, loss: Loss, project: Callable[[Params], Params], steps: int
) -> Params:
    """The w·x + b of least surrogate loss in the convex set that `project` maps onto."""
    shape, trained = output_shape(loss, y), lipschitz_envelope(loss)
    if _is_opaque(trained) and trained.predicts != "values":
        trained = Ramp()

    def objective(params: Params) -> jax.Array:
        outputs = affine(params, inputs)
        if trained.predicts == "values":
            return jnp.square(outputs - y).mean() / 2
        return trained.surrogate(outputs, y).mean()

    # Only the ramp's surrogate curves more sharply as its margin shrinks.
    curvature = (
        2 * Ramp.lipschitz(trained, math.prod(shape)) ** 2 if isinstance(trained, Ramp) else 1
    )
    smoothness = jax.lax.stop_gradient(curvature * _largest_second_moment(inputs))
    start = {"weights": jnp.zeros((inputs.shape[1], *shape)), "intercept": jnp.zeros(shape)}
    return minimise_projected(objective, start, project, smoothness=smoothness, steps=steps)


def _largest_second_moment(inputs: jax.Array) -> jax.Array:
    """The top eigenvalue of XᵀX / n, with the intercept's column, by power iteration."""
    inputs = with_ones(inputs)

    def step(_: int, vector: jax.Array) -> jax.Array:
        return (inputs @ (vector / jnp.linalg.norm(vector))) @ inputs / len(inputs)

    start = jnp.cos(jnp.arange(inputs.shape[1], dtype=inputs.dtype))
    return 1.1 * jnp.linalg.norm(jax.lax.fori_loop(0, 20, step, start))
