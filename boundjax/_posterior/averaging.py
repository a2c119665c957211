"""Averages and votes of weighted particles, and their certificates (G5)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from boundjax._core.packing import unpack
from boundjax._core.protocols import Data, on_host
from boundjax._core.rows import row_outputs
from boundjax._pytree import PyTree, jit_by_type
from boundjax.bounds import Certificate, vote_certificate
from boundjax.losses import ClassificationLoss, Loss, Ramp, RegressionLoss, ZeroOne

_OUTPUTS_AT_ONCE = 2**18
_AVERAGE = "The risk is that of the posterior's average prediction, for which the loss is convex."


def _compiled_if_possible(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`jit` for a function of a class, which may be one that runs as plain Python."""
    compiled = jit_by_type()(function)
    return lambda member, *rest: (function if on_host(member) else compiled)(member, *rest)


def average_certificate(expected: Certificate, loss: Loss) -> Certificate:
    if not (loss.convex or isinstance(loss, ZeroOne | Ramp)):
        raise ValueError(
            f"{type(loss).__name__} is not convex, so the risk of an average has no certificate. "
            "Use expected_certificate or sample(key), or a convex loss such as Brier."
        )
    if not loss.convex:
        return vote_certificate(expected)
    kept = (text for text in expected.assumptions if not text.startswith("The risk is"))
    return dataclasses.replace(expected, assumptions=(*kept, _AVERAGE))


@_compiled_if_possible
def pooled_outputs(
    member: Any, models: PyTree, weights: jax.Array, loss: Loss, x: jax.Array
) -> jax.Array:
    """One class's part of the average: Σ_j weight_j · (what model j contributes), for each row."""
    return _weighted_sum(
        lambda model, x: _contribution(row_outputs(member.apply, unpack(model), x), loss),
        models,
        weights,
        x,
    )


@jax.jit
def average_outputs(parts: Sequence[jax.Array], loss: Loss) -> jax.Array:
    if len({part.shape for part in parts}) > 1:
        shapes = sorted({part.shape for part in parts})
        raise ValueError(f"The classes' outputs have shapes {shapes}. To average, give them one.")
    total = sum(parts[1:], parts[0])
    if isinstance(loss, RegressionLoss):
        return loss.ends[0] + total
    return jnp.log(total) if _pools_labels(loss) else total


@_compiled_if_possible
def erring_weight(member: Any, models: PyTree, weights: jax.Array, data: Data) -> jax.Array:
    """For each row, the weight of one class's models that err on it."""

    def errors(model: PyTree, rows: Data) -> jax.Array:
        return ZeroOne()(row_outputs(member.apply, unpack(model), rows[0]), rows[1])

    return _weighted_sum(errors, models, weights, data)


def _pools_labels(loss: Loss) -> bool:
    return isinstance(loss, ClassificationLoss) or (loss.labels is not None and not loss.convex)


def _contribution(outputs: jax.Array, loss: Loss) -> jax.Array:
    """What is averaged: whatever the loss is convex in, or else a vote."""
    outputs = jnp.asarray(outputs, float)
    if isinstance(loss, RegressionLoss):
        # Measured from the range's end, since the weights sum to 1 only up to rounding.
        return loss.decode(jnp.nan_to_num(outputs)) - loss.ends[0]
    scores = outputs.reshape(len(outputs), -1)
    if not _pools_labels(loss):
        return outputs
    if scores.shape[1] == 1:
        scores = jnp.pad(scores, ((0, 0), (1, 0)))
    if isinstance(loss, ZeroOne | Ramp) or not isinstance(loss, ClassificationLoss):
        return jax.nn.one_hot(jnp.argmax(scores, axis=1), scores.shape[1])
    return jax.nn.softmax(jnp.nan_to_num(scores))


def _weighted_sum(function: Any, models: PyTree, weights: jax.Array, rows: PyTree) -> jax.Array:
    """Σ_j weights[j] · function(models[j], rows), with only a few models' values held at once."""
    count, length = (len(jax.tree.leaves(tree)[0]) for tree in (models, rows))
    block = max(1, min(count, _OUTPUTS_AT_ONCE // length))
    slots = jnp.arange(-(-count // block) * block).reshape(-1, block)

    def term(slot: jax.Array) -> tuple[jax.Array, jax.Array]:
        weight = jnp.where(slot < count, weights[slot % count], 0)
        values = function(jax.tree.map(lambda leaf: leaf[slot % count], models), rows)
        # A model of weight 0 may have diverged, and must not spread its NaN.
        return weight, jnp.where(weight > 0, values, 0).astype(weight.dtype)

    def add(total: jax.Array, slots: jax.Array) -> tuple[jax.Array, None]:
        # On a CPU, a product is ten times faster than a sum over a short first axis.
        return total + jnp.tensordot(*jax.vmap(term)(slots), axes=1, precision="highest"), None

    shape = jax.eval_shape(term, slots[0, 0])[1]
    return jax.lax.scan(add, jnp.zeros(shape.shape, shape.dtype), slots)[0]
