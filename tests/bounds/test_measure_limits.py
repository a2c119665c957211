"""The limits for stages, ratios, groups and quantiles, against their formulas in float64."""

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import boundjax as bj
from boundjax import bounds
from boundjax.bounds import _ratios

RNG = np.random.default_rng(0)


def root(log_wealth, delta):
    return optimize.brentq(lambda r: log_wealth(r) + np.log(delta), 1e-12, 1 - 1e-12, xtol=1e-14)


@pytest.mark.parametrize("power", [1, 8, 200])
def test_the_progressive_bound_is_where_the_wealth_reaches_its_level(power):
    losses = RNG.uniform(size=256) ** power
    bets = bounds.weigh_bets(losses[::-1], 50, 200, 0.05, 0.0, 1.0)
    certificate = bounds.progressive_certificate(losses, 200, bets, delta=0.05, low=0.0, high=1.0)
    stakes, weights = (np.asarray(certificate.inputs[k], float) for k in ("stakes", "bets"))

    def log_wealth(r):
        each = np.log1p(-np.outer(stakes, losses[:200])).sum(axis=1) - 200 * np.log1p(-stakes * r)
        return special.logsumexp(each, b=weights / weights.sum())

    exact = root(log_wealth, 0.05)
    assert exact <= certificate.bound <= exact * 1.002
    assert bj.Certificate.from_json(certificate.to_json()).recompute() == pytest.approx(
        certificate.bound
    )


@pytest.mark.parametrize("stated", [3.0, None])
@pytest.mark.parametrize("rate", [0.0, 0.1, 0.8])
def test_a_weighted_bound_is_where_the_wealth_reaches_its_level(rate, stated):
    errors, weights = RNG.uniform(size=250) < rate, RNG.uniform(0.01, 3, 250)
    certificate = bj.certify_predictions(
        errors, 0 * errors, bj.losses.ZeroOne(), weights=weights, max_weight=stated
    )
    stakes = 0.95 * np.tanh(_ratios._SCALES * np.sqrt(2 * (np.log(20) + 1) / 250))
    fees = 0 if stated else np.log((1 + stakes) / (1 - stakes))

    def log_wealth(r):
        gains = np.outer(stakes, weights * (r - errors) / (stated or weights.max()))
        return special.logsumexp(np.log1p(gains).sum(axis=1) - fees, b=_ratios._WEIGHTS)

    exact = root(log_wealth, 0.05)
    assert _ratios._WEIGHTS.sum() == pytest.approx(1, abs=1e-12)
    assert exact <= certificate.bound <= exact * 1.002
    assert certificate.empirical == pytest.approx(np.average(errors, weights=weights), rel=1e-4)
    assert (f"cut to {weights.max():.4f}"[:-1] in certificate.sentence()) == (stated is None)


def test_group_means_are_rounded_the_right_way_however_large_a_group_is():
    groups = np.append(np.zeros(200_000, int), RNG.integers(1, 9, 1000))
    values = (RNG.uniform(size=len(groups)) ** 4).astype(np.float32)
    exact = np.bincount(groups, values.astype(float)) / np.bincount(groups)
    both = jax.jit(lambda *rows: [bounds.group_means(*rows, 9, up=up) for up in (False, True)])
    below, above = np.asarray(both(values, groups), float)
    assert (below <= exact).all() and (exact <= above).all() and np.allclose(below, above, 1e-5)


@pytest.mark.parametrize("rows", [1, 28, 29, 100, 256])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.9, 0.99])
def test_a_quantile_is_bounded_by_wilks_order_statistic(rows, share):
    errors = 1e9 + RNG.permutation(rows) + 1.0
    measure = bj.measures.ErrorQuantile(share)
    certificate = bj.certify_predictions(errors, np.full(rows, 1e9), measure, delta=0.049)
    enough = np.flatnonzero(stats.binom.cdf(np.arange(rows), rows, share) >= 1 - 0.049)
    rank = enough[0] + 1 if len(enough) else np.inf
    assert rank <= certificate.bound == pytest.approx(rank, rel=1e-5)
    assert certificate.status == 0 and certificate.recompute() == certificate.bound
    assert ("too few" in certificate.sentence()) == (rank == np.inf)
    exact = np.quantile(errors - 1e9, share, method="inverted_cdf")
    assert certificate.empirical == pytest.approx(exact, rel=1e-5)
