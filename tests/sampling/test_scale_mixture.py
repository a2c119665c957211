"""`ScaleMixture`, against the mixture's own density from SciPy."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax_nnx import import_nnx
from problems import two_labels
from scipy import special, stats

import boundjax as bj

ERROR = bj.losses.ZeroOne()


def grid(size):
    return np.exp(np.linspace(-16, 8, int(np.ceil(24 * size**0.5)) + 1))


def log_mixture(weights):
    scales = grid(weights.size)
    each = stats.norm.logpdf(np.ravel(weights).astype(float), 0, scales[:, None]).sum(axis=1)
    return special.logsumexp(each) - np.log(len(scales))


def least_kl(mean, log_scale):
    """The divergence from the best part of the mixture, with that part's weight."""
    mean, scales = np.ravel(mean).astype(float), grid(np.size(mean))[:, None]
    ratios = (np.exp(np.asarray(log_scale, float)).ravel() / scales) ** 2
    each = (ratios - 1 - np.log(ratios) + (mean / scales) ** 2).sum(axis=1) / 2
    return each.min() + np.log(len(scales))


def gaussian(size, scale, seed=0):
    noise = np.random.default_rng(seed).standard_normal((2, size))
    return bj.Gaussian((scale * noise[0]).astype("f"), (np.log(scale) + noise[1] / 2).astype("f"))


@pytest.mark.parametrize("size", [1, 30, 500])
def test_the_costs_are_just_above_those_of_the_mixture(size):
    prior = bj.ScaleMixture(np.zeros(size))
    for seed, scale in enumerate(np.geomspace(1e-5, 100, 15)):
        posterior = gaussian(size, scale, seed)
        assert 0 <= posterior.kl(prior) - least_kl(posterior.mean, posterior.log_scale) < 0.45

        weights = np.asarray(posterior.sample(jax.random.key(seed)))
        own = stats.norm.logpdf(weights, posterior.mean, np.exp(posterior.log_scale.astype(float)))
        exact = own.sum() - log_mixture(weights)
        assert 0 <= posterior.log_density_ratio(prior, weights) - exact < 1.4


@pytest.mark.parametrize("scale", [1e-12, 1e-7, 3e3, 1e7])
def test_scales_beyond_the_grid_are_paid_for(scale):
    posterior, prior = gaussian(30, scale), bj.ScaleMixture(np.zeros(30))
    exact = least_kl(posterior.mean, posterior.log_scale)
    assert exact <= posterior.kl(prior) <= exact * 1.0001 + 0.45


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16, jnp.bfloat16])
def test_each_array_has_its_own_scale_and_price(dtype):
    mean = {"a": np.full((3, 4), 300.0), "b": [np.zeros(5), 2.0**-10], "c": np.zeros((0, 2))}
    mean = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), mean)
    posterior = bj.Gaussian(mean, {"a": 5.0, "b": -8.0, "c": 0.0})
    exact = least_kl(mean["a"], 5.0) + sum(least_kl(leaf, -8.0) for leaf in mean["b"])
    assert 0 <= posterior.kl(bj.ScaleMixture(mean)) - exact < 3 * 0.37


def test_the_gradient_is_that_of_the_best_real_scale():
    posterior = gaussian(6, 0.3)
    slope = jax.jit(jax.grad(bj.Gaussian.kl))(posterior, bj.ScaleMixture(posterior.mean))
    variance = np.exp(2 * posterior.log_scale)
    best = np.mean(posterior.mean**2 + variance)
    np.testing.assert_allclose(slope.mean, posterior.mean / best, atol=1e-4)
    np.testing.assert_allclose(slope.log_scale, variance / best - 1, atol=1e-4)


def test_it_keeps_nothing_of_the_weights():
    trained, blank = bj.ScaleMixture({"w": np.full(3, np.pi)}), bj.ScaleMixture({"w": jnp.zeros(3)})
    assert trained == blank == pickle.loads(pickle.dumps(trained))
    assert pickle.dumps(trained) == pickle.dumps(blank)


def nnx_model():
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(3, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    return model, lambda model, x: model(x), jax.jit


def equinox_model():
    model = eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(0)), eqx.nn.Dropout(0.5)
    return model, lambda model, x: model[1](jax.vmap(model[0])(x)), eqx.filter_jit


@pytest.mark.parametrize("build", [nnx_model, equinox_model])
def test_a_module_is_certified_under_jit(build):
    (model, apply, jit), data = build(), two_labels()
    leaves = jax.tree.leaves(eqx.filter(model, eqx.is_inexact_array))

    @jit
    def certify(posterior, prior):
        drawn, one = bj.certify_draw(apply, posterior, prior, data, loss=ERROR)
        whole = bj.certify_gaussian(apply, posterior, prior, data, loss=ERROR, passes=1)
        return jax.tree.leaves(eqx.filter(drawn, eqx.is_inexact_array)), one, whole

    drawn, one, whole = certify(bj.Gaussian(model, -2.0), bj.ScaleMixture(model))
    assert one.status == whole.status == 0
    kl = sum(least_kl(leaf, -2.0) for leaf in leaves)
    assert 0 <= whole.inputs["kl"] - kl < 0.37 * len(leaves)
    ratio = sum(
        stats.norm.logpdf(weights, mean, np.exp(-2)).sum() - log_mixture(np.asarray(weights))
        for weights, mean in zip(drawn, leaves, strict=True)
    )
    assert 0 <= one.inputs["kl"] - ratio < 1.4 * len(leaves)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_broken_posterior_costs_infinitely_much(bad):
    prior = bj.ScaleMixture(np.zeros(2))
    for posterior in bj.Gaussian(np.array([1.0, bad]), 0.0), bj.Gaussian(np.ones(2), bad):
        assert posterior.kl(prior) == np.inf
        assert posterior.log_density_ratio(prior, posterior.sample()) == np.inf


@pytest.mark.parametrize("like", [{"w": np.zeros(4)}, {"v": np.zeros(3)}, np.zeros(3), {}])
def test_a_posterior_of_another_structure_is_refused(like):
    posterior, prior = bj.Gaussian({"w": np.zeros(3)}, 0.0), bj.ScaleMixture(like)
    arguments = lambda weights, x: x @ weights["w"], posterior, prior, two_labels()
    for call in (
        lambda: posterior.kl(prior),
        lambda: posterior.log_density_ratio(prior, posterior.mean),
        lambda: bj.certify_draw(*arguments, loss=ERROR),
        lambda: bj.certify_gaussian(*arguments, loss=ERROR),
    ):
        with pytest.raises(ValueError, match="structure and shapes of the prior's `like`"):
            call()
