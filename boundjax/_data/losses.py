"""Losses made ready for a certificate: one for each independent row or group, and padded."""

import jax
import numpy as np

from boundjax._data.rows import Rows
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, Scalar, array_module, is_traced
from boundjax._numerics.rounding import check_length
from boundjax._numerics.settings import float_dtype
from boundjax.bounds import group_losses, mirrored

LOSSES_AT_ONCE = 2**21
_MOST_PADDED = 2**20


def unit_losses(losses: Array, groups: Array | None, low: Scalar, high: Scalar) -> Array:
    """The independent losses along the last axis: those of the rows, or the means of the groups.

    Traced groups cannot be counted, so their means are followed by padding, up to one a row.
    """
    if groups is None:
        return losses
    if is_traced(groups):
        return _group_losses(losses, groups, low, high)
    count = int(groups.max()) + 1
    padded, n = padded_losses(losses)
    numbers = np.pad(np.asarray(groups), (0, padded.shape[-1] - n), constant_values=2**31 - 1)
    means = _group_losses(padded, numbers, low, high)
    return (means if is_traced(means) else np.asarray(means))[..., :count]


def kept_losses(
    losses: Array, groups: Array | None, kept: Array | None, low: Scalar, high: Scalar
) -> Array:
    """`unit_losses` of one model, on the rows at the positions `kept`."""
    rows = Rows((None, losses), groups=groups).take(kept)
    return unit_losses(rows.y, rows.groups, low, high) if len(rows.y) else rows.y


@compiled()
def _group_losses(losses: Array, groups: Array, low: Scalar, high: Scalar) -> jax.Array:
    def means(row: jax.Array) -> jax.Array:
        return group_losses(row, groups, len(row), low, high)

    rows = losses.reshape(-1, len(groups))
    return map_in_chunks(means, rows, LOSSES_AT_ONCE // len(groups)).reshape(losses.shape)


def padded_losses(losses: Array) -> tuple[Array, int]:
    """Known losses in one of a few lengths, so that few programs are compiled, and their count."""
    n = check_length("losses", losses.shape[-1])
    if is_traced(losses) or n > _MOST_PADDED:
        return losses, n
    length = padded_length(n, coarse=losses.size <= LOSSES_AT_ONCE // 4)
    return with_padding(losses, length, axis=-1), n


def reversed_scale(scores: Array, low: Scalar, high: Scalar) -> Array:
    """Scores as losses with the same range, or back. Its two ends change places exactly."""
    if scores.dtype == bool and not is_traced(low, high) and (low, high) == (0, 1):
        return ~scores
    xp = array_module(scores, low, high)
    scores, low, high = (xp.asarray(each, float_dtype()) for each in (scores, low, high))
    inside = xp.minimum(mirrored(scores, low, high), high)
    return xp.where(
        scores == low, high, xp.where((scores > low) & (scores <= high), inside, np.nan)
    )
