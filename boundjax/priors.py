"""Prior weights, which divide the failure probability δ among the classes of a family.

A class with a larger weight q gets a tighter certificate. The weights must be fixed before the data
is seen and sum to at most 1. They are never renormalised.

`uniform` gives each of K classes 1/K. Counting classes from θ = 1, `telescoping` gives 1/(θ(θ+1))
and `inverse_square` gives 1/(θ+1)². These two sum to at most 1 over an infinite family, so you can
add classes without invalidating earlier certificates.

>>> [round(float(bj.priors.telescoping.weight(step)), 4) for step in range(3)]
[0.5, 0.1667, 0.0833]
"""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.exports import publish
from boundjax._numerics.pytrees import Array, PyTree, is_traced, pytree
from boundjax._numerics.requirements import enforce

__all__ = ["Prior", "inverse_square", "telescoping", "uniform"]


class Prior(abc.ABC):
    """A rule that gives each class in a sequence a weight. The weights sum to at most 1.

    To define your own, subclass it and implement `weight`.

    >>> bj.priors.uniform.weights(4).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    @abc.abstractmethod
    def weight(self, step: int | jax.Array | np.ndarray) -> Array:
        """Give the weight of one class, without knowing how many classes follow it.

        Args:
            step: The class's position, counting from 0, or an array of positions.

        Returns:
            The weight, in the shape of `step`.
        """

    def weights(self, count: int) -> Array:
        """Give the weights of a whole family.

        Args:
            count: The number of classes.

        Returns:
            An array with one weight for each class.
        """
        return self.weight(np.arange(count))


@pytree
class _Uniform(Prior):
    def weight(self, step: int | jax.Array | np.ndarray) -> Array:
        raise ValueError(
            "The uniform prior has no weight for a step, as it must know how many classes there "
            "are. Use 1 / count, or bj.priors.telescoping for a sequence with no fixed end."
        )

    def weights(self, count: int) -> Array:
        return np.full(count, 1 / count)


@pytree
class _Telescoping(Prior):
    def weight(self, step: int | jax.Array | np.ndarray) -> Array:
        theta = _position(step)
        return 1 / (theta * (theta + 1))


@pytree
class _InverseSquare(Prior):
    def weight(self, step: int | jax.Array | np.ndarray) -> Array:
        return 1 / (_position(step) + 1) ** 2


def _position(step: PyTree) -> Array:
    """θ as a float, since its square overflows an int32. A traced bad step gives NaN."""
    held = step if is_traced(step) else np.asarray(step)
    valid = (held >= 0) & (held % 1 == 0)
    enforce([(valid, "step must be a whole number, counting from 0.")])
    return jnp.where(valid, held + 1.0, jnp.nan) if is_traced(step) else held + 1.0


uniform: Prior = _Uniform()
telescoping: Prior = _Telescoping()
inverse_square: Prior = _InverseSquare()


publish(__name__)
