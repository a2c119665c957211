"""Dense ReLU networks."""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

from boundjax._classes.affine import affine
from boundjax._classes.normed import Normed, length, rescaled, squared_norms
from boundjax._classes.priors import MLPSampling
from boundjax._classes.scaling import Params, flat, flat_targets, mean_and_spread, output_shape
from boundjax._contracts.protocols import Data
from boundjax._data.rows import Rows
from boundjax._numerics.descent import minimise_stochastic
from boundjax._numerics.pytrees import RawInput, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, positive, whole
from boundjax.bounds import layer_peeling_complexity
from boundjax.losses import Loss


@pytree
class MLP(MLPSampling, Normed):
    """A fully connected ReLU network, for classification or regression.

    It is trained by AdamW on minibatches, and the loss determines the number of outputs. The
    network's norm is the product of its layers' Frobenius norms, biases included. `SRM` bounds the
    complexity from that norm, by layer peeling.

    Args:
        hidden: The width of each hidden layer.
        learning_rate: The peak of a schedule that warms up and then decays to 0.
        weight_decay: AdamW's decoupled decay.
        steps: The number of minibatches.
        batch_size: The number of rows in a minibatch.
        radius: A limit on the norm, or `None` for none.
        standardize: Whether to centre and scale the features, using the mean and standard deviation
            of the training or reserved rows.
        prior_scales: For `Gibbs`, whose prior is an even mixture of Gaussians around the initial
            weights: their standard deviations, as multiples of the size of a layer's initial
            weights.

    >>> x = np.linspace(0, 1, 100)
    >>> model = bj.MLP((8,), steps=200, standardize=True)
    >>> params = model.fit((x, x > 0.5), loss=bj.losses.ZeroOne(), key=jax.random.key(0))
    >>> (model.apply(params, jnp.array([0.1, 0.9])) > 0).tolist()
    [False, True]
    """

    hidden: tuple[int, ...] = static()
    learning_rate: Scalar = dataclasses.field(default=1e-2, kw_only=True)
    weight_decay: Scalar = dataclasses.field(default=1e-2, kw_only=True)
    steps: int = static(default=1500, kw_only=True)
    batch_size: int = static(default=128, kw_only=True)
    radius: Scalar | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        widths: RawInput = self.hidden
        object.__setattr__(self, "hidden", tuple(widths) if np.ndim(widths) else (widths,))

    def requirements(self) -> list[Requirement]:
        return [
            *(whole("each width in hidden", width) for width in self.hidden),
            positive("learning_rate", self.learning_rate),
            positive("weight_decay", self.weight_decay, or_zero=True),
            whole("steps", self.steps),
            whole("batch_size", self.batch_size),
            *([] if self.radius is None else [positive("radius", self.radius)]),
        ]

    def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> Params:
        """Return random params, as a starting point for your own training loop."""
        widths = (flat(data[0]).shape[1], *self.hidden)
        shapes = [
            *itertools.pairwise(widths),
            (widths[-1], *output_shape(loss, data[1])),
        ]
        # All the layers share one draw, because each call of the generator adds compile time.
        sizes = [math.prod(shape) for shape in shapes]
        draws = jnp.split(jax.random.uniform(key, (sum(sizes),), minval=-1), np.cumsum(sizes)[:-1])
        *hidden, last = (
            {
                "weights": draw.reshape(shape) * (3 / shape[0]) ** 0.5,
                "intercept": jnp.zeros(shape[1:]),
            }
            for draw, shape in zip(draws, shapes, strict=True)
        )
        return last | {"hidden": hidden}

    def takes_padding(self, ability: str, rows: int) -> bool:
        return ability == "fit" and rows > self.batch_size

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> Params:
        """The params after training on `data`."""
        inputs, carried = self.training_inputs(data)
        rows, y = Rows(data), jnp.asarray(data[1])
        # The weights that are trained predict standardised targets.
        has_values = loss.predicts != "labels" and loss.labels is None and y.dtype.kind == "f"
        origin, unit = mean_and_spread(flat_targets(y), rows.mask) if has_values else (0.0, 1.0)
        size = jnp.mean(unit ** (loss.error_power or 0))

        def objective(
            weights: Params, state: None, batch: Data, key: jax.Array
        ) -> tuple[jax.Array, None]:
            outputs = origin + unit * forward(weights, batch[0])
            return loss.surrogate(outputs, batch[1]).mean() / size, state

        def project(weights: Params) -> Params:
            inside = self.project(rescaled(weights, unit, 0.0, origin), loss=loss)
            return weights if self.radius is None else rescaled(inside, 1 / unit, origin, 0.0)

        def schedule(step: jax.Array) -> jax.Array:
            progress = (step + 1) / (self.steps + 1)
            return self.learning_rate * jnp.minimum(20 * progress, 1) * (1 - progress)

        start_key, training_key = jax.random.split(key)
        weights, _ = minimise_stochastic(
            objective,
            self.initial_params(data, loss=loss, key=start_key),
            None,
            (inputs, y),
            optax.adamw(schedule, weight_decay=self.weight_decay),
            steps=self.steps,
            batch_size=self.batch_size,
            key=training_key,
            project=project,
            real=rows.size,
        )
        return rescaled(weights, unit, 0.0, origin) | carried

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """The outputs for a batch of rows."""
        return forward(params, self.inputs(x, params))

    def unit_norm(self, params: Params) -> jax.Array:
        # A bias is a weight on a constant unit, which each hidden layer passes on with weight 1.
        norm = length(params["weights"], params["intercept"])
        for layer in params["hidden"]:
            norm *= length(layer["weights"], layer["intercept"], jnp.ones(1))
        # Layer peeling is for the class's depth: params of another depth lie outside it.
        return norm if len(params["hidden"]) <= len(self.hidden) else jnp.inf * jnp.ones(())

    def unit_complexity(self, inputs: jax.Array, width: int) -> jax.Array:
        unit_layers = jnp.ones(len(self.hidden) + 1)
        return width * layer_peeling_complexity(unit_layers, squared_norms(inputs), n=len(inputs))


def forward(params: Params, inputs: jax.Array) -> jax.Array:
    for layer in params["hidden"]:
        inputs = jax.nn.relu(affine(layer, inputs))
    return affine(params, inputs)
