"""Methods of the user's, and what can go wrong while the classes are being run."""

import itertools
import os
import signal
import threading

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import two_labels

import boundjax as bj
from boundjax._contracts.outputs import outputs_of
from boundjax._fitting import batches
from boundjax._fitting.runs import run_classes
from boundjax._methods.method import Method, Outcome
from boundjax._numerics.pytrees import pytree
from boundjax.losses import ZeroOne

X, Y = two_labels()


def train(member, task):
    params = member.fit(task.fit, loss=task.loss, key=task.key)
    return params, task.loss(outputs_of(member, params, task.certify[0]), task.certify[1])


class Careless(Method):
    """It never looks at the runs' statuses."""

    trains_on_fit = True

    def fit_share(self, wanted):
        return 0.5

    def run(self, problem):
        done = run_classes(problem, train)
        certificates = jax.vmap(lambda losses, q: bj.certify(losses, q=q, inequality="kl"))(
            done.stacked(lambda result: result[1]), jnp.asarray(problem.weights)
        )
        fits = done.each(lambda result: result[0])
        return Outcome(done.classes, fits, certificates, certificates.bound, done.errors)


class Crashing:
    def fit(self, data, *, loss, key):
        raise RuntimeError("It crashed.")

    def apply(self, params, x):
        return x[:, 0]


def test_a_class_that_crashed_is_void_whatever_the_method_says():
    with pytest.warns(RuntimeWarning, match="It crashed"):
        result = bj.select([Crashing(), bj.Stumps()], (X, Y), method=Careless())
    assert result.index == 1 and result.bounds[0] == 1
    assert result.certificates.status[0] == bj.Status.FIT_FAILED


def test_an_equinox_model():
    network = bj.Parametric(
        lambda key, x: eqx.nn.MLP(3, "scalar", 4, 1, key=key), lambda m, x: jax.vmap(m)(x), steps=3
    )
    split = bj.Split((X[:100], Y[:100]), (X[100:], Y[100:]))
    result = bj.select([network], split, method=Careless(), loss=ZeroOne())
    assert isinstance(result.params, eqx.nn.MLP)
    assert result.certificate.empirical == pytest.approx(
        np.mean(result.predict(X[100:]) != Y[100:]), abs=1e-5
    )


def test_an_unending_family():
    x = np.linspace(0, 1, 400)
    with pytest.warns(RuntimeWarning, match="max_classes"):
        result = bj.select_countable(
            bj.Intervals, (x, np.sin(12 * x) > 0), method=Careless(), max_classes=3
        )
    assert result.name == "Intervals(k=2)"


@pytree
class Greedy:
    """Its fit asks for a petabyte, and only once it is running."""

    def fit(self, data, *, loss, key):
        return jnp.sort(jnp.arange(2**24) * data[0][0, 0] + jnp.arange(2**24)[:, None])[:, 0].sum()

    def apply(self, params, x):
        return x[:, 0] * params


def test_a_class_that_runs_out_of_memory_only_loses():
    with pytest.warns(RuntimeWarning, match="(?i)memory"):
        result = bj.select([bj.Stumps(), Greedy(), bj.Intervals(1)], (X, Y))
    assert list(result.failures) == ["Greedy()"]


def test_an_interrupt_stops_a_running_fit_and_keeps_the_finished_ones(monkeypatch):
    def interrupting(tree):
        # The second wait is for the network, whose fit would take hours.
        if next(waits) == 1:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        wait_for(tree)

    waits, wait_for = itertools.count(), batches.wait_for
    monkeypatch.setattr(batches, "wait_for", interrupting)
    family = [bj.Stumps(), bj.MLP((32, 32), steps=200_000, batch_size=10**6)]
    with pytest.raises(bj.Interrupted) as caught:
        bj.select(family, two_labels(100_000))
    assert caught.value.result.name == "Stumps()"
    assert caught.value.result.certificates.status[1] == bj.Status.NOT_RUN
