"""The one path from a model to its outputs, and from outputs to losses.

Certifying and predicting both go through here, which is what makes them agree.
"""

import math
from collections.abc import Callable
from typing import cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.capabilities import on_host
from boundjax._contracts.protocols import ModelClass
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.compiling import compiled, holds_users_code
from boundjax._numerics.integers import too_wide_for_floats, unwrapped
from boundjax._numerics.labels import Labels
from boundjax._numerics.packing import pack, unpack
from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced, pytree, static
from boundjax._numerics.settings import full_precision
from boundjax.losses import Loss, ZeroOne, in_shape, label_scores, over_outputs
from boundjax.measures import Measure

ROWS_AT_ONCE = 2048

Apply = Callable[[PyTree, jax.Array], jax.Array]


def outputs_of(member: ModelClass, params: PyTree, x: RawInput) -> jax.Array:
    """Compute a model's outputs exactly as `Selection.predict` will.

    A method of your own must score models through this function, and not through `apply`.

    Args:
        member: The model's class, as shaped.
        params: The model.
        x: The rows, as the class's `Task` holds them.

    Returns:
        The outputs, with one entry a row on the first axis.

    >>> stump = {"feature": jnp.array(0), "threshold": 0.5, "sign": 1.0}
    >>> bj.extend.outputs_of(bj.Stumps(), stump, jnp.array([[0.2], [0.8]])).tolist()
    [-1.0, 1.0]
    """
    if on_host(member):
        with full_precision():
            outputs = member.apply(unpack(params), x)
        if isinstance(outputs, jax.Array):
            return outputs
        # `jnp.asarray` would compile a program for each number of rows, and keep them all.
        return jax.device_put(np.array(unwrapped(outputs)))
    return _compiled_outputs(member, portable(member, params), x)


@compiled()
def _compiled_outputs(member: ModelClass, params: PyTree, x: jax.Array) -> jax.Array:
    return row_outputs(member.apply, params, x)


def portable(member: ModelClass, params: PyTree) -> PyTree:
    """A model in the form that can enter and leave the `jit` that its class runs under."""
    return params if on_host(member) else pack(params)


def row_outputs(apply: Apply, params: PyTree, x: Array, chunk: int = ROWS_AT_ONCE) -> jax.Array:
    """A JAX model's outputs, at full precision and in bounded memory.

    Each row is a batch of its own, because statistics of a shared batch would tie the rows' losses
    together and void the certificate.
    """

    def of_row(row: jax.Array) -> jax.Array:
        outputs = apply(unpack(params), jax.tree.map(lambda leaf: leaf[None], row))
        if isinstance(outputs, tuple | dict):
            raise TypeError(
                f"apply must return one array of outputs, not {type(outputs).__name__}."
            )
        outputs = jnp.asarray(outputs)
        if outputs.shape[:1] != (1,) and outputs.size != 1:
            raise ValueError(
                f"apply must keep the batch axis first, but gave shape {outputs.shape} for one row."
            )
        return outputs[0] if outputs.ndim else outputs

    with full_precision():
        return map_in_chunks(of_row, x, chunk)


def output_type(apply: Apply, params: PyTree, x: Array) -> jax.ShapeDtypeStruct:
    """The shape and the dtype of a model's outputs for one row. Nothing is computed."""
    return jax.eval_shape(lambda *given: row_outputs(apply, *given), pack(params), row_type(x))


def row_type(x: PyTree) -> PyTree:
    """The shapes and the dtypes of a batch of one row."""

    def of(leaf: Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, *leaf.shape[1:]), jax.dtypes.canonicalize_dtype(leaf.dtype))

    return jax.tree.map(of, x)


def scored_labels(outputs: Array | jax.ShapeDtypeStruct) -> int:
    """How many labels these outputs score. A single score stands for two."""
    return max(math.prod(outputs.shape[1:]), 2)


