"""`Gibbs` with every sampler. All that one posterior claims must hold at once."""

import jax
import jax.numpy as jnp
import numpy as np

import boundjax as bj
from boundjax._numerics.pytrees import pytree
from boundjax._sampling import smc
from boundjax.losses import Squared, ZeroOne

from .faults import NO_KL, NO_VOTE_FACTOR
from .selection_cells import RANDOM_TABLES, lookup, slice_of
from .trials import DELTA, certificate_cell
from .worlds import World, extremes, grid, one_hot, pure_noise


@pytree
class BadlySampled:
    """A score for each of 32 slices, under N(0, I), by SMC that jumps to its target and stalls."""

    def fit(self, data, *, loss, key):
        return jnp.zeros(32)

    def apply(self, scores, x):
        return scores[slice_of(x, 32)]

    def particles(self, data, *, loss, key, request):
        target = smc.Target(
            lambda key: jax.random.normal(key, (32,)),
            lambda scores: -(scores**2).sum() / 2,
            lambda scores, heat: heat * loss.surrogate(self.apply(scores, data[0]), data[1]).sum(),
        )
        stages = smc.Stage(jnp.array([50.0, 0.1]), jnp.array([0.05, 30.0]), jnp.ones((2, 32)))
        cloud, acceptance, _ = smc.run(target, stages, 2, count=request.count, key=key)
        return bj.extend.Particles(cloud.positions, cloud.log_weights, acceptance=acceptance)


def particle_risks(world, posterior):
    """The true risk of every particle, in the shape of the posterior's weights."""

    def of_class(member, models):
        risks = jax.vmap(
            lambda model: world.risk(member.apply(model, world.points), posterior.loss)
        )
        risks = risks(models)
        return jnp.pad(risks, (0, posterior.weights.shape[1] - len(risks)))

    return jnp.stack(list(map(of_class, posterior.classes, posterior.particles)))


def posterior_cell(name, world, n, family, method, loss, *, draws=False):
    """Each class's best model and the mean risk; with `draws`, also a draw and the average."""

    def certify(key):
        result = bj.select(
            family,
            world.sample(key, n),
            method=method,
            loss=loss,
            delta=DELTA,
            labels=world.labels,
            key=key,
        )
        posterior = result.posterior
        mean_risk = (posterior.weights * particle_risks(world, posterior)).sum()
        claims = [(result.certificates, world.risks(result))]
        claims.append((posterior.expected_certificate, mean_risk))
        if draws:
            drawn = posterior.sample(key)
            average_risk = world.risk(posterior.outputs(world.points), result.loss)
            claims.append((drawn.certificates, world.risks(drawn)))
            claims.append((posterior.average_certificate, average_risk))
        return claims

    return certificate_cell(name, NO_KL, certify)


def tandem(key):
    """Two voters who differ just where the labels are noise, so the vote errs more than a pair."""
    points = grid()
    ones = np.array([0.02, 0.5, 0.98])[np.digitize(points[:, 0], (-0.3, 0.3))]
    world = World(points, np.arange(2), np.stack([1 - ones, ones], 1))
    voters = bj.Finite(lambda t, x: x[:, 0] - t, np.array([-0.3, 0.3]))
    posterior = bj.gibbs(
        [voters], world.sample(key, 2000), beta=0.01, loss=ZeroOne(), delta=DELTA, labels=2
    )
    risk = world.risk(posterior.outputs(world.points), posterior.loss)
    return [(posterior.tandem_certificate, risk)]


MEMORISERS = [RANDOM_TABLES, lookup(512)]
OVERFITTING = posterior_cell(
    "Gibbs, G3: exact classes that memorise pure noise",
    pure_noise(),
    100,
    MEMORISERS,
    bj.Gibbs(3.0, particles=16),
    ZeroOne(),
    draws=True,
)

CELLS = [
    OVERFITTING,
    posterior_cell(
        "Gibbs, G6 binomial: exact classes and a deliberately bad sampler, pure noise",
        pure_noise(),
        100,
        [*MEMORISERS, BadlySampled()],
        bj.Gibbs(particles=16, inequality="tail"),
        ZeroOne(),
    ),
    posterior_cell(
        "Gibbs, G6 betting: conjugate draws, cells, and a prior centred on reserved rows",
        extremes(),
        200,
        [bj.Ridge(0.1), lookup(256), bj.Centred(bj.Ridge(1.0), steps=20)],
        bj.Gibbs(0.1, particles=8),
        Squared(),
        draws=True,
    ),
    posterior_cell(
        "Gibbs, G3: tempered SMC and trained Gaussians",
        one_hot(32),
        40,
        [
            bj.Parametric(lambda key, x: jnp.zeros(32), lambda w, x: x @ w, prior_scales=(3.0,)),
            bj.MLP((4,), steps=30, prior_scales=(1.0, 3.0)),
        ],
        bj.Gibbs(3.0, particles=8),
        ZeroOne(),
    ),
    certificate_cell("Gibbs: the tandem bound", NO_VOTE_FACTOR, tandem),
]
