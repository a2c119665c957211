"""What a selection holds, which is all that its table, its plot and its file read."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from boundjax._contracts.protocols import ModelClass
from boundjax._data.features import Features
from boundjax._data.seen import SeenRows
from boundjax._numerics.pytrees import Array, PyTree, pytree, static
from boundjax._results.guards import Guard, as_certified
from boundjax.bounds import Certificate, Status
from boundjax.losses import Loss
from boundjax.measures import Measure

if TYPE_CHECKING:
    from boundjax._results.posterior import Posterior


@pytree
class Record:
    """The fields of a `Selection`, which describes them."""

    index: jax.Array
    certificate: Certificate
    certificates: Certificate
    weights: jax.Array
    classes: tuple[ModelClass, ...]
    fits: tuple[PyTree, ...]
    loss: Loss | None
    posterior: "Posterior | None"
    names: tuple[str, ...] = static()
    method: str = static()
    _errors: tuple[str | None, ...] = static()
    _features: Features = static()
    _guards: tuple[Guard | None, ...] = static(default=())
    certifying_rows: Array | None = None
    total_rows: int | None = static(default=None)
    notes: tuple[str, ...] = static(default=())
    cv_risks: Array | None = None
    _losses: Array | None = None
    _measure: Measure | None = None
    criterion: Array | None = None
    _rule: str | None = static(default=None)
    _seen: SeenRows = static(default=SeenRows())

    @property
    def failures(self) -> dict[str, str]:
        """Why each class that has no certificate has none, by its name."""
        statuses = np.asarray(self.certificates.status).tolist()
        return {
            name: error or Status(status).explanation
            for name, error, status in zip(self.names, self._errors, statuses, strict=True)
            if status != Status.OK
        }

    def _certified_class(self, position: int) -> ModelClass:
        return as_certified(self._guards, position, self.classes[position], self.names[position])
