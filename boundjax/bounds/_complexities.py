"""Upper bounds on a class's Rademacher complexity: VC theory, R6 and R7."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax.bounds._rounding import as_float, root, round_down, round_up


@jax.jit
def vc_complexity(dimension: ArrayLike, n: ArrayLike) -> jax.Array:
    """min(16 √(d/n), √(d ln(en/d) / 2n) if n ≥ d, 1/2): the 0-1 loss's complexity, from above.

    It bounds both R̂ and R_n. Bad values give 1/2, which makes any certificate vacuous.

    Args:
        dimension: The VC dimension d of a class of binary classifiers.
        n: The number of rows.

    >>> print(f"{vc_complexity(3, 10_000):.4f}")
    0.0370
    """
    d, n = as_float(dimension), as_float(n)
    valid = (d >= 0) & (n >= d) & (n >= 1) & jnp.isfinite(n)
    ratio = jnp.where(valid, d, 1) / jnp.where(valid, n, 1)
    growth = (1 - jnp.log(jnp.where(ratio > 0, ratio, 1))) / 2
    bound = round_up(root(ratio * jnp.minimum(growth, 16**2)))
    return jnp.where(valid, jnp.minimum(bound, 0.5), 0.5)


@jax.jit
def covering_ball(
    norm: ArrayLike, *, smallest: ArrayLike, ratio: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """The radius cρ and the weight 1/(J(J+1)) that a model of any norm pays for (R7).

    Here ρ = max(norm, r₀) and J = 2 + log_c(ρ/r₀). The radius is rounded up and the weight down.
    Bad values give an infinite radius and a weight of 0.

    Args:
        norm: The model's norm, exactly or from above.
        smallest: The first radius r₀ > 0 of the nested balls, fixed in advance.
        ratio: The ratio c > 1 of successive radii, fixed in advance.

    >>> radius, weight = covering_ball(4.0, smallest=1.0, ratio=2.0)
    >>> print(f"{radius:.3f} {weight:.3f}")
    8.000 0.050
    """
    norm, smallest, ratio = as_float(norm), as_float(smallest), as_float(ratio)
    # The cast may have moved the ratio by half an ulp, which matters if it is close to 1.
    least_ratio = round_down(ratio, 1)
    valid = (norm >= 0) & (smallest > 0) & (least_ratio > 1) & jnp.isfinite(norm + smallest + ratio)
    norm, smallest, ratio, least_ratio = (
        jnp.where(valid, value, 2) for value in (norm, smallest, ratio, least_ratio)
    )
    reach = jnp.maximum(norm, smallest)
    index = 2 + jnp.log(round_up(reach / smallest, 3)) / jnp.log(least_ratio)
    weight = round_down(1 / (index * (index + 1)), 16)
    return jnp.where(valid, round_up(ratio * reach, 4), jnp.inf), jnp.where(valid, weight, 0)
