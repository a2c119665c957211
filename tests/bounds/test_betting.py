import chex
import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

from boundjax.bounds import betting_bound
from boundjax.bounds._betting import BETS, GRID, histogram
from tests.bounds import exact
from tests.bounds.exact import assert_just_above

N = 200


def log_wealth(risk, losses, delta, counts=1):
    """The mixture's wealth on the losses themselves, in double precision."""
    weights, scales, powers, caps = BETS.T
    counts = np.broadcast_to(counts, losses.shape)
    unit = np.sqrt(2 * (np.log(1 / delta) + 1) / counts.sum())
    stakes = np.minimum(caps, scales * unit * ((1 - risk) / risk) ** powers)
    growth = np.log1p(np.outer(stakes, (risk - losses) / (1 - risk))) @ counts
    return special.logsumexp(growth, b=weights)


def exact_bound(losses, delta, counts=1):
    def excess(risk):
        return log_wealth(risk, losses, delta, counts) + np.log(delta)

    top = 1 - 1e-12
    return optimize.brentq(excess, 1e-15, top, xtol=1e-18) if excess(top) > 0 else 1.0


def samples(rng, n):
    squares = rng.normal(size=n) ** 2
    rows = [
        np.zeros(n),
        np.ones(n),
        0.003 * squares,
        0.03 * squares,
        rng.uniform(size=n),
        rng.uniform(size=n) < 0.1,
        rng.normal(0.5, 0.05, n),
        1 - 0.01 * squares,
    ]
    return np.clip(np.array(rows, float), 0, 1)


def test_the_bets_meet_the_conditions_of_the_proof():
    weights, scales, powers, caps = BETS.T
    assert weights.sum() == pytest.approx(1, abs=1e-12)
    assert (weights > 0).all() and (scales > 0).all()
    assert ((powers >= 0) & (powers <= 1) & (caps > 0) & (caps < 1)).all()


def test_wealth_grows_with_the_risk():
    for losses in samples(np.random.default_rng(0), 20):
        wealth = [log_wealth(r, losses, 0.05) for r in special.expit(np.linspace(-12, 12, 100))]
        assert (np.diff(wealth) >= -1e-9).all()


class TestWithAndWithoutJit(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_bound_is_just_above_that_of_the_unsummarised_losses(self):
        bound = self.variant(betting_bound)
        for n in (1, N, 40_000):
            losses = samples(np.random.default_rng(n), n)
            for delta in (0.05, 1e-12):
                right = [exact_bound(row, delta) for row in losses]
                assert_just_above(bound(losses, delta), right, rtol=1e-3, atol=1e-7)


def test_histogram_counts_past_the_last_integer_of_float32():
    n = 2**24 + 2**20
    rows = np.asarray(jax.jit(histogram)(np.full(n, 0.003, np.float32)), float)
    assert_just_above(rows.sum(), n)
    assert_just_above(rows @ GRID / rows.sum(), np.float32(0.003))


@pytest.mark.parametrize(("risk", "delta"), [(0.105, 0.1), (0.004, 0.5), (0.5, 0.05), (0.97, 0.1)])
def test_bernoulli_losses_are_missed_at_most_delta_of_the_time(risk, delta):
    errors = np.arange(N + 1)
    bounds = np.asarray(betting_bound(np.arange(N) < errors[:, None], delta))
    assert stats.binom.pmf(errors, N, risk)[bounds < risk].sum() <= delta
    # No valid bound that grows with the errors can beat the binomial tail.
    assert (bounds >= exact.binomial_inverse(errors, N, delta)).all()


def test_order_does_not_matter():
    losses = samples(np.random.default_rng(1), N)
    np.testing.assert_array_equal(betting_bound(losses, 0.05), betting_bound(np.sort(losses), 0.05))


def test_small_squared_errors_pay_little_more_than_any_bound_must():
    losses = samples(np.random.default_rng(2), 40_000)
    gaps = np.asarray(betting_bound(losses, 0.05)) - losses.mean(1)
    chernoff = exact.kl_inverse(losses.mean(1), np.log(20) / 40_000) - losses.mean(1)
    assert gaps[2] < 0.15 * chernoff[2]
    # A loss of 1 may hide at the first rate; the second is what staking everything loses.
    assert gaps[2] < 1.2 * (np.log(20) / 40_000 + losses[2].var() / 2)
    assert gaps[6] < 0.15 * chernoff[6]


def test_bad_values_give_one():
    losses = np.full((8, N), 0.1)
    losses[:4, 7] = [np.nan, -0.01, 1.01, np.inf]
    np.testing.assert_array_equal(betting_bound(losses, 0.05)[:4], 1)
    for delta in (0.0, 1.0, -1.0, np.nan):
        np.testing.assert_array_equal(betting_bound(losses, delta), 1)


def test_gradient_matches_differences_and_is_finite_at_the_edges():
    losses = samples(np.random.default_rng(3), N)
    gradient = jax.jit(jax.vmap(jax.grad(betting_bound, argnums=(0, 1)), (0, None)))
    by_loss, by_delta = map(np.asarray, gradient(losses, 0.05))
    assert np.isfinite(by_loss).all() and np.isfinite(by_delta).all()
    for row in (3, 4, 6):
        start = exact_bound(losses[row], 0.05)
        shifted = (exact_bound(losses[row] + 1e-7, 0.05) - start) / 1e-7
        relaxed = (exact_bound(losses[row], 0.05 + 1e-7) - start) / 1e-7
        assert by_loss[row].sum() == pytest.approx(shifted, rel=5e-3)
        assert by_delta[row] == pytest.approx(relaxed, rel=5e-3)
