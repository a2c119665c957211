"""Any JAX model, trained by any optax optimiser."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from boundjax._classes.gibbs import ParametricSampling
from boundjax._classes.normed import contraction_factor, lacks_contraction, lipschitz_envelope
from boundjax._core.packing import is_array, is_float, pack, unpack
from boundjax._core.protocols import Capacity, Data
from boundjax._core.rows import label_count_of
from boundjax._core.training import minimise_stochastic
from boundjax._pytree import PyTree, pytree, static
from boundjax._requirements import Requirement, positive, whole
from boundjax.bounds import round_up
from boundjax.losses import Loss


@pytree
class Parametric(ParametricSampling):
    """Any JAX model: plain pytrees, Flax or Equinox.

    A Flax NNX module needs nothing more: it is put in training mode to train and in evaluation mode
    after, and what it changes in itself (batch statistics, dropout's counter) is carried along.
    Other models with dropout or state give `train_apply`.

    Args:
        init: `init(key, x)` gives the params, from a batch of the training rows.
        apply: `apply(params, x)` gives the outputs, with no randomness.
        optimizer: A function from a learning rate to an optax optimiser, or an optimiser.
        learning_rate: A number or an optax schedule.
        steps: The number of minibatches.
        batch_size: The rows in each, or `None` for all.
        train_apply: `train_apply(params, x, key)` gives `(outputs, params)` in training mode. The
            arrays that it replaces are state, which the optimiser leaves alone.
        projection: `projection(params)` maps any params into the class.
        complexity: `complexity(x)` bounds from above the Rademacher complexity of the outputs of
            that class on the rows x, with a sign for each row and output. `SRM` needs it, and
            takes it on trust.
    """

    init: Callable[[jax.Array, jax.Array], PyTree] = static()
    apply: Callable[[PyTree, jax.Array], jax.Array] = static()
    optimizer: Any = static(default=optax.adam)
    learning_rate: Any = 1e-3
    steps: int = static(default=2000, kw_only=True)
    batch_size: int | None = static(default=128, kw_only=True)
    train_apply: Callable[..., tuple[jax.Array, PyTree]] | None = static(default=None, kw_only=True)
    projection: Callable[[PyTree], PyTree] | None = static(default=None, kw_only=True)
    complexity: Callable[[jax.Array], jax.Array] | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        # A schedule cannot be a leaf; wrapped, it is a pytree that has none.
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

    def label_count(self, x: Any) -> int:
        def outputs(key: jax.Array, x: jax.Array) -> jax.Array:
            return self.apply(_in_mode(self.init(key, x), "eval"), x)

        return label_count_of(outputs, jax.random.key(0), x)

    def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """The params before any training."""
        return _in_mode(self.init(key, jnp.asarray(data[0])), "eval")

    def project(self, params: PyTree, *, loss: Loss) -> PyTree:
        """The model, mapped into the class."""
        return params if self.projection is None else self.projection(params)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """The params after training on `data`."""
        start_key, training_key = jax.random.split(key)
        x, y = jnp.asarray(data[0]), jnp.asarray(data[1])
        leaves, structure = jax.tree.flatten(pack(_in_mode(self.init(start_key, x), "train")))

        def forward(leaves: list[Any], x: jax.Array, key: jax.Array) -> tuple[jax.Array, list[Any]]:
            params = unpack(jax.tree.unflatten(structure, leaves))
            if self.train_apply is None:
                outputs = self.apply(params, x)
            else:
                outputs, params = self.train_apply(params, x, key)
            return outputs, jax.tree.leaves(pack(params))

        trained = _trained_leaves(forward, leaves, x[: self.batch_size], key)

        def part(leaves: list[Any], wanted: bool) -> list[Any]:
            return [
                leaf if is_trained == wanted else None
                for leaf, is_trained in zip(leaves, trained, strict=True)
            ]

        def whole_of(weights: list[Any], state: list[Any]) -> list[Any]:
            return [s if w is None else w for w, s in zip(weights, state, strict=True)]

        # The optimiser sees the model's own structure, so that its masks can name the parts.
        def as_tree(weights: list[Any]) -> PyTree:
            return jax.tree.unflatten(structure, weights) if all(trained) else weights

        def as_list(weights: PyTree) -> list[Any]:
            return jax.tree.leaves(weights) if all(trained) else weights

        def objective(weights: PyTree, state: Any, batch: Data, key: jax.Array) -> Any:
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
        return _in_mode(
            unpack(jax.tree.unflatten(structure, whole_of(as_list(weights), state))), "eval"
        )

    def capacity(self, params: PyTree, data: Data, *, loss: Loss) -> Capacity:
        """The user's bound on the outputs' complexity, contracted to the loss."""
        assert self.complexity is not None
        loss, x = lipschitz_envelope(loss), data[0]
        width = jnp.size(self.apply(params, x[:1]))
        pairs = zip(*map(jax.tree.leaves, (params, self.project(params, loss=loss))), strict=True)
        unmoved = [jnp.allclose(a, b, rtol=1e-5, atol=0) for a, b in pairs if _is_numeric(a)]
        # The slack covers a model that rounding has left just outside its class.
        complexity = round_up(1.0001 * contraction_factor(loss, width) * self.complexity(x))
        return Capacity(complexity, loss, holds_model=jnp.array(unmoved).all())


def _is_numeric(leaf: Any) -> bool:
    if is_array(leaf):
        return not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return isinstance(leaf, int | float)


def _in_mode(params: PyTree, mode: str) -> PyTree:
    """Switch a Flax NNX module, in place, to `"train"` or `"eval"`."""
    if callable(getattr(params, "train", None)) and callable(getattr(params, "eval", None)):
        getattr(params, mode)()
    return params


def _trained_leaves(forward: Callable[..., Any], leaves: list[Any], *arguments: Any) -> list[bool]:
    """Which leaves are weights: the floats that a training pass hands back untouched."""
    trained: list[bool] = []

    def probe(leaves: list[Any], *arguments: Any) -> None:
        after = forward(leaves, *arguments)[1]
        if len(after) != len(leaves):
            raise ValueError("train_apply must return (outputs, params), with params as they came.")
        trained.extend(is_float(old) and old is new for old, new in zip(leaves, after, strict=True))

    jax.eval_shape(probe, leaves, *arguments)
    return trained
