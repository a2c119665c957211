"""The result of comparing candidates on the same rows."""

import math
import os
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, Scalar, is_traced, pytree, static
from boundjax._numerics.rounding import as_float, check_length
from boundjax._numerics.settings import float_dtype
from boundjax._results.charts import Axes, draw_comparison
from boundjax._results.comparison_table import Entry, Standings, as_frame, laid_out
from boundjax._results.files.saving import write_plain
from boundjax._results.table import html_of, text_of
from boundjax.bounds import Status, Verdict, pair_limits, pair_nats, verdict

if TYPE_CHECKING:
    import pandas

MAX_CANDIDATES = 5000
# Up to this many pairs times rows, extra padding costs less than another program.
_LITTLE_WORK = 2**21


@pytree
class Comparison:
    """The winner, how far each candidate can be from the best, and which may still be the best.

    A candidate's *regret* is its true risk minus the least true risk of any candidate. With
    probability at least 1 − `delta`, all of `regrets` and `contenders` hold together. Print it for
    a table.

    Attributes:
        index: The position of the winner: the contender whose certified regret is least.
        regrets: An upper bound on each candidate's regret.
        contenders: Whether each candidate may still be the best. If several are exactly as good,
            at least one of them is a contender.
        empirical: Each candidate's mean on the rows that it was scored on.
        weights: The prior q.
        n: The number of rows, or of groups, that the contenders were compared on.
        delta: The probability with which the comparison may fail.
        low: The least value that the loss can take.
        high: The greatest value that the loss can take.
        status: A `Status`. Unless it is `OK`, the regrets are vacuous and all are contenders.
        names: The candidates' names.
        higher_is_better: Whether the values are scores. A regret is then the best true mean score
            minus the candidate's.
        unit: What `n` counts: `"rows"` or `"groups"`.
        stopped: Why a race stopped: `"regret"` if it reached the regret asked for, `"rows"` if it
            ran out of rows, `"interrupted"` or `"failed"`. It is `None` for `compare`.
        scores: What a race paid for, as `[candidate, row]`, with NaN where it has no score.

    >>> errors = np.arange(500) % np.array([[5], [50], [10]]) == 0
    >>> result = bj.compare(errors, model_axis=0, names=["small", "large", "medium"])
    >>> result.name, float(result.regret), result.contenders.tolist()
    ('large', 0.0, [False, True, False])
    """

    index: jax.Array
    regrets: jax.Array
    contenders: jax.Array
    empirical: Array
    weights: Array
    n: ArrayLike
    delta: Scalar
    low: Scalar
    high: Scalar
    status: ArrayLike
    names: tuple[str, ...] = static()
    higher_is_better: bool = static(default=False)
    unit: str = static(default="rows")
    stopped: str | None = static(default=None)
    scores: np.ndarray | None = None
    # A race goes on from these: the order of its rows, and each pair's least limit so far.
    _order: np.ndarray | None = None
    _limits: np.ndarray | None = None
    # The rows that its bets were made for, if it has since been given more.
    _first_rows: int | None = static(default=None)

    @property
    def regret(self) -> jax.Array:
        """With probability at least 1 − δ, the winner's regret is at most this."""
        return jnp.take_along_axis(self.regrets, self.index[..., None], axis=-1)[..., 0]

    @property
    def name(self) -> str:
        """The winner's name."""
        self._require_readable("name")
        return self.names[int(self.index)]

    @property
    def scores_used(self) -> int:
        """How many scores the result holds or was made from: one for each candidate and row."""
        self._require_readable("scores_used")
        return sum(self._counts())

    def sentence(self) -> str:
        """State the claim about the winner in one plain sentence, for a report or a log."""
        return self._standings().conclusion if self._is_readable() else repr(self)

    def plot(self, ax: Axes = None) -> Axes:
        """Draw each candidate's certified regret, with the contenders in colour.

        Args:
            ax: The matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The axes.
        """
        self._require_readable("plot")
        return draw_comparison(self._standings(), ax)

    def to_frame(self) -> "pandas.DataFrame":
        """The table as a pandas `DataFrame`, with a row for each candidate, indexed by name.

        Its columns are `q`, `n`, `empirical`, `regret`, `contender` and `chosen`.
        """
        self._require_readable("to_frame")
        return as_frame(self._standings())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result to one file of arrays and JSON, for `bj.load`.

        The file is replaced whole or not at all. A race can be resumed from it.
        """
        self._require_readable("save")
        write_plain(self, path)

    def _repr_html_(self) -> str | None:
        return html_of(laid_out(self._standings())) if self._is_readable() else None

    def __repr__(self) -> str:
        if not self._is_readable():
            return f"Comparison(candidates={len(self.names)}, traced or batched)"
        return text_of(laid_out(self._standings()))

    def _is_readable(self) -> bool:
        columns = (self.regrets, self.contenders, self.empirical, self.weights)
        return (
            isinstance(self.index, jax.Array | np.ndarray)
            and not (is_traced(self) or self.index.ndim)
            and all(np.shape(column) == (len(self.names),) for column in columns)
            and 0 <= int(self.index) < len(self.names)
        )

    def _require_readable(self, wanted: str) -> None:
        if not self._is_readable():
            raise TypeError(
                f"`{wanted}` needs one known result, but this Comparison is traced or batched. "
                "Use `index`, or take one of a batch with jax.tree.map(lambda a: a[i], result)."
            )

    def _counts(self) -> list[int]:
        if self.scores is None:
            return [int(np.asarray(self.n))] * len(self.names)
        return (~np.isnan(self.scores)).sum(axis=1).tolist()

    def _standings(self) -> Standings:
        columns = (self.weights, self._counts(), self.empirical, self.regrets, self.contenders)
        entries = map(Entry, self.names, *(np.asarray(column).tolist() for column in columns))
        return Standings(
            tuple(entries),
            int(self.index),
            self.delta,
            Status(int(np.asarray(self.status))),
            self.higher_is_better,
            self.unit,
            self.stopped,
            None if self.scores is None else math.prod(self.scores.shape),
        )


def compared(
    losses: Array,
    weights: Array,
    names: tuple[str, ...],
    *,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    higher_is_better: bool = False,
    unit: str = "rows",
    status: ArrayLike = Status.OK,
) -> Comparison:
    """Compare candidates by checked losses[candidate, row], with weights that sum to at most 1.

    A `status` other than `OK`, or a loss outside the range, voids the whole comparison.
    """
    refuse_too_many(len(names))
    losses, n = padded_for_pairs(losses)
    status = status if is_traced(status) else np.asarray(status, np.int32)
    found, empirical, status = _judge(
        losses, n, weights, delta, low, high, status, higher_is_better
    )
    weights, n, delta, low, high = jax.device_put((weights, n, delta, low, high))
    return Comparison(
        *found, empirical, weights, n, delta, low, high, status, names, higher_is_better, unit
    )


def refuse_too_many(candidates: int, hint: str = "") -> None:
    """Time and memory grow with the number of pairs."""
    if candidates > MAX_CANDIDATES:
        raise ValueError(
            f"There are {candidates:,} candidates, past the limit of {MAX_CANDIDATES:,}. {hint}"
            "To choose among so many, use bj.select_losses, or make a shortlist on other rows."
        )


def padded_for_pairs(losses: Array) -> tuple[Array, int]:
    """Known losses as floats of a few lengths, so that few programs serve, and their count."""
    n = check_length("losses", losses.shape[1])
    if is_traced(losses):
        return losses, n
    length = padded_length(n, coarse=len(losses) * losses.size <= _LITTLE_WORK)
    return with_padding(losses, length, axis=1).astype(float_dtype(), copy=False), n


@compiled()
def _judge(
    losses: Array,
    n: int,
    weights: Array,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    status: ArrayLike,
    higher_is_better: bool,
) -> tuple[Verdict, jax.Array, jax.Array]:
    sign = jnp.where(higher_is_better, -1, 1)
    losses, low, high = (sign * as_float(value) for value in (losses, low, high))
    low, high = jnp.where(higher_is_better, high, low), jnp.where(higher_is_better, low, high)
    limits, empirical, status = pair_limits(
        losses, n, pair_nats(weights), delta=delta, low=low, high=high, status=status
    )
    return verdict(limits, empirical, weights), sign * empirical, status
