"""What clipping the targets hides of a regression's loss (D3)."""

import jax
import jax.numpy as jnp

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax.losses import ClippedLoss, Loss, over_outputs


@compiled()
def hidden_losses(loss: ClippedLoss, outputs: Array, y: Array) -> jax.Array:
    """For each row, how much greater the loss would be if its target were not clipped."""
    outputs, y = jnp.asarray(outputs), jnp.asarray(y)
    hidden = loss._unclipped(outputs, y) - loss(outputs, y)
    return jnp.where(is_clipped(loss, y) & (hidden > 0), hidden, 0)


def is_clipped(loss: ClippedLoss, y: Array) -> Array:
    """Which rows have any target beyond its range."""
    return ((y < loss.low) | (y > loss.high)).any(over_outputs(y))  # type: ignore[operator, return-value]


@compiled()
def _count(loss: ClippedLoss, y: jax.Array) -> jax.Array:
    return is_clipped(loss, y).sum(dtype=jnp.int32)


def clipped_count(loss: Loss, y: jax.Array) -> jax.Array | None:
    """How many targets lie beyond the range, if the loss has one."""
    return _count(loss, y) if isinstance(loss, ClippedLoss) else None
