"""Input past a stated limit is refused before any memory is spent on it."""

import tracemalloc

import numpy as np
import pytest

import boundjax as bj

LONG = np.broadcast_to(np.float32(0), (2**30 + 1,))
TALL = np.broadcast_to(np.float32(0), (100_000, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bj.certify(LONG), "1,073,741,824"),
        (lambda: bj.certify([0, 1], groups=LONG), "1,073,741,824"),
        (lambda: bj.certify_predictions(LONG, LONG, bj.losses.ZeroOne()), "1,073,741,824"),
        (lambda: bj.difference(LONG, LONG), "1,073,741,824"),
        (lambda: bj.compare([LONG, LONG], model_axis=0), "1,073,741,824"),
        (lambda: bj.select_losses(LONG[:, None], model_axis=1), "1,073,741,824"),
        (lambda: bj.race(max, [0, 1], len(LONG)), "1,073,741,824"),
        (lambda: bj.race(max, range(100_000), 3), "100,000 candidates"),
        (lambda: bj.compare(TALL, model_axis=0), "100,000 candidates.*model_axis=1"),
        (lambda: bj.compare(TALL.T, model_axis=-1), "100,000 candidates.*model_axis=0"),
    ],
)
def test_too_much_is_refused_at_once(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            call()
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
