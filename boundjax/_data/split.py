"""Which rows may shape and train a model, and which certify it."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from boundjax._data.arrays import unpack_pair
from boundjax._data.rows import Rows
from boundjax._data.tables import joined_rows, take_rows
from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.padding import padded_length
from boundjax._numerics.pytrees import Array, RawInput, array_module, is_traced, pytree
from boundjax.losses import Loss

IF_INDEPENDENT = "If the rows are independent draws, pass time=False."


@pytree
class Split:
    """Your own division of the rows into those that fit a model and those that certify it.

    Pass it as `data` in place of `(x, y)`. The division must not depend on the labels, so do not
    stratify it.

    Attributes:
        fit: The pair `(x, y)` that `Holdout` trains on. The other methods train on the certifying
            rows, and use these only to prepare the classes, so for them it may be `None`.
        certify: The pair `(x, y)` on which the certificate is computed. Its rows must be
            independent of those in `fit`, or else have later times.

    >>> x = np.random.default_rng(0).uniform(size=1000)
    >>> data = bj.Split(fit=(x[:700], x[:700] > 0.5), certify=(x[700:], x[700:] > 0.5))
    >>> int(bj.select([bj.Stumps()], data, method=bj.Holdout()).certificate.n)
    300
    """

    fit: RawInput
    certify: RawInput


def read_pairs(data: RawInput) -> list[tuple[RawInput, Array]]:
    """The pairs `(x, y)` that `data` holds, checked. The certifying rows come last."""
    if not isinstance(data, Split):
        return [unpack_pair(data)]
    certify = unpack_pair(data.certify, "Split.certify")
    if data.fit is None:
        return [certify]
    fit = unpack_pair(data.fit, "Split.fit")
    if fit[0] is certify[0] and data.fit[1] is data.certify[1]:
        raise ValueError(
            "Split.fit and Split.certify are the same rows, which voids the certificate. "
            "Pass (x, y) and let select divide it."
        )
    return [fit, certify]


def sides_of(given: RawInput) -> Sequence[RawInput]:
    """The values for each side of a `Split`, if they were given so."""
    sides = (given.fit, given.certify) if isinstance(given, Split) else given
    is_pair = isinstance(sides, tuple | list) and len(sides) == 2 and np.ndim(sides[1]) > 0
    return sides if is_pair else ()


@dataclasses.dataclass(frozen=True)
class Shuffle:
    """Rows in a random order that keeps each group together. A unit is a group, or else a row.

    Attributes:
        order: The positions of the rows.
        starts: Where each unit starts in `order`, and where the last one ends.
        unit: `"rows"` or `"groups"`.
    """

    order: Array
    starts: np.ndarray
    unit: str

    @classmethod
    def of(cls, rows: int, groups: Array | None, key: jax.Array) -> "Shuffle":
        if groups is None:
            return cls(_shuffled(key, rows), np.arange(rows + 1), "rows")
        places = np.argsort(_shuffled(key, int(groups.max()) + 1))[np.asarray(groups)]
        return cls(
            np.argsort(places, kind="stable"), np.append(0, np.bincount(places).cumsum()), "groups"
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def rows(self, start: int, end: int) -> Array:
        """The positions of the rows of the units from `start` up to `end`."""
        return self.order[self.starts[start] : self.starts[end]]

    def then(self, other: "Shuffle") -> "Shuffle":
        """These rows, followed by those of another table that is joined to theirs."""
        rows = len(self.order)
        starts = np.append(self.starts, rows + other.starts[1:])
        return Shuffle(joined_rows(self.order, rows + other.order), starts, self.unit)

    def halves(self) -> list[tuple[Array, Array]]:
        """For a sign vector and its opposite, the plus rows and the minus rows.

        An odd unit out has a plus in both.
        """
        half = len(self) // 2
        first, second, odd = self.rows(0, half), self.rows(half, 2 * half), self.rows(2 * half, -1)
        return [(joined_rows(second, odd), first), (joined_rows(first, odd), second)]

    def folds(self, count: int) -> list[tuple[Array, Array]]:
        """For each of `count` folds, the positions of the other rows, and of its own."""
        if len(self) < count:
            raise ValueError(
                f"{count} folds need at least {count} training {self.unit}, but there are "
                f"{len(self)}. Use fewer folds, or more data."
            )
        cuts = [fold * len(self) // count for fold in range(count + 1)]
        return [
            (joined_rows(self.rows(0, start), self.rows(end, len(self))), self.rows(start, end))
            for start, end in itertools.pairwise(cuts)
        ]


def folds_of(rows: Rows, count: int, loss: Loss, key: jax.Array) -> list[tuple[Array, Array]]:
    """For each fold of the rows, the positions to train on and those to score.

    A fold is left out if it would train on a single label, from which there is nothing to learn.
    """
    key = library_key(key, "folds")
    folds: Sequence[tuple[Array, Array]]
    if rows.times is not None and np.ptp(rows.times):
        folds = forward_splits(rows.times, np.arange(1, count + 1) / (count + 1))
    else:
        folds = Shuffle.of(len(rows.y), rows.together, key).folds(count)
    if loss.labels is None or is_traced(rows.y, key):
        return list(folds)
    return [fold for fold in folds if np.ptp(take_rows(rows.y, fold[0]))]


def random_split(
    rows: int, fit_share: float, key: jax.Array, groups: Array | None = None
) -> tuple[Array, Array]:
    """The positions of the `fit` rows and of the certifying rows. Neither side is left empty."""
    shuffle = Shuffle.of(rows, groups, key)
    if (units := len(shuffle)) < 2:
        raise ValueError(
            f"data has 1 {shuffle.unit[:-1]}, but it takes at least 2: one to fit and one to "
            "certify."
        )
    fitting = units - min(max(round(units * (1 - fit_share)), 1), units - 1)
    return shuffle.rows(0, fitting), shuffle.rows(fitting, units)


def forward_splits(times: np.ndarray, shares: ArrayLike) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut the rows in time near each share. Give those before each cut, and those up to the next.

    Rows of one time stay together, so there may be fewer cuts than shares.
    """
    order = np.argsort(times, kind="stable")
    starts = 1 + np.flatnonzero(np.diff(times[order]))
    if not len(starts):
        raise ValueError(
            "All the rows have one time, but it takes at least 2: one to fit and one to certify. "
            f"{IF_INDEPENDENT}"
        )
    cuts = {starts[np.abs(starts - share * len(times)).argmin()] for share in np.ravel(shares)}
    return [(order[:a], order[a:b]) for a, b in itertools.pairwise([*sorted(cuts), len(times)])]


def _shuffled(key: jax.Array, rows: int) -> Array:
    """A uniform permutation, by sorting random words in enough rounds that ties do not matter.

    NumPy sorts known words, so that no program is compiled for each number of rows.
    """
    rounds = max(math.ceil(3 * math.log(rows) / math.log(2**32 - 1)), 1)
    words = _random_words(key, rounds, padded_length(rows, coarse=rows < 2**16))
    xp = array_module(words)
    order = xp.arange(rows, dtype=np.int32)
    for each in words:
        order = order[xp.argsort(xp.asarray(each)[:rows], stable=True)]
    return order


@compiled("rounds", "length")
def _random_words(key: jax.Array, rounds: int, length: int) -> list[jax.Array]:
    words = []
    for _ in range(rounds):
        key, own = jax.random.split(key)
        words.append(jax.random.bits(own, (length,), jnp.uint32))
    return words
