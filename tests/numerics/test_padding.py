"""Padding spares compiling, and must change no result."""

import jax
import numpy as np
import pytest
from scipy.stats import beta

import boundjax as bj
from boundjax._data.split import random_split
from boundjax._fitting import batches
from boundjax._numerics.padding import padded_length


@pytest.fixture
def programs():
    """A list that grows by one with each program compiled."""
    seen = []

    def listen(event, *_, **__):
        if "backend_compile" in event:
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def table(rows):
    """Its first row, which the padding repeats, is far out and mislabelled."""
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    y = x[:, 0] + 0.3 * rng.normal(size=rows) > 0
    x[0], y[0] = 4 + rows / 1000, False
    return x, y


def test_lengths_are_few_and_never_short():
    rows = np.arange(1, 10_001)
    fine = np.array([padded_length(int(n)) for n in rows])
    coarse = np.array([padded_length(int(n), coarse=True) for n in rows])
    assert (fine >= rows).all() and (coarse >= rows).all()
    assert (fine <= np.maximum(1.5 * rows, 256)).all()
    assert len(set(fine)) < 25 and len(set(coarse)) == 4


@pytest.mark.parametrize("rows", [2, 257, 3000])
def test_the_split_is_jaxs_own_permutation(rows):
    key = jax.random.key(rows)
    order = np.concatenate(random_split(rows, 0.5, key))
    np.testing.assert_array_equal(order, jax.random.permutation(key, rows))


@pytest.mark.parametrize(
    ("member", "method", "loss"),
    [
        (bj.Logistic(1.0, standardize=True), bj.Holdout(), None),
        (bj.Ridge(0.1, standardize=True), bj.Holdout(), bj.losses.Squared(0, 1)),
        (bj.KernelRidge(1.0, 0.1, standardize=True), bj.Holdout(), bj.losses.Squared(0, 1)),
        (bj.Intervals(2), bj.SRM(), None),
    ],
    ids=["Logistic", "Ridge", "KernelRidge", "Intervals"],
)
def test_a_padded_fit_is_the_unpadded_one(member, method, loss, monkeypatch):
    def run():
        (fit_x, fit_y), (x, y) = table(70), table(90)
        kind = bool if loss is None else np.float32
        data = bj.Split((fit_x, fit_y.astype(kind)), (x, y.astype(kind)))
        return bj.select([member], data, method=method, loss=loss)

    padded = run()
    monkeypatch.setattr(batches, "_MOST_PADDED", 0)
    plain, new_rows = run(), table(200)[0]
    assert padded.certificate.n == plain.certificate.n == 90
    np.testing.assert_allclose(padded.bound, plain.bound, rtol=2e-3)
    outputs = (np.asarray(each.predict(new_rows), float) for each in (padded, plain))
    np.testing.assert_allclose(*outputs, atol=2e-3)


@pytest.mark.parametrize("rows", [3, 255, 257])
def test_a_repeated_error_is_counted_once(rows):
    certificate = bj.certify(np.arange(rows) == 0)
    assert certificate.n == rows
    exact = beta.ppf(0.95, 2, rows - 1)
    assert exact <= certificate.bound <= exact * (1 + 1e-4)


@pytest.mark.parametrize("inequality", ["betting", "kl", "hoeffding"])
def test_real_losses_get_the_bound_that_they_get_under_jit(inequality):
    losses = np.random.default_rng(0).beta(2, 8, 300).astype(np.float32)
    losses[0] = 0.0

    def bound(losses):
        return bj.certify(losses, inequality=inequality).bound

    np.testing.assert_allclose(bound(losses), jax.jit(bound)(losses), rtol=1e-4)


def test_a_few_more_rows_compile_nothing(programs):
    def run(rows):
        losses = np.random.default_rng(0).random((5, rows))
        bj.certify(losses[0])
        bj.select_losses(losses, model_axis=0)
        bj.select([bj.Logistic(1.0), bj.Logistic(0.1)], table(rows))

    run(700)
    before = len(programs)
    run(707)
    assert len(programs) == before
