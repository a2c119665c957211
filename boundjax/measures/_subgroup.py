"""The mean loss on some of the rows."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.pytrees import Array, RawInput, Scalar, is_traced, pytree, static
from boundjax._numerics.requirements import Requirement
from boundjax._numerics.rounding import as_float, to_unit
from boundjax.bounds import Certificate
from boundjax.losses import ClippedLoss, Loss, clipping_text, risk_name
from boundjax.measures._base import Observations
from boundjax.measures._ratio import Ratio


@pytree
class Subgroup(Ratio):
    """The true risk among the rows of a subgroup, such as the patients over 65.

    Args:
        where: Which rows belong to it: a boolean for each row, or a function that takes x, as you
            hold it, and returns those. Whether a row belongs must not depend on the other rows.
        loss: The loss to average. In `select`, it is by default the loss that `select` uses.

    >>> age, y, called = np.arange(1000) % 100, np.zeros(1000), np.arange(1000) < 100
    >>> elderly = bj.measures.Subgroup(age >= 65, bj.losses.ZeroOne())
    >>> print(bj.certify_predictions(y, called, elderly).sentence())
    With confidence 95%, the error rate in the subgroup is at most 0.1304 (350 rows).
    """

    # With neither a function nor a mask, every row belongs. That is how weights get a measure.
    where: Callable[[RawInput], RawInput] | RawInput = static()
    loss: Loss | None = None
    _mask: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    reads = "losses"
    is_score: ClassVar[bool] = False
    takes_groups: ClassVar[bool] = True
    _article: ClassVar[str] = "the "
    # The mask as it was given, whose index shows whether its rows are in the data's order.
    _source: ClassVar[RawInput] = None

    def __post_init__(self) -> None:
        if self.where is not None and not callable(self.where):
            # A static field cannot hold an array, so a mask moves to one that can.
            object.__setattr__(self, "_mask", _as_mask(self.where))
            object.__setattr__(self, "_source", self.where)
            object.__setattr__(self, "where", None)

    def requirements(self) -> list[Requirement]:
        is_loss = self.loss is None or isinstance(self.loss, Loss)
        return [(is_loss, "loss must be an instance from bj.losses, such as ZeroOne().")]

    def covariates(self, x: RawInput) -> Array | None:
        if self.where is None:
            return self._mask
        if x is None:
            raise ValueError("Subgroup: where is a function of x. Pass x=, or a boolean a row.")
        return _as_mask(self.where(x))

    def parts(self, rows: Observations) -> tuple[jax.Array, jax.Array]:
        losses = jnp.asarray(rows.predictions)
        belongs = jnp.asarray(True if rows.covariates is None else rows.covariates)
        if losses.dtype == bool:
            return losses & belongs, belongs
        return to_unit(losses, *map(as_float, self._range())) * belongs, belongs

    def certify(self, rows: Observations, *, delta: Scalar, q: Scalar) -> Certificate:
        # The rows already say who belongs, so one program can serve every subgroup.
        bare = dataclasses.replace(self, where=None, _mask=None)
        return Ratio.certify(bare, rows, delta=delta, q=q)

    def describe(self) -> str:
        is_everyone = self.where is None and self._mask is None
        where = "" if is_everyone else " in the subgroup"
        has_range = not isinstance(self.loss, ClippedLoss) or self.loss.has_ends
        return risk_name(self.loss) + where + (clipping_text(self.loss) if has_range else "")

    def _range(self) -> tuple[Scalar, Scalar]:
        return cast(Loss, self.loss).range

    def _shortage(self) -> str:
        return "no row that counts belongs to the subgroup"


def _as_mask(where: RawInput) -> Array:
    mask = jnp.asarray(where) if is_traced(where) else np.array(where)
    if mask.dtype == object and all(isinstance(each, bool | np.bool_) for each in mask.ravel()):
        mask = mask.astype(bool)
    mask = mask[:, 0] if mask.shape[1:] == (1,) else mask
    if mask.dtype != bool or mask.ndim != 1:
        raise TypeError(
            f"Subgroup: where must give one boolean a row with no gaps, not {mask.dtype} of shape "
            f"{mask.shape}. Use a comparison, such as x['age'] >= 65."
        )
    return mask
