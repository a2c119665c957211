"""Averages and votes of weighted particles, and their certificates (G5)."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from boundjax._contracts.outputs import row_outputs
from boundjax._contracts.pooling import contribution, pooled, pools_labels
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import PyTree
from boundjax.bounds import Certificate, average_certificate, vote_certificate
from boundjax.losses import Loss, ZeroOne, label_scores

_OUTPUTS_AT_ONCE = 2**18


def certify_average(expected: Certificate, loss: Loss) -> Certificate:
    """The certificate of the posterior's own prediction, from that of its draws' mean risk."""
    if loss.convex:
        return average_certificate(expected)
    if loss.bounds_error_rate or loss.is_hamming:
        # The vote has a tag wrong only if half of the weight has, so the factor two holds for tags.
        vote = vote_certificate(expected)
        return vote.assuming("Each tag has its own vote.") if loss.has_tags else vote
    raise ValueError(
        f"{type(loss).__name__} is not convex, so the risk of an average has no certificate. "
        "Use expected_certificate or sample(key), or a convex loss such as Brier."
    )


@compiled()
def pooled_outputs(
    member: ModelClass, models: PyTree, weights: jax.Array, loss: Loss, x: jax.Array
) -> jax.Array:
    """One class's part of the average: Σ_j weight_j · (what model j contributes), for each row."""
    return _weighted_sum(
        lambda model, x: _contribution(row_outputs(member.apply, model, x), loss),
        models,
        weights,
        x,
    )


@compiled()
def average_outputs(parts: Sequence[jax.Array], loss: Loss) -> jax.Array:
    if len({part.shape for part in parts}) > 1:
        shapes = sorted({part.shape for part in parts})
        raise ValueError(f"The classes' outputs have shapes {shapes}. To average, give them one.")
    return pooled(sum(parts[1:], parts[0]), loss)


@compiled()
def erring_weight(member: ModelClass, models: PyTree, weights: jax.Array, data: Data) -> jax.Array:
    """For each row, the weight of one class's models that err on it."""

    def errors(model: PyTree, rows: Data) -> jax.Array:
        return ZeroOne()(row_outputs(member.apply, model, rows[0]), rows[1])

    return _weighted_sum(errors, models, weights, data)


def _contribution(outputs: jax.Array, loss: Loss) -> jax.Array:
    """One model's part of the average: the quantity that the loss is convex in, or its vote."""
    votes = loss.bounds_error_rate or loss.reads == "labels" or loss.predicts is None
    if not (votes and pools_labels(loss)):
        return contribution(outputs, loss)
    scores = label_scores(outputs.reshape(len(outputs), -1))
    if loss.has_tags:
        return (scores > 0).astype(float)
    return jax.nn.one_hot(jnp.argmax(scores, axis=1), scores.shape[1])


def _weighted_sum(
    function: Callable[..., jax.Array], models: PyTree, weights: jax.Array, rows: PyTree
) -> jax.Array:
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
