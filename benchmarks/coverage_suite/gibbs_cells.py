"""`Gibbs` with every sampler. All that one posterior claims must hold at once."""

import jax
import jax.numpy as jnp

import boundjax as bj
from boundjax._numerics.pytrees import pytree
from boundjax._sampling import smc
from boundjax.losses import Squared, ZeroOne

from .selection_cells import RANDOM_TABLES, THRESHOLDS, lookup, slice_of
from .trials import DELTA, Cell
from .worlds import pure_noise, threshold, trend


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

    def trial(key):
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
        bounds = [jnp.where(claim.status == 0, claim.bound, jnp.nan) for claim, _ in claims]
        return jnp.hstack(bounds), jnp.hstack([risk for _, risk in claims])

    return Cell(name, trial)


def tandem(key):
    world = threshold(0.02)
    posterior = bj.gibbs(
        [THRESHOLDS], world.sample(key, 500), beta=0.1, loss=ZeroOne(), delta=DELTA, labels=2
    )
    risk = world.risk(posterior.outputs(world.points), posterior.loss)
    return posterior.tandem_certificate.bound, risk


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
        trend(),
        200,
        [bj.Ridge(0.1), lookup(8), bj.Centred(bj.Ridge(1.0), steps=20)],
        bj.Gibbs(particles=8),
        Squared(),
        draws=True,
    ),
    posterior_cell(
        "Gibbs, G3: tempered SMC and trained Gaussians",
        threshold(0.1),
        40,
        [
            bj.Parametric(lambda key, x: jnp.zeros(2), lambda w, x: x @ w, prior_scales=(3.0,)),
            bj.MLP((4,), steps=30, prior_scales=(1.0, 3.0)),
        ],
        bj.Gibbs(particles=8),
        ZeroOne(),
    ),
    Cell("Gibbs: the tandem bound", tandem),
]
