"""Which rows may shape and train a model, and which certify it."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._data.arrays import unpack_pair
from boundjax._data.tables import take_rows
from boundjax._numerics.compiling import compiled
from boundjax._numerics.padding import padded_length
from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced, pytree


@pytree
class Split:
    """Your own division of the rows into those that fit a model and those that certify it.

    Pass it as `data` in place of `(x, y)`. The division must not depend on the labels, so do not
    stratify it.

    Attributes:
        fit: The pair `(x, y)` that `Holdout` trains on. The other methods train on the certifying
            rows, and use these only to prepare the classes, so for them it may be `None`.
        certify: The pair `(x, y)` on which the certificate is computed. Its rows must be
            independent of those in `fit`.

    >>> x = np.random.default_rng(0).uniform(size=1000)
    >>> data = bj.Split(fit=(x[:700], x[:700] > 0.5), certify=(x[700:], x[700:] > 0.5))
    >>> int(bj.select([bj.Stumps()], data, method=bj.Holdout()).certificate.n)
    300
    """

    fit: RawInput
    certify: RawInput


@dataclasses.dataclass(frozen=True)
class Rows:
    """One side of the split.

    Attributes:
        x: Its features, in the user's own container.
        floats: The same as an array of floats, if any class needs that.
        y: The targets of all the rows that it was taken from.
        index: Its positions in `y`, or `None` if it has them all.
    """

    x: RawInput
    floats: Array | None
    y: Array
    index: Array | None = None

    @property
    def known_targets(self) -> Array:
        """This side's targets, or those of all rows if `index` is traced and so hides them."""
        return self.y if is_traced(self.index) else take_rows(self.y, self.index)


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


def random_split(rows: int, fit_share: float, key: jax.Array) -> tuple[Array, Array]:
    """The positions of the `fit` rows and of the certifying rows. Neither side is left empty."""
    if rows < 2:
        raise ValueError("data has 1 row, but it takes at least 2: one to fit and one to certify.")
    fitting = rows - min(max(round(rows * (1 - fit_share)), 1), rows - 1)
    order = _shuffled(key, rows)
    return order[:fitting], order[fitting:]


def _shuffled(key: jax.Array, rows: int) -> Array:
    """A uniform permutation, by sorting random words in enough rounds that ties do not matter.

    NumPy sorts known words, so that no program is compiled for each number of rows.
    """
    rounds = math.ceil(3 * math.log(rows) / math.log(2**32 - 1))
    words = _random_words(key, rounds, padded_length(rows, coarse=rows < 2**16))
    xp: PyTree = jnp if is_traced(words) else np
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
