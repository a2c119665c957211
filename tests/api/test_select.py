"""The main job: the formulas, the choice, transformations, and failures."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import halves, two_labels, values
from scipy import stats
from sklearn.datasets import load_breast_cancer

import boundjax as bj
from boundjax._numerics import compiling
from boundjax.losses import Bounded, Squared, ZeroOne

X, Y = two_labels()
FAMILY = [bj.Stumps(), bj.Intervals(1, feature=2)]


def shifted(threshold, x):
    return x[:, 0] - threshold


@pytest.mark.parametrize(
    "method", [bj.Holdout(), bj.SRM(), bj.Gibbs()], ids=lambda m: type(m).__name__
)
def test_real_data_by_every_method(method):
    x, y = load_breast_cancer(return_X_y=True)
    x, y = (part[np.random.default_rng(0).permutation(len(y))] for part in (x, y))
    by_radius = bj.Finite(lambda radius, x: radius - x[:, 20], np.arange(10.0, 30.0))
    result = bj.select([by_radius], (x[:450], y[:450]), method=method, loss=ZeroOne())
    assert (result.predict(x[450:]) != y[450:]).mean() < result.bound < 1 - y.mean()


def test_holdout_bounds_are_the_binomial_tail_at_q_delta():
    fit, (x, y) = halves(X, Y)
    result = bj.select(FAMILY, bj.Split(fit, (x, y)), [0.3, 0.1], delta=0.02)
    for model, params, q, bound in zip(FAMILY, result.fits, (0.3, 0.1), result.bounds, strict=True):
        errors = int(((model.apply(params, x) > 0) != y).sum())
        exact = stats.beta.isf(q * 0.02, errors + 1, len(y) - errors)
        assert exact <= bound <= exact * 1.001
    assert result.name == "Stumps()" and result.bound == result.bounds.min()


@pytest.mark.parametrize("inequality", ["sharp", "textbook"])
def test_srm_bounds_are_r5_and_r4(inequality):
    result = bj.select([bj.Stumps()], (X, Y), [0.5], method=bj.SRM(8, inequality))
    complexity = float(bj.rademacher(bj.Stumps(), (X, Y), draws=8, independent=True).mean)
    roots = {
        "sharp": np.sqrt(2 * (1 + 1 / 8) * np.log(40) / 200),
        "textbook": 3 * (np.sqrt(np.log(4) / 400) + np.sqrt(np.log(20) / 400)),
    }
    exact = (result.predict(X) != Y).mean() + 2 * complexity + roots[inequality]
    assert exact <= result.bound <= exact + 1e-4


def test_a_regression_certificate_is_in_the_targets_units_and_says_it_clips():
    fit, (x, y) = halves(*values())
    result = bj.select([bj.Ridge(p) for p in (1e4, 1.0)], bj.Split(fit, (x, y)))
    low, high = fit[1].min(), fit[1].max()
    expected = np.square(result.predict(x) - y.clip(low, high)).mean()
    assert result.index == 1 and result.certificate.empirical == pytest.approx(
        float(expected), 1e-4
    )
    assert low <= result.predict(100 * x).min() and result.predict(100 * x).max() <= high
    assert "clipped" in str(result) and "clipped" in str(result.certificate)


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM(8)], ids=lambda m: type(m).__name__)
def test_jit_and_vmap_agree_with_plain_calls(method):
    def run(x, y, key):
        return bj.select(FAMILY, (x, y), method=method, labels=2, key=key)

    sets, keys = [two_labels(seed=s) for s in range(3)], jax.random.split(jax.random.key(1), 3)
    batch = jax.jit(jax.vmap(run))(*map(np.stack, zip(*sets, strict=True)), keys)
    for i in range(3):
        plain, one = run(*sets[i], keys[i]), jax.tree.map(lambda leaf, i=i: leaf[i], batch)
        np.testing.assert_allclose(one.bounds, plain.bounds, rtol=1e-6)
        assert (one.predict(X) == plain.predict(X)).all()
    assert "batched" in str(batch)


@pytest.mark.parametrize("labels", [(-1, 1), ("no", "yes"), (2**40, 2**40 + 1)])
def test_known_labels_are_read_even_if_the_shuffle_is_traced(labels):
    def run(key):
        return bj.select(FAMILY[:1], (X, np.array(labels)[Y]), key=key)

    traced, plain = jax.jit(run)(jax.random.key(1)), run(jax.random.key(1))
    assert traced.loss.labels.values == labels and traced.bound == pytest.approx(float(plain.bound))
    assert (traced.predict(X) == plain.predict(X)).all()


def test_a_result_predicts_under_jit_in_the_users_labels():
    result = bj.select(FAMILY[::-1], (X, 2 * Y - 1))
    assert (jax.jit(lambda r, x: r.predict(x))(result, X) == result.predict(X)).all()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Counted:
    """A user's own class."""

    threshold: float

    def fit(self, data, *, loss, key):
        return self.threshold

    def apply(self, params, x):
        return shifted(params, x)


