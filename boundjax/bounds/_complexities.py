"""Upper bounds on a class's Rademacher complexity that need no optimisation (V2, R6, R7)."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import (
    as_float,
    epsilon,
    log_inverse,
    root,
    round_down,
    round_up,
    upper_sum,
    upper_total,
)
from boundjax.bounds._checks import formula, in_domain


@compiled()
def vc_complexity(dimension: ArrayLike, n: ArrayLike) -> jax.Array:
    """Bound the Rademacher complexity of the 0-1 loss from a class's VC dimension.

    The bound is the least of 16 √(d/n), 1/2 and, if n ≥ d, √(d ln(en/d) / 2n). It holds for the
    complexity on any sample, and so for its expectation.

    Args:
        dimension: The VC dimension d of a class of binary classifiers.
        n: The number of rows.

    Returns:
        An upper bound on the complexity. Invalid values give 1/2, which makes a certificate
        vacuous.

    >>> print(f"{bj.bounds.vc_complexity(3, 10_000):.4f}")
    0.0370
    """
    d, n = as_float(dimension), as_float(n)
    valid = (n >= d) & in_domain("dimension", d) & in_domain("n", n)
    ratio = jnp.where(valid, d, 1) / jnp.where(valid, n, 1)
    growth = (1 - jnp.log(jnp.where(ratio > 0, ratio, 1))) / 2
    bound = round_up(root(ratio * jnp.minimum(growth, 16**2)))
    return jnp.where(valid, jnp.minimum(bound, 0.5), 0.5)


@compiled()
def covering_ball(
    norm: ArrayLike, *, smallest: ArrayLike, ratio: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """The radius and prior weight to use for a model whose norm was not limited in advance.

    Fix nested balls with radii r₀, c r₀, c² r₀, … before seeing the data. With ρ = max(`norm`, r₀)
    and J = 2 + log_c(ρ/r₀), the smallest ball that holds the model has a radius of at most cρ and a
    weight of at least 1/(J(J+1)). Both are continuous in the norm, which gives a differentiable
    penalty (R7).

    Args:
        norm: The model's norm, exactly or from above.
        smallest: The first radius r₀ > 0 of the nested balls, fixed in advance.
        ratio: The ratio c > 1 of successive radii, fixed in advance.

    Returns:
        The radius, rounded up, and the weight, rounded down. Invalid values give infinity and 0.

    >>> radius, weight = bj.bounds.covering_ball(4.0, smallest=1.0, ratio=2.0)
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


@formula
def textbook_vc_complexity(dimension: ArrayLike, n: ArrayLike) -> jax.Array:
    """The textbook's bound on the expected Rademacher complexity of a VC class, 16 √(d/n).

    Use it to reproduce the textbook's examples. `vc_complexity` is never larger.

    Args:
        dimension: The VC dimension d of a class of binary classifiers.
        n: The number of rows.

    Returns:
        An upper bound on the complexity, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.textbook_vc_complexity(4, 10_000):.2f}")
    0.32
    """
    return round_up(16 * root(dimension / n))


@formula
def ball_complexity(radius: ArrayLike, squared_norms: ArrayLike, *, n: ArrayLike) -> jax.Array:
    """Bound the Rademacher complexity of linear or kernel scores whose weights have a small norm.

    For weights in an ℓ2 ball or a kernel's ball, the bound is r √(Σ‖x_i‖²) / n (R6).

    Args:
        radius: The ball's radius r; an intercept is part of the ball.
        squared_norms: Σ_i ‖x_i‖², or the trace of the kernel matrix, exactly or from above.
        n: The number of rows.

    Returns:
        An upper bound on the complexity, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.ball_complexity(2.0, 10_000.0, n=10_000):.2f}")
    0.02
    """
    return round_up(radius * root(squared_norms) / n)


