"""Q(θ, f, S) in a loop of one's own, R7, and the complexity of any class."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from problems import three_labels, values

import boundjax as bj
from boundjax.losses import Bounded, Brier, Ramp, Squared, ZeroOne

KEY = jax.random.key(0)
X, THREE = three_labels(400)
Y = (X[:, 0] > 0).astype(np.int32)
PARAMS = {"weights": jnp.array([1.0, -0.5, 0.2]), "intercept": jnp.array(0.3)}


def test_a_jitted_step_from_zero_on_minibatches_traces_once_and_certifies():
    x = np.random.default_rng(0).normal(size=(20_000, 3)).astype(np.float32)
    y, optimizer, traces = (x[:, 0] > 0).astype(int), optax.adam(0.05), []

    @jax.jit
    def step(params, state, model_class, batch, delta):
        traces.append(1)
        gradient = jax.grad(bj.objective, argnums=1)(
            model_class, params, batch, n=len(y), delta=delta
        )
        update, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, update), state

    params = {"weights": jnp.zeros(3), "intercept": jnp.zeros(())}
    state = optimizer.init(params)
    for i, rows in enumerate(np.arange(20_000).reshape(200, 100)):
        params, state = step(
            params, state, bj.Linear(0.1 + i / 1000), (x[rows], y[rows]), 0.05 + i / 1e4
        )
    true_risk = np.arccos(params["weights"][0] / np.linalg.norm(params["weights"])) / np.pi
    assert len(traces) == 1
    assert true_risk < bj.certify_params(bj.Linear(0.1), params, (x, y)).bound < 0.33


def test_certify_params_is_r7_whatever_the_radius_was_tuned_to():
    norm = np.linalg.norm([1, -0.5, 0.2, 0.3])
    index = 2 + np.log(norm / 0.01) / np.log(1.1)
    ramp = np.clip(1 - (2 * Y - 1) * (X @ np.array([1, -0.5, 0.2]) + 0.3), 0, 1).mean()
    complexity = 1.1 * norm * np.sqrt(np.square(X).sum() + 400) / 400
    exact = ramp + 2 * complexity + np.sqrt(2 * np.log(index * (index + 1) / (0.5 * 0.05)) / 400)
    for model_class in (bj.Logistic(1.0), bj.Linear(0.01), bj.Linear(2.0)):
        bound = bj.certify_params(model_class, PARAMS, (X, Y), loss=Ramp(), q=0.5).bound
        assert exact <= bound <= exact + 1e-4
    assert bj.penalty(bj.Logistic(1.0), PARAMS, (X, Y), q=0.5) == pytest.approx(exact - ramp, 1e-4)


def test_the_error_rates_certificate_does_not_depend_on_the_scale_of_the_weights():
    small, large = (
        bj.certify_params(
            bj.Logistic(1.0), jax.tree.map(lambda w, s=s: s * w, PARAMS), (X, Y)
        ).bound
        for s in (0.25, 16.0)
    )
    assert small == pytest.approx(float(large), rel=1e-4) and small < 1


def test_params_outside_a_parametric_class_are_refused():
    ball = bj.Parametric(
        lambda key, x: jnp.zeros(3),
        lambda w, x: x @ w,
        projection=optax.projections.projection_l2_ball,
        complexity=lambda x: jnp.linalg.norm(x) / len(x),
    )
    assert bj.certify_params(ball, jnp.array([1.0, 0, 0]), (X, Y), loss=ZeroOne()).bound < 0.7
    with pytest.raises(ValueError, match="outside the class"):
        bj.certify_params(ball, jnp.array([9.0, 0, 0]), (X, Y), loss=ZeroOne())


def test_an_unshaped_class_is_refused():
    with pytest.raises(ValueError, match="shaped on rows"):
        bj.certify_params(bj.Logistic(1.0, standardize=True), PARAMS, (X, Y))


KERNEL_PARAMS = {"centres": X[:8], "weights": jnp.cos(jnp.arange(8.0)), "intercept": jnp.array(0.1)}
NETWORK = bj.MLP((4,))
NETWORK_PARAMS = NETWORK.initial_params((X, THREE), loss=ZeroOne(), key=KEY)
PATHS = {
    "weights": lambda t: bj.objective(
        bj.Logistic(1.0), PARAMS | {"weights": t * PARAMS["weights"]}, (X, Y)
    ),
    "radius": lambda t: bj.penalty(bj.Linear(3 * t, norm=1), PARAMS, (X, Y)),
    "bandwidth": lambda t: bj.objective(bj.Kernel(t, 0.1, kernel="laplace"), KERNEL_PARAMS, (X, Y)),
    "inputs": lambda t: bj.penalty(bj.Linear(2.0), PARAMS, (t * X, Y)),
    "feature map": lambda t: bj.objective(
        bj.Ridge(1.0), PARAMS, (jnp.tanh(t * X), X[:, 0]), loss=Squared(-3, 3)
    ),
    "network": lambda t: bj.objective(
        NETWORK, jax.tree.map(lambda w: t * w, NETWORK_PARAMS), (X, THREE), loss=Brier()
    ),
    "sampled suprema": lambda t: bj.penalty(
        bj.Finite(lambda w, x: x @ w, t * np.eye(3, dtype=np.float32)),
        jnp.ones(3),
        (X, Y),
        loss=Brier(),
    ),
}


@pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)
def test_gradients_match_finite_differences(path):
    both = jax.jit(jax.value_and_grad(path))
    difference = (both(1.01)[0] - both(0.99)[0]) / 0.02
    assert abs(difference) > 1e-3 and both(1.0)[1] == pytest.approx(float(difference), rel=0.02)


@pytest.mark.parametrize(
    "model_class", [bj.Kernel(1.0, 1.0, centres=8), NETWORK, bj.Linear(1.0, 1)], ids=repr
)
def test_zero_weights_give_no_nan(model_class):
    zeros = jax.tree.map(
        jnp.zeros_like, model_class.initial_params((X, THREE), loss=ZeroOne(), key=KEY)
    )
    gradient = jax.grad(bj.objective, argnums=1)(model_class, zeros, (X, THREE), loss=ZeroOne())
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_the_penalty_is_not_capped_and_a_minibatch_stands_for_all_rows():
    wide = bj.Linear(100.0)
    whole = bj.penalty(wide, PARAMS, (X, Y))
    assert whole > 10 and bj.penalty(wide, PARAMS, (X[:100], Y[:100]), n=400) == pytest.approx(
        float(whole), 0.1
    )


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_ascent_reaches_the_closed_form_on_a_linear_ball(norm):
    score = Bounded(lambda outputs, y: outputs, -100, 100, lipschitz_constant=1.0)
    ball, options = bj.Linear(3.0, norm), {"loss": score, "draws": 32}
    climbed = bj.rademacher(ball, (X, Y), ascent=bj.Ascent(), **options)
    exact = bj.rademacher_linear(np.c_[X, np.ones(400)], radius=3.0, norm=norm, draws=32)
    assert climbed.kind == "lower"
    assert (0.99 * exact.suprema <= climbed.suprema).all()
    assert (climbed.suprema <= exact.suprema + 1e-5).all()
    assert 0.5 * climbed.upper < exact.mean - 2 * exact.stderr < climbed.upper
    np.testing.assert_allclose(bj.rademacher(ball, (X, Y), **options).suprema, exact.suprema, 1e-5)


@pytest.mark.parametrize(
    ("model_class", "data", "loss"),
    [
        (bj.MLP((8,), radius=2.0), (X, Y), ZeroOne()),
        (bj.Linear(1.0), (X, THREE), Brier()),
        (bj.Kernel(1.0, 1.0, centres=16), values(400), Squared(40, 60)),
    ],
    ids=["network", "three labels", "kernel regression"],
)
def test_ascent_stays_under_the_analytic_bound(model_class, data, loss):
    both = bj.rademacher(model_class, data, loss=loss, draws=32, ascent=bj.Ascent(30, 1))
    assert 0.02 * both.upper < both.mean < both.upper


def test_a_kernel_balls_suprema_are_the_closed_form():
    complexity = bj.rademacher(bj.Kernel(1.0, 2.0), (X, Y), loss=Ramp(4.0), draws=32)
    gram = np.exp(-np.square(X[:, None] - X).sum(axis=2, dtype=float) / 2) + 1
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    features = eigenvectors * np.sqrt(eigenvalues.clip(0))
    expected = bj.rademacher_linear(features, radius=2.0 / 4, draws=32).suprema
    assert complexity.kind == "upper" and complexity.upper == pytest.approx(
        0.5 * np.sqrt(2 / 400), 1e-4
    )
    np.testing.assert_allclose(complexity.suprema, expected, rtol=1e-3)


def test_ascent_on_the_zero_one_loss_nearly_finds_the_best_stump():
    line = bj.Parametric(
        lambda key, x: jax.random.normal(key, (2,)), lambda w, x: w[0] * x[:, 0] + w[1]
    )
    data = X[:50, :1], Y[:50]
    lower = bj.rademacher(line, data, loss=ZeroOne(), draws=32)
    exact = bj.rademacher(bj.Stumps(), data, draws=32)
    assert lower.kind == "lower" and lower.upper is None
    assert (lower.suprema <= exact.suprema + 1e-6).all() and lower.mean > 0.6 * exact.mean


@pytest.mark.parametrize("kind", ["lower", "local"])
def test_srm_refuses_an_estimate_from_below(kind):
    class Hopeful(bj.Stumps):
        def suprema(self, data, **options):
            return bj.Complexity(jnp.zeros(4), kind=kind)

    with pytest.raises(ValueError, match=rf"{kind} estimates.*Holdout"):
        bj.select([Hopeful()], (X, Y), method=bj.SRM(inequality="sharp"))
