"""Upper confidence limits by inverting the Bernoulli divergence and the binomial tail."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.roots import bisect, outward, solve
from boundjax._numerics.rounding import as_float, epsilon, log_inverse
from boundjax._numerics.settings import standard_promotion

# Added to p, so that 0 needs no case of its own and the gradient there is finite.
_FLOOR = 1e-18

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)
# A tail is integrated until its density has fallen by this many nats, or further.
_DEPTH = 20.0
# Covers the quadrature's error and its sums' rounding, in the logarithm of the tail.
_TAIL_MARGIN = 4e-6


def _log_ratio(ones: jax.Array, zeros: jax.Array, start: jax.Array, step: jax.Array) -> jax.Array:
    """How much ln(x^ones (1−x)^zeros) grows from x = start to start + step.

    The two terms cancel, but only as if x had been rounded, however large the powers are.
    """
    return ones * jnp.log1p(step / start) + zeros * jnp.log1p(-step / (1 - start))


@jax.custom_jvp
def _kl_root(p: jax.Array, c: jax.Array) -> jax.Array:
    return bisect(lambda risk: -_log_ratio(p, 1 - p, p, risk - p) > c, p)


@_kl_root.defjvp
@standard_promotion()
def _kl_root_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    risk = _kl_root(*primals)
    inside = risk < 1
    p, r = jnp.where(inside, primals[0], 0.25), jnp.where(inside, risk, 0.5)
    gap = jnp.maximum(r - p, epsilon() * p * (1 - r))
    by_c = jnp.where(inside, r * (1 - r) / gap, 0)
    by_p = by_c * (jnp.log1p(gap / p) + jnp.log1p(gap / (1 - r)))
    return risk, by_p * tangents[0] + by_c * tangents[1]


@compiled()
def kl_inverse(p: ArrayLike, c: ArrayLike) -> jax.Array:
    """The largest true risk that is consistent with an empirical risk `p` and a divergence `c`.

    It is max{r ≥ p : kl(p‖r) ≤ c}, where kl is the divergence between Bernoulli distributions. The
    Chernoff and PAC-Bayes bounds both end with this step.

    Args:
        p: An empirical risk in [0, 1]; anything else gives 1.
        c: The divergence allowed, which broadcasts with `p`; NaN or a negative number gives 1.

    Returns:
        A risk in [0, 1], never below the exact value. Its gradient is finite everywhere.

    >>> print(f"{bj.bounds.kl_inverse(0.1, 0.05):.5f}")
    0.22008
    """
    p, c = jnp.broadcast_arrays(as_float(p), as_float(c))
    valid = (p >= 0) & (p < 1) & (c >= 0)
    return outward(_kl_root(jnp.where(valid, p, 0.5) + _FLOOR, jnp.where(valid, c, 1)), valid)


def _mean_and_reach(ones: jax.Array, zeros: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean of Beta(ones + 1, zeros + 1), and a distance from it that holds all its mass."""
    total = ones + zeros + 2
    mean = (ones + 1) / total
    deviation = jnp.sqrt(mean * (zeros + 1)) / total
    return jax.lax.stop_gradient((jnp.minimum(mean, 1 - epsilon()), 6 * deviation + _DEPTH / total))


def _integral(ones: jax.Array, zeros: jax.Array, start: jax.Array, length: jax.Array) -> jax.Array:
    """The integral of x^ones (1−x)^zeros over a signed length, in units of its value at start."""
    length = jnp.clip(length, -start, 1 - start)
    steps = length[..., None] * as_float((_NODES + 1) / 2)
    heights = jnp.exp(_log_ratio(ones, zeros, start, steps))
    return jnp.abs(length) * jnp.sum(as_float(_WEIGHTS / 2) * heights, axis=-1)


def _tail_excess(
    risk: jax.Array, ones: jax.Array, zeros: jax.Array, mass: jax.Array, nats: jax.Array
) -> jax.Array:
    """A number that is positive where P(Binomial(n, risk) ≤ errors) is under δ.

    That probability is the upper tail of a Beta density. Only the tail that leads away from the
    mean is integrated, because it is the small one.
    """
    mean, reach = _mean_and_reach(ones, zeros)
    side = jnp.where(risk >= mean, 1.0, -1.0)
    decay = side * (zeros / (1 - risk) - ones / risk)
    length = jax.lax.stop_gradient(_DEPTH / jnp.maximum(decay, _DEPTH / reach))
    # Far below the mean, log1p would lose the risk's digits; from the risk upwards it keeps them.
    height = jnp.where(
        side > 0,
        _log_ratio(ones, zeros, mean, jnp.maximum(risk, mean) - mean),
        -_log_ratio(ones, zeros, risk, mean - jnp.minimum(risk, mean)),
    )
    log_tail = height + jnp.log(_integral(ones, zeros, risk, side * length) / mass)
    log_level = jnp.where(side > 0, -nats, jnp.log(-jnp.expm1(-nats)))
    return side * (log_level - log_tail) - _TAIL_MARGIN


def _binomial_root(ones: jax.Array, zeros: jax.Array, nats: jax.Array) -> jax.Array:
    mean, reach = _mean_and_reach(ones, zeros)
    mass = _integral(ones, zeros, mean, reach * as_float(np.array([-1, 1]))).sum()
    return solve(_tail_excess, ones, zeros, mass, nats)


def binomial_limit(errors: ArrayLike, n: ArrayLike, nats: jax.Array) -> jax.Array:
    """`binomial_inverse` at δ = exp(−nats), which may be too small for a float."""
    # Past 2²⁴ rows a cast would round the counts, so integers are subtracted first.
    errors, n = (
        count.astype(int if jnp.issubdtype(count.dtype, jnp.integer) else float)
        for count in map(jnp.asarray, (errors, n))
    )
    ones, zeros = as_float(errors), as_float(n - errors - 1)
    valid = (ones >= 0) & (n > errors) & (zeros >= 0) & jnp.isfinite(zeros + nats) & (nats > 0)
    safe = (jnp.where(valid, value, 1) for value in (ones, zeros, nats))
    return outward(jnp.vectorize(_binomial_root)(*safe), valid)


@compiled()
def binomial_inverse(errors: ArrayLike, n: ArrayLike, delta: ArrayLike) -> jax.Array:
    """Bound a true error rate from a count of errors, by the exact binomial tail.

    This is the one-sided Clopper-Pearson limit, max{r : P(Binomial(n, r) ≤ errors) ≥ δ}. The
    arguments broadcast.

    Args:
        errors: The number of errors. The limit is continuous in it, so a count that rounding
            has moved, such as 100 × 0.07, does no harm.
        n: The number of rows.
        delta: The chance that the limit may fail, in (0, 1).

    Returns:
        An error rate in [0, 1], never below the exact value. An invalid argument gives 1.

    >>> print(f"{bj.bounds.binomial_inverse(0, 20, 0.05):.4f}")
    0.1391
    """
    return binomial_limit(errors, n, log_inverse(delta))
