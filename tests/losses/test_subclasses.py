"""A subclass that computes something else inherits no shortcut and no theorem."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import two_labels, values

import boundjax as bj
from boundjax.losses import Bounded, Brier, Loss, RegressionLoss, Squared, ZeroOne

X, Y = two_labels()
CUTS = bj.Finite(lambda cut, x: x[:, 0] - cut, [8.0, 10.0])


class AlwaysWrong(ZeroOne):
    def __call__(self, outputs, y):
        return jnp.ones(len(y))


class Cautious(ZeroOne):
    def decode(self, outputs):
        return (outputs > 5).astype(int)


class Missed(RegressionLoss):
    power = 2

    def __call__(self, outputs, y):
        return 1.0 * (abs(outputs - y) > 0.002)


@pytest.mark.parametrize("method", [bj.Holdout(), bj.SRM(8), bj.Gibbs()], ids=str)
def test_the_overriding_loss_is_the_one_certified(method):
    assert bj.select([CUTS], (X, Y), method=method, loss=AlwaysWrong()).bound == 1


def test_an_overriding_decode_is_the_one_certified():
    result = bj.select([CUTS], (X, Y), method=bj.SRM(8, "sharp"), loss=Cautious())
    assert result.certificate.empirical == pytest.approx(np.mean(result.predict(X) != Y), abs=1e-4)


@pytest.mark.parametrize(
    ("member", "loss"),
    [
        (bj.Stumps(), AlwaysWrong()),
        (bj.Logistic(1.0), AlwaysWrong()),
        (bj.Histogram(50), Missed(0, 1)),
        (bj.Pruning(2), Missed(0, 1)),
        (bj.Ridge(1.0), Missed(0, 1)),
    ],
)
def test_a_bound_made_for_the_parent_is_refused(member, loss):
    with pytest.raises(ValueError, match="SRM cannot use"):
        bj.select([member], (X, Y), method=bj.SRM(8, "sharp"), loss=loss)


def test_claims_are_dropped_by_a_mixin_and_kept_where_they_still_hold():
    class Mixin:
        def __call__(self, outputs, y):
            return jnp.zeros(len(y))

    class Mixed(Mixin, Brier):
        pass

    class Restated(Mixin, Brier):
        convex = True

    class OtherSurrogate(Squared):
        def surrogate(self, outputs, y):
            return abs(outputs - y)

    assert not Mixed().convex and Mixed().lipschitz(1) is None
    assert Restated().convex
    assert OtherSurrogate(0, 1).error_power == 2 and OtherSurrogate(0, 1).lipschitz(1) == 2


def test_a_loss_cannot_see_the_other_rows_of_its_batch():
    class Best(Loss):
        range = (0.0, 1.0)

        def __call__(self, outputs, y):
            return jnp.full(len(y), jnp.min(1.0 * ((outputs > 0) != (y > 0))))

    result = bj.select(
        [bj.Finite(CUTS.apply, [8.0])], (X, Y), method=bj.SRM(8, "sharp"), loss=Best()
    )
    assert result.certificate.empirical == pytest.approx(np.mean((X[:, 0] > 8) != Y), abs=1e-4)


def test_a_class_that_overrides_apply_loses_its_parents_bound():
    class Wiggly(bj.Logistic):
        def apply(self, params, x):
            return jnp.sin(1e4 * super().apply(params, x))

    with pytest.raises(ValueError, match="SRM cannot use"):
        bj.select([Wiggly(1.0)], (X, Y), method=bj.SRM(inequality="sharp"))


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_whole_numbers_that_float32_merges_are_refused(dtype):
    x, y = values()[0], np.full(200, 2**24 + 1, dtype)
    constant = bj.Finite(lambda c, x: c + 0 * x[:, 0], [2.0**24])
    with pytest.raises(ValueError, match="cannot tell from their neighbours"):
        bj.select([constant], (x, y), loss=Bounded(lambda o, y: o != y))


def test_they_are_compared_exactly_with_integer_outputs_and_void_under_jit():
    x, y = values()[0], np.full(200, 2**24 + 1)
    loss = Bounded(lambda o, y: o != y)

    def bound(value, y):
        constant = bj.Finite(lambda c, x: jnp.full(len(x), c), np.array([value]))
        return bj.select([constant], (x, y), loss=loss).bound

    assert bound(2**24, y) == 1 and bound(2**24 + 1, y) < 0.2
    assert jax.jit(lambda y: bound(2.0**24, y))(y) == 1


def test_a_tolerance_that_float32_cannot_resolve_is_refused():
    x, prices = values()[0], np.random.default_rng(0).uniform(1e6, 9e6, 200).round(2)
    family = [bj.Finite(lambda c, x: c + 0 * x[:, 0], [1e6])]
    with pytest.raises(ValueError, match="wider tolerance"):
        bj.select(family, (x, prices), loss=Bounded(lambda o, y: abs(o - y) > 0.005))
    assert not bj.select(family, (x, prices), loss=Bounded(lambda o, y: abs(o - y) > 100)).failures
