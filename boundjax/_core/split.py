"""Which rows may shape and train a model, and which certify it."""

import functools
from typing import Any

import jax

from boundjax._core.arrays import take_rows, unpack_pair
from boundjax._pytree import pytree


@pytree
class Split:
    """Your own division of the rows. It must not look at the labels, so do not stratify it.

    Attributes:
        fit: `(x, y)`: the training rows for `Holdout`, and the reserved rows (or `None`) for the
            other methods.
        certify: `(x, y)`: other rows, independent of those, on which the certificate is computed.
    """

    fit: Any
    certify: Any


def checked_split(split: Split) -> Split:
    certify = unpack_pair(split.certify, "Split.certify")
    fit = None if split.fit is None else unpack_pair(split.fit, "Split.fit")
    if fit is not None and fit[0] is certify[0] and split.fit[1] is split.certify[1]:
        raise ValueError(
            "Split.fit and Split.certify are the same rows, which voids the certificate. "
            "Pass (x, y) and let select divide it."
        )
    return Split(fit, certify)


def random_split(x: Any, y: Any, fit_share: float, key: jax.Array) -> Split:
    """Shuffle the rows and give about `fit_share` of them to `fit`, leaving neither side empty."""
    rows = len(y)
    if fit_share == 0:
        return Split(None, (x, y))
    if rows < 2:
        raise ValueError("data has 1 row, but it takes at least 2: one to fit and one to certify.")
    certifying = min(max(round(rows * (1 - fit_share)), 1), rows - 1)
    parts = _shuffled_indices(key, rows, rows - certifying)
    return Split(*((take_rows(x, part), take_rows(y, part)) for part in parts))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _shuffled_indices(key: jax.Array, rows: int, fitting: int) -> tuple[jax.Array, jax.Array]:
    order = jax.random.permutation(key, rows)
    return order[:fitting], order[fitting:]
