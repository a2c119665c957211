"""Why a certificate is void: under `jit` nothing can raise, so the cause travels as a number."""

import enum
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.pytrees import Array, PyTree, is_traced


class Status(enum.IntEnum):
    """Whether a certificate is valid, and if not, which check failed.

    Under `jit` a bad value cannot raise an error, so the certificate records a status. With any
    status but `OK`, its bound is the loss's maximum. `explanation` gives the cause and the remedy.

    >>> bj.Status(2).name
    'BAD_DELTA'
    """

    OK = 0
    BAD_LOSSES = 1
    BAD_DELTA = 2
    BAD_PRIOR = 3
    BAD_RANGE = 4
    BAD_DATA = 5
    BAD_LABELS = 6
    BAD_HYPERPARAMETER = 7
    FIT_FAILED = 8
    OUTSIDE_CLASS = 9
    BAD_COMPLEXITY = 10
    NOT_RUN = 11
    TOO_MANY_ROWS = 12

    @property
    def explanation(self) -> str:
        """The cause of this status and its remedy, in words."""
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Status.OK: "No check failed.",
    Status.BAD_LOSSES: (
        "A loss is NaN, lies outside [low, high], or is neither low nor high where errors are "
        "counted. Check the model's outputs, and clip the loss to a range fixed in advance."
    ),
    Status.BAD_DELTA: (
        "delta, or a share of it, is not strictly between 0 and 1. Pass the chance that the "
        "certificate may fail, such as 0.05."
    ),
    Status.BAD_PRIOR: (
        "A prior weight is negative or NaN, or the weights sum to more than 1. Pass weights in "
        "[0, 1] that sum to at most 1."
    ),
    Status.BAD_RANGE: (
        "The loss's range is not a finite interval that the theorem accepts. Pass finite "
        "low < high, in units that put high − low between 1e-24 and 1e30; a vote needs [0, 1]."
    ),
    Status.BAD_DATA: (
        "A feature or target is NaN or infinite, or there are no rows. Pass at least one row, and "
        "fill the gaps first, with `preprocess`."
    ),
    Status.BAD_LABELS: (
        "A label is not among those declared. List them all in `labels`, or encode them as "
        "integers from 0."
    ),
    Status.BAD_HYPERPARAMETER: (
        "A hyperparameter is NaN or outside its domain. Check that each radius, penalty, scale "
        "and count is positive."
    ),
    Status.FIT_FAILED: (
        "Training diverged or raised an error. Scale the features, or lower the learning rate."
    ),
    Status.OUTSIDE_CLASS: (
        "The parameters lie outside the class whose complexity was paid for. Project them onto "
        "the class, or enlarge it."
    ),
    Status.BAD_COMPLEXITY: (
        "The complexity, its number of draws or the KL divergence is NaN or impossible. Check the "
        "class's bound, and the scales of prior and posterior."
    ),
    Status.NOT_RUN: "The run was interrupted before this class was fitted. Run it again.",
    Status.TOO_MANY_ROWS: "A monitor counts fewer than 2³¹ rows. Start another, with its own q.",
}


def first_fault(*checks: tuple[ArrayLike, Status | Array]) -> jax.Array:
    """The status paired with the first check that does not hold, or `Status.OK`.

    If nothing is traced it is a NumPy array, so that it stays known even under `jit`.
    """
    where: Callable[..., Array] = jnp.where if is_traced(checks) else np.where
    status: PyTree = np.int32(Status.OK)
    for holds, fault in reversed(checks):
        status = where(holds, status, np.int32(fault) if isinstance(fault, Status) else fault)
    return status


def joined(*statuses: Array) -> jax.Array:
    """The first of these that is not `OK`, entry by entry."""
    return first_fault(*((status == Status.OK, status) for status in statuses))
