"""Decision stumps."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._classes.finite import Finite
from boundjax._classes.scaling import Params, flat
from boundjax._classes.thresholds import Thresholded, scan_cuts
from boundjax._contracts.capabilities import refuse_other_losses
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import SMALL_RESERVE, Data
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.pytrees import FROM_ROWS, Scalar, pytree
from boundjax._numerics.resources import Resources
from boundjax._suprema import stump_suprema
from boundjax.losses import Loss

_VALUES_AT_ONCE = 2**22
_MOST_CUTS, _MOST_CUTS_A_COLUMN = 4096, 256


@pytree
class Stumps(Thresholded):
    """Classifiers that compare any one feature with a threshold, in either direction.

    The two constant classifiers are among them. Under `Gibbs`, the prior is uniform over the
    stumps whose thresholds are quantiles of the reserved rows.

    >>> x = np.linspace(0, 1, 1000)
    >>> bj.select([bj.Stumps()], (x, x > 0.5)).predict([0.2, 0.8]).tolist()
    [False, True]
    """

    _has_prior: bool = dataclasses.field(
        default=False, kw_only=True, repr=False, metadata={"static": True}
    )
    _cuts: jax.Array | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata=FROM_ROWS
    )

    def with_prior(self) -> Self:
        return dataclasses.replace(self, _has_prior=True)

    def reserve(self) -> float:
        """The share of rows that the class asks to have set aside for `shape`."""
        return SMALL_RESERVE if self._has_prior and self._cuts is None else 0.0

    def shape(
        self, data: Data | None, *, loss: Loss | None = None, key: jax.Array | None = None
    ) -> Self:
        """Return a copy whose prior, if it needs one, takes its thresholds from `data`.

        Do not certify on `data`: the class depends on those rows.
        """
        if data is None or not self.reserve():
            return self
        ordered = jnp.sort(flat(data[0]), axis=0)
        rows, columns = ordered.shape
        count = min(max(_MOST_CUTS // columns, 2), _MOST_CUTS_A_COLUMN, rows)
        # The last quantile is the greatest value, which all but stands for the constants.
        return dataclasses.replace(
            self, _cuts=ordered[np.arange(1, count + 1) * rows // count - 1].T
        )

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """Every stump of the prior."""
        if self._cuts is None:
            raise ValueError("The prior is not fixed yet. Use `with_prior().shape(reserved_rows)`.")
        feature, place, side = np.indices((*self._cuts.shape, 2)).reshape(3, -1)
        models = {
            "feature": feature,
            "threshold": self._cuts[feature, place],
            "sign": 1.0 - 2 * side,
        }
        return Finite(self.apply, models).particles(data, loss=loss, key=key, request=request)

    def log_growth(self, rows: int, x: jax.Array, loss: Loss) -> Scalar:
        return math.log(2 * flat(x).shape[1] * rows)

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
