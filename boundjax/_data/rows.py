"""Rows, with all that is known of each. A split, a fold, a stage and padding are all `take`s."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.capabilities import takes_raw_rows
from boundjax._contracts.protocols import Data
from boundjax._data.tables import joined_rows, take_rows
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced, unfolded

_ONE_A_ROW = ("table", "groups", "weights", "covariates", "times", "originals", "together")
_NUMBERED = ("groups", "together")


@jax.tree_util.register_pytree_node_class
class Rows(tuple[jax.Array, jax.Array]):
    """A pair `(x, y)`, which is how a class sees it, and more. Any attribute may be `None`.

    Only x, y, `real`, `counted` and `together` pass into compiled code.

    Attributes:
        table: x in the user's own container, if any class reads tables itself.
        groups: Each row's group, numbered from 0 with no gaps.
        weights: Each row's weight in the certified risk.
        covariates: What a measure knows of each row.
        times: If the rows are in time, a number for each that grows with its time.
        originals: If the table holds copies, a number that a row's copies share.
        together: A number for the rows that no fold may part: a group's, or one row's copies.
        positions: Where these rows are among those that they were taken from.
        real: If the last rows are padding, how many come before them.
        counted: If some of these certifying rows are copies, the positions of the others (D2).
    """

    table: RawInput = None
    groups: Array | None = None
    weights: Array | None = None
    covariates: Array | None = None
    times: np.ndarray | None = None
    originals: np.ndarray | None = None
    together: Array | None = None
    positions: Array | None = None
    real: jax.Array | None = None
    counted: Array | None = None

    def __new__(cls, pair: Sequence[RawInput], **attributes: RawInput) -> Self:
        """The rows of a pair. If it is itself `Rows`, its other attributes are kept."""
        rows = super().__new__(cls, pair)
        vars(rows).update(getattr(pair, "__dict__", {}), **attributes)
        return rows

    @property
    def x(self) -> jax.Array:
        return self[0]

    @property
    def y(self) -> jax.Array:
        return self[1]

    def replace(self, x: RawInput = None, y: RawInput = None, **attributes: RawInput) -> "Rows":
        """The same rows, with other features, targets or attributes."""
        pair = self.x if x is None else x, self.y if y is None else y
        return Rows(pair, **vars(self) | attributes)

    def take(self, index: Array | None) -> "Rows":
        """The rows at these positions, or all of them for `None`."""
        if index is None:
            return self
        x, y = (None if part is None else take_rows(part, index) for part in self)
        taken = {
            name: x if values is self.x else take_rows(values, index)
            for name in _ONE_A_ROW
            if (values := getattr(self, name)) is not None
        }
        taken |= {name: numbered(taken[name]) for name in _NUMBERED if name in taken}
        return Rows((x, y), positions=index, **taken)

    def then(self, later: "Rows") -> "Rows":
        """These rows, followed by others that share no group with them."""
        x, y = map(joined_rows, self, later)
        joined = {}
        for name in ("table", "groups", "originals"):
            if (first := getattr(self, name)) is not None:
                second = getattr(later, name)
                second = second + first.max() + 1 if name == "groups" else second
                joined[name] = x if first is self.x else joined_rows(first, second)
        together = None if self.together is None else joined.get("groups", joined.get("originals"))
        return Rows((x, y), together=together, **joined)

    def for_class(self, member: object) -> "Rows":
        """The rows, with x in the form that this class takes."""
        return self.replace(self.table if takes_raw_rows(member) else None)

    def readings(self) -> list[Data]:
        """What to certify on: all the rows and, if some are copies, the rest alone (D2)."""
        each = [self] if self.counted is None else [self, self.take(self.counted)]
        return [Rows(rows, counted=None).bare() for rows in each]

    def bare(self) -> Data:
        """No more than a class may need, which is a plain pair wherever that will do."""
        needed = {name: getattr(self, name) for name in ("real", "counted", "together", "times")}
        is_plain = all(value is None for value in needed.values())
        return (self.x, self.y) if is_plain else Rows((self.x, self.y), **needed)

    def padded(self, as_if: int = 0) -> "Rows":
        """The rows, padded to the length that suits their number, or `as_if` if that is greater."""
        length = padded_length(max(len(self.y), as_if))
        pair = [with_padding(part, length) for part in self]
        together = with_padding(self.together, length)
        return Rows(pair, real=np.int32(len(self.y)), counted=self.counted, together=together)

    @property
    def size(self) -> int | jax.Array:
        """The number of rows, without the padding."""
        return len(self.y) if self.real is None else self.real

    @property
    def mask(self) -> jax.Array | None:
        """Which rows are no padding, or `None` if none is."""
        return None if self.real is None else jnp.arange(len(self.y)) < self.real

    def masked(self, values: jax.Array, fill: float = 0) -> jax.Array:
        """An array with an entry a row, with `fill` for the padding."""
        if (mask := self.mask) is None:
            return values
        return jnp.where(mask.reshape(-1, *[1] * (values.ndim - 1)), values, fill)

    def tree_flatten(self) -> tuple[tuple[PyTree, ...], None]:
        return (*self, self.real, self.counted, self.together), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Sequence[PyTree]) -> Self:
        return cls(children[:2], real=children[2], counted=children[3], together=children[4])


def numbered(values: Array) -> Array:
    """Each value's place among the distinct ones."""
    if is_traced(values):
        return jnp.unique(unfolded(values), return_inverse=True, size=1)[1].reshape(-1)
    return np.unique(np.asarray(values), return_inverse=True)[1].astype(np.int32)
