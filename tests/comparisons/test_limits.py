"""The limit on a difference, against exact arithmetic and exact probabilities."""

import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import optimize, stats

import boundjax as bj
from boundjax.bounds import pair_nats
from boundjax.bounds._differences import centred, fixed_bets, mean_limit, power_sums, racing_bets

POWERS = np.arange(1, 6)


@jax.jit
@jax.vmap
def limit_and_bets(sums, n, nats, is_race):
    bets = jnp.where(is_race, jnp.stack(racing_bets(5000, nats)), jnp.stack(fixed_bets(n, nats)))
    return mean_limit(sums, n, nats, tuple(bets)), bets


def log_wealth(values, counts, bets, mean):
    """The mixture's exact log wealth, for differences that take each value so many times."""
    with mpmath.workdps(40):
        return mpmath.log(
            sum(
                float(share)
                * mpmath.fprod(
                    ((1 - bet * float(value)) / (1 - bet * float(mean))) ** int(count)
                    for value, count in zip(values, counts, strict=True)
                )
                for bet, share in zip(map(mpmath.mpf, bets[0].tolist()), bets[1], strict=True)
            )
        )


@pytest.mark.parametrize("is_race", [False, True])
@pytest.mark.parametrize(("whole", "slack"), [(True, 0.01), (False, 0.1)], ids=["0-1", "real"])
def test_the_exact_wealth_rejects_the_limit_and_nothing_much_lower(is_race, whole, slack):
    rng, cases = np.random.default_rng(0), 40
    scales = 10 ** rng.uniform(-3, 0, (cases, 1))
    values = np.tile([-1.0, 0, 1], (cases, 1)) if whole else scales * rng.uniform(-1, 1, (cases, 3))
    n, nats = (10 ** rng.uniform(0, 8, cases)).astype(int), rng.uniform(0.1, 30, cases)
    counts = rng.multinomial(n, rng.dirichlet([0.2, 1, 0.2], cases))
    sums = (counts[..., None] * values[..., None] ** POWERS).sum(axis=1)
    limits, bets = jax.device_get(limit_and_bets(sums, n, nats, np.full(cases, is_race)))

    assert ((bets > 0) & (bets < 1)).all()
    assert bets[:, 1].sum(axis=1) == pytest.approx(1)
    assert (limits < 1).sum() > 30
    for i in np.flatnonzero(limits < 1):
        assert log_wealth(values[i], counts[i], bets[i], limits[i]) >= nats[i]
        if not whole and (sums[i, 0] / n[i]) ** 2 > sums[i, 1] / n[i] / 2:
            continue  # Five powers are looser where the mean difference outweighs its spread.
        lower = limits[i] - slack * (limits[i] - sums[i, 0] / n[i]) - 2e-4
        assert log_wealth(values[i], counts[i], bets[i], lower) < nats[i]


def test_the_exact_chance_of_a_miss_is_under_delta():
    n, delta = 20, 0.2
    ups, downs = np.nonzero(np.add.outer(np.arange(n + 1), np.arange(n + 1)) <= n)
    sums = ups[:, None] + downs[:, None] * (-1.0) ** POWERS
    same = np.ones(len(ups))
    limits, _ = jax.device_get(limit_and_bets(sums, n * same, -math.log(delta) * same, same < 0))
    outcomes = np.stack([ups, downs, n - ups - downs], axis=1)
    misses = [
        stats.multinomial.pmf(outcomes, n, p) @ (limits < p[0] - p[1])
        for p in np.random.default_rng(0).dirichlet([0.3, 0.3, 0.5], 300)
    ]
    assert delta / 4 < max(misses) <= delta


@pytest.mark.parametrize("spread", [1.0, 1e-3])
def test_power_sums_lie_just_above_the_exact_ones(spread):
    rng = np.random.default_rng(0)
    losses = (1 - spread) * rng.uniform(size=3001) + spread * rng.uniform(size=(4, 3001)) ** 3
    losses[1] = losses[0]  # For this pair, all the terms cancel.
    moved = centred(jnp.asarray(losses))
    exact = np.asarray(moved, float)
    assert exact[2] - exact[3] == pytest.approx(losses[2] - losses[3], abs=3e-7)
    exact = ((exact[:, None] - exact)[..., None] ** POWERS).sum(axis=2)
    excess = np.asarray(jax.jit(power_sums)(moved, moved)) - exact
    assert (excess >= 0).all()
    assert excess.max() < 3001 * 3e-5 * spread


@pytest.mark.parametrize("weights", [[0.5, 0.5, 0], [0.1, 0.2, 0.3], [1 - 4e-8, 2e-8, 2e-8]])
def test_whichever_is_best_the_others_spend_no_more_than_the_weights(weights):
    levels = np.exp(-np.asarray(pair_nats(np.array(weights)), float))
    spent = (levels * (1 - np.eye(3))).sum(axis=0)
    assert (spent <= sum(weights) + 1e-7).all()  # The limit allows for this much rounding.


def test_an_interval_is_close_to_that_of_the_best_bet_in_hindsight():
    rng = np.random.default_rng(0)
    shared, own = rng.uniform(size=250), rng.uniform(size=(2, 250))
    for a, b in (0.5 * shared + 0.5 * own, 1.0 * (shared + 0.3 * own < 0.4)):

        def limit(bet, d=a - b):
            return -np.expm1(np.log1p(-bet * d).mean() - math.log(2 / 0.05) / 250) / bet

        best = optimize.minimize_scalar(limit, bounds=(0.01, 0.999)).fun - np.mean(a - b)
        assert best < bj.difference(a, b).high - np.mean(a - b) < 1.2 * best
