"""A smooth version of the PAC-Bayes bound, for training posteriors."""

import math

import jax
import jax.numpy as jnp

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.requirements import enforce, number, probability, shown
from boundjax._numerics.rounding import exp_remainder
from boundjax.bounds._checks import in_domain


def pac_bayes_objective(risk: Scalar, kl: Scalar, *, n: Scalar, delta: Scalar = 0.05) -> jax.Array:
    """A training objective for a posterior: minimise it to get a small PAC-Bayes certificate.

    It is a smooth upper bound on the PAC-Bayes-kl bound (G2). With c = (`kl` + ln(2√n/δ)) / n, it
    is the least value of (λ·`risk` + c) / (1 − e^−λ) over λ in (0, 10]. It is close to the bound
    when the bound is small. It is not capped at 1, and its slopes in `risk` and `kl` are finite and
    positive everywhere.

    Args:
        risk: The posterior's mean loss on a batch, on a scale where the certified loss lies in
            [0, 1]. A surrogate may exceed 1.
        kl: KL(posterior‖prior).
        n: The number of certifying rows in all, not in the batch.
        delta: The chance that the certificate may fail.

    Returns:
        The value to minimise. It is not itself a certificate.

    >>> print(f"{bj.pac_bayes_objective(0.02, 100.0, n=60_000):.4f}")
    0.0298
    """
    rows = number("n", n)
    enough = in_domain("n", rows), f"n must be at least 1, but it is {shown(rows)}."
    enforce([enough, probability("delta", delta, 0.05)])
    return _objective(risk, kl, n, delta)


@compiled()
def _objective(risk: Scalar, kl: Scalar, n: Scalar, delta: Scalar) -> jax.Array:
    cost = (kl + math.log(2) + jnp.log(n) / 2 - jnp.log(delta)) / n
    # The best λ solves e^λ − 1 − λ = cost / risk. At a minimum, its own derivative is not needed.
    target = jax.lax.stop_gradient(jnp.clip(cost / jnp.maximum(risk, 1e-20), 1e-12, 1e6))
    rate = jnp.log1p(target + jnp.sqrt(2 * target))
    for _ in range(2):
        rate -= (exp_remainder(rate) - target) / jnp.expm1(rate)
    rate = jnp.minimum(rate, 10)
    return (rate * risk + cost) / -jnp.expm1(-rate)
