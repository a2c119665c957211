"""`Gaussian` and its objective, against closed forms in higher precision."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import optimize, special, stats

from boundjax._sampling.gaussian import Gaussian
from boundjax.bounds import pac_bayes_objective

MILLION = 1_000_000


def wide(gaussian):
    mean = np.asarray(gaussian.mean, np.longdouble)
    return mean, np.broadcast_to(np.asarray(gaussian.log_scale, np.longdouble), mean.shape)


def exact_kl(posterior, prior):
    (mean, log_scale), (centre, log_spread) = wide(posterior), wide(prior)
    t = 2 * (log_scale - log_spread)
    return float(np.sum(np.expm1(t) - t + ((mean - centre) / np.exp(log_spread)) ** 2) / 2)


def exact_ratio(posterior, prior, weights):
    def log_density(mean, log_scale):
        return -log_scale - ((np.asarray(weights, float) - mean) / np.exp(log_scale)) ** 2 / 2

    return float(np.sum(log_density(*wide(posterior)) - log_density(*wide(prior))))


def pair(distance, size=MILLION):
    noise = np.random.default_rng(0).standard_normal((4, size), np.float32)
    prior = Gaussian(0.05 * noise[0], -4 + 0.3 * noise[1])
    mean, log_scale = prior.mean + 0.02 * distance * noise[2], prior.log_scale + distance * noise[3]
    return Gaussian(mean, log_scale), prior


@pytest.mark.parametrize("distance", [0.0, 1e-6, 1e-2, 0.25, 3.0])
def test_a_million_weights_are_never_rounded_down(distance):
    posterior, prior = pair(distance)
    exact = exact_kl(posterior, prior)
    assert exact <= float(posterior.kl(prior)) <= exact * (1 + 3e-5)

    weights = posterior.sample(jax.random.key(1))
    exact = exact_ratio(posterior, prior, weights)
    slack = float(posterior.log_density_ratio(prior, weights)) - exact
    assert 0 <= slack <= 30 * distance + 1e-4 * abs(exact)


def test_single_terms_are_never_rounded_down():
    rng = np.random.default_rng(1)
    values = rng.standard_normal((4, 4000)) * 10 ** rng.uniform(-4, 0.7, (4, 4000))
    values = values.astype(np.float32)

    def costs(mean, log_scale, centre, log_spread, key):
        posterior, prior = Gaussian(mean, log_scale), Gaussian(centre, log_spread)
        weight = posterior.sample(key)
        return posterior.kl(prior), posterior.log_density_ratio(prior, weight), weight

    results = jax.jit(jax.vmap(costs))(*values, jax.random.split(jax.random.key(0), 4000))
    for row, kl, ratio, weight in zip(values.T, *map(np.asarray, results), strict=True):
        posterior, prior = Gaussian(*row[:2]), Gaussian(*row[2:])
        assert float(kl) >= exact_kl(posterior, prior)
        assert float(ratio) >= exact_ratio(posterior, prior, weight)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_ratio_covers_the_rounding_of_a_draw(dtype):
    """The true cost of a stored weight is the ratio of the chances of rounding to it."""
    spacing = float(jnp.finfo(dtype).eps)
    for scale, spread, offset in [(1e-3, 0.2, 1), (0.3, 0.3, 2), (4, 0.3, 0), (1, 5, 3), (2, 1, 1)]:
        centre = 1.5 + offset * spacing
        posterior = Gaussian(jnp.asarray(1.5, dtype), np.log(scale * spacing, dtype="f"))
        prior = Gaussian(jnp.asarray(centre, dtype), np.log(spread * spacing, dtype="f"))
        for key in jax.random.split(jax.random.key(0), 10):
            weight = posterior.sample(key)
            step = (float(weight) - 1.5) / spacing

            def log_chance(distance, scale):
                near, far = (0.5 - abs(distance)) / scale, (-0.5 - abs(distance)) / scale
                return float(mpmath.log(mpmath.ncdf(near) - mpmath.ncdf(far)))

            true_cost = log_chance(step, scale) - log_chance(step - offset, spread)
            assert weight.dtype == dtype
            assert true_cost <= float(posterior.log_density_ratio(prior, weight)) < np.inf


@pytest.mark.parametrize(
    "log_scale", [-1, {"a": -1.0, "b": -1.0}, {"a": -np.ones((3, 1)), "b": [-np.ones(2), -1.0]}]
)
def test_a_shared_scale_counts_every_weight(log_scale):
    mean = {"a": np.zeros((3, 4)), "b": [np.zeros(2), 0.0]}
    kl = Gaussian(mean, log_scale).kl(Gaussian(mean, 0.0))
    assert kl == pytest.approx(15 * (np.exp(-2) + 1) / 2, rel=1e-4)


def test_draws_are_independent_normals():
    gaussian = Gaussian([jnp.full(5000, 2.0), jnp.zeros(5000)], [0.0, np.log(3.0)])
    first, second = map(np.asarray, gaussian.sample(jax.random.key(0)))
    assert stats.kstest(first - 2, "norm").pvalue > 1e-3
    assert stats.kstest(second / 3, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


@pytest.mark.parametrize("distance", [0.0, 0.01, 1.0])
def test_gradient_of_kl(distance):
    posterior, prior = pair(distance, 50)
    gradient = jax.grad(Gaussian.kl)(posterior, prior)
    shift = (posterior.mean - prior.mean) * np.exp(-2 * prior.log_scale)
    np.testing.assert_allclose(gradient.mean, shift, rtol=1e-4)
    widening = np.expm1(2 * (posterior.log_scale - prior.log_scale))
    np.testing.assert_allclose(gradient.log_scale, widening, rtol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -200.0])
def test_a_broken_prior_costs_infinitely_much(bad):
    posterior, prior = Gaussian(1.0, 0.0), Gaussian(0.0, bad)
    assert posterior.kl(prior) == np.inf
    assert posterior.log_density_ratio(prior, 1.0) == np.inf


@pytest.mark.parametrize(
    ("prior", "error", "message"),
    [
        (Gaussian({"w": np.zeros(1)}, 0.0), ValueError, "structure and shapes"),
        (Gaussian({"v": np.zeros(3)}, 0.0), ValueError, "structure and shapes"),
        (Gaussian({"w": np.zeros(3)}, np.zeros((2, 3))), ValueError, "does not broadcast"),
        (Gaussian({"w": np.zeros(3)}, [0.0]), ValueError, "shaped like mean"),
        (Gaussian({"w": np.zeros(3, int)}, 0.0), TypeError, "weights are floats"),
        ({"w": np.zeros(3)}, TypeError, "Expected a Gaussian"),
    ],
)
def test_mismatched_gaussians_are_refused(prior, error, message):
    with pytest.raises(error, match=message):
        Gaussian({"w": np.zeros(3)}, 0.0).kl(prior)


@pytest.mark.parametrize("risk", [0.0, 1e-4, 0.02, 0.5, 1.0, 7.0])
@pytest.mark.parametrize("kl", [0.0, 300.0, 1e7])
def test_objective_is_its_formula_with_useful_slopes(risk, kl):
    n = 10_000
    cost = (kl + np.log(2 * np.sqrt(n) / 0.05)) / n
    best = optimize.minimize_scalar(
        lambda rate: (rate * risk + cost) / -np.expm1(-rate), bounds=(1e-6, 10), method="bounded"
    )
    value, slopes = jax.value_and_grad(pac_bayes_objective, (0, 1))(risk, kl, n=n)
    value = float(value)
    assert value == pytest.approx(best.fun, rel=1e-4)
    expected = np.array([best.x, 1 / n]) / -np.expm1(-best.x)
    np.testing.assert_allclose(slopes, expected, rtol=1e-2)
    if value < 1:
        assert special.rel_entr([risk, 1 - risk], [value, 1 - value]).sum() >= cost


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 10, "delta": 1.0}])
def test_objective_refuses_bad_settings(options):
    with pytest.raises(ValueError, match=f"{list(options)[-1]} must"):
        pac_bayes_objective(0.1, 1.0, **options)
