"""An interval for the difference between two models' true risks."""

import math
import os

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, Scalar, is_traced, pytree, static
from boundjax._numerics.rounding import round_up
from boundjax._results.comparison import padded_for_pairs
from boundjax._results.comparison_table import counted, mean_name
from boundjax._results.files.saving import write_plain
from boundjax.bounds import Status, format_confidence, format_down, format_up, pair_limits


@pytree
class Difference:
    """An interval for model a's true risk minus model b's. Print it for a sentence.

    Attributes:
        low: With probability at least 1 − `delta`, the difference is at least this, and at most
            `high`.
        high: The interval's upper end.
        empirical: The mean of a − b on the rows.
        n: The number of rows, or of groups.
        delta: The probability with which the interval may miss.
        status: A `Status`. Unless it is `OK`, the interval holds every possible difference.
        higher_is_better: Whether a and b are scores, so that a positive difference favours a.
        unit: What `n` counts: `"rows"` or `"groups"`.

    >>> interval = bj.difference(np.arange(500) < 50, np.arange(500) < 80)
    >>> bool(interval.low < interval.empirical < interval.high < 0)
    True
    """

    low: jax.Array
    high: jax.Array
    empirical: jax.Array
    n: jax.Array
    delta: jax.Array
    status: jax.Array
    higher_is_better: bool = static(default=False)
    unit: str = static(default="rows")

    def sentence(self) -> str:
        """State the claim in one plain sentence, with the ends rounded outwards."""
        if not self._is_readable():
            return "Difference(traced or batched)"
        if (status := Status(int(self.status))) != Status.OK:
            return f"The difference could not be certified. {status.explanation}"
        low, high = float(self.low), float(self.high)
        finding = "which does not show that either is better"
        if low > 0 or high < 0:
            finding = f"so {'a' if (low > 0) == self.higher_is_better else 'b'} is better"
        return (
            f"With confidence {format_confidence(self.delta)}, a's true "
            f"{mean_name(self.higher_is_better)} minus b's is between {format_down(low)} and "
            f"{format_up(high)} ({counted(int(self.n), self.unit)}), {finding}."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result to one file of arrays and JSON, for `bj.load`."""
        if not self._is_readable():
            raise TypeError("`save` needs one known interval, but this is traced or batched.")
        write_plain(self, path)

    def __repr__(self) -> str:
        return self.sentence()

    def _is_readable(self) -> bool:
        return (
            isinstance(self.low, jax.Array | np.ndarray)
            and not is_traced(self)
            and not any(map(np.ndim, jax.tree.leaves(self)))
        )


def differenced(
    a: Array,
    b: Array,
    *,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    higher_is_better: bool = False,
    unit: str = "rows",
) -> Difference:
    """The interval from two models' checked losses, one for each of the same rows or groups."""
    losses = jnp.stack([a, b]) if is_traced(a, b) else np.stack([a, b])
    return Difference(
        *_interval(*padded_for_pairs(losses), delta, low, high), higher_is_better, unit
    )


@compiled()
def _interval(
    losses: Array, n: int, delta: Scalar, low: Scalar, high: Scalar
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array, jax.Array, jax.Array]:
    each_end = jnp.full((2, 2), round_up(math.log(2)))
    limits, means, status = pair_limits(losses, n, each_end, delta=delta, low=low, high=high)
    return -limits[1, 0], limits[0, 1], means[0] - means[1], jnp.int32(n), jnp.array(delta), status
