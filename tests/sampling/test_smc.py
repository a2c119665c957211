"""SMC on targets in one dimension, against quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from boundjax._sampling import smc
from boundjax._sampling.particles import effective_size
from boundjax._sampling.tempering import tempered_particles

GRID = np.linspace(-30, 30, 600_001)
KEYS = jax.random.split(jax.random.key(0), 400)

# One function, chosen by a traced number, so that the cases share a compilation.
CAUCHY, TWO_MODES, MOSTLY_ZERO = CASES = range(3)


def energy(case, z):
    modes = -jnp.logaddexp(-8 * (z - 1.5) ** 2, -8 * (z + 1) ** 2 - 1)
    return jnp.stack([2 * (z - 4) ** 2, modes, jnp.where(z > 1.3, 3 * (z - 2) ** 2, jnp.inf)])[case]


def prior(case):
    def draw(key):
        uniform = jax.random.uniform(key, (1,), minval=1e-7)
        cauchy = jnp.tan(jnp.pi * (uniform - 0.5))
        return jnp.where(case == CAUCHY, cauchy, jax.scipy.special.ndtri(uniform))

    return draw, lambda z: jnp.where(case == CAUCHY, -jnp.log1p(z[0] ** 2), -(z[0] ** 2) / 2)


def integral(case, values):
    density = (stats.cauchy if case == CAUCHY else stats.norm).pdf(GRID)
    return np.trapezoid(density * np.exp(-np.asarray(energy(case, GRID), float)) * values, GRID)


def estimates(case, positions, log_weights):
    """Σ u h for two functions h: the likelihood, and the same on the right of 1.5 only."""
    terms = jnp.exp(log_weights - energy(case, positions[:, 0]))
    return jnp.stack([terms.sum(), (terms * (positions[:, 0] > 1.5)).sum()])


def assert_unbiased(case, values):
    values = np.asarray(values, float)
    truth = np.array([integral(case, 1), integral(case, GRID > 1.5)])
    errors = stats.sem(values)
    assert (abs(values.mean(axis=0) - truth) < 4 * errors).all() and (errors < 0.06 * truth).all()


@jax.jit
def piloted(case):
    def once(key):
        particles = tempered_particles(
            *prior(case), lambda z, _: energy(case, z[0]), lambda *_: 1.0, count=32, key=key
        )
        return estimates(case, particles.params, particles.log_weights), particles.acceptance

    return jax.vmap(once)(KEYS)


@jax.jit
def planned(case, resample_below, step_size):
    target = smc.Target(*prior(case), lambda z, heat: heat * energy(case, z[0]))
    stages = smc.Stage(jnp.array([0.05, 0.3, 1.0]), jnp.full(3, step_size), jnp.ones((3, 1)))

    def once(key):
        cloud, _, _ = smc.run(target, stages, 3, count=32, key=key, resample_below=resample_below)
        return estimates(case, cloud.positions, cloud.log_weights), effective_size(cloud.tilted)

    return jax.vmap(once)(KEYS)


@pytest.mark.parametrize("case", CASES)
def test_a_piloted_run_is_properly_weighted(case):
    values, acceptance = piloted(case)
    assert_unbiased(case, values)
    assert 0.3 < acceptance.mean() < 1


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("step_size", [0.2, 50.0], ids=["mixing", "stuck"])
@pytest.mark.parametrize("resample_below", [0.0, 2.0], ids=["never resampled", "always"])
def test_any_fixed_plan_is_properly_weighted(case, step_size, resample_below):
    values, sizes = planned(case, resample_below, step_size)
    assert_unbiased(case, values)
    assert (sizes.mean() > 30) == (resample_below > 0)


def test_every_particle_is_copied_as_often_as_its_weight_is_divided():
    # The light ones lie far below the spacing of a float32 running sum near 1.
    count = 2**16
    weights = np.r_[1 - 1e-3, np.full(count - 1, 1e-3 / (count - 1))].astype(np.float32)
    parents, expected = jax.jit(jax.vmap(smc.systematic_parents, (None, 0)))(weights, KEYS[:50])
    np.testing.assert_allclose(expected[0], count * weights, rtol=0.1)
    # Systematic resampling gives any run of particles its expected copies, to within one.
    for first, last in [(0, 1), (1, 5000), (60_000, count)]:
        copies = ((parents >= first) & (parents < last)).sum(axis=1)
        assert np.abs(copies - np.asarray(expected[0, first:last], float).sum()).max() < 1


def test_no_random_number_accepts_a_move_more_often_than_its_chance(monkeypatch):
    chances = jnp.array([0, 1e-30, 2.0**-31, 1.5 * 2.0**-30, 0.25, 1])

    def accepted(bits):
        monkeypatch.setattr(jax.random, "bits", lambda *_: jnp.uint32(bits))
        return smc.accepts(chances, KEYS[0]).tolist()

    # A chance of k tickets is accepted by the draws 0, …, k − 1.
    for bits, refused in [(0, 3), (1, 4), (2**28 - 1, 4), (2**28, 5), (2**32 - 1, 5)]:
        assert accepted(bits) == [False] * refused + [True] * (6 - refused)


def test_a_move_of_negligible_chance_is_refused_when_the_uniform_is_zero(monkeypatch):
    monkeypatch.setattr(smc, "draw_tickets", lambda key: jnp.int32(0))
    monkeypatch.setattr(jax.random, "bernoulli", lambda key, p: p > 0)
    # Any move leaves 0, and so has a chance of about exp(−60).
    target = smc.Target(
        lambda key: jnp.zeros(1), lambda z: -z @ z / 2, lambda z, _: 60.0 * (z[0] != 0)
    )
    stages = smc.Stage(jnp.ones(1), jnp.full(1, 0.1), jnp.ones((1, 1)))
    cloud, acceptance, _ = smc.run(target, stages, 1, count=16, key=KEYS[0])
    assert 0 < acceptance < 1e-20 and not cloud.positions.any()
