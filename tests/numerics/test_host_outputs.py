"""The way from an estimator's outputs to predictions and losses."""

import gc
import warnings

import jax
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import boundjax as bj
from boundjax._contracts.outputs import outputs_of, row_losses

X = np.linspace(0, 1, 400)[:, None]


def test_new_batch_sizes_leave_no_programs_behind():
    member, fitted = bj.Learner(LinearRegression()), LinearRegression().fit(X, 2 * X[:, 0])

    def live_programs(sizes):
        for size in sizes:
            outputs = outputs_of(member, fitted, X[:size])
            np.testing.assert_allclose(outputs, 2 * X[:size, 0], atol=1e-6)
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    assert live_programs([300]) >= live_programs(range(301, 340))


def test_losses_of_float_targets_invert_no_python_bool():
    # From Python 3.12, `~False` is deprecated.
    with warnings.catch_warnings(action="error"):
        losses = row_losses(bj.losses.Squared(0, 1), np.float32([0.5]), np.float32([0.25]))
    assert losses.tolist() == pytest.approx([1 / 16])
