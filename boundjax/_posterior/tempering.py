"""A pilot run that plans the temperatures and moves, and the certifying run that follows the plan.

The path has two legs. The first heats a smooth surrogate of the loss, whose gradient guides the
moves. The second trades it for the certified loss, so that the evidence is that of the latter.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from boundjax._posterior import smc
from boundjax._posterior.particles import BLOCK, Particles, normalised
from boundjax._posterior.smc import Cloud, Stage, Target

HEATING_STAGES = 400
TRADING_STAGES = 80

# The standard deviation of the log weights that one stage adds.
_STRIDE = 0.35
_ACCEPTANCE = 0.7
# Past these, float32 cannot tell the particles' potentials apart. Reweighting does the rest.
_MOST_POTENTIAL = 1e5
_MOST_BETA = 1e12

ChooseBeta = Callable[[jax.Array, jax.Array], jax.Array]
"""From a posterior's mean summed loss and its divergence from the prior, the β to aim at."""


class _Pilot(NamedTuple):
    cloud: Cloud
    stages: Stage
    length: jax.Array
    heat: jax.Array
    heated: jax.Array
    traded: jax.Array
    step_size: jax.Array
    inverse_mass: jax.Array


def tempered_particles(
    target: Target,
    choose_beta: ChooseBeta,
    *,
    surrogate_weight: float,
    count: int,
    key: jax.Array,
    mesh: Mesh | None = None,
) -> Particles:
    """Particles for π(dz) exp(−β · summed loss), as vectors.

    Args:
        target: Its energies are the summed surrogate and the summed loss.
        choose_beta: See `ChooseBeta`.
        surrogate_weight: About how much of the surrogate is worth one of the loss.
        count: The number of particles.
        key: Split between the pilot and the certifying run.
        mesh: Devices to spread the particles over.
    """
    pilot_key, key = jax.random.split(key)
    pilot = _plan(
        target, choose_beta, surrogate_weight, max(count // 2, 2 * BLOCK), pilot_key, mesh
    )
    cloud, acceptance, variance = smc.run(
        target, pilot.stages, pilot.length, count=count, key=key, mesh=mesh
    )
    last = pilot.stages.temperatures[pilot.length - 1]
    # Poor mixing hides from the weights, but shows as a gap between the two runs.
    gap = cloud.log_evidence(last) - pilot.cloud.log_evidence(last)
    return Particles(
        cloud.positions,
        cloud.log_weights,
        acceptance=acceptance,
        variance=jnp.maximum(variance, jnp.nan_to_num(gap**2 / 3, nan=jnp.inf)),
        sampler="SMC",
    )


def _plan(
    target: Target,
    choose_beta: ChooseBeta,
    surrogate_weight: float,
    count: int,
    key: jax.Array,
    mesh: Mesh | None,
) -> _Pilot:
    start_key, key = jax.random.split(key)
    cloud = smc.start(target, count, start_key, mesh)
    # A mean deviation, since a prior may have no variance.
    widest = jnp.square(2 * abs(cloud.positions - cloud.positions.mean(axis=0)).mean(axis=0))
    first_gradients = jax.vmap(jax.grad(target.log_prior))(cloud.positions)

    def mass_for(squared_gradient: jax.Array) -> jax.Array:
        return 1 / (squared_gradient + 0.25 / widest)

    def temperatures_at(heat: jax.Array, traded: jax.Array) -> jax.Array:
        return heat * jnp.stack([1 - traded, traded / surrogate_weight])

    def step(pilot: _Pilot) -> _Pilot:
        cloud = pilot.cloud
        weights = normalised(
            cloud.log_weights - cloud.excess(temperatures_at(pilot.heat, pilot.traded))
        )

        def mean(values: jax.Array) -> jax.Array:
            return jnp.where(weights > 0, weights * values, 0).sum()

        def stride(direction: jax.Array) -> jax.Array:
            potentials = cloud.excess(direction)
            spread = jnp.sqrt(mean(jnp.square(potentials - mean(potentials))))
            return _STRIDE / jnp.nan_to_num(spread).clip(1e-20)

        surrogate, loss = cloud.energies.T
        beta = choose_beta(mean(loss), mean(jnp.log(weights) - cloud.log_weights))
        goal = surrogate_weight * jnp.nan_to_num(beta).clip(0, _MOST_BETA)
        goal = jnp.maximum(jnp.minimum(goal, _MOST_POTENTIAL / mean(abs(surrogate))), pilot.heat)
        warming = stride(jnp.array([1.0, 0.0]))
        warming = jnp.where(pilot.heat > 0, warming.clip(pilot.heat / 50, pilot.heat), warming)
        heat = jnp.where(pilot.heated, pilot.heat, jnp.minimum(pilot.heat + warming, goal))
        trade = stride(heat * jnp.array([-1, 1 / surrogate_weight]))
        trade = jnp.where(pilot.heated, trade.clip(1.01 / TRADING_STAGES, 0.2), 0)
        traded = jnp.minimum(pilot.traded + trade, 1)

        stage = Stage(temperatures_at(heat, traded), pilot.step_size, pilot.inverse_mass)
        stage_key = jax.random.fold_in(key, pilot.length)
        cloud, progress = smc.advance(target, cloud, stage, stage_key, mesh)
        step_size = pilot.step_size * jnp.exp(1.5 * (progress.acceptance - _ACCEPTANCE))
        # As the surrogate fades, its gradient no longer tells the posterior's shape.
        inverse_mass = jnp.sqrt(pilot.inverse_mass) * jnp.sqrt(mass_for(progress.squared_gradient))
        keeps_mass = pilot.heated | ~(inverse_mass > 0)
        return _Pilot(
            cloud,
            jax.tree.map(lambda all_, one: all_.at[pilot.length].set(one), pilot.stages, stage),
            pilot.length + 1,
            heat,
            pilot.heated | ~(heat < goal) | (pilot.length + 1 >= HEATING_STAGES),
            traded,
            step_size.clip(1e-6, 0.8),
            jnp.where(keeps_mass, pilot.inverse_mass, inverse_mass),
        )

    most, zero = HEATING_STAGES + TRADING_STAGES, jnp.zeros(())
    stages = Stage(jnp.zeros((most, 2)), jnp.zeros(most), jnp.zeros((most, *widest.shape)))
    inverse_mass = mass_for(jnp.square(first_gradients).mean(axis=0))
    pilot = _Pilot(cloud, stages, jnp.int32(0), zero, zero > 0, zero, zero + 0.4, inverse_mass)
    return jax.lax.while_loop(lambda pilot: (pilot.traded < 1) & (pilot.length < most), step, pilot)
