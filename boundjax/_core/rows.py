"""Running a model over many rows in bounded memory, one row at a time in effect."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from boundjax._pytree import PyTree, jit_by_type
from boundjax.losses import Loss, ZeroOne

ROWS_AT_ONCE = 2048


def map_in_chunks(function: Callable[[Any], Any], items: PyTree, chunk: int) -> PyTree:
    """`vmap(function)(items)`, computed at most `chunk` items at a time.

    Unlike `lax.map`, it pads the last chunk, so that `function` is compiled once and not twice.
    """
    count = len(jax.tree.leaves(items)[0])
    chunks = -(-count // max(chunk, 1))
    if chunks <= 1:
        return jax.vmap(function)(items)
    size = -(-count // chunks)

    def fold(leaf: jax.Array) -> jax.Array:
        padded = jnp.concatenate([leaf, leaf[: chunks * size - count]])
        return padded.reshape(chunks, size, *leaf.shape[1:])

    results = jax.lax.map(jax.vmap(function), jax.tree.map(fold, items))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def row_outputs(
    apply: Callable[[PyTree, jax.Array], jax.Array],
    params: PyTree,
    x: jax.Array,
    chunk: int = ROWS_AT_ONCE,
) -> jax.Array:
    """A model's outputs, as they are certified and predicted.

    Each row is a batch of its own: statistics of a shared batch would tie the rows' losses
    together, and void the certificate. Full precision keeps a GPU's TF32 out of it.
    """

    def of_row(row: jax.Array) -> jax.Array:
        outputs = jnp.asarray(apply(params, row[None]))
        if outputs.shape[:1] != (1,) and outputs.size != 1:
            raise ValueError(
                f"apply must keep the batch axis first, but gave shape {outputs.shape} for one row."
            )
        return outputs[0] if outputs.ndim else outputs

    with jax.default_matmul_precision("highest"):
        return map_in_chunks(of_row, x, chunk)


@jit_by_type()
def losses_of(loss: Loss, outputs: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's loss, as booleans if it can be counted, and whether the model has diverged."""
    if len(outputs) != len(y):
        raise ValueError(f"The model gave {len(outputs)} outputs for {len(y)} rows.")
    scored = max(outputs.size // len(y), 2)
    if loss.labels is not None and scored != len(loss.labels):
        raise ValueError(f"The model scores {scored} labels, but there are {len(loss.labels)}.")
    losses = loss.errors(outputs, y) if isinstance(loss, ZeroOne) else loss(outputs, y)
    # A score of −∞ is only a probability of 0.
    return losses, ~jnp.all(jnp.asarray(outputs, float) < jnp.inf)


def label_count_of(apply: Callable[[PyTree, jax.Array], jax.Array], params: PyTree, x: Any) -> int:
    """How many labels a model scores, read from the shape of its outputs."""
    row = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
    return max(jax.eval_shape(apply, params, row).size, 2)