@formula
def sampled_ball_complexity(
    sampled: ArrayLike,
    radius: ArrayLike,
    squared_norms: ArrayLike,
    *,
    n: ArrayLike,
    draws: ArrayLike,
    delta: ArrayLike,
    independent: ArrayLike = False,
) -> jax.Array:
    """Turn a Monte Carlo estimate of linear scores' Rademacher complexity into an upper bound.

    Use it before `contraction`, which is not valid for an estimate. For scalar scores, the bound is
    `sampled` + (r/n) √(2 ln(1/δ) Σ‖x_i‖² / B), by McDiarmid's inequality (R6). For draws that are
    independent only in pairs, 2 ln(1/δ) / B becomes the lesser of 2 ln(1/δ) and 1/(Bδ) (H2).

    Args:
        sampled: The mean of the scores' suprema over the sign draws.
        radius: The ball's radius r.
        squared_norms: Σ_i ‖x_i‖², in the dual of the ball's norm.
        n: The number of rows.
        draws: The number B of sign draws.
        delta: The chance that this step fails. Subtract it from the certificate's δ.
        independent: As for `rademacher_bound`.

    Returns:
        An upper bound on the complexity, or infinity if an argument is invalid.

    >>> bound = bj.bounds.sampled_ball_complexity(
    ...     0.015, 2.0, 10_000.0, n=10_000, draws=1024, delta=0.01
    ... )
    >>> print(f"{bound:.4f}")
    0.0213
    """
    one_draw = 2 * log_inverse(delta)
    pairwise = jnp.minimum(one_draw, round_up(1 / draws / delta))
    spread = root(squared_norms) * root(jnp.where(independent, one_draw / draws, pairwise))
    return upper_total(sampled, round_up(radius * spread / n))


@formula
def contraction(complexity: ArrayLike, lipschitz: ArrayLike) -> jax.Array:
    """Bound the Rademacher complexity of a Lipschitz loss from that of its scalar scores.

    By the contraction lemma (R6), the bound is `lipschitz` · `complexity`.

    Args:
        complexity: The scores' empirical complexity, or an upper bound on it. A mean over sign
            draws must first go through `sampled_ball_complexity`.
        lipschitz: The loss's Lipschitz constant L in the score.

    Returns:
        An upper bound on the complexity, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.contraction(0.02, 0.5):.2f}")
    0.01
    """
    return round_up(lipschitz * complexity, 3)


@formula
def vector_contraction(complexity: ArrayLike, lipschitz: ArrayLike) -> jax.Array:
    """Bound the Rademacher complexity of a Lipschitz loss from that of its vector scores.

    By Maurer's contraction lemma (R6), the bound is √2 · `lipschitz` · `complexity`.

    Args:
        complexity: The scores' empirical complexity, with a sign for each row and output, or an
            upper bound on it.
        lipschitz: The loss's Lipschitz constant L in the ℓ2 norm of the scores.

    Returns:
        An upper bound on the complexity, or infinity if an argument is invalid.

    >>> print(f"{bj.bounds.vector_contraction(0.02, 0.5):.4f}")
    0.0141
    """
    return round_up(math.sqrt(2) * lipschitz * complexity, 4)


@compiled()
def layer_peeling_complexity(
    layer_norms: ArrayLike, squared_norms: ArrayLike, *, n: ArrayLike
) -> jax.Array:
    """Bound the Rademacher complexity of a ReLU network's scores from the norms of its layers.

    For D layers, no biases and one output, the layer-peeling bound (R6) of Golowich, Rakhlin and
    Shamir (2018) is (√(2 D ln 2) + 1) Π F_l √(Σ‖x_i‖²) / n.

    Args:
        layer_norms: Bounds F_l on the layers' Frobenius norms, along the last axis.
        squared_norms: Σ_i ‖x_i‖², exactly or from above.
        n: The number of rows.

    Returns:
        An upper bound on the complexity, or infinity if an argument is invalid.

    >>> bound = bj.bounds.layer_peeling_complexity(jnp.array([2.0, 1.5]), 10_000.0, n=10_000)
    >>> print(f"{bound:.4f}")
    0.0800
    """
    norms = jnp.atleast_1d(as_float(layer_norms))
    depth = norms.shape[-1]
    # In logarithms, as a running product could underflow on its way to an ordinary number.
    positive = (norms > 0) & jnp.isfinite(norms)
    logs = round_up(jnp.log(jnp.where(positive, norms, 1)), 4) + epsilon()
    product = jnp.where(positive.all(-1), round_up(jnp.exp(upper_sum(logs))), 0)
    radius = round_up((math.sqrt(2 * depth * math.log(2)) + 1) * product, 2)
    valid = (positive | (norms == 0)).all(-1)
    return ball_complexity(jnp.where(valid, radius, jnp.nan), squared_norms, n=n)
