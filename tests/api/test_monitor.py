"""A monitor's bounds against the exact wealth, and its state under JAX's transforms."""

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import boundjax as bj

RNG = np.random.default_rng(0)
A, B = RNG.beta(2, 5, (2, 600)).astype(np.float32)
MONITOR = bj.Monitor()


def after(monitor, losses, **more):
    return monitor.update(monitor.init(), losses, **more)


def exact_limit(unit, level, repeats=1):
    inputs = MONITOR.certificate(MONITOR.init()).inputs
    stakes, bets = (np.asarray(inputs[name], float) for name in ("stakes", "bets"))
    lost = np.log1p(-np.outer(stakes, unit)).sum(axis=1)

    def excess(risk):
        wealths = repeats * (lost - len(unit) * np.log1p(-stakes * risk))
        return special.logsumexp(wealths, b=bets / bets.sum()) + np.log(level)

    return optimize.brentq(excess, 0, 1, xtol=1e-14)


def assert_just_above(found, exact, slack=3e-4):
    assert exact <= float(found) <= exact + slack


@pytest.mark.parametrize("is_score", [False, True])
@pytest.mark.parametrize("paired", [False, True])
def test_each_end_is_just_outside_that_of_the_exact_wealth(paired, is_score):
    monitor = bj.Monitor(-1, 2, 0.1, 0.5, paired=paired, higher_is_better=is_score)
    a, b = 3 * A - 1, 3 * B - 1
    state = after(monitor, a, baseline=b if paired else None)
    low, span = (-3, 6) if paired else (-1, 3)
    unit = (a.astype(float) - paired * b - low) / span
    least, most = monitor.interval(state)
    assert_just_above(most, low + span * exact_limit(unit, 0.025))
    assert_just_above(-least, span * exact_limit(1 - unit, 0.025) - span - low)
    certificate = monitor.certificate(state)
    if is_score:
        assert_just_above(-certificate.score_bound, span * exact_limit(1 - unit, 0.05) - span - low)
    else:
        assert_just_above(certificate.bound, low + span * exact_limit(unit, 0.05))
    again = bj.Certificate.from_json(certificate.to_json())
    assert again.recompute() == pytest.approx(float(certificate.bound), abs=1e-6)
    assert ("baseline" in again.sentence()) == paired


def test_its_gap_is_within_twice_the_binomial_bounds():
    bound = MONITOR.certificate(after(MONITOR, np.arange(2000) % 5 == 0)).bound
    assert 1 < (bound - 0.2) / (stats.beta.ppf(0.95, 401, 1600) - 0.2) < 2


def test_batches_masks_and_checkpoints_leave_the_state_as_it_would_be(tmp_path):
    def step(state, batch):
        return MONITOR.update(state, batch[0], mask=batch[1]), None

    mask = np.arange(500) % 3 > 0
    batches = np.where(mask, A[:500], np.nan).reshape(10, 50), mask.reshape(10, 50)
    np.savez(tmp_path / "state.npz", **jax.lax.scan(step, MONITOR.init(), batches)[0])
    state = MONITOR.update(dict(np.load(tmp_path / "state.npz")), pd.Series(A[500:]))
    whole = after(MONITOR, np.append(A[:500][mask], A[500:]))
    jax.tree.map(np.testing.assert_array_equal, MONITOR.update(state, []), whole)


def test_candidates_are_mapped_each_with_its_q():
    def bound(q, losses):
        monitor = bj.Monitor(q=q)
        return monitor.certificate(after(monitor, losses)).bound

    found = jax.jit(jax.vmap(bound))(jnp.array([0.9, 0.1, 0.0, 1.5]), jnp.stack([A, B, A, A]))
    assert_just_above(found[0], exact_limit(A, 0.045))
    assert_just_above(found[1], exact_limit(B, 0.005))
    assert found[2:].tolist() == [1, 1]


def test_a_billion_rows_stay_sound_and_too_many_void_it():
    losses = np.tile(A, 100)
    once = after(MONITOR, losses)
    # 16,666 batches are added in exact arithmetic, and the last by the monitor.
    parts = 16_666 * (
        np.int64(2**15) * np.asarray(once["tally"])[:, 0] + once["tally"][:, 1].tolist()
    )
    tally = np.stack(np.divmod(parts, 2**15), axis=1).astype(np.int32)
    state = MONITOR.update(once | {"n": np.int32(16_666 * 60_000), "tally": tally}, losses)
    assert state["n"] == 1_000_020_000
    assert_just_above(MONITOR.certificate(state).bound, exact_limit(A, 0.05, 1_666_700), 3e-5)
    full = MONITOR.update(state | {"n": np.int32(2**31 - 10)}, losses)
    assert MONITOR.certificate(full).status == bj.Status.TOO_MANY_ROWS


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1.01, -0.01])
@pytest.mark.parametrize("where", [0, 1])
def test_a_bad_loss_voids_it_for_good(bad, where):
    monitor, pair = bj.Monitor(paired=True), np.stack([A, B])
    pair[where, 7] = bad
    state = monitor.update(after(monitor, pair[0], baseline=pair[1]), A, baseline=B)
    assert monitor.certificate(state).status == bj.Status.BAD_LOSSES
    assert [float(end) for end in monitor.interval(state)] == [-1, 1]


def test_no_rows_give_a_vacuous_bound_that_is_not_void():
    certificate = MONITOR.certificate(MONITOR.init())
    assert (certificate.bound, certificate.n, certificate.status) == (1, 0, bj.Status.OK)


@pytest.mark.parametrize(
    ("monitor", "given", "message"),
    [
        (bj.Monitor(delta=2), {"losses": A}, "delta"),
        (bj.Monitor(1, 0), {"losses": A}, "low must be below"),
        (bj.Monitor(paired=True), {"losses": A}, "go together"),
        (MONITOR, {"losses": A, "baseline": B}, "go together"),
        (MONITOR, {"losses": A.reshape(2, -1)}, "one value a row"),
        (MONITOR, {"losses": A, "mask": A[1:] > 0}, "599 entries"),
        (MONITOR, {"losses": A, "mask": A}, "booleans"),
        (MONITOR, {"losses": ["a"]}, "numbers"),
    ],
)
def test_bad_arguments_are_refused(monitor, given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        after(monitor, **given)


def test_the_plot_draws_the_interval_around_the_mean_score():
    matplotlib.use("agg")
    monitor = bj.Monitor(higher_is_better=True)
    states = [monitor.init(), after(monitor, A)]
    ax = bj.plots.interval_against_n(monitor, states)
    assert ax.lines[0].get_xydata().tolist() == [[600, pytest.approx(A.mean(), abs=1e-4)]]
    band = np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])
    np.testing.assert_allclose(band, monitor.interval(states[1]), rtol=1e-5)