def test_classes_of_one_shape_compile_once_whatever_their_values():
    compilations = []
    for thresholds, delta in (((1.0, 9.0, 18.0), 0.05), ((19.0, 2.0, 10.0), 0.01)):
        result = bj.select([Counted(t) for t in thresholds], (X, Y), loss=ZeroOne(), delta=delta)
        compilations.append(compiling._kept.cache_info().misses)
    assert compilations[0] == compilations[1] and result.params == 10


class Plain:
    """A class that is no pytree, and does what it is told when fitted."""

    def __init__(self, action):
        self.action = action

    def fit(self, data, *, loss, key):
        return self.action()

    def apply(self, params, x):
        return np.asarray(x)[:, 0] - params


def raising(error):
    def action():
        raise error

    return Plain(action)


def test_candidates_that_throw_or_diverge_lose_and_are_reported():
    family = {
        "throws": raising(OSError("no disk")),
        "nan": Plain(lambda: np.nan),
        "fine": Plain(lambda: 9),
    }
    with pytest.warns(RuntimeWarning, match="2 of 3"):
        result = bj.select(family, (X, Y), loss=ZeroOne())
    assert result.name == "fine" and result.bounds.tolist()[:2] == [1, 1]
    assert "no disk" in result.failures["throws"] and "diverged" in result.failures["nan"]
    assert "no disk" in str(result)
    with pytest.raises(ValueError, match="no disk"):
        bj.select([family["throws"]], (X, Y), loss=ZeroOne())


def test_an_interrupt_keeps_the_finished_fits():
    family = [Plain(lambda: 9), raising(KeyboardInterrupt()), Plain(lambda: 10)]
    with pytest.raises(bj.Interrupted) as caught:
        bj.select(family, (X, Y), loss=ZeroOne())
    result = caught.value.result
    assert result.params == 9 and result.certificates.status.tolist()[1:] == [bj.Status.NOT_RUN] * 2
    assert result.bound == bj.select(family[:1], (X, Y), [1 / 3], loss=ZeroOne()).bound


def test_progress_shows_on_a_terminal_only_and_can_be_silenced(monkeypatch, capsys):
    monkeypatch.setattr("boundjax._numerics.messages.QUIET_SECONDS", 0)

    def printed(run):
        run()
        return capsys.readouterr().err

    assert not printed(lambda: bj.select(FAMILY, (X, Y)))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "0/2" in printed(lambda: bj.select(FAMILY, (X, Y)))
    assert not printed(lambda: bj.select(FAMILY, (X, Y), progress=False))
    assert not printed(lambda: jax.make_jaxpr(lambda: bj.select(FAMILY, (X, Y)).bound)())


def test_a_class_of_weight_zero_is_never_chosen():
    result = bj.select(FAMILY, (X, Y), [0.0, 1e-30])
    assert result.index == 1 and result.bounds[0] == 1


