"""Decision stumps."""

import jax
import jax.numpy as jnp

from boundjax._classes.scaling import Params, flat
from boundjax._classes.thresholds import Thresholded, scan_cuts
from boundjax._contracts.capabilities import refuse_other_losses
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.protocols import Data
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.pytrees import pytree
from boundjax._numerics.resources import Resources
from boundjax._suprema import stump_suprema
from boundjax.losses import Loss

_VALUES_AT_ONCE = 2**22


@pytree
class Stumps(Thresholded):
    """A threshold on any one feature, in either direction; the constants are among them."""

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Params:
        """The stump with the fewest errors on `data`."""
        x, y = flat(data[0]), jnp.asarray(data[1])

        def best_cut(feature: jax.Array) -> tuple[jax.Array, jax.Array]:
            thresholds, possible, lead = scan_cuts(feature, y)
            agreement = lead[-1] - 2 * lead
            place = jnp.argmax(jnp.where(possible, jnp.abs(agreement), -1))
            return thresholds[place], agreement[place]

        thresholds, agreements = map_in_chunks(best_cut, x.T, _VALUES_AT_ONCE // len(x))
        feature = jnp.argmax(jnp.abs(agreements))
        sign = jnp.where(agreements[feature] >= 0, 1.0, -1.0)
        return {"feature": feature, "threshold": thresholds[feature], "sign": sign}

    def apply(self, params: Params, x: jax.Array) -> jax.Array:
        """`sign` above the threshold, and its opposite elsewhere."""
        above = flat(x)[:, params["feature"]] > params["threshold"]
        return jnp.where(above, params["sign"], -params["sign"])

    def suprema(
        self, data: Data, *, loss: Loss, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """The exact suprema of the centred 0-1 loss."""
        refuse_other_losses(self, loss)
        return stump_suprema(flat(data[0]), data[1] == 1, draws=draws, key=key, resources=resources)
