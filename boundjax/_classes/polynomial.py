"""Polynomial features on a well-conditioned basis."""

import dataclasses
import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._classes.mapped import Mapped
from boundjax._classes.scaling import flat
from boundjax._contracts.protocols import Data
from boundjax._numerics.pytrees import FROM_ROWS, pytree
from boundjax._numerics.requirements import Requirement, whole

_MOST_TERMS = 4096


@pytree
class Polynomial(Mapped):
    """A class on the polynomials of x whose total degree is at most `features`.

    The basis is that of Legendre over the range of the reserved rows, in which the features are
    nearly uncorrelated and of one size. Plain powers of x would be far too alike for float32.
    """

    ends: tuple[jax.Array, jax.Array] | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata=FROM_ROWS
    )

    def describe(self) -> str:
        return f"degree {self.features}"

    def requirements(self) -> list[Requirement]:
        return [whole("degree", self.features, 0, 100), *super().requirements()[1:]]

    def fit_map(self, data: Data | None, key: jax.Array | None) -> tuple[Self, Data | None]:
        if data is None or self.ends is not None:
            return super().fit_map(data, key)
        x = flat(data[0])
        return dataclasses.replace(self, ends=(x.min(axis=0), x.max(axis=0))).fit_map(data, key)

    def _is_unfitted(self) -> bool:
        return self.ends is None

    def _map(self, x: jax.Array) -> jax.Array:
        assert self.ends is not None
        (low, high), degree = self.ends, self.features
        t = (flat(x) - (low / 2 + high / 2)) / jnp.where(high > low, high / 2 - low / 2, 1)
        powers = _powers(t.shape[1], degree)
        basis = [jnp.ones_like(t), t]
        for k in range(1, degree):
            basis.append(((2 * k + 1) * t * basis[k] - k * basis[k - 1]) / (k + 1))
        table = jnp.stack([math.sqrt(2 * k + 1) * values for k, values in enumerate(basis)], axis=2)
        # The constant is left to the inner class's intercept.
        return table[:, np.arange(t.shape[1]), powers].prod(axis=2) if degree else 0 * t[:, :1]


def _powers(columns: int, degree: int) -> np.ndarray:
    """The degree in each column, for every term but the constant."""
    if (terms := math.comb(columns + degree, degree) - 1) > _MOST_TERMS:
        raise ValueError(
            f"Degree {degree} in {columns} columns has {terms:,} terms, past the limit of "
            f"{_MOST_TERMS:,}. Lower the degree, or use fewer columns."
        )
    picks = (
        itertools.combinations_with_replacement(range(columns), k) for k in range(1, degree + 1)
    )
    return np.array([np.bincount(pick, minlength=columns) for pick in itertools.chain(*picks)], int)
