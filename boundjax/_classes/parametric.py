"""Any JAX model, trained by any optax optimiser."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from boundjax._classes.normed import contracted, lacks_contraction, lipschitz_envelope
from boundjax._classes.priors import ParametricSampling
from boundjax._classes.priors.neighbourhood import is_statistic
from boundjax._contracts.complexity import Capacity
from boundjax._contracts.outputs import output_type, scored_labels
from boundjax._contracts.protocols import Data
from boundjax._numerics.descent import minimise_stochastic
from boundjax._numerics.modules import in_mode
from boundjax._numerics.packing import (
    is_float,
    is_key,
    is_traceable,
    only_arrays,
    pack,
    unpack,
)
from boundjax._numerics.pytrees import PyTree, RawInput, is_traced, pytree, static
from boundjax._numerics.requirements import Requirement, positive, whole
from boundjax._numerics.settings import full_precision
from boundjax._numerics.trees import as_arrays, leading
from boundjax.losses import Loss


@pytree
class Parametric(ParametricSampling):
    """Use your own JAX model as a model class, whether in plain pytrees, Flax or Equinox.

    A Flax NNX module is put in training mode for training, and in evaluation mode afterwards. The
    state that it updates (batch statistics, dropout's counter) is kept. For any other model with
    dropout or state, pass `train_apply`. A prior for `Gibbs` must not depend on the certifying
    rows. Half-precision weights are trained through a float32 copy, and keep their own type.

    Args:
        init: `init(key, x)` gives the params, from a batch of the training rows.
        apply: `apply(params, x)` gives the outputs, with no randomness.
        optimizer: A function from a learning rate to an optax optimiser, or an optimiser.
        learning_rate: A number or an optax schedule.
        steps: The number of minibatches.
        batch_size: The number of rows in a minibatch, or `None` for all the rows.
        train_apply: `train_apply(params, x, key)` gives `(outputs, params)` in training mode. The
            arrays that it replaces are state, which the optimiser leaves alone.
        projection: `projection(params)` maps any params into the class.
        complexity: `complexity(x)` bounds from above the Rademacher complexity of the outputs of
            that class on the rows x, with a sign for each row and output. A class-wide `SRM`
            needs it, and takes it on trust.
        prior: For `Gibbs`: a `Gaussian` over the params. The default is a mixture of Gaussians, as
            for `MLP`, around the params that `init` returns for a row of zeros.
        prior_scales: The scales of that default prior, as for `MLP`.
        prior_sample: `prior_sample(key)` draws params from a prior that need not be Gaussian. Pass
            it with `prior_log_density`, in place of `prior`.
        prior_log_density: `prior_log_density(params)` is that prior's log density, up to a
            constant.
        sampler: How `Gibbs` samples the posterior: `"smc"` for sequential Monte Carlo, or
            `"gaussian"` for a trained Gaussian. `"auto"` is `"smc"` for up to 16 weights.

    >>> x = np.linspace(0, 1, 100)
    >>> model = bj.Parametric(lambda key, x: jnp.zeros(()), lambda cut, x: x - cut, steps=500)
    >>> params = model.fit((x, x > 0.5), loss=bj.losses.ZeroOne(), key=jax.random.key(0))
    >>> (model.apply(params, jnp.array([0.1, 0.9])) > 0).tolist()
    [False, True]
    """

    init: Callable[[jax.Array, jax.Array], PyTree] = static()
    apply: Callable[[PyTree, jax.Array], jax.Array] = static()
    optimizer: RawInput = static(default=optax.adam)
    learning_rate: RawInput = 1e-3
    steps: int = static(default=2000, kw_only=True)
    batch_size: int | None = static(default=128, kw_only=True)
    train_apply: Callable[..., tuple[jax.Array, PyTree]] | None = static(default=None, kw_only=True)
    projection: Callable[[PyTree], PyTree] | None = static(default=None, kw_only=True)
    complexity: Callable[[jax.Array], jax.Array] | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        # A function cannot be a pytree leaf, so a schedule is wrapped in a leafless `Partial`.
        if callable(self.learning_rate) and not isinstance(self.learning_rate, Partial):
            object.__setattr__(self, "learning_rate", Partial(self.learning_rate))

    def requirements(self) -> list[Requirement]:
        rate, batch = self.learning_rate, self.batch_size
        return [
            (callable(self.init) and callable(self.apply), "init and apply must be functions."),
            whole("steps", self.steps, 0),
            *([] if batch is None else [whole("batch_size", batch)]),
            *([] if callable(rate) else [positive("learning_rate", rate, or_zero=True)]),
        ]

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability != "complexity":
            return None
        if self.complexity is None:
            return (
                "an upper bound on its complexity, as gradient ascent gives only a lower one "
                "(pass complexity= and projection=)"
            )
        return lacks_contraction(loss)

    def label_count(self, x: jax.Array) -> int:
        def outputs(key: jax.Array, x: jax.Array) -> jax.Array:
            return self.apply(in_mode(self.init(key, x), "eval"), x)

        return scored_labels(output_type(outputs, jax.random.key(0), x))

    def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """The params before any training."""
        return in_mode(self.init(key, as_arrays(data[0])), "eval")

    def project(self, params: PyTree, *, loss: Loss) -> PyTree:
        """The model, mapped into the class."""
        return params if self.projection is None else self.projection(params)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """The params after training on `data`."""
        start_key, training_key = jax.random.split(key)
        x, y = as_arrays(data[0]), jnp.asarray(data[1])
        leaves, structure = jax.tree.flatten(pack(in_mode(self.init(start_key, x), "train")))

        def forward(
            leaves: list[PyTree], x: jax.Array, key: jax.Array
        ) -> tuple[jax.Array, list[PyTree]]:
            params = unpack(jax.tree.unflatten(structure, leaves))
            if self.train_apply is None:
                outputs = self.apply(params, x)
            else:
                outputs, params = self.train_apply(params, x, key)
            return outputs, jax.tree.leaves(pack(params))

        trained = _trained_leaves(forward, leaves, leading(x, self.batch_size), key)

        def part(leaves: list[PyTree], wanted: bool) -> list[PyTree]:
            return [
                leaf if is_trained == wanted else None
                for leaf, is_trained in zip(leaves, trained, strict=True)
            ]

        def whole_of(weights: list[PyTree], state: list[PyTree]) -> list[PyTree]:
            return [s if w is None else w for w, s in zip(weights, state, strict=True)]

        # The optimiser sees the model's own tree, so that its masks can name the parts. Whatever
        # is not a weight is `None` there.
        def as_tree(weights: list[PyTree]) -> PyTree:
            return only_arrays(jax.tree.unflatten(structure, weights))

        def as_list(weights: PyTree) -> list[PyTree]:
            arrays = iter(jax.tree.leaves(weights))
            return [next(arrays) if is_trained else None for is_trained in trained]

        def objective(
            weights: PyTree, state: PyTree, batch: Data, key: jax.Array
        ) -> tuple[jax.Array, PyTree]:
            outputs, after = forward(whole_of(as_list(weights), state), batch[0], key)
            return loss.surrogate(outputs, batch[1]).mean(), part(after, False)

        def project(weights: PyTree) -> PyTree:
            if self.projection is None:
                return weights
            params = unpack(
                jax.tree.unflatten(structure, whole_of(as_list(weights), part(leaves, False)))
            )
            return as_tree(part(jax.tree.leaves(pack(self.projection(params))), True))

        weights, state = minimise_stochastic(
            objective,
            as_tree(part(leaves, True)),
            part(leaves, False),
            (x, y),
            self.optimizer(self.learning_rate) if callable(self.optimizer) else self.optimizer,
            steps=self.steps,
            batch_size=self.batch_size,
            key=training_key,
            project=project,
        )
        return in_mode(
            unpack(jax.tree.unflatten(structure, whole_of(as_list(weights), state))), "eval"
        )

    def capacity(self, params: PyTree, data: Data, *, loss: Loss) -> Capacity:
        """Turn the user's bound for the outputs into one for the loss, by contraction."""
        assert self.complexity is not None
        loss, x = lipschitz_envelope(loss), data[0]
        width = jnp.size(self.apply(params, leading(x, 1)))
        pairs = zip(*map(jax.tree.leaves, (params, self.project(params, loss=loss))), strict=True)
        unmoved = [
            jnp.allclose(a, b, rtol=1e-5, atol=0)
            for a, b in pairs
            if is_traceable(a) and not is_key(a)
        ]
        # The slack covers a model that rounding has left just outside its class.
        with full_precision():
            complexity = contracted(1.0001 * self.complexity(x), loss, width)
        return Capacity(complexity, loss, holds_model=jnp.array(unmoved).all())


def _trained_leaves(
    forward: Callable[..., PyTree], leaves: list[PyTree], *arguments: jax.Array
) -> list[bool]:
    """Which leaves are weights: the floats that a training pass hands back untouched."""
    trained: list[bool] = []

    def probe(leaves: list[PyTree], *arguments: jax.Array) -> None:
        after = forward(leaves, *arguments)[1]
        if len(after) != len(leaves):
            raise ValueError("train_apply must return (outputs, params), with params as they came.")
        trained.extend(is_float(old) and old is new for old, new in zip(leaves, after, strict=True))

    jax.eval_shape(probe, leaves, *arguments)
    return trained


def as_it_predicts(params: PyTree) -> PyTree:
    """A copy of a model in evaluation mode, through whose batch statistics no gradient passes."""

    def copied(path: Sequence[object], leaf: PyTree) -> PyTree:
        return jax.lax.stop_gradient(leaf) if is_traced(leaf) and is_statistic(path) else leaf

    return in_mode(jax.tree.map_with_path(copied, params), "eval")
