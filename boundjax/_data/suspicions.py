"""A warning for columns that lose their variation in JAX's floats."""

import jax
import numpy as np

from boundjax._data.tables import as_array, column_names, take_rows
from boundjax._numerics.integers import USE_64_BITS
from boundjax._numerics.messages import warn
from boundjax._numerics.pytrees import Array, RawInput, is_traced
from boundjax._numerics.trees import is_tree

_SAMPLED_ROWS = 4096


def warn_if_flattened(x: RawInput, features: Array) -> None:
    """Warn if the cast from x to `features` has lost much of a column's variation."""
    if is_traced(features):
        return
    if is_tree(x):
        jax.tree.map(warn_if_flattened, x, features)
        return
    sample = np.arange(0, len(features), -(-len(features) // _SAMPLED_ROWS))
    exact = as_array(take_rows(x, sample)).reshape(len(sample), -1)
    if exact.dtype == features.dtype:
        return
    exact = exact.astype(float)
    lost = np.abs(np.asarray(features)[sample].reshape(exact.shape) - exact)
    # Quantiles, so that a few zeros that stand for missing timestamps do not hide the loss.
    spread = np.subtract(*np.quantile(exact, [0.9, 0.1], axis=0))
    spread = np.where(spread > 0, spread, np.ptp(exact, axis=0))
    flattened = np.flatnonzero((np.quantile(lost, 0.9, axis=0) > 0.01 * spread) & (spread > 0))
    if len(flattened):
        names = column_names(x)
        name = flattened[0] if names is None else repr(names[flattened[0]])
        warn(
            f"Column {name} of x cannot be held in {features.dtype} without losing its variation, "
            "so the JAX classes will hardly see it. Subtract a fixed offset from it or rescale it, "
            f"or {USE_64_BITS}."
        )
