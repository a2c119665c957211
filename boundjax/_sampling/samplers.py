"""Samplers for a model whose weights are a vector z, by default with the prior N(0, I)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import Data
from boundjax._data.rows import Rows
from boundjax._numerics.descent import minimise_stochastic
from boundjax._numerics.pytrees import PyTree, Scalar, is_traced
from boundjax._numerics.rounding import epsilon, upper_total
from boundjax._numerics.settings import full_precision
from boundjax._sampling.gaussian import Gaussian
from boundjax._sampling.tempering import tempered_particles
from boundjax.losses import Loss

Outputs = Callable[[jax.Array, jax.Array], jax.Array]
"""A model's outputs, from its vector and a batch of rows."""

_BATCH = 256
_LEARNING_RATE = 0.1
# The slope of the sigmoid that stands in for the 0-1 loss, over the typical size of the scores.
_SHARPNESS = 6.0
# Keeps the square of a gradient finite.
_MOST_PULL = 1e9
# The largest β for the 0-1 loss. One more error then all but rules a model out, and a larger β
# would only stop the particles from moving.
_MOST_PER_ERROR = 10.0


def gaussian_draws(proposal: Gaussian, count: int, key: jax.Array, sampler: str) -> Particles:
    """Independent draws from Q, with u = π / (N Q). They are differentiable in Q."""
    # A scale below the spacing of the floats would only add to the cost.
    least = jnp.log(16 * epsilon() * abs(jax.lax.stop_gradient(proposal.mean)) + 1e-30)
    proposal = Gaussian(proposal.mean, jnp.maximum(proposal.log_scale, least))
    prior = Gaussian(jnp.zeros_like(proposal.mean), 0.0)

    def draw(noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        position = proposal.mean + jnp.exp(proposal.log_scale) * noise
        return position, -upper_total(proposal.log_density_ratio(prior, position), math.log(count))

    noise = jax.random.normal(key, (count, *proposal.mean.shape))
    return Particles(*jax.vmap(draw)(noise), sampler=sampler)


def trained_particles(
    outputs: Outputs,
    start: Gaussian,
    data: Data,
    *,
    loss: Loss,
    request: Request,
    steps: int,
    key: jax.Array,
) -> Particles:
    """Draws from a diagonal Gaussian that is trained on the bound, in units of `start`'s scales.

    The objective is β n · risk + KL. With no β given, β follows the slope of the bound itself.
    """
    training_key, key = jax.random.split(key)
    rows, (low, high) = Rows(data).size, loss.range
    start, request = jax.lax.stop_gradient((start, request))

    def gaussian(shifts: jax.Array) -> Gaussian:
        mean = start.mean + jnp.exp(start.log_scale) * shifts[0]
        return Gaussian(mean, start.log_scale + shifts[1] / 2)

    def objective(
        shifts: jax.Array, state: PyTree, batch: Data, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        step, recent = state
        proposal = gaussian(shifts)
        scale = jnp.exp(proposal.log_scale)
        kl = ((scale**2 + proposal.mean**2 - 1) / 2 - proposal.log_scale).sum()
        noise = scale * jax.random.normal(key, scale.shape)

        def risks(position: jax.Array) -> jax.Array:
            scores = outputs(position, batch[0])
            # The convex surrogate finds the basin, and then gives way to a closer one.
            convex = jnp.clip(1 - 3 * step / steps, 0, 1)
            guide = convex * _surrogate_weight(loss) * loss.surrogate(scores, batch[1])
            guide += (1 - convex) * _smoothed(loss, scores, batch[1])
            return jnp.stack([guide, loss(scores, batch[1])]).mean(axis=1, where=Rows(batch).mask)

        guide, risk = jax.vmap(risks)(proposal.mean + jnp.stack([noise, -noise])).mean(axis=0)
        recent += (jnp.nan_to_num(risk, nan=high) - recent) * jnp.maximum(0.05, 1 / (step + 1))
        beta = request.beta_for(recent, kl, rows, loss)
        pull = jnp.minimum(rows * beta, _MOST_PULL / (high - low))
        return pull * guide + kl, (step + 1, recent)

    # With ε = 1 nat, Adam leaves alone the many weights that hardly matter: each would add to KL.
    schedule = optax.polynomial_schedule(_LEARNING_RATE, 0.0, 2, max(steps, 1))
    shifts, _ = minimise_stochastic(
        objective,
        jnp.zeros((2, *start.mean.shape)),
        (jnp.zeros(()), jnp.zeros(())),
        data,
        optax.chain(optax.zero_nans(), optax.adam(schedule, b2=0.99, eps=1.0)),
        steps=steps,
        batch_size=_BATCH,
        key=training_key,
        real=rows,
    )
    proposal = gaussian(jax.lax.stop_gradient(shifts))
    return gaussian_draws(proposal, request.count, key, "trained Gaussian")


def smc_particles(
    outputs: Outputs,
    draw: Callable[[jax.Array], jax.Array],
    data: Data,
    *,
    loss: Loss,
    request: Request,
    key: jax.Array,
    log_prior: Callable[[jax.Array], jax.Array] = lambda z: -jnp.square(z).sum() / 2,
) -> Particles:
    """Tempered SMC from the prior that `draw` samples and `log_prior` scores."""
    (x, y), rows, real = jax.lax.stop_gradient(data), Rows(data).size, Rows(data).mask
    loss, request = jax.tree.map(
        lambda a: jax.lax.stop_gradient(a) if is_traced(a) else a, (loss, request)
    )

    def energy(position: jax.Array, softness: jax.Array) -> jax.Array:
        # The Metropolis test and the weights must see one function, which TF32 would blur.
        with full_precision():
            scores = outputs(position, x)
        # Heating the convex surrogate first keeps the particles out of broad, poor basins.
        convex = _surrogate_weight(loss) * loss.surrogate(scores, y)
        close = _softened(loss, scores, y, softness)
        return (softness**2 * convex + (1 - softness**2) * close).sum(where=real)

    def choose_beta(summed: jax.Array, kl: jax.Array) -> jax.Array:
        beta = request.beta_for(summed / rows, kl, rows, loss)
        return jnp.minimum(beta, _MOST_PER_ERROR) if loss.is_zero_one else beta

    return tempered_particles(
        draw,
        log_prior,
        energy,
        choose_beta,
        count=request.count,
        key=key,
        mesh=request.mesh,
    )


def _surrogate_weight(loss: Loss) -> float:
    """Scale the surrogate: near a good fit, the log loss curves twice as much as the errors."""
    return 0.5 if loss.predicts == "labels" else 1.0


def _smoothed(loss: Loss, scores: jax.Array, y: jax.Array) -> jax.Array:
    """Nearly the loss, but with a gradient."""
    if loss.target_range is not None:
        return loss.surrogate(scores, jnp.clip(y, *loss.target_range))
    return _softened(loss, scores, y, 1.0)


def _softened(loss: Loss, scores: jax.Array, y: jax.Array, softness: Scalar) -> jax.Array:
    """The loss, with soft errors in place of any that it counts."""
    if not (loss.is_zero_one or loss.is_hamming):
        return loss(scores, y)
    if y.ndim == 1:
        return _soft_errors(scores, y, softness)
    each = _soft_errors(scores, y.ravel(), softness).reshape(len(y), -1)
    return 1 - (1 - each).prod(axis=1) if loss.is_zero_one else each.mean(axis=1)


def _soft_errors(scores: jax.Array, y: jax.Array, softness: Scalar) -> jax.Array:
    """The softmax's chance of a wrong label, which at softness 0 is all but the 0-1 loss.

    Like that loss it ignores the scale of the scores, so it does not fight the prior over it.
    """
    is_binary = scores.size == len(y)
    scores = scores.ravel() if is_binary else scores - scores.mean(axis=1, keepdims=True)
    size = jnp.sqrt(jnp.square(scores).sum() / len(y) + 1e-30)
    sharpened = scores * (_SHARPNESS / size / jnp.maximum(softness, 1e-6))
    if is_binary:
        return (1 + jnp.tanh(jnp.where(y > 0, -0.5, 0.5) * sharpened)) / 2
    return 1 - (jax.nn.softmax(sharpened) * jax.nn.one_hot(y, scores.shape[1])).sum(axis=1)
