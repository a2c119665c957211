"""G4 and G3 for Gaussians, on problems whose true risk is known."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import two_labels
from scipy import optimize, special, stats

import boundjax as bj
from boundjax._api.networks import certify_draw, certify_gaussian
from boundjax._data.split import Split
from boundjax._sampling.gaussian import Gaussian
from boundjax.bounds import Status
from boundjax.losses import Bounded, Squared, ZeroOne

ROWS, WIDTH, PASSES = 200, 40, 50
CENTRE = np.eye(WIDTH, dtype=np.float32)[0]
PRIOR = Gaussian(np.zeros(WIDTH, np.float32), np.float32(0))
BOTH = pytest.mark.parametrize("certify", ["gaussian", "draw"])


def linear(w, x):
    return x @ w


def sample(seed):
    """x is N(±CENTRE, I), so weights w err with probability Φ(−w·CENTRE / ‖w‖)."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=ROWS)
    return (rng.standard_normal((ROWS, WIDTH)) + np.outer(2 * y - 1, CENTRE)).astype("f"), y


def true_risk(weights):
    return stats.norm.cdf(-weights @ CENTRE / np.linalg.norm(weights, axis=-1))


def fitted(x, y):
    return Gaussian((3 * (2 * y - 1) @ x / len(y)).astype("f"), np.float32(-0.125))


def kl_inverse(p, c):
    excess = lambda r: special.rel_entr([p, 1 - p], [r, 1 - r]).sum() - c  # noqa: E731
    return optimize.brentq(excess, p, 1 - 1e-12)


def run(certify, posterior, data, prior=PRIOR, apply=linear, loss=None, **options):
    loss = loss or ZeroOne()
    if certify == "draw":
        return certify_draw(apply, posterior, prior, data, loss=loss, **options)[1]
    options.setdefault("passes", PASSES)
    return certify_gaussian(apply, posterior, prior, data, loss=loss, **options)


DATA = sample(0)
POSTERIOR = fitted(*DATA)


@pytest.mark.parametrize("q", [1.0, 0.01])
def test_g4_is_its_formula(q):
    certificate = run("gaussian", POSTERIOR, DATA, q=q)
    variance = np.exp(-0.25)
    kl = (WIDTH * (variance - 1 + 0.25) + np.sum(POSTERIOR.mean.astype(float) ** 2)) / 2
    empirical = kl_inverse(float(certificate.empirical), -np.log(0.01 * q) / (ROWS * PASSES))
    exact = kl_inverse(empirical, (kl + np.log(2 * ROWS**0.5 / (0.04 * q))) / ROWS)
    assert exact - 1e-7 <= certificate.bound <= exact + 1e-4
    assert certificate.recompute() == pytest.approx(float(certificate.bound), rel=1e-5)
    assert (certificate.theorem, certificate.n, certificate.delta) == ("G4", ROWS, np.float32(0.05))


@pytest.mark.parametrize("q", [1.0, 0.01])
def test_g3_is_its_formula_for_the_weights_returned(q):
    (x, y), posterior = DATA, POSTERIOR
    weights, certificate = certify_draw(linear, posterior, PRIOR, DATA, loss=ZeroOne(), q=q)
    w = np.asarray(weights, float)
    cost = np.sum(stats.norm.logpdf(w, posterior.mean, np.exp(-0.125)) - stats.norm.logpdf(w))
    errors = np.mean((x @ w > 0) != y)
    exact = kl_inverse(errors, (cost + np.log(2 * ROWS**0.5 / (0.05 * q))) / ROWS)
    assert exact <= certificate.bound <= exact + 1e-4
    assert certificate.theorem == "G3"


