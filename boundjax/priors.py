"""Weights q(θ) on the classes of a family. They are never renormalised.

`uniform` gives each of K classes 1/K. `telescoping` gives the θ-th class 1/(θ(θ+1)), and
`inverse_square` 1/(θ+1)²; each sums to at most 1 over an unending family, so the certificates of a
prefix stay valid as it grows.

>>> [round(float(telescoping.weight(step)), 4) for step in range(3)]
[0.5, 0.1667, 0.0833]
"""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.exports import publish
from boundjax._numerics.pytrees import PyTree, is_traced, pytree
from boundjax._numerics.requirements import enforce

__all__ = ["Prior", "inverse_square", "telescoping", "uniform"]


class Prior(abc.ABC):
    """Weights for a sequence of classes, summing to at most 1."""

    @abc.abstractmethod
    def weight(self, step: int | jax.Array | np.ndarray) -> PyTree:
        """The weight of the class at position `step`, counting from 0."""

    def weights(self, count: int) -> PyTree:
        """The weights of a family of `count` classes."""
        return self.weight(np.arange(count))


@pytree
class _Uniform(Prior):
    def weight(self, step: int | jax.Array | np.ndarray) -> PyTree:
        raise ValueError(
            "The uniform prior has no weight for a step, as it must know how many classes there "
            "are. Use 1 / count, or bj.priors.telescoping for a sequence with no fixed end."
        )

    def weights(self, count: int) -> PyTree:
        return np.full(count, 1 / count)


@pytree
class _Telescoping(Prior):
    def weight(self, step: int | jax.Array | np.ndarray) -> PyTree:
        theta = _position(step)
        return 1 / (theta * (theta + 1))


@pytree
class _InverseSquare(Prior):
    def weight(self, step: int | jax.Array | np.ndarray) -> PyTree:
        return 1 / (_position(step) + 1) ** 2


def _position(step: PyTree) -> PyTree:
    """θ as a float, since its square overflows an int32. A traced bad step gives NaN."""
    held = step if is_traced(step) else np.asarray(step)
    valid = (held >= 0) & (held % 1 == 0)
    enforce([(valid, "step must be a whole number, counting from 0.")])
    return jnp.where(valid, held + 1.0, jnp.nan) if is_traced(step) else held + 1.0


uniform: Prior = _Uniform()
telescoping: Prior = _Telescoping()
inverse_square: Prior = _InverseSquare()


publish(__name__)
