"""What `Stumps` and `Intervals` share: cuts between the sorted values of a feature."""

import jax
import jax.numpy as jnp

from boundjax._data.targets import needs_labels, needs_one_target
from boundjax.losses import Loss, ZeroOne


class Thresholded:
    """A class of binary classifiers, with outputs ±1, that is exact for the 0-1 loss."""

    def default_loss(self) -> Loss:
        return ZeroOne()

    def label_count(self, x: jax.Array) -> int:
        return 2

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability == "complexity" and not loss.is_zero_one:
            return f"a supremum for {type(loss).__name__}: it has one for ZeroOne only"
        return needs_labels(ability, loss) or needs_one_target(loss)

    def trains_on(self, loss: Loss) -> str | None:
        return None if loss.is_zero_one else "the error rate"


def scan_cuts(feature: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Describe each of the n + 1 places at which a cut can split the sorted rows.

    Returns:
        The threshold at each place; whether a cut is possible there, which it is not between equal
        values; and how many more of the rows below it have the second label than the first.
    """
    votes = (y == 1).astype(jnp.int32) - (y == 0)
    values, votes = jax.lax.sort(
        (jax.lax.stop_gradient(feature), votes), num_keys=1, is_stable=False
    )
    below, above = values[:-1], values[1:]
    middle = below / 2 + above / 2
    # Between neighbouring floats, the middle may round to the value above.
    inner = jnp.where((below <= middle) & (middle < above), middle, below)
    thresholds = jnp.pad(inner, 1, constant_values=(-jnp.inf, jnp.inf))
    possible = jnp.pad(below < above, 1, constant_values=True)
    return thresholds, possible, jnp.pad(jnp.cumsum(votes), (1, 0))
