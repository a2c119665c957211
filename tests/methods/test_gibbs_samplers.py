"""Each continuous class, through the public functions, against closed forms and quadrature."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import boundjax as bj
from benchmarks.coverage_suite import gibbs_cells
from benchmarks.coverage_suite.trials import run
from boundjax._contracts.particles import Request
from boundjax._methods import gibbs as gibbs_method
from boundjax._numerics.labels import Labels
from boundjax.losses import Squared, ZeroOne

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 1)).astype(np.float32)
LABELS = (X[:, 0] + 0.5 * RNG.normal(size=60) > 0.4).astype(np.int32)
VALUES = (1 + 2 * X[:, 0] + 0.5 * RNG.normal(size=60)).astype(np.float32)
WIDE = Squared(-100.0, 100.0)


def ridge_evidence(penalty, beta):
    design = np.c_[X, np.ones(60)].astype(float)
    covariance = design @ design.T / penalty + np.eye(60) / (2 * beta)
    return stats.multivariate_normal(cov=covariance).logpdf(VALUES) + 30 * np.log(np.pi / beta)


def ridges(penalties, beta):
    return bj.gibbs([bj.Ridge(p) for p in penalties], (X, VALUES), beta=beta, loss=WIDE)


def test_ridge_has_the_conjugate_evidence_and_mean():
    posterior = ridges((30.0, 0.5), 0.7)
    expected = [ridge_evidence(penalty, 0.7) for penalty in (30.0, 0.5)]
    np.testing.assert_allclose(posterior.log_evidence, expected, atol=5e-3)
    np.testing.assert_allclose(posterior.effective_sample_size, 64, rtol=1e-3)
    mode = np.linalg.lstsq(np.c_[X, np.ones(60)], VALUES)[0]
    np.testing.assert_allclose(posterior.predict([0.0, 1.0]), [mode[1], mode.sum()], atol=0.08)


@pytest.mark.parametrize("beta", [0.0, 1e-20, 1e30])
def test_ridge_has_no_nan_at_extremes(beta):
    posterior = ridges((1e-30, 1e30), beta)
    assert posterior.class_weights.sum() == pytest.approx(1)
    assert not np.isnan(posterior.log_evidence).any() and np.isfinite(posterior.predict(X)).all()
    assert posterior.expected_certificate.status == bj.Status.OK


def test_ridge_evidence_is_differentiable():
    slopes = jax.jit(jax.grad(lambda p, beta: ridges([p], beta).log_evidence[0], (0, 1)))(2.0, 0.7)
    steps = np.eye(2) * 1e-5
    expected = [ridge_evidence(2 + a, 0.7 + b) - ridge_evidence(2 - a, 0.7 - b) for a, b in steps]
    np.testing.assert_allclose(slopes, np.array(expected) / 2e-5, rtol=2e-3)


def threshold_integrals(beta):
    """Under an isotropic prior only the angle matters: Z, and the part with a positive bias."""
    angles = np.linspace(-np.pi, np.pi, 200_000, endpoint=False)[:, None]
    errors = ((np.cos(angles) * X[:, 0] + np.sin(angles) > 0) != LABELS).sum(axis=1)
    return np.exp(-beta * errors).mean(), (np.exp(-beta * errors) * (angles[:, 0] > -0.3)).mean()


@pytest.mark.parametrize("sampler", ["smc", "gaussian"])
def test_logistic_is_properly_weighted_for_the_error_rate(sampler):
    loss, member = ZeroOne(labels=Labels.of([0, 1])), bj.Logistic(0.2, sampler=sampler)

    def estimates(key):
        data = jnp.asarray(X), jnp.asarray(LABELS)
        found = member.particles(data, loss=loss, key=key, request=Request(0.1, 0.05, 32))
        errors = jax.vmap(lambda model: loss(member.apply(model, X), LABELS).sum())(found.params)
        angles = jnp.arctan2(found.params["intercept"], found.params["weights"][:, 0])
        terms = jnp.exp(found.log_weights - 0.1 * errors)
        return jnp.stack([terms.sum(), (terms * (angles > -0.3)).sum()])

    values = np.asarray(jax.jit(jax.vmap(estimates))(jax.random.split(jax.random.key(0), 60)))
    ratios = values / threshold_integrals(0.1)
    assert (ratios.mean(axis=0) < 1 + 4 * stats.sem(ratios)).all()
    # A Gaussian has lighter tails than this posterior, so its typical estimate is low.
    assert (ratios.mean(axis=0) > (0.9 if sampler == "smc" else 0.5)).all()


def above(cut, x):
    return x[:, 0] - cut


MESH = jax.make_mesh((len(jax.devices()),), ("particles",))
CAUCHY_CUT = bj.Parametric(
    lambda key, x: jnp.zeros(()),
    above,
    prior_sample=jax.random.cauchy,
    prior_log_density=jax.scipy.stats.cauchy.logpdf,
)


def cauchy_posterior(beta, **options):
    return bj.gibbs([CAUCHY_CUT], (X, LABELS), beta=beta, loss=ZeroOne(), **options)


@pytest.mark.parametrize("mesh", [None, MESH], ids=["one device", "a mesh"])
def test_a_cauchy_prior_has_the_exact_evidence_within_its_error(mesh):
    edges = np.r_[-np.inf, np.sort(X[:, 0]), np.inf]
    errors = ((X[:, 0] > edges[:-1, None]) != LABELS).sum(axis=1)
    exact = special.logsumexp(-0.5 * errors, b=np.diff(stats.cauchy.cdf(edges)))
    posterior = cauchy_posterior(0.5, mesh=mesh)
    assert abs(posterior.log_evidence[0] - exact) < 4 * posterior.evidence_error[0] < 1.5
    assert 0.2 < posterior.acceptance[0] < 1 and posterior.effective_sample_size[0] > 16


@pytest.mark.parametrize("beta", [0.0, 1e30])
def test_smc_has_no_nan_at_extremes(beta):
    posterior = cauchy_posterior(beta)
    assert posterior.class_weights[0] == 1 and np.isfinite(posterior.log_evidence[0])
    assert posterior.expected_certificate.bound < (0.5 if beta else 1)


def test_a_mesh_changes_no_count_of_errors():
    family = [bj.Finite(above, np.linspace(-2, 2, 37))]
    alone, spread = (
        bj.gibbs(family, (X, LABELS), beta=0.5, loss=ZeroOne(), mesh=mesh) for mesh in (None, MESH)
    )
    np.testing.assert_array_equal(spread.weights, alone.weights)
    np.testing.assert_array_equal(spread.predict(X), alone.predict(X))


def test_a_centred_prior_leaves_a_poor_centre_and_keeps_a_good_one():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3000, 2)).astype(np.float32)
    y = np.where(x[:, 0] > 0, "right", "left")

    def network(steps):
        inner = bj.Parametric(
            lambda key, x: eqx.nn.MLP(2, "scalar", 4, 1, key=jax.random.key(0)),
            lambda model, x: jax.vmap(model)(x),
            learning_rate=0.03,
            steps=steps,
        )
        return bj.Centred(inner, scales=(1.0,))

    good = network(200)
    poor = dataclasses.replace(good, inner=dataclasses.replace(good.inner, learning_rate=0.0))
    result = bj.select([poor, good], (x, y), method=bj.Gibbs(), loss=ZeroOne())
    certificates = result.certificates
    assert certificates.theorem == "G6 binomial" and certificates.n[0] == 1200
    assert certificates.inputs["fixed"].tolist() == [0, 1] and (result.bounds < 0.15).all()
    fresh = rng.normal(size=(5000, 2))
    assert np.mean((result.predict(fresh) == "right") != (fresh[:, 0] > 0)) < result.bound < 0.03


def test_the_coverage_test_catches_normalised_weights(monkeypatch):
    emptied = gibbs_method._without_void_classes

    def normalised(ledger):
        log_weights = jax.nn.log_softmax(ledger.log_weights)
        return emptied(dataclasses.replace(ledger, log_weights=log_weights))

    monkeypatch.setattr(gibbs_method, "_without_void_classes", normalised)
    assert run(gibbs_cells.OVERFITTING, 50).sound.refuted
