"""`Tuned`, and hyperparameters with an entry for each column."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import kernel_ridge, linear_model

import boundjax as bj
from boundjax.losses import Bounded, Squared, ZeroOne

KEY, LOSS = jax.random.key(0), Squared(-2.0, 2.0)


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4)).astype(np.float32)
    return x, (np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=rows)).astype(np.float32)


X, Y = sample(200)
NEW, NEW_Y = sample(1000, seed=1)
EACH = np.array([0.5, 2.0, 30.0, 9.0])
KERNEL = bj.Tuned(bj.KernelRidge(np.ones(1), 1), steps=30)


def test_a_value_for_each_column_is_a_scaling_of_the_columns():
    def outputs(member, y, loss=LOSS):
        return member.apply(member.fit((X, y), loss=loss, key=KEY), NEW)

    roots, labels = np.sqrt(EACH), X[:, 0] + X[:, 2] > Y
    ridge = linear_model.Ridge(1.0).fit(X / roots, Y).predict(NEW / roots)
    np.testing.assert_allclose(outputs(bj.Ridge(EACH), Y), ridge, atol=1e-4)
    logistic = linear_model.LogisticRegression(tol=1e-8).fit(X / roots, labels)
    expected = logistic.decision_function(NEW / roots)
    np.testing.assert_allclose(outputs(bj.Logistic(EACH), labels, ZeroOne()), expected, atol=1e-2)
    kernel = kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(X / EACH, Y - Y.mean())
    expected = kernel.predict(NEW / EACH) + Y.mean()
    np.testing.assert_allclose(outputs(bj.KernelRidge(EACH, 0.1), Y), expected, atol=1e-3)


def test_a_kernels_ball_takes_one_too():
    one, each = (
        bj.select([bj.Kernel(h, 3.0)], (x, Y > 0), method=bj.SRM(), loss=ZeroOne())
        for h, x in ((1.0, X / EACH), (EACH, X))
    )
    assert float(each.bound) == pytest.approx(float(one.bound), rel=1e-3)


def test_fit_finds_the_one_column_that_matters():
    params = jax.jit(lambda data: KERNEL.fit(data, loss=LOSS, key=KEY))((X, Y))
    used, *ignored = params["tuned"].bandwidth
    assert min(ignored) > 5 * used and np.mean((KERNEL.apply(params, NEW) - NEW_Y) ** 2) < 0.02


@pytest.mark.parametrize("kernel", ["laplace", "matern", "rbf"])
def test_a_narrow_bandwidth_tells_the_codes_in_a_column_apart(kernel):
    codes = np.random.default_rng(0).integers(0, 30, 200)
    x, y = np.column_stack([codes, X[:, 0]]), np.sin(codes**2.0)
    member = bj.KernelRidge(np.array([0.01, 30.0]), 1e-3, kernel=kernel)
    np.testing.assert_allclose(member.apply(member.fit((x, y), loss=LOSS), x), y, atol=5e-3)


def test_many_columns_on_few_rows_are_not_tuned_to_their_noise():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2060)
    x = rng.normal(size=(2060, 100)) + 0.4 * y[:, None]
    result = bj.select([bj.families.classifiers()[2]], (x[:60], y[:60]), loss=ZeroOne())
    assert np.mean(result.predict(x[60:]) != y[60:]) < 0.14


def missed(low):
    return Bounded(
        lambda outputs, y: low + (abs(outputs - y) > 0.3),
        low,
        low + 1.0,
        surrogate=lambda outputs, y: (outputs - y) ** 2,
        predicts="values",
    )


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y > 0, {"measure": bj.measures.AUC(True)}),
        (Y, {"loss": missed(0.0)}),
        (Y, {"loss": missed(5.0)}),
    ],
)
def test_a_loss_with_no_slope_is_tuned_by_its_surrogate(y, options):
    used, *ignored = bj.select([KERNEL], (X, y), **options).model_class.inner.bandwidth
    assert min(ignored) > 3 * used


def test_only_the_named_fields_move_even_inside_a_wrapper():
    inner = bj.Mapped(jnp.tanh, bj.KernelRidge(1.0, 50.0))
    tuned = bj.Tuned(inner, "penalty", 10).shape((X, Y), loss=LOSS, key=KEY).inner.inner
    assert tuned.bandwidth == 1.0 and tuned.penalty < 20


def test_a_classifier_is_tuned_and_saved(tmp_path):
    result = bj.select({"plain": KERNEL.inner, "tuned": KERNEL}, (X, Y > 0), loss=ZeroOne())
    result.save(tmp_path / "tuned.bjx")
    error = np.mean(bj.load(tmp_path / "tuned.bjx").predict(NEW) != (NEW_Y > 0))
    assert result.name == "tuned" and error < min(0.1, result.bound)


@pytest.mark.parametrize(
    "method",
    [bj.Progressive(stages=1), bj.SRM(2), bj.SRM(8, "sharp"), bj.Occam(steps=0), bj.Gibbs()],
    ids=["Progressive", "local", "sharp", "Occam", "Gibbs"],
)
@pytest.mark.usefixtures("brief_search")
def test_every_method_certifies_it(method):
    family = [bj.Tuned(bj.Ridge(3e3), steps=40, learning_rate=0.5)]
    result = bj.select(family, (NEW, NEW[:, 0] / 2), method=method, loss=LOSS)
    assert np.mean((result.predict(X) - X[:, 0] / 2) ** 2) < min(0.1, result.bound)


def test_no_certifying_row_is_read():
    def bandwidth(y):
        split = bj.Split((X, Y), (NEW[:50], y))
        return bj.select([KERNEL], split, loss=LOSS).model_class.inner.bandwidth

    np.testing.assert_array_equal(bandwidth(NEW_Y[:50]), bandwidth(-NEW_Y[:50]))


@pytest.mark.parametrize("grouped", [False, True], ids=["copies", "groups"])
def test_repeated_rows_do_not_tune_it_into_a_memoriser(grouped):
    noisy = X[:, 0] + np.random.default_rng(0).normal(size=200)
    data, groups = (np.tile(X, (2, 1)), np.tile(noisy, 2)), np.tile(np.arange(200), 2)
    result = bj.select([KERNEL], data, loss=Squared(), groups=groups if grouped else None)
    assert np.mean((result.predict(NEW) - NEW[:, 0]) ** 2) < 0.25


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (bj.Tuned(linear_model.Ridge()), "JAX class"),
        (bj.Tuned(bj.Ridge(1.0), "alpha"), r"\['penalty'\]"),
        (bj.Tuned(bj.Stumps()), "has none"),
        (bj.Ridge(np.ones(3)), "3 entries, but x has 4"),
        (bj.KernelRidge(np.zeros(4), 1.0), "Each entry"),
        (bj.Ridge([1.0]), "vector"),
    ],
)
def test_bad_arguments_are_refused(member, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bj.select([member], (X, Y), loss=LOSS)


def test_padding_changes_nothing(monkeypatch):
    def tuned():
        return bj.select([KERNEL], (X, Y), loss=LOSS).model_class.inner.bandwidth

    padded = tuned()
    monkeypatch.setattr("boundjax._fitting.batches._MOST_PADDED", 0)
    np.testing.assert_allclose(padded, tuned(), rtol=0.02)
