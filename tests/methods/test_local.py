"""The local Rademacher penalty, against refitting by hand, Mallows' penalty and known risks."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import beta
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import boundjax as bj
from boundjax._data.split import Shuffle
from boundjax._numerics.keys import library_key
from boundjax.losses import Bounded, Squared, ZeroOne

LOCAL, LOSS, RIDGE = bj.SRM(4, "local"), Squared(-6.0, 6.0), [bj.Ridge(1e-6)]


def sample(rows, seed=0, columns=3):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)).astype(np.float32)
    return x, (x[:, 0] + 0.5 * rng.normal(size=rows)).astype(np.float32)


X, Y = sample(101)
NEW, NEW_Y = sample(2000, seed=1)


def halves(rows, draws):
    keys = jax.random.split(library_key(None, "signs"), draws // 2)
    return [half for key in keys for half in Shuffle.of(rows, None, key).halves()]


@pytest.fixture(scope="module")
def ridge():
    return bj.select(RIDGE, (X, Y), method=LOCAL, loss=LOSS)


def test_signs_come_in_opposite_pairs_and_an_odd_row_has_a_plus_in_both():
    (plus, minus), (other_plus, other_minus) = (map(set, half) for half in halves(101, 2))
    assert len(minus) == len(other_minus) == 50 and not minus & other_minus
    assert plus == set(range(101)) - minus and other_plus == set(range(101)) - other_minus


@pytest.mark.parametrize("family", [RIDGE, [LinearRegression()]], ids=["vmap", "estimator"])
def test_the_terms_the_model_and_the_bound_are_those_of_refitting_by_hand(family):
    result, draws = bj.select(family, (X, Y), method=LOCAL, loss=LOSS), halves(101, 4)
    models = [LinearRegression().fit(X[plus], Y[plus]) for plus, _ in draws]
    losses = [(model.predict(X) - Y) ** 2 for model in models]
    plus, minus = (np.array([l[d[k]] for l, d in zip(losses, draws, strict=True)]) for k in (0, 1))  # noqa: E741
    certificate = result.certificate
    assert float(certificate.empirical) == pytest.approx(plus.mean(), rel=1e-3)
    assert float(certificate.terms["complexity"]) == pytest.approx(
        minus.mean() - plus.mean(), abs=1e-3
    )
    average = np.mean([model.predict(NEW) for model in models], axis=0)
    np.testing.assert_allclose(result.predict(NEW), average, atol=1e-4)

    stakes = np.asarray(certificate.inputs["stakes"], float)
    lost = np.log1p(-stakes[:, None, None] * minus / 144).sum(axis=2).mean(axis=1)
    exact = 144 * brentq(
        lambda r: logsumexp(lost - 50 * np.log1p(-stakes * r), b=1 / len(stakes)) - np.log(20), 0, 1
    )
    assert certificate.n == 50 and exact <= result.bound <= 1.002 * exact
    assert float(certificate.recompute()) == pytest.approx(float(result.bound))


def test_the_error_rate_is_certified_for_the_first_draws_model():
    labels = Y > 0
    result = bj.select([LogisticRegression()], (X, labels), method=bj.SRM())
    plus, minus = halves(101, 8)[0]
    model = LogisticRegression().fit(X[plus], labels[plus])
    errors = (model.predict(X[minus]) != labels[minus]).sum()
    assert (result.predict(NEW) == model.predict(NEW)).all()
    assert float(result.bound) == pytest.approx(beta.ppf(0.95, errors + 1, 50 - errors), rel=1e-3)


@pytest.mark.parametrize(
    ("family", "y", "options", "theorem"),
    [
        ([bj.Stumps()], Y > 0, {}, "R5"),
        ([bj.Stumps(), LogisticRegression()], Y > 0, {}, "L2 binomial"),
        ([bj.Stumps()], Y > 0, {"groups": np.arange(101) // 2}, "L2 betting"),
        (RIDGE, Y, {}, "L1"),
        (RIDGE, Y, {"method": bj.SRM(penalty_scale=0.5)}, "R5"),
    ],
)
def test_the_default_is_class_wide_only_where_that_is_good(family, y, options, theorem):
    result = bj.select(family, (X, y), **{"method": bj.SRM()} | options)
    assert result.certificate.theorem == theorem


def test_it_finds_a_polynomials_degree():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    data, family = (
        (x, 2 * x**3 - x + rng.normal(0, 0.2, 300)),
        bj.families.polynomials((0, 1, 3, 8)),
    )
    assert bj.select(family, data, bj.priors.telescoping, method=bj.SRM()).name == "degree 3"


def test_jit_chunks_and_devices_change_nothing(ridge):
    mesh = jax.make_mesh((3,), ("draws",), devices=jax.devices()[:3])
    for method in (bj.SRM(4, memory=1), bj.SRM(4, mesh=mesh)):
        found = bj.select(RIDGE, (X, Y), method=method, loss=LOSS)
        assert float(found.bound) == pytest.approx(float(ridge.bound), rel=1e-4)
    found = jax.jit(lambda x, y: bj.select(RIDGE, (x, y), method=LOCAL, loss=LOSS))(X, Y)
    assert float(found.bound) == pytest.approx(float(ridge.bound), rel=1e-4)
    np.testing.assert_allclose(found.predict(NEW), ridge.predict(NEW), atol=1e-4)


def test_your_own_class_is_traced_for_all_draws_at_once_and_saved(tmp_path):
    traces = []

    def init(key, x):
        traces.append(len(x))
        return jnp.zeros(3)

    own = [bj.Parametric(init, lambda w, x: x @ w, learning_rate=0.05, steps=100)]
    result = bj.select(own, (X, Y), method=bj.SRM(16), loss=LOSS)
    assert traces == [51] and np.mean((result.predict(NEW) - NEW_Y) ** 2) < 0.3
    result.save(tmp_path / "own.bjx")
    np.testing.assert_array_equal(
        bj.load(tmp_path / "own.bjx", own).predict(NEW), result.predict(NEW)
    )


def test_reserved_rows_train_every_draw_and_count_in_none():
    options = {"method": LOCAL, "preprocess": StandardScaler()}
    result = bj.select([KNeighborsRegressor(1)], (X, Y), **options)
    assert result.certificate.n == 40
    assert {part.fit.n_samples_fit_ for part in result.params["parts"]} == {61}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).predict(X), result.predict(X))


@pytest.mark.parametrize("grouped", [False, True], ids=["copies", "groups"])
def test_repeated_rows_do_not_flatter_a_memoriser(grouped):
    x, y = sample(400)
    groups = np.tile(np.arange(400), 3) if grouped else None
    family, data = [KNeighborsRegressor(1), LinearRegression()], (np.tile(x, (3, 1)), np.tile(y, 3))
    result = bj.select(family, data, method=LOCAL, loss=Squared(-2, 2), groups=groups)
    assert result.index == 1 and result.certificate.n <= 200
    table = result.evaluate((NEW, NEW_Y))
    assert (table["test"] <= table["bound"]).all()


class Moody:
    fits = 0

    def fit(self, x, y):
        Moody.fits += 1
        if Moody.fits % 4 == 3:
            raise RuntimeError("Not this time.")

    def predict(self, x):
        return x[:, 0]


class Sharing:
    shared = {}  # noqa: RUF012

    def fit(self, x, y):
        self.shared["model"] = KNeighborsRegressor(1).fit(x, y)

    def predict(self, x):
        return self.shared["model"].predict(x)


@pytest.mark.parametrize(("member", "cause"), [(Moody(), "Not this time"), (Sharing(), "changed")])
def test_one_bad_draw_fails_its_class(member, cause):
    with pytest.warns(RuntimeWarning, match=cause):
        result = bj.select([member, LinearRegression()], (X, Y), method=LOCAL, loss=LOSS)
    assert result.index == 1 and result.bounds[0] == 144


class Hoarder:
    """A nearest neighbour that trains on from its last fit, as a network held by a class does."""

    def __init__(self):
        self.x, self.y = X[:0], Y[:0]

    def fit(self, data, *, loss, key):
        self.x, self.y = np.concatenate([self.x, data[0]]), np.concatenate([self.y, data[1]])
        return self.x, self.y

    def apply(self, params, x):
        return params[1][np.square(np.asarray(x)[:, None] - params[0]).sum(axis=2).argmin(axis=1)]


def test_no_draw_trains_on_from_another():
    family = [Hoarder(), KNeighborsRegressor(1)]
    result = bj.select(family, (X, Y), method=LOCAL, loss=LOSS)
    assert result.bounds[0] == pytest.approx(float(result.bounds[1]))
    assert not len(family[0].x)


def test_copies_are_refused_under_traced_signs():
    def bound(penalty):
        data = np.tile(X, (2, 1)), np.tile(Y, 2)
        return bj.select([bj.Ridge(penalty)], data, method=LOCAL, loss=LOSS).bound

    with pytest.raises(ValueError, match="copied rows, which a traced split"):
        jax.jit(bound)(1.0)


def test_a_false_claim_of_convexity_is_caught():
    capped = Bounded(lambda o, y: jnp.minimum(abs(o - y), 0.1), is_convex=True, predicts="values")
    with pytest.raises(ValueError, match="declared convex"):
        bj.select([KNeighborsRegressor(1)], (X, Y), method=LOCAL, loss=capped)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bj.select(RIDGE, (X[:3], Y[:3]), method=LOCAL, loss=LOSS), "at least 4 rows"),
        (
            lambda: bj.select([bj.Logistic(1.0)], (X, np.arange(101) < 1), method=LOCAL),
            "single label",
        ),
        (
            lambda: bj.select(RIDGE, (X, Y), method=bj.SRM(4, "local", penalty_scale=2)),
            "class-wide",
        ),
        (lambda: bj.select_countable(bj.Intervals, (X, Y > 0), method=LOCAL), "need not grow"),
        (lambda: bj.select(RIDGE, (X, Y), method=bj.SRM(4, "sharp"), groups=Y > 0), "for groups"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_local_complexity_of_least_squares_is_mallows_penalty():
    def estimate(key):
        x = jax.random.normal(key, (400, 10))
        y = x[:, 0] + 0.5 * jax.random.normal(jax.random.fold_in(key, 1), (400,))
        return bj.rademacher(RIDGE[0], (x, y), local=True, key=key)

    found = jax.jit(jax.vmap(estimate))(jax.random.split(jax.random.key(0), 40))
    assert found.kind == "local" and found.suprema.shape == (40, 8)
    assert float(found.mean.mean()) == pytest.approx(2 * 0.25 * 11 / 400, rel=0.1)


def test_the_objective_is_what_srm_minimises(ridge):
    found = bj.local_objective(RIDGE[0], (X, Y), loss=LOSS, draws=4)
    assert float(found) == pytest.approx(float(ridge.criterion[0]), rel=1e-3)


def tanh_network(rate):
    def init(key, x):
        return jax.random.normal(key, (3, 4)), jnp.zeros(4)

    return bj.Parametric(init, lambda w, x: jnp.tanh(x @ w[0]) @ w[1], learning_rate=rate, steps=30)


@pytest.mark.parametrize(
    ("make", "start", "y", "loss"),
    [
        (bj.Ridge, [5.0, 20.0, 9.0], Y, LOSS),
        (bj.Logistic, [5.0, 20.0, 9.0], Y > 0, ZeroOne()),
        (lambda h: bj.KernelRidge(h[:3], h[3], kernel="matern"), [2.0, 1.0, 3.0, 0.5], Y, LOSS),
        (lambda rate: tanh_network(rate[0]), [0.01], Y, LOSS),
    ],
    ids=["Ridge", "Logistic", "KernelRidge", "network"],
)
def test_the_gradient_is_that_of_finite_differences(make, start, y, loss):
    def q(logs):
        member = make(jnp.array(start) * jnp.exp(logs[1:]))
        return bj.local_objective(member, (X * jnp.exp(logs[0] * jnp.eye(3)[0]), y), loss=loss)

    both, steps = jax.jit(jax.value_and_grad(q)), 0.05 * np.eye(len(start) + 1, dtype=np.float32)
    expected = np.array([(both(step)[0] - both(-step)[0]) / 0.1 for step in steps])
    np.testing.assert_allclose(both(0 * steps[0])[1], expected, atol=0.02 * abs(expected).max())


def test_a_gradient_through_training_is_finite_and_keeps_few_states():
    def slope(steps):
        def q(decay):
            network = bj.MLP((32, 32), weight_decay=decay, steps=steps)
            return bj.local_objective(network, (X, Y), loss=LOSS)

        return jax.jit(jax.grad(q)).lower(0.1).compile()

    short, long = slope(16), slope(1600)
    assert np.isfinite(short(0.1)) and short(0.1) != 0
    sizes = [each.memory_analysis().temp_size_in_bytes for each in (short, long)]
    assert sizes[1] < 10 * sizes[0]