def row_losses(loss: Loss, outputs: jax.Array, y: jax.Array) -> jax.Array:
    """Each row's loss: booleans for the 0-1 loss, and otherwise NaN where it leaves its range."""
    if loss.is_zero_one and isinstance(loss, ZeroOne):
        return loss.errors(outputs, y)
    with full_precision():
        if holds_users_code(loss):
            # As with a model, the user's code gets no chance to mix the rows.
            losses = jax.vmap(lambda o, t: jnp.reshape(loss(o[None], t[None]), ()))(outputs, y)
        else:
            losses = loss(outputs, y)
    chex.assert_shape(losses, y.shape[:1])
    if loss.is_zero_one:
        return losses != 0
    low, high = loss.range
    trusted = (losses >= low) & (losses <= high)
    if loss.labels is None and jnp.issubdtype(outputs.dtype, jnp.floating):
        trusted &= ~jnp.broadcast_to(too_wide_for_floats(y), y.shape).any(over_outputs(y))
    return jnp.where(trusted, jnp.asarray(losses, float), jnp.nan)


def check_outputs(loss: Loss, outputs: Array, rows: int) -> None:
    if len(outputs) != rows:
        raise ValueError(f"The model gave {len(outputs)} outputs for {rows} rows.")
    if loss.has_tags:
        in_shape(outputs, loss.target_shape)
    elif loss.labels is not None and scored_labels(outputs) != len(loss.labels):
        raise ValueError(
            f"The model scores {scored_labels(outputs)} labels, but there are {len(loss.labels)}."
        )


@compiled()
def losses_of(loss: Loss, outputs: Array, y: Array) -> tuple[jax.Array, jax.Array]:
    """Each row's loss, as `row_losses` gives it, and whether the model has diverged."""
    check_outputs(loss, outputs, len(y))
    # A score of −∞ is only a probability of 0.
    return row_losses(loss, jnp.asarray(outputs), jnp.asarray(y)), ~jnp.all(
        jnp.asarray(outputs, float) < jnp.inf
    )


@compiled()
def decoded(loss: Loss, outputs: jax.Array) -> jax.Array:
    """Each row's prediction: the index of a label, or a value."""
    with full_precision():
        values = loss.decode(outputs)
    return values[:, 0] if values.shape[1:] == (1,) else values


@pytree
class Reading:
    """What a measure reads of a model's outputs. `positive` is the index of the label it scores."""

    reads: str = static(default="losses")
    positive: int | None = static(default=None)

    @classmethod
    def of(cls, measure: Measure | None, loss: Loss) -> "Reading":
        if measure is None or measure.reads != "scores":
            return cls() if measure is None else cls(measure.reads)
        labels = cast(Labels, loss.labels).values
        return cls(
            "scores", labels.index(labels[-1] if measure.positive is None else measure.positive)
        )


@compiled()
def read_outputs(
    reading: Reading, loss: Loss, outputs: Array, y: Array
) -> tuple[jax.Array, jax.Array]:
    """Each row's loss, label, value or score, and whether the model has diverged."""
    losses, diverged = losses_of(loss, outputs, y)
    if reading.reads == "losses":
        return losses, diverged
    if reading.reads != "scores":
        return decoded(loss, jnp.asarray(outputs)), diverged
    return log_odds(jnp.asarray(outputs), cast(int, reading.positive)), diverged


@compiled("label")
def log_odds(outputs: jax.Array, label: int) -> jax.Array:
    """The log odds of the label with this index, against all the others."""
    scores = label_scores(outputs)
    return scores[:, label] - jax.nn.logsumexp(jnp.delete(scores, label, axis=1), axis=1)


def as_spelled(loss: Loss, predictions: jax.Array) -> RawInput:
    """Predictions as the user wrote y. Text cannot be traced, so under `jit` it stays an index."""
    if loss.labels is not None:
        return loss.labels.spell(predictions)
    return predictions if is_traced(predictions) else np.asarray(predictions)
