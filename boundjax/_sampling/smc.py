"""Sequential Monte Carlo with a schedule that is fixed before the first particle is drawn.

The fixed schedule keeps the weights proper, as the particle certificate (G3) requires. Each stage
targets π(dz) exp(−V(z)), where π is the prior and V is the stage's potential. A particle carries
its weight u for the prior itself, so a change of V leaves u alone. A move multiplies u by exp(ΔV),
and resampling divides it by the expected number of copies. Only differences of potentials are ever
added up, which limits the rounding error.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from boundjax._numerics.interrupts import should_stop
from boundjax._numerics.rounding import epsilon, lower_shares
from boundjax._sampling.particles import effective_size, map_particles, normalised

LEAPFROG_STEPS = 5

TICKETS = 2**30
"""Chances are rounded to whole tickets out of this many, so that each is known exactly."""


class Target(NamedTuple):
    """A prior over vectors, and a path of potentials.

    Attributes:
        draw: An exact draw from the prior, given a key.
        log_prior: Its log density, up to a constant.
        potential: V of a vector, at a point of the path. Where it is not finite, the likelihood
            is 0.
    """

    draw: Callable[[jax.Array], jax.Array]
    log_prior: Callable[[jax.Array], jax.Array]
    potential: Callable[[jax.Array, jax.Array], jax.Array]


class Stage(NamedTuple):
    """One step of a plan; or, stacked, all of them."""

    point: jax.Array
    step_size: jax.Array
    inverse_mass: jax.Array


class Cloud(NamedTuple):
    """The particles after a stage: ln u for each, and its potential in that stage."""

    positions: jax.Array
    log_weights: jax.Array
    potentials: jax.Array

    @property
    def tilted(self) -> jax.Array:
        """The log weights for this stage's target, whose sum estimates its normalising constant."""
        return self.log_weights - self.potentials


class Progress(NamedTuple):
    """What one stage reports."""

    acceptance: jax.Array
    variance: jax.Array
    squared_gradient: jax.Array


def start(target: Target, count: int, key: jax.Array) -> Cloud:
    positions = jax.vmap(target.draw)(jax.random.split(key, count))
    return Cloud(
        positions, jnp.full(count, -jnp.log(count) * (1 + 4 * epsilon())), jnp.zeros(count)
    )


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

    def potential(position: jax.Array) -> jax.Array:
        return target.potential(position, stage.point)

    def log_density(position: jax.Array) -> jax.Array:
        value = target.log_prior(position) - potential(position)
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    def move(particle: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        position, step_size, key = particle
        proposal_key, test_key = jax.random.split(key)
        state = hmc.init(position, log_density)
        _, info = hmc.build_kernel()(
            proposal_key, state, log_density, step_size, stage.inverse_mass, LEAPFROG_STEPS
        )
        # blackjax's own test rounds a small chance up, so only its proposal is used.
        moved, value, gradient = optax.tree.where(
            accepts(jnp.asarray(info.acceptance_rate), test_key),
            *((s.position, s.logdensity, s.logdensity_grad) for s in (info.proposal, state)),
        )
        return moved, target.log_prior(moved), value, info.acceptance_rate, gradient

    count = len(cloud.positions)
    keys = jax.random.split(key, count + 2)
    cloud = _living(
        cloud.positions, cloud.log_weights, map_particles(potential, cloud.positions, mesh)
    )
    cloud, variance = _resampled(cloud, keys[-1], resample_below)
    # One fixed length of trajectory could be a whole period, and go nowhere.
    step_sizes = stage.step_size * jax.random.uniform(keys[-2], (count,), minval=0.5)
    positions, log_priors, log_densities, accepted, gradients = map_particles(
        move, (cloud.positions, step_sizes, keys[:count]), mesh
    )
    potentials = log_priors - log_densities
    # What rounding may have added in this stage: to the weights, and to the Metropolis test.
    size = 4 + abs(cloud.log_weights) + abs(log_priors) + abs(potentials) + abs(cloud.potentials)
    rise = potentials - cloud.potentials - 2 * epsilon() * size - 1 / TICKETS
    cloud = _living(positions, cloud.log_weights + rise, potentials)

    living = cloud.log_weights > -jnp.inf
    reports = jnp.where(living[:, None], jnp.column_stack([accepted, jnp.square(gradients)]), 0)
    means = reports.sum(axis=0) / living.sum().clip(1)
    return cloud, Progress(means[0], variance, means[1:])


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

    carry = (start(target, count, start_key), jnp.zeros(2))
    _, (cloud, (accepted, variance)) = jax.lax.while_loop(
        lambda state: (state[0] < length) & ~should_stop(state[0]),
        lambda state: (state[0] + 1, step(*state)),
        (jnp.int32(0), carry),
    )
    return cloud, accepted / jnp.maximum(length, 1), variance


def _living(positions: jax.Array, log_weights: jax.Array, potentials: jax.Array) -> Cloud:
    """Build a `Cloud`, giving the weight 0 to each particle whose likelihood is 0."""
    living = jnp.isfinite(log_weights) & jnp.isfinite(potentials)
    return Cloud(
        positions, jnp.where(living, log_weights, -jnp.inf), jnp.where(living, potentials, 0)
    )


def accepts(chance: jax.Array, key: jax.Array) -> jax.Array:
    """True with at most this chance, and less than one ticket short of it."""
    return draw_tickets(key) < (chance * TICKETS).astype(jnp.int32)


def draw_tickets(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    return (jax.random.bits(key, shape, jnp.uint32) % TICKETS).astype(jnp.int32)


def as_tickets(weights: jax.Array, total: int = TICKETS) -> jax.Array:
    """Whole numbers that are nearly in proportion to the weights, and add up to `total`."""
    tickets = (lower_shares(weights, weights.any())[0] * total).astype(jnp.int32)
    return tickets.at[tickets.argmax()].add(total - tickets.sum(dtype=jnp.int32))


def systematic_parents(weights: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each new particle's parent, and the exact expected number of each parent's copies.

    A running sum of floats would give light particles the wrong chances, so the weights are
    rounded to whole tickets, which add up exactly. A particle with no ticket is never copied.
    """
    count = len(weights)
    per_copy = TICKETS >> (count - 1).bit_length()
    tickets = as_tickets(weights, count * per_copy)
    drawn = draw_tickets(key) % per_copy + per_copy * jnp.arange(count, dtype=jnp.int32)
    parents = jnp.searchsorted(tickets.cumsum(dtype=jnp.int32), drawn, side="right")
    return parents, tickets / per_copy


def _resampled(cloud: Cloud, key: jax.Array, below: float) -> tuple[Cloud, jax.Array]:
    count, living = len(cloud.positions), cloud.log_weights > -jnp.inf
    excess = cloud.potentials - jnp.where(living, cloud.potentials, jnp.inf).min()
    tilted = jnp.where(living, cloud.log_weights - excess, -jnp.inf)
    size = effective_size(tilted)
    parents, expected = systematic_parents(normalised(tilted), key)
    # Dividing a parent's weight by its expected number of copies keeps the weights proper.
    inherited, shared_by = cloud.log_weights[parents], jnp.log(expected[parents])
    log_weights = inherited - shared_by - 4 * epsilon() * (1 + abs(inherited) + abs(shared_by))
    copies = Cloud(cloud.positions[parents], log_weights, cloud.potentials[parents])
    uneven = (size > 0) & (size < below * count)
    variance = jnp.where(uneven, 1 / size - 1 / count, 0)
    return jax.tree.map(lambda new, old: jnp.where(uneven, new, old), copies, cloud), variance