def test_coverage_where_the_training_error_is_optimistic():
    failures, optimism = np.zeros(2), []
    noise = np.exp(-0.125) * np.random.default_rng(0).standard_normal((4000, WIDTH))
    for seed in range(100):
        data, key = sample(seed), jax.random.key(seed)
        posterior = fitted(*data)
        mean_risk = true_risk(posterior.mean + noise).mean()
        whole = run("gaussian", posterior, data, key=key)
        weights, one = certify_draw(linear, posterior, PRIOR, data, loss=ZeroOne(), key=key)
        failures += [whole.bound < mean_risk, one.bound < true_risk(np.asarray(weights))]
        optimism.append(mean_risk - whole.empirical)
        assert whole.bound < 0.6
    assert np.mean(optimism) > 0.01
    assert (failures <= 5).all()


@pytest.mark.parametrize("memory", [2**28, 1])
def test_every_row_of_every_pass_has_its_own_draw(memory):
    """The rows are equal, so draws shared by rows, passes or chunks would widen the spread."""
    data = np.tile(CENTRE, (ROWS, 1)), np.ones(ROWS, int)
    keys = jax.random.split(jax.random.key(0), 60)
    means = [run("gaussian", PRIOR, data, key=key, memory=memory).empirical for key in keys]
    scores = (np.array(means) - 0.5) * np.sqrt(4 * ROWS * PASSES)
    assert abs(scores.mean()) < 0.5
    assert 0.7 < scores.std() < 1.3
    unchunked = run("gaussian", PRIOR, data, key=keys[0])
    assert means[0] == pytest.approx(float(unchunked.empirical), abs=1e-6)


def test_tiny_activations_keep_their_noise():
    data = np.tile(1e-25 * CENTRE, (ROWS, 1)), np.zeros(ROWS, int)
    assert run("gaussian", PRIOR, data).empirical == pytest.approx(0.5, abs=0.02)


def test_a_convolution_shares_its_draw_among_positions():
    """The summed output is N(4, 4²); with a draw for each position it would be N(4, 2²)."""
    model = nn.Sequential([nn.Conv(1, (1,), use_bias=False), lambda x: x.sum(axis=1)])
    gaussian = Gaussian({"params": {"layers_0": {"kernel": np.ones((1, 1, 1))}}}, 0.0)
    data = np.ones((ROWS, 4, 1)), np.ones(ROWS, int)
    certificate = run("gaussian", gaussian, data, gaussian, model.apply)
    assert certificate.empirical == pytest.approx(stats.norm.cdf(-1), abs=0.015)
    assert certificate.bound > stats.norm.cdf(-1)


def test_one_draw_of_a_flax_cnn_with_named_labels():
    layers = [nn.Conv(2, (2, 2)), nn.relu, lambda x: x.reshape(len(x), -1), nn.Dense(3)]
    model, rng = nn.Sequential(layers), np.random.default_rng(0)
    x, names = rng.standard_normal((ROWS, 4, 4, 1), np.float32), np.array(["a", "b", "c"])
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    centre = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), shapes)
    predict = jax.jit(lambda weights: model.apply(weights, x).argmax(axis=1))
    y, gaussian = names[predict(centre)], Gaussian(centre, -2.5)

    weights, certificate = certify_draw(
        model.apply, gaussian, gaussian, (x, y), loss=ZeroOne(), labels=names
    )
    errors = np.mean(names[predict(weights)] != y)
    assert 0 < errors < 0.3
    exact = kl_inverse(errors, np.log(2 * ROWS**0.5 / 0.05) / ROWS)
    assert exact <= certificate.bound <= exact + 1e-4


def test_regression_has_its_closed_form_risk_and_gradient():
    x = np.linspace(-1, 1, ROWS, dtype="f")

    def empirical(slope):
        posterior, data = Gaussian(slope, np.log(0.5)), Split(fit=None, certify=(x, x))
        return run("gaussian", posterior, data, posterior, jnp.multiply, Squared(-9, 9)).empirical

    value, slope = jax.value_and_grad(empirical)(2.0)
    assert value == pytest.approx((1 + 0.25) * np.mean(x**2), rel=0.05)
    assert slope == pytest.approx(2 * np.mean(x**2), rel=0.05)


