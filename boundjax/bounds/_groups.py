"""Rows that come in independent groups, each of which counts as one row (M6)."""

import dataclasses

import jax
import jax.numpy as jnp

from boundjax._numerics.pytrees import Array, Scalar
from boundjax._numerics.rounding import as_float, from_unit, round_up, to_unit
from boundjax.bounds._certificate import Certificate, restated
from boundjax.bounds._theorems import INDEPENDENT

_BY_GROUP = (
    "The certifying groups are independent draws from the distribution of future groups, and share "
    "no group with the training rows. The risk is that of a random row of a new group, so every "
    "group counts equally, whatever its size."
)

# A value is held as four digits of this many bits, whose sums are exact in int32.
_BITS = 7
MOST_IN_A_GROUP = 2**23


def group_means(values: jax.Array, groups: Array, count: int, *, up: bool = True) -> jax.Array:
    """Each group's mean of values in [0, 1], rounded up or down. An empty group has the mean 0.

    `groups` numbers each row's group from 0. Rows with a number of `count` or more are left out.
    """
    scaled = as_float(values) * 2.0 ** (4 * _BITS)
    whole = (jnp.ceil(scaled) if up else jnp.floor(scaled)).astype(jnp.int32)
    digits = [(whole >> (_BITS * place)) & (2**_BITS - 1) for place in range(3)]
    columns = jnp.stack([*digits, whole >> (3 * _BITS), jnp.ones_like(whole)], axis=1)
    *sums, sizes = as_float(jax.ops.segment_sum(columns, groups, count)).T
    total = sum(part * 2.0 ** (_BITS * (place - 4)) for place, part in enumerate(sums))
    means = jnp.minimum(round_up(total / jnp.maximum(sizes, 1), 4 if up else -4), 1)
    return jnp.where(sizes <= MOST_IN_A_GROUP, means, float(up))


def group_losses(
    losses: jax.Array, groups: Array, count: int, low: Scalar, high: Scalar
) -> jax.Array:
    """Each group's mean loss. It is NaN if any of its rows' losses lies outside [low, high]."""
    losses, low, high = map(as_float, (losses, low, high))
    valid = (losses >= low) & (losses <= high)
    means = group_means(to_unit(jnp.where(valid, losses, high), low, high), groups, count)
    return jnp.where(
        jax.ops.segment_max(~valid, groups, count), jnp.nan, from_unit(means, low, high)
    )


def by_group(certificate: Certificate) -> Certificate:
    """A certificate that was computed from the groups' means, in the words that fit it."""
    assumptions = tuple(_BY_GROUP if a == INDEPENDENT else a for a in certificate.assumptions)
    return restated(dataclasses.replace(certificate, assumptions=assumptions), unit="groups")
