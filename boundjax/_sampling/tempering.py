"""A pilot run that plans the temperatures and moves, and the certifying run that follows them.

A point of the path is a pair (heat, softness): an inverse temperature, and how far the loss is
smoothed. The first leg raises the heat on a smooth surrogate, whose gradient guides the moves. The
second lowers the softness until the surrogate becomes the certified loss.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from boundjax._contracts.particles import Particles
from boundjax._numerics.interrupts import should_stop
from boundjax._sampling import smc
from boundjax._sampling.particles import BLOCK, log_total, map_particles, normalised
from boundjax._sampling.smc import Cloud, Stage, Target

HEATING_STAGES = 300
HARDENING_STAGES = 200

# The standard deviation of the log weights that one stage adds.
_STRIDE = 0.3
_ACCEPTANCE = 0.7
_MOST_STEP = 1.5
# The least and the greatest share of the softness that one stage removes, and the softness at which
# the path ends.
_LEAST_HARDENING, _MOST_HARDENING, _LEAST_SOFTNESS = 0.03, 0.1, 0.003
# Past these, float32 cannot tell the particles' potentials apart. Reweighting does the rest.
_MOST_POTENTIAL, _MOST_HEAT = 1e5, 1e12

Energy = Callable[[jax.Array, jax.Array], jax.Array]
"""From a vector and a softness in [0, 1], a summed loss: at 0 the certified one."""

ChooseBeta = Callable[[jax.Array, jax.Array], jax.Array]
"""From a posterior's mean summed loss and its divergence from the prior, the β to aim at."""


class _Pilot(NamedTuple):
    cloud: Cloud
    stages: Stage
    length: jax.Array
    heated: jax.Array
    last: Stage


def tempered_particles(
    draw: Callable[[jax.Array], jax.Array],
    log_prior: Callable[[jax.Array], jax.Array],
    energy: Energy,
    choose_beta: ChooseBeta,
    *,
    count: int,
    key: jax.Array,
    mesh: Mesh | None = None,
) -> Particles:
    """Particles, as vectors, for the prior that `draw` samples times exp(−β · energy(z, 0))."""
    target = Target(draw, log_prior, lambda position, point: point[0] * energy(position, point[1]))
    pilot_key, key = jax.random.split(key)
    pilot = _plan(target, energy, choose_beta, max(count // 2, 2 * BLOCK), pilot_key, mesh)
    cloud, acceptance, variance = smc.run(
        target, pilot.stages, pilot.length, count=count, key=key, mesh=mesh
    )
    # The weights do not reveal poor mixing, but a gap between the two runs' evidences does.
    gap = log_total(cloud.tilted) - log_total(pilot.cloud.tilted)
    return Particles(
        cloud.positions,
        cloud.log_weights,
        acceptance=acceptance,
        variance=jnp.maximum(variance, jnp.nan_to_num(gap**2 / 3, nan=jnp.inf)),
        sampler="SMC",
    )


def _plan(
    target: Target,
    energy: Energy,
    choose_beta: ChooseBeta,
    count: int,
    key: jax.Array,
    mesh: Mesh | None,
) -> _Pilot:
    start_key, key = jax.random.split(key)
    cloud = smc.start(target, count, start_key)
    # A mean deviation, since a prior may have no variance.
    widest = (2 * abs(cloud.positions - cloud.positions.mean(axis=0)).mean(axis=0)) ** 2

    def mass_for(squared_gradient: jax.Array) -> jax.Array:
        return 1 / (squared_gradient + 0.25 / widest)

    def step(pilot: _Pilot) -> _Pilot:
        point, heated = _next_point(energy, choose_beta, pilot, mesh)
        stage, stage_key = pilot.last._replace(point=point), jax.random.fold_in(key, pilot.length)
        cloud, progress = smc.advance(target, pilot.cloud, stage, stage_key, mesh)
        step_size = stage.step_size * jnp.exp(1.5 * (progress.acceptance - _ACCEPTANCE))
        inverse_mass = jnp.sqrt(stage.inverse_mass) * jnp.sqrt(mass_for(progress.squared_gradient))
        inverse_mass = jnp.where(inverse_mass > 0, inverse_mass, stage.inverse_mass)
        return _Pilot(
            cloud,
            jax.tree.map(lambda every, one: every.at[pilot.length].set(one), pilot.stages, stage),
            pilot.length + 1,
            heated,
            Stage(point, step_size.clip(1e-6, _MOST_STEP), inverse_mass),
        )

    most = HEATING_STAGES + HARDENING_STAGES
    gradients = jax.vmap(jax.grad(target.log_prior))(cloud.positions)
    first = Stage(jnp.arange(2.0), jnp.full((), 0.4, float), mass_for((gradients**2).mean(axis=0)))
    stages = jax.tree.map(lambda leaf: jnp.zeros((most, *leaf.shape)), first)
    pilot = _Pilot(cloud, stages, jnp.int32(0), jnp.bool_(False), first)
    return jax.lax.while_loop(
        lambda pilot: (
            (pilot.last.point[1] > 0) & (pilot.length < most) & ~should_stop(pilot.length)
        ),
        step,
        pilot,
    )


def _next_point(
    energy: Energy, choose_beta: ChooseBeta, pilot: _Pilot, mesh: Mesh | None
) -> tuple[jax.Array, jax.Array]:
    """The point a stride further along the path, and whether the heating is then done."""
    cloud, (heat, softness) = pilot.cloud, pilot.last.point
    softnesses = softness * jnp.array([1, 1 - _MOST_HARDENING, 0])
    energies = map_particles(
        lambda position: jax.vmap(energy, (None, 0))(position, softnesses), cloud.positions, mesh
    )
    weights = normalised(jnp.where(jnp.isfinite(energies).all(axis=1), cloud.tilted, -jnp.inf))
    soft, harder, hard = energies.T

    def mean(values: jax.Array) -> jax.Array:
        return jnp.where(weights > 0, weights * values, 0).sum()

    def stride(change: jax.Array) -> jax.Array:
        """How much of this change of the potentials one stage can take."""
        spread = jnp.sqrt(mean(jnp.square(change - mean(change))))
        return _STRIDE / jnp.nan_to_num(spread).clip(1e-20)

    beta = choose_beta(mean(hard), mean(jnp.log(weights) - cloud.log_weights))
    goal = jnp.minimum(jnp.nan_to_num(beta).clip(0, _MOST_HEAT), _MOST_POTENTIAL / mean(abs(soft)))
    warming = jnp.where(heat > 0, stride(soft).clip(heat / 50, heat), stride(soft))
    warmer = jnp.minimum(heat + warming, jnp.maximum(goal, heat))

    share = (_MOST_HARDENING * stride(heat * (harder - soft))).clip(
        _LEAST_HARDENING, _MOST_HARDENING
    )
    is_last = (stride(heat * (hard - soft)) >= 1) | (softness < _LEAST_SOFTNESS)
    hardened = jnp.stack([heat, jnp.where(is_last, 0, softness * (1 - share))])
    heated = pilot.heated | ~(warmer < goal) | (pilot.length + 1 >= HEATING_STAGES)
    return jnp.where(pilot.heated, hardened, jnp.stack([warmer, softness])), heated
