"""Sequential Monte Carlo along a plan that is fixed before its first particle is drawn (G3).

The target at temperatures t is π(dz) exp(−t · energies(z)). The run carries ln u = ln(Ẑ W e^V)
itself, which a change of temperature leaves as it is. So only differences of energies are ever
added up, and nothing large cancels.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from boundjax._posterior.particles import effective_size, log_total, map_particles, normalised
from boundjax.bounds._rounding import epsilon

LEAPFROG_STEPS = 5

# Rounding could resample a particle of less weight far too often, so its copies are dropped.
_LEAST_WEIGHT = 1e-6


class Target(NamedTuple):
    """A prior over vectors, and the energies that tempering brings in.

    Attributes:
        draw: An exact draw from the prior, given a key.
        log_prior: Its log density, up to a constant.
        energies: A vector of them. Where one is not finite, the likelihood is 0.
    """

    draw: Callable[[jax.Array], jax.Array]
    log_prior: Callable[[jax.Array], jax.Array]
    energies: Callable[[jax.Array], jax.Array]


class Stage(NamedTuple):
    """One step of a plan; or, stacked, all of them."""

    temperatures: jax.Array
    step_size: jax.Array
    inverse_mass: jax.Array


class Cloud(NamedTuple):
    """The particles between two stages, with ln u for each."""

    positions: jax.Array
    energies: jax.Array
    log_weights: jax.Array

    def excess(self, temperatures: jax.Array) -> jax.Array:
        """Each particle's potential, less that of `origin`."""
        return (temperatures * (self.energies - self.origin)).sum(axis=1)

    @property
    def origin(self) -> jax.Array:
        """The least of each energy among the living."""
        living = self.log_weights[:, None] > -jnp.inf
        return jnp.nan_to_num(jnp.where(living, self.energies, jnp.inf).min(axis=0), posinf=0)

    def log_evidence(self, temperatures: jax.Array) -> jax.Array:
        """ln Ẑ."""
        total = log_total(self.log_weights - self.excess(temperatures))
        return total - (temperatures * self.origin).sum()


class Progress(NamedTuple):
    """What one stage reports."""

    acceptance: jax.Array
    variance: jax.Array
    squared_gradient: jax.Array


def start(target: Target, count: int, key: jax.Array, mesh: Mesh | None) -> Cloud:
    positions = jax.vmap(target.draw)(jax.random.split(key, count))
    energies = map_particles(target.energies, positions, mesh)
    living = jnp.isfinite(energies).all(axis=1)
    log_weights = jnp.where(living, -jnp.log(count) * (1 + 4 * epsilon()), -jnp.inf)
    return Cloud(positions, jnp.where(living[:, None], energies, 0), log_weights)


def advance(
    target: Target,
    cloud: Cloud,
    stage: Stage,
    key: jax.Array,
    mesh: Mesh | None,
    resample_below: float = 0.5,
) -> tuple[Cloud, Progress]:
    """Resample if the weights at this stage are uneven, and make one Hamiltonian move."""
    from blackjax.mcmc import hmc  # slow to import, and most users never get here

    resampling_key, move_key = jax.random.split(key)
    count, temperatures, origin = len(cloud.positions), stage.temperatures, cloud.origin
    cloud, variance = _resampled(cloud, temperatures, resampling_key, resample_below)

    def log_density(position: jax.Array) -> jax.Array:
        energies = target.energies(position)
        value = target.log_prior(position) - (temperatures * (energies - origin)).sum()
        return jnp.where(jnp.isfinite(energies).all(), value, -jnp.inf)

    def move(particle: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        position, key = particle
        size_key, key = jax.random.split(key)
        # One fixed length of trajectory could be a whole period, and go nowhere.
        step_size = stage.step_size * jax.random.uniform(size_key, minval=0.5)
        state, info = hmc.build_kernel()(
            key,
            hmc.init(position, log_density),
            log_density,
            step_size,
            stage.inverse_mass,
            LEAPFROG_STEPS,
        )
        moved = jnp.asarray(state.position)
        return moved, target.energies(moved), info.acceptance_rate, state.logdensity_grad

    positions, energies, accepted, gradients = map_particles(
        move, (cloud.positions, jax.random.split(move_key, count)), mesh
    )
    living = (cloud.log_weights > -jnp.inf) & jnp.isfinite(energies).all(axis=1)
    energies = jnp.where(living[:, None], energies, 0)
    rise = (temperatures * (energies - cloud.energies)).sum(axis=1)
    # What rounding may have added in this stage: to the weights, and to the Metropolis test.
    size = 4 + abs(cloud.log_weights) + abs(rise) + (temperatures * abs(energies)).sum(axis=1)
    log_weights = jnp.where(living, cloud.log_weights + rise - 4 * epsilon() * size, -jnp.inf)
    squares = jnp.where(living[:, None], jnp.square(gradients), 0).sum(axis=0)
    alive = living.sum().clip(1)
    progress = Progress(jnp.where(living, accepted, 0).sum() / alive, variance, squares / alive)
    return Cloud(positions, energies, log_weights), progress


def run(
    target: Target,
    stages: Stage,
    length: jax.Array | int,
    *,
    count: int,
    key: jax.Array,
    mesh: Mesh | None = None,
    resample_below: float = 0.5,
) -> tuple[Cloud, jax.Array, jax.Array]:
    """Properly weighted particles, after the first `length` of `stages`.

    Also returns the mean acceptance, and the variance that resampling added to ln Ẑ if the moves
    mixed well.
    """
    start_key, key = jax.random.split(key)

    def step(index: jax.Array, carry: tuple[Cloud, jax.Array]) -> tuple[Cloud, jax.Array]:
        stage = jax.tree.map(lambda leaf: leaf[index], stages)
        stage_key = jax.random.fold_in(key, index)
        cloud, progress = advance(target, carry[0], stage, stage_key, mesh, resample_below)
        return cloud, carry[1] + jnp.stack([progress.acceptance, progress.variance])

    carry = (start(target, count, start_key, mesh), jnp.zeros(2))
    cloud, (accepted, variance) = jax.lax.fori_loop(0, length, step, carry)
    return cloud, accepted / jnp.maximum(length, 1), variance


def _resampled(
    cloud: Cloud, temperatures: jax.Array, key: jax.Array, below: float
) -> tuple[Cloud, jax.Array]:
    from blackjax.smc import resampling

    count, excess = len(cloud.positions), cloud.excess(temperatures)
    tilted = cloud.log_weights - excess
    weights, size = normalised(tilted), effective_size(tilted)
    parents = resampling.systematic(key, weights, count)
    log_weights = log_total(tilted) - jnp.log(count) + excess[parents]
    log_weights -= 4 * epsilon() * (abs(log_weights) + 2 * abs(excess[parents]))
    log_weights = jnp.where(weights[parents] > _LEAST_WEIGHT / count, log_weights, -jnp.inf)
    copies = Cloud(cloud.positions[parents], cloud.energies[parents], log_weights)
    uneven = (size > 0) & (size < below * count)
    variance = jnp.where(uneven, 1 / size - 1 / count, 0)
    return jax.tree.map(lambda new, old: jnp.where(uneven, new, old), copies, cloud), variance
