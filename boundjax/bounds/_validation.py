"""Selection on validation data: the statements V1 to V3."""

import jax
import jax.numpy as jnp

from boundjax.bounds._rounding import log_inverse, root, round_up


def deviation(nats: jax.Array, n: jax.Array, span: jax.Array) -> jax.Array:
    """M √(nats / 2n), the term that Hoeffding's and McDiarmid's inequalities give."""
    endless = nats == jnp.inf
    return jnp.where(endless, jnp.inf, round_up(span * root(jnp.where(endless, 0, nats) / (2 * n))))


def hoeffding_term(probability: jax.Array, n: jax.Array, span: jax.Array) -> jax.Array:
    """M √(ln(1/probability) / 2n)."""
    return deviation(log_inverse(probability), n, span)