@BOTH
def test_bad_values_void_the_certificate_under_jit(certify):
    @jax.jit
    def traced(mean=POSTERIOR.mean, log_scale=0.0, x=DATA[0], delta=0.05, q=1.0, high=1.0):
        loss = Bounded(lambda scores, y: (scores > 0) != y, 0.0, high)
        return run(certify, Gaussian(mean, log_scale), (x, DATA[1]), loss=loss, delta=delta, q=q)

    good = {"mean": POSTERIOR.mean, "log_scale": 0.0, "x": DATA[0]}
    good |= {"delta": 0.05, "q": 1.0, "high": 1.0}
    assert traced(**good).status == Status.OK
    assert traced(**good).bound < 0.7
    for name, value, status in [
        ("mean", POSTERIOR.mean * np.nan, Status.BAD_COMPLEXITY),
        ("log_scale", -50.0, Status.BAD_COMPLEXITY),
        ("x", np.where(DATA[0] > 3, np.inf, DATA[0]), Status.BAD_DATA),
        ("delta", 1.5, Status.BAD_DELTA),
        ("q", 1.5, Status.BAD_PRIOR),
        ("q", -1.0, Status.BAD_PRIOR),
        ("q", 0.0, Status.OK),
        ("high", 0.875, Status.BAD_LOSSES),
    ]:
        certificate = traced(**good | {name: value})
        assert (certificate.status, certificate.bound) == (status, certificate.high), name


@BOTH
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"delta": 0}, ValueError, "delta must"),
        ({"q": 2}, ValueError, "q must"),
        ({"key": 0}, TypeError, "key must"),
        ({"loss": "zero-one"}, TypeError, "loss must"),
        ({"loss": Squared()}, ValueError, "range"),
        ({"labels": [0, 1, 2]}, ValueError, "3 labels"),
        ({"prior": PRIOR.mean}, TypeError, "prior must be a Gaussian"),
        ({"prior": Gaussian(np.zeros(3), 0.0)}, ValueError, "structure and shapes"),
        ({"prior": Gaussian(PRIOR.mean, -np.inf)}, ValueError, "prior.log_scale"),
        ({"posterior": Gaussian(PRIOR.mean * np.nan, 0.0)}, ValueError, "posterior.mean"),
        ({"posterior": Gaussian([PRIOR.mean, object()], 0.0)}, TypeError, "not an array"),
        ({"data": (DATA[0] * np.nan, DATA[1])}, ValueError, "row 0"),
        ({"apply": lambda w, x: w}, ValueError, "batch axis"),
        ({"apply": lambda w, x: (x @ w, w)}, TypeError, "one array"),
    ],
)
def test_bad_arguments_raise(certify, change, error, message):
    with pytest.raises(error, match=message):
        run(certify, **{"posterior": POSTERIOR, "data": DATA} | change)


def test_passes_must_be_a_count():
    with pytest.raises(ValueError, match="passes must"):
        run("gaussian", POSTERIOR, DATA, passes=0)


def test_a_gaussian_over_an_equinox_module():
    layers = [eqx.nn.MLP(3, "scalar", 4, 1, key=jax.random.key(0)), eqx.nn.Dropout(inference=True)]
    prior, (x, y) = bj.Gaussian(layers, -2.0), two_labels()

    def apply(layers, x):
        return layers[1](jax.vmap(layers[0])(x))

    wider = bj.Gaussian(layers, -1.0)
    assert wider.kl(prior) == pytest.approx(21 * (np.exp(2) - 3) / 2, rel=1e-4)
    drawn, certificate = bj.certify_draw(apply, wider, prior, (x, y), loss=ZeroOne())
    assert drawn[1].p == 0.5 and drawn[0].activation is layers[0].activation
    assert certificate.empirical == pytest.approx(
        float(np.mean((apply(drawn, x) > 0) != y)), abs=1e-5
    )
    assert bj.certify_gaussian(apply, prior, prior, (x, y), loss=ZeroOne(), passes=1).status == 0
    slope = jax.grad(lambda g: g.sample().layers[0].weight.sum())(bj.Gaussian(layers[0], -1.0))
    assert (slope.mean.layers[0].weight == 1).all()
