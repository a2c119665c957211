"""Predictions as users hold them, turned into the outputs that a loss reads."""

import jax.numpy as jnp
import numpy as np

from boundjax._data.arrays import as_values
from boundjax._data.tables import as_array
from boundjax._numerics.pytrees import Array, RawInput, array_module, is_traced
from boundjax._numerics.requirements import enforce
from boundjax.losses import ClippedLoss, Loss


def as_outputs(predictions: RawInput, loss: Loss) -> Array:
    """Values and scores as they are, and probabilities as their logarithms."""
    held = jnp.asarray(predictions) if is_traced(predictions) else as_array(predictions)
    if held.dtype.kind not in "biufV":
        raise TypeError(f"The predictions must be numbers for {type(loss).__name__}, with no gaps.")
    held = held[:, 0] if held.shape[1:] == (1,) else held
    if not is_traced(held) and not np.isfinite(held).all():
        raise ValueError("The predictions hold NaN or infinity. Give every row a prediction.")
    if isinstance(loss, ClippedLoss):
        return as_values(held, loss.ends)
    if loss.reads != "probabilities":
        return held
    xp, held = array_module(held), held.astype(float)
    chances = xp.stack([1 - held, held], axis=1) if held.ndim == 1 else held
    holds = (chances >= 0) & (abs(chances.sum(axis=1, keepdims=True) - 1) < 1e-5 * chances.shape[1])
    message = (
        f"{type(loss).__name__} takes probabilities: a column for each label, which sum to 1, or "
        "for two labels that of the second. Pass the output of predict_proba."
    )
    return xp.where(enforce([(holds, message)]), xp.log(xp.maximum(chances, 1e-30)), np.nan)
