"""Finite classes and partitions, against enumeration in double precision."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import boundjax as bj
from boundjax.losses import Brier, ZeroOne

N, DELTA, Q = 300, 0.05, np.array([0.5, 0.25])
CUTS = (np.linspace(0, 1, 5, dtype=np.float32), np.linspace(0, 1, 41, dtype=np.float32))


def above(cut, x):
    return 8 * (x[:, 0] - cut)


def twelfth(x):
    return (12 * x[:, 0]).astype(int)


FAMILY = [bj.Finite(above, cuts) for cuts in CUTS]


def rows(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((N, 1), np.float32)
    return x, ((x[:, 0] > 0.3) ^ (rng.random(N) < 0.1)).astype(np.int32)


X, Y = rows()
ERRORS = np.concatenate([(cuts[:, None] < X.T) != Y for cuts in CUTS])
RISKS = ERRORS.mean(axis=1)
PRIOR = np.concatenate([np.full(len(cuts), q / len(cuts)) for q, cuts in zip(Q, CUTS, strict=True)])


def g2(risk, kl):
    budget = (kl + np.log(2 * np.sqrt(N) / DELTA)) / N

    def excess(r):
        return special.rel_entr(risk, r) + special.rel_entr(1 - risk, 1 - r) - budget

    return optimize.brentq(excess, risk, 1 - 1e-12, xtol=1e-14)


def exact(beta):
    """The posterior, and its bound."""
    rho = special.softmax(np.log(PRIOR) - beta * N * (RISKS - RISKS.min()))
    return rho, g2(rho @ RISKS, special.rel_entr(rho, PRIOR).sum())


def posterior_at(beta, prior=Q, data=(X, Y), **options):
    return bj.gibbs(FAMILY, data, prior, beta=beta, loss=ZeroOne(), labels=2, **options)


def just_above(value, exact):
    return exact <= float(value) <= exact * (1 + 1e-4)


@pytest.mark.parametrize("beta", [0.0, 0.02, 0.5, 1e4, 1e36])
def test_weights_evidence_and_bound_are_exact(beta):
    posterior, (rho, bound) = posterior_at(beta), exact(beta)
    evidence = [special.logsumexp(-beta * N * r, b=1 / len(r)) for r in (RISKS[:5], RISKS[5:])]
    np.testing.assert_allclose(posterior.class_weights, [rho[:5].sum(), rho[5:].sum()], atol=1e-5)
    np.testing.assert_allclose(posterior.log_evidence, evidence, rtol=1e-5, atol=1e-5)
    assert just_above(posterior.expected_certificate.bound, bound)
    assert posterior.expected_certificate.theorem == "G2"
    assert not posterior.evidence_error.any()


def test_class_weights_at_other_betas():
    expected = [exact(beta)[0][:5].sum() for beta in (0.0, 0.05, 3.0)]
    weights = posterior_at(0.5).class_weights_at([0.0, 0.05, 3.0])
    np.testing.assert_allclose(weights[:, 0], expected, atol=1e-5)


def test_the_vote_and_its_two_certificates():
    posterior, (rho, bound) = posterior_at(0.02), exact(0.02)
    vote = rho @ (np.concatenate(CUTS)[:, None] < X.T) > 0.5
    np.testing.assert_array_equal(posterior.predict(X), vote)
    assert just_above(posterior.average_certificate.bound, 2 * bound)
    posterior, (rho, _) = posterior_at(0.5), exact(0.5)
    tandem = 4 * g2(np.mean((rho @ ERRORS) ** 2), 2 * special.rel_entr(rho, PRIOR).sum())
    assert tandem < 1 and just_above(posterior.tandem_certificate.bound, tandem)


def test_draws_follow_the_posterior_and_carry_their_own_certificates():
    def draw(posterior, key):
        drawn = posterior.sample(key)
        return drawn.index, drawn.params, drawn.bound

    keys = jax.random.split(jax.random.key(0), 4000)
    index, cuts, bounds = jax.jit(jax.vmap(draw, (None, 0)))(posterior_at(0.02), keys)
    models = np.rint(np.where(index == 0, 4 * cuts, 5 + 40 * cuts)).astype(int)
    counts = np.bincount(models, minlength=len(PRIOR))
    assert stats.chisquare(counts, 4000 * exact(0.02)[0]).pvalue > 1e-3
    for model, bound in zip(models[:20], bounds, strict=False):
        assert just_above(bound, g2(RISKS[model], -np.log(PRIOR[model])))


def test_select_takes_the_best_beta_and_the_best_certified_model():
    result = bj.select(FAMILY, (X, Y), Q, method=bj.Gibbs(), loss=ZeroOne(), labels=2)
    singles = np.array([g2(risk, -np.log(u)) for risk, u in zip(RISKS, PRIOR, strict=True)])
    assert all(map(just_above, result.bounds, (singles[:5].min(), singles[5:].min())))
    assert np.mean(result.predict(X) != Y) == RISKS[singles.argmin()]
    least = min(exact(beta)[1] for beta in np.geomspace(0.01, 10, 400))
    assert float(result.posterior.expected_certificate.bound) == pytest.approx(least, rel=3e-4)
    assert result.certificate.recompute() == result.bound
    assert "ln evidence" in str(result.posterior)


def test_gradients_in_beta_and_the_prior():
    def numbers(beta, q):
        posterior = posterior_at(beta, q)
        return jnp.stack([posterior.class_weights[0], posterior.expected_certificate.bound])

    by_beta, by_q = jax.jit(jax.jacrev(numbers, (0, 1)))(0.05, jnp.asarray(Q))
    up, down = exact(0.05 + 1e-6), exact(0.05 - 1e-6)
    slopes = np.array([up[0][:5].sum() - down[0][:5].sum(), up[1] - down[1]]) / 2e-6
    np.testing.assert_allclose(by_beta, slopes, rtol=2e-3)
    weight = exact(0.05)[0][:5].sum()
    np.testing.assert_allclose(by_q[0], weight * (1 - weight) / Q * [1, -1], rtol=1e-3)


def test_bad_traced_values_void_and_good_ones_agree_with_eager_calls():
    def run(beta, delta, x):
        result = bj.select(
            FAMILY, (x, Y), Q, method=bj.Gibbs(beta), loss=ZeroOne(), delta=delta, labels=2
        )
        posterior = result.posterior
        claims = (result.certificate, posterior.expected_certificate)
        return [(claim.bound, claim.status) for claim in claims], posterior.class_weights

    betas, deltas = np.array([0.5, -1, np.nan, 0.5, 0.5]), np.array([DELTA] * 3 + [2, DELTA])
    claims, weights = jax.jit(jax.vmap(run))(betas, deltas, np.stack([X] * 4 + [X * np.nan]))
    causes = ["OK", "BAD_HYPERPARAMETER", "BAD_HYPERPARAMETER", "BAD_DELTA", "BAD_DATA"]
    for bounds, statuses in claims:
        assert [bj.Status(int(status)).name for status in statuses] == causes
        assert (bounds[1:] == 1).all()
    assert just_above(claims[1][0][0], exact(0.5)[1]) and not np.isnan(weights).any()


def test_a_partition_has_the_evidence_of_all_its_labellings():
    posterior = bj.gibbs([bj.Partition(twelfth, 12)], (X, Y), beta=0.1, loss=ZeroOne(), labels=2)
    labellings = np.array(list(itertools.product((0, 1), repeat=12)))
    errors = (labellings[:, twelfth(X)] != Y).sum(axis=1)
    evidence = special.logsumexp(-0.1 * errors, b=1 / len(errors))
    assert posterior.log_evidence[0] == pytest.approx(evidence, abs=1e-4)
    # Exact draws estimate the evidence with no variance, if their weights are right.
    drawn = (np.argmax(posterior.particles[0], axis=2)[:, twelfth(X)] != Y).sum(axis=1)
    estimate = special.logsumexp(posterior._scored.log_weights[0] - 0.1 * drawn)
    assert evidence - 1e-3 < estimate <= evidence
    assert drawn.mean() == pytest.approx(special.softmax(-0.1 * errors) @ errors, abs=8)
    with pytest.raises(ValueError, match="listed in advance"):
        posterior.tandem_certificate  # noqa: B018


def test_brier_averages_probabilities():
    posterior = bj.gibbs(FAMILY[:1], (X, Y), beta=0.05, loss=Brier())
    chances = special.expit(8 * (X.T - CUTS[0][:, None]))
    rho = special.softmax(-0.05 * ((chances - Y) ** 2).sum(axis=1))
    np.testing.assert_allclose(np.exp(posterior.outputs(X))[:, 1], rho @ chances, atol=1e-5)
    assert posterior.average_certificate.bound == posterior.expected_certificate.bound


@pytest.mark.parametrize("cost", [-2.0, 0.5, 30.0, 2e4])
@pytest.mark.parametrize("fixed", [False, True])
def test_g6_is_the_binomial_tail_at_its_stated_level(cost, fixed):
    n, errors, paid = 100_000, 700, max(cost, 0)
    certificate = bj.bounds.particle_certificate(
        errors / n, cost, n=n, delta=DELTA, q=0.5, fixed=fixed, inequality="binomial", errors=errors
    )
    level = np.log(0.5 * DELTA) - paid + (0 if fixed else np.log(16 / (paid + 17) ** 2))
    limit = optimize.brentq(
        lambda r: special.logsumexp(stats.binom.logpmf(np.arange(errors + 1), n, r)) - level,
        errors / n,
        0.99,
        xtol=1e-14,
    )
    assert just_above(certificate.bound, limit)
    assert certificate.recompute() == certificate.bound


@pytest.mark.parametrize(
    ("family", "method", "message"),
    [
        ([bj.Tree(2)], bj.Gibbs(), "lacks a prior over its models.*Holdout"),
        ([bj.Logistic(0.0)], bj.Gibbs(), "penalty above 0"),
        ([bj.Logistic(1.0, sampler="nuts")], bj.Gibbs(), "sampler named 'nuts'"),
        ([bj.MLP(4, prior_scales=(0.0,))], bj.Gibbs(), "prior_scales"),
        ([bj.Centred(bj.Logistic(1.0))], bj.Gibbs(reserve=0), "No rows are reserved"),
        ([bj.Centred(bj.Logistic(-1.0))], bj.Gibbs(), "penalty must be"),
        (FAMILY, bj.Gibbs(-1.0), "beta must be finite and at least 0"),
        (FAMILY, bj.Gibbs(reserve=1.0), "reserve must be"),
        (FAMILY, bj.Gibbs(particles=0), "particles must be"),
        (FAMILY, bj.Gibbs(mesh=4), "mesh must be"),
    ],
)
def test_bad_input_is_refused(family, method, message):
    with pytest.raises(ValueError, match=message):
        bj.select(family, (X, Y), method=method, loss=ZeroOne())


def test_classes_that_throw_or_diverge_lose():
    def throws(cut, x):
        raise RuntimeError("broken")

    family = [bj.Finite(throws, CUTS[0]), bj.Finite(above, CUTS[0] * np.nan), FAMILY[0]]
    with pytest.warns(RuntimeWarning, match="2 of 3 candidates failed"):
        result = bj.select(family, (X, Y), method=bj.Gibbs(0.5), loss=ZeroOne(), labels=2)
    assert result.index == 2 and result.posterior.class_weights.tolist() == [0, 0, 1]
    assert "broken" in result.failures[result.names[0]]
    assert result.posterior.predict([0.0, 1.0]).tolist() == [0, 1]
