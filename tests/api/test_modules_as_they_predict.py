"""A module is certified in the mode in which it predicts, whatever mode it came in."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax_nnx import import_nnx

import boundjax as bj
from boundjax.losses import ZeroOne

# The label is the sign of a row's two entries, less their mean. Batch normalisation of a single
# row removes that mean, and running statistics of 0 and 1 do not.
X = np.random.default_rng(0).normal(size=(400, 2, 1)).astype(np.float32)
Y = X[:, 0, 0] > X[:, 1, 0]


def network(seed=0):
    nnx = import_nnx()
    rngs = nnx.Rngs(seed)
    return nnx.Sequential(nnx.BatchNorm(1, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))


def first(module, x):
    return module(x)[:, 0, 0]


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_nnx_module_in_training_mode(wrapped):
    module = network()
    gaussian = bj.Gaussian({"net": [module]} if wrapped else module, -9.0)
    inner = (lambda model: model["net"][0]) if wrapped else (lambda model: model)
    arguments = lambda model, x: first(inner(model), x), gaussian, gaussian, (X, Y)

    drawn, certificate = bj.certify_draw(*arguments, loss=ZeroOne())
    wrong = (np.asarray(first(inner(drawn), X)) > 0) != Y
    assert certificate.empirical == pytest.approx(wrong.mean(), abs=1e-5)
    mean = bj.certify_gaussian(*arguments, loss=ZeroOne(), passes=2)
    for each in (certificate, mean):
        assert each.empirical == pytest.approx(np.mean((X[:, 0, 0] > 0) != Y), abs=0.003)
        assert each.bound > 0.25
    assert not module.layers[0].use_running_average and not module.layers[1].deterministic
    assert module.layers[1].rngs.count[...] == 0


def test_statistics_are_paid_for_and_random_streams_carry_nothing():
    used, fresh = network(1), network(2)
    used(X + 5)
    fresh.eval()
    posterior, prior = bj.Gaussian(used, -3.0), bj.Gaussian(fresh, -3.0)
    norm = used.layers[0]
    shift = float(norm.mean[0] ** 2 + (norm.var[0] - 1) ** 2)
    assert posterior.kl(prior) == pytest.approx(shift * np.exp(6) / 2, rel=1e-3)
    stream = bj.certify_draw(first, posterior, prior, (X, Y), loss=ZeroOne())[0].layers[1].rngs
    assert stream.count[...] == 0 and not jax.random.key_data(stream.key[...]).any()


@pytest.mark.parametrize("scale_each", [False, True])
def test_a_gaussian_over_a_module_with_dropout_trains(scale_each):
    module = network()
    prior = bj.Gaussian(module, jax.tree.map(lambda _: -3.0, module) if scale_each else -3.0)
    masks = [first(prior.sample(jax.random.key(seed)), X) == 0 for seed in (0, 1)]
    assert 0.4 < np.mean(masks[0] != masks[1]) < 0.6

    def objective(posterior):
        return first(posterior.sample(), X).mean() + posterior.kl(prior)

    slope = jax.jit(jax.grad(objective))(prior)
    # Dropout keeps about half of the entries, and doubles them.
    assert slope.mean.layers[0].bias[0] == pytest.approx(1, abs=0.2)
    moved = optax.apply_updates(prior, optax.tree.scale(-1e-3, slope))
    certify = jax.jit(lambda g: bj.certify_draw(first, g, prior, (X, Y), loss=ZeroOne())[1])
    assert certify(moved).status == 0


def test_an_equinox_module_in_training_mode():
    gaussian = bj.Gaussian((eqx.nn.Dropout(0.5), jnp.array([1.0, -1.0])), -9.0)
    drawn, certificate = bj.certify_draw(
        lambda model, x: model[0](x[..., 0]) @ model[1], gaussian, gaussian, (X, Y), loss=ZeroOne()
    )
    assert certificate.empirical < 0.003 and drawn[0].inference and not gaussian.mean[0].inference


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x - x.mean(),
        lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape),
    ],
    ids=["batch statistics", "dropout"],
)
def test_a_training_mode_that_cannot_be_switched_is_refused(layer):
    gaussian = bj.Gaussian(jnp.ones(()), -3.0)

    def certify(gaussian):
        apply = lambda w, x: w * layer(x)[:, 0, 0]  # noqa: E731
        return bj.certify_draw(apply, gaussian, gaussian, (X, Y), loss=ZeroOne())[1]

    with pytest.raises(ValueError, match="evaluation mode"):
        certify(gaussian)
    assert jax.jit(certify)(gaussian).bound == 1


def test_a_parametric_switches_modules_inside_containers_and_leaves_the_users_alone():
    module = network()
    member = bj.Parametric(lambda key, x: [module], lambda model, x: first(model[0], x), steps=2)
    (fitted,) = member.fit((X, Y), loss=ZeroOne(), key=jax.random.key(0))
    assert fitted.layers[0].use_running_average and fitted.layers[1].deterministic
    assert not module.layers[1].deterministic and module.layers[1].rngs.count[...] == 0