def test_a_dict_keeps_its_weights_by_name_under_jit():
    family, prior = {"z": bj.Stumps(), "a": bj.Stumps()}, {"a": 0.1, "z": 0.9}
    assert jax.jit(lambda f: bj.select(f, (X, Y), prior))(family).name == "z"


def test_a_scaled_penalty_moves_the_choice_and_not_the_certificates():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=600)
    y = (x * 12).astype(int) % 2 ^ (rng.uniform(size=600) < 0.25)
    family = [bj.Intervals(k) for k in range(1, 40)]
    full, none, slope = (
        bj.select(family, (x, y), method=bj.SRM(32, penalty_scale=scale))
        for scale in (1.0, 0.0, "slope")
    )
    assert full.bounds.tolist() == none.bounds.tolist() == slope.bounds.tolist()
    assert full.index == full.bounds.argmin() and none.index == none.empirical_risks.argmin()
    assert slope.name == "Intervals(k=6)" and slope.bound == slope.bounds[5]


def test_the_simplest_class_within_a_tolerance_keeps_its_own_certificate():
    errors = np.arange(1000) < np.array([[300], [115], [105], [100]])
    result = bj.select_losses(errors, model_axis=0)
    assert [int(result.simplest(t).index) for t in (0, 0.01, 0.02, 1)] == [3, 2, 1, 0]
    assert result.simplest(0.02).bound == result.bounds[1]


def test_an_unending_family_stops_when_the_penalty_alone_loses():
    x = np.linspace(0, 1, 600)
    result = bj.select_countable(bj.Intervals, (x, np.sin(12 * x) > 0), method=bj.SRM(32))
    penalties = result.bounds - result.empirical_risks
    assert result.name == "Intervals(k=2)" and len(result.names) < 8
    assert penalties[-1] >= result.bound > penalties[:-2].max()
    np.testing.assert_allclose(result.weights, bj.priors.telescoping.weights(len(result.names)))


def test_an_unending_family_keeps_its_weights_across_blocks():
    family = (Counted(float(t)) for t in range(10**9))
    with pytest.warns(RuntimeWarning, match="max_classes"):
        result = bj.select_countable(
            family, (X, Y), method=bj.Holdout(), loss=ZeroOne(), max_classes=16
        )
    whole = bj.select(
        [Counted(float(t)) for t in range(16)], (X, Y), bj.priors.telescoping, loss=ZeroOne()
    )
    np.testing.assert_allclose(result.bounds, whole.bounds, rtol=1e-6)


def test_an_unending_family_stops_in_a_later_block_once_a_model_is_perfect():
    def threshold(at, x):
        return x[:, 0] - at

    def member(position):
        return bj.Finite(threshold, [0.5 if position == 10 else 0.9])

    x = np.linspace(0, 1, 600)
    result = bj.select_countable(member, (x, x > 0.5), method=bj.Holdout(), loss=ZeroOne())
    assert result.index == 10 and len(result.names) == 11


def test_an_own_loss_sees_the_labels_as_spelled():
    costs = Bounded(lambda out, y: jnp.where(out * y > 0, 0, jnp.where(y < 0, 5, 1)), 0, 5)
    fit, (x, y) = halves(X, 2 * Y - 1)
    result = bj.select([bj.Stumps()], bj.Split(fit, (x, y)), loss=costs)
    wrong = result.predict(x) != y
    assert result.certificate.empirical == pytest.approx(
        (wrong * np.where(y < 0, 5, 1)).mean(), 1e-4
    )


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM(8)], ids=lambda m: type(m).__name__)
def test_an_own_loss_outside_its_range_is_never_certified(method):
    unbounded = Bounded(lambda out, y: jnp.abs(out - y), 0, 1)
    with pytest.raises(ValueError, match="outside"):
        bj.select([bj.Finite(shifted, [3.0])], (X, Y), method=method, loss=unbounded)


def test_a_constant_target_still_has_a_range():
    result = bj.select([bj.Ridge(1.0)], (X, np.full(len(X), 7.0)), loss=Squared())
    assert result.bound > 0 and (result.predict(X) == 7).all()
