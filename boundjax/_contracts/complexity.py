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
    "local": "local: the class's own fits",
}


@pytree
class Complexity:
    """An estimate of how well a class can fit random noise: its Rademacher complexity.

    The empirical Rademacher complexity is R̂ = E sup_g Σ σ_i g(z_i) / n, over random signs
    σ_i = ±1. This object holds the supremum for each draw of the signs, and `mean` estimates R̂.

    Attributes:
        suprema: The supremum for each draw, on the last axis. Under `jit`, where no error can be
            raised, they are infinite if an input was not finite.
        kind: Whether each supremum is `"exact"`, an `"upper"` bound or a `"lower"` bound,
            or is replaced by what the class's own fit reaches, which is `"local"`.
        rounding: A bound on how far rounding can have put `mean` below its exact value.
        upper: An upper bound on R̂ that needs no sampling, where one is known.

    >>> print(bj.Complexity(jnp.array([0.1, 0.3])))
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
        draws = self.suprema
        if self.kind == "local" and (pairs := draws.shape[-1] // 2) > 1:
            # A sign vector and its opposite are far from independent, so they count as one.
            draws = draws[..., : 2 * pairs].reshape(*draws.shape[:-1], pairs, 2).mean(axis=-1)
        return _standard_error(draws)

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
    """What a class's `capacity` method returns: an upper bound on its Rademacher complexity.

    `SRM` uses it to certify one given model, with no sampling. A class with no fixed size, such as
    linear models of any norm, reports the bound for a subset that holds the model.

    Attributes:
        complexity: At least the empirical Rademacher complexity of `loss` over the class.
        loss: The loss to certify. It is never below the loss that was asked for.
        weight: The share of the class's prior weight that goes to that subset, if one was chosen.
        holds_model: Whether the model lies in the class.

    >>> capacity = bj.extend.Capacity(bj.bounds.vc_complexity(3, 10_000), bj.losses.ZeroOne())
    >>> print(f"{capacity.complexity:.3f}")
    0.037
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
