"""The two ways in which a class reports its Rademacher complexity: sampled, or bounded."""

from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Scalar, is_traced, pytree, static
from boundjax._numerics.resources import Resources
from boundjax._numerics.rounding import safe_sqrt
from boundjax.losses import Loss

_MEANINGS = {
    "exact": "exact suprema",
    "upper": "suprema bounded from above",
    "lower": "suprema bounded from below: not for certificates",
}


@pytree
class Complexity:
    """A Monte Carlo estimate of the empirical Rademacher complexity R̂ = E sup_g Σ σ_i g(z_i) / n.

    Attributes:
        suprema: The supremum for each draw of the signs, on the last axis. They are infinite if
            an input that could not be checked, under `jit`, was not finite.
        kind: Whether each supremum is `"exact"`, an `"upper"` bound or a `"lower"` bound.
        rounding: A bound on how far rounding can have put `mean` below its exact value.
        upper: An upper bound on R̂ that needs no sampling, where one is known.

    Example:
        >>> print(Complexity(jnp.array([0.1, 0.3])))
        Rademacher complexity 0.2 ± 0.1 (2 draws, exact suprema)
    """

    suprema: jax.Array
    kind: str = static(default="exact")
    rounding: Scalar = 0.0
    upper: Scalar | None = None

    @property
    def mean(self) -> jax.Array:
        """The estimate of R̂: the mean of the suprema."""
        return jnp.mean(self.suprema, axis=-1)

    @property
    def stderr(self) -> jax.Array:
        """The standard error of `mean`; zero at one draw, which shows no spread."""
        return _standard_error(self.suprema)

    def __str__(self) -> str:
        if is_traced(self):
            return repr(self)
        mean, stderr = _digits(self.mean, 4), _digits(self.stderr, 2)
        draws = self.suprema.shape[-1]
        text = f"Rademacher complexity {mean} ± {stderr}"
        text += f" ({draws:,} draw{'s' * (draws != 1)}, {_MEANINGS[self.kind]})"
        return text if self.upper is None else f"{text}; at most {_digits(self.upper, 4)}"


def _digits(value: Scalar, count: int) -> str:
    return np.array2string(np.asarray(value), formatter={"all": lambda v: f"{v:.{count}g}"})


@compiled()
def _standard_error(suprema: jax.Array) -> jax.Array:
    draws = suprema.shape[-1]
    spread = safe_sqrt(jnp.var(suprema, axis=-1) / max(draws - 1, 1))
    return jnp.where(jnp.isfinite(suprema).all(axis=-1), spread, jnp.inf)


@pytree
class Capacity:
    """A bound, with no sampling, on the complexity of a class that holds one given model.

    Attributes:
        complexity: At least the empirical Rademacher complexity of `loss` over the class.
        loss: The loss to certify, which lies on or above the one that was asked for.
        weight: The share of q that pays for this class, if it was picked to hold the model.
        holds_model: Whether the model lies in the class.
    """

    complexity: Scalar
    loss: Loss
    weight: Scalar = 1.0
    holds_model: bool | jax.Array = True


class SupremaOptions(TypedDict):
    """The arguments that every function that samples suprema takes."""

    draws: int
    key: jax.Array
    resources: Resources
