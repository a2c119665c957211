"""Description length: the certificate, `compress`, and the objective that leads to them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from flax_nnx import import_nnx
from problems import halves, two_labels
from scipy import stats

import boundjax as bj
from boundjax._compression.code import code_nats
from boundjax.losses import Squared, ZeroOne

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 8)).astype(np.float32)
Y = X[:, 0] - X[:, 1] + 0.3 * RNG.normal(size=600) > 0


def line(params, x):
    return x @ params["w"] + params["b"]


OWN = bj.Parametric(lambda key, x: {"w": jnp.zeros(8), "b": jnp.zeros(())}, line)


@pytest.fixture(scope="module")
def compressed():
    noisy = {"w": jnp.array([3.1, -2.9, 0.1, 0.05, -0.1, 0.02, 0.1, 0.0]), "b": jnp.array(0.03)}
    return bj.compress(OWN, noisy, (X, Y), loss=ZeroOne(), q=0.5, delta=0.01)


def test_the_bound_is_the_binomial_tail_at_the_codes_level(compressed):
    errors, bits = (
        int((compressed.predict(X) != Y).sum()),
        float(compressed.certificate.inputs["bits"]),
    )
    exact = stats.beta.isf(0.5 * 0.01 * 2.0**-bits, errors + 1, 600 - errors)
    assert exact <= compressed.bound <= exact * (1 + 1e-4)
    again = bj.Certificate.from_json(compressed.certificate.to_json()).recompute()
    assert again == pytest.approx(float(compressed.bound))


def test_the_bits_pay_for_the_very_weights_that_are_returned(compressed):
    weights = np.asarray(compressed.params["w"])
    assert np.flatnonzero(weights).tolist() == [0, 1] and compressed.params["b"] == 0
    step = abs(weights[0])
    nats = code_nats(
        [jnp.zeros(()), jnp.asarray(weights / step)], jnp.full(2, 2 * np.log2(step)).round()
    )
    assert compressed.certificate.inputs["bits"] == pytest.approx(float(nats) / np.log(2), rel=1e-4)
    assert "bits" in str(compressed) and compressed.to_frame()["bits"].iloc[0] < 20


def test_training_on_the_objective_makes_the_weights_sparse():
    optimizer = optax.adam(0.03)

    def step(carry, key):
        params, state = carry
        rows = jax.random.randint(key, (64,), 0, 600)
        batch = jnp.asarray(X)[rows], jnp.asarray(Y)[rows]
        slope = jax.grad(bj.objective, 1)(
            OWN, params, batch, complexity="description", n=600, loss=ZeroOne()
        )
        update, state = optimizer.update(slope, state)
        return (optax.apply_updates(params, update), state), None

    start = OWN.init(None, None)
    (params, _), _ = jax.lax.scan(
        step, (start, optimizer.init(start)), jax.random.split(jax.random.key(0), 600)
    )
    assert abs(params["w"][:2]).min() > 10 * abs(params["w"][2:]).mean()


def test_the_penalty_is_its_formula_under_vmap():
    weights = jnp.array([[0.0] * 8, [1.0, -2.0, *[0.0] * 6]])

    def penalty(w):
        options = {"complexity": "description", "n": 1000, "q": 0.5, "loss": Squared(0, 2)}
        return bj.penalty(OWN, {"w": w, "b": 0.0}, (X, abs(X[:, 0])), **options)

    nats = np.array([0, np.log(21) + np.log(41)]) + np.log(40)
    np.testing.assert_allclose(jax.vmap(penalty)(weights), 4 * np.sqrt(nats / 2000), rtol=1e-5)
    assert jax.grad(penalty)(weights[1]).astype(bool).tolist() == [True, True, *[False] * 6]


class Normalised(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(linen.BatchNorm(use_running_average=True)(x))


def equinox_model():
    return eqx.nn.MLP(2, "scalar", 2, 1, key=jax.random.key(0)), lambda m, x: jax.vmap(m)(x)


def flax_model():
    return Normalised().init(jax.random.key(0), X[:, :2]), Normalised().apply


@pytest.mark.parametrize("make", [equinox_model, flax_model])
def test_a_model_of_another_library(make):
    (model, apply), data = make(), (X[:, :2], Y)
    member = bj.Parametric(lambda key, x: model, apply)
    slope = eqx.filter_grad(
        lambda m: bj.penalty(member, m, data, complexity="description", loss=ZeroOne())
    )(model)
    assert any(leaf.any() for leaf in jax.tree.leaves(slope))
    result = bj.compress(member, model, data, loss=ZeroOne())
    assert jax.tree.structure(result.params) == jax.tree.structure(model)
    wrong = np.mean((np.ravel(apply(result.params, data[0])) > 0) != Y)
    assert result.certificate.empirical == pytest.approx(wrong, abs=1e-5)


def test_it_finds_a_polynomials_degree_and_saves(tmp_path):
    x = RNG.uniform(-1, 1, 2000)
    train, test = halves(x, 0.7 * np.sin(4 * x) + RNG.uniform(-0.3, 0.3, 2000))
    result = bj.select(bj.families.polynomials([1, 5]), train, method=bj.Occam(steps=100))
    result.save(tmp_path / "result.bjx")
    table = bj.load(tmp_path / "result.bjx").evaluate(test)
    assert result.name == "degree 5" and result.bound == result.bounds.min() < 0.18
    assert table["test"].tolist() == pytest.approx([0.22, 0.033], rel=0.2)
    assert (table["test"] < table["bound"]).all()


def test_a_centre_from_reserved_rows_is_nearly_free():
    result = bj.select(
        [bj.Centred(bj.KernelRidge(9.0, 0.1))],
        two_labels(),
        loss=ZeroOne(),
        method=bj.Occam(steps=0),
    )
    assert result.certificate.n == 80 and result.certificate.inputs["bits"] < 25


def test_a_subspace_describes_a_network_by_few_numbers():
    method = bj.Occam(steps=200, subspace=12)
    result = bj.select([bj.MLP((64,))], (X[:, :2], Y), method=method, loss=ZeroOne())
    assert np.count_nonzero(result.params["hidden"][0]["weights"]) == 128
    assert result.certificate.inputs["bits"] < 80 and result.bound < 0.35


def test_what_cannot_be_coded_gets_a_clear_error():
    broken = {"w": jnp.full(8, jnp.nan), "b": jnp.zeros(())}
    with pytest.raises(ValueError, match=r"params\['w'\] has a NaN"):
        bj.compress(OWN, broken, (X, Y), loss=ZeroOne())
    with pytest.raises(ValueError, match="does not cover"):
        bj.compress(OWN, OWN.init(None, None) | {"other": object()}, (X, Y), loss=ZeroOne())
    with pytest.raises(ValueError, match=r"bj\.Centred takes them"):
        bj.select([bj.Kernel(1.0, 1.0)], (X, Y), method=bj.Occam())
    with pytest.raises(ValueError, match="complexity='description'"):
        bj.objective(OWN, OWN.init(None, None), (X, Y), loss=ZeroOne())


def test_the_sign_of_a_zero_carries_nothing():
    x, y = RNG.normal(size=(100, 150)), RNG.integers(2, size=100)
    binary = bj.Parametric(lambda key, x: jnp.zeros(150), lambda w, x: x @ jnp.copysign(1.0, w))
    result = bj.compress(binary, jnp.asarray(x.T @ (2.0 * y - 1)), (x, y), loss=ZeroOne())
    assert result.bound > 0.5 and not np.signbit(result.params)[result.params == 0].any()


def test_a_function_that_holds_arrays_is_not_free():
    direction = X.T @ (2.0 * Y - 1)
    model = {"front": lambda x: x @ direction, "w": jnp.ones(())}
    member = bj.Parametric(lambda key, x: model, lambda p, x: p["w"] * p["front"](x))
    with pytest.raises(ValueError, match="function that holds arrays"):
        bj.compress(member, model, (X, Y), loss=ZeroOne())


def test_the_objective_takes_models_with_state():
    nnx, options = import_nnx(), {"complexity": "description", "loss": ZeroOne()}
    rngs = nnx.Rngs(0)
    module = nnx.Sequential(
        nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)
    )
    member = bj.Parametric(lambda key, x: module, lambda m, x: m(x))
    slope = nnx.grad(lambda m: bj.objective(member, m, (X, Y), **options))(module)
    assert all(leaf.any() for leaf in jax.tree.leaves(slope)) and not module.layers[1].deterministic

    model, apply = flax_model()
    member = bj.Parametric(lambda key, x: model, apply)
    slope = jax.grad(bj.objective, 1)(member, model, (X[:, :2], Y), **options)
    assert not any(leaf.any() for leaf in jax.tree.leaves(slope["batch_stats"]))
