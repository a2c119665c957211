"""Training weights towards a short description."""

import jax
import jax.numpy as jnp
import optax

from boundjax._compression.search import Search
from boundjax._contracts.protocols import Data
from boundjax._numerics.descent import minimise_stochastic
from boundjax._numerics.pytrees import PyTree, Scalar

# How much each stand-in nat counts. Which suits the data is seen only after rounding.
_PRESSURES = (0.5, 1.0, 2.0, 4.0)
_BATCH = 256
_LEARNING_RATE = 0.03
# Weights under this share of their array's typical size count as nearly free.
_NEGLIGIBLE = 0.05


def smooth_nats(offsets: jax.Array, scale: Scalar) -> jax.Array:
    """Σ ln(1 + |offset| / scale): a differentiable stand-in for the length of a code."""
    return jnp.log1p(offsets * jnp.sign(offsets) / scale).sum()


def sparse_vectors(
    search: Search, start: jax.Array, units: jax.Array, steps: int, key: jax.Array
) -> jax.Array:
    """`start`, and what training on the bound makes of it under each of several penalties.

    `units` is the size that each entry of the vector may be expected to have.
    """

    def train(pressure: jax.Array) -> jax.Array:
        def objective(scaled: jax.Array, step: jax.Array, batch: Data, key: jax.Array) -> PyTree:
            # The convex loss finds the basin, and then gives way to one that is nearer the truth.
            risk = search.guide(units * scaled, batch, jnp.clip(3 * step / steps - 1, 0, 1))
            nats = pressure * smooth_nats(scaled, _NEGLIGIBLE)
            return search.rows * search.bound(
                jnp.maximum(risk - search.task.loss.range[0], 0), nats
            ), step + 1

        optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))
        scaled, _ = minimise_stochastic(
            objective,
            start / units,
            jnp.zeros(()),
            search.task.certify,
            optax.chain(optax.zero_nans(), optimizer),
            steps=steps,
            batch_size=_BATCH,
            key=key,
        )
        return units * scaled

    trained = jax.vmap(train)(jnp.array(_PRESSURES)) if steps else start[None][:0]
    return jnp.concatenate([start[None], trained])
