"""A user's theorem gets all that a built-in one does."""

import dataclasses
import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boundjax as bj
from boundjax import Certificate, Status, bounds
from boundjax.bounds import _theorems
from boundjax.extend import Method, Theorem, pytree, register_theorem
from tests.bounds.exact import assert_just_above

NUMBERS = {"n": 1000, "delta": 0.05, "q": 0.25, "variance": 0.01}
RIGHT = 0.1 + np.sqrt(2 * 0.01 * np.log(80) / 1000) + np.log(80) / 3000


def bernstein(setting, variance):
    level = setting.nats / setting.n
    gap = jnp.sqrt(2 * variance * level) + setting.span * level / 3
    bound = bounds.round_up(setting.empirical) + bounds.round_up(gap)
    return setting.requiring((variance >= 0, Status.BAD_HYPERPARAMETER)).conclude(bound)


BERNSTEIN = Theorem("Bernstein's inequality", bernstein, ("The variance is known.",))


@pytest.fixture(autouse=True)
def certify(monkeypatch):
    monkeypatch.setattr(_theorems, "_THEOREMS", dict(_theorems._THEOREMS))
    return register_theorem("Bernstein", BERNSTEIN)


def test_it_certifies_and_explains_itself(certify):
    certificate = certify(0.1, **NUMBERS)
    assert_just_above(certificate.bound, RIGHT)
    assert certificate.shares == {"this model": pytest.approx(0.0125)}
    for part in ("Bernstein's inequality (Bernstein)", "The variance is known.", "independent"):
        assert part in str(certificate)


def test_it_is_recomputed_from_json_or_a_pickle(certify):
    certificate = certify(0.1, **NUMBERS)
    forged = json.dumps(json.loads(certificate.to_json()) | {"bound": 0.0})
    assert_just_above(Certificate.from_json(forged).recompute(), RIGHT)
    assert_just_above(pickle.loads(pickle.dumps(certificate)).recompute(), RIGHT)


def test_it_works_under_jit_vmap_and_grad(certify):
    def at(variance):
        return certify(0.1, **NUMBERS | {"variance": variance})

    batch = jax.jit(jax.vmap(at))(jnp.array([0.01, 1e6]))
    np.testing.assert_allclose([batch.bound, batch.recompute()], [[RIGHT, 1]] * 2, rtol=1e-5)
    slope = jax.grad(lambda variance: at(variance).bound)(0.01)
    assert slope == pytest.approx(np.sqrt(np.log(80) / 20), rel=1e-5)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"delta": 1.0}, Status.BAD_DELTA),
        ({"q": 2.0}, Status.BAD_PRIOR),
        ({"n": 0}, Status.BAD_DATA),
        ({"low": 0.5}, Status.BAD_LOSSES),
        ({"variance": -1.0}, Status.BAD_HYPERPARAMETER),
        ({"q": 0.0, "variance": 0.0}, Status.OK),  # The theorem computes 0 · ∞.
    ],
)
def test_bad_values_give_the_vacuous_bound(certify, change, status):
    certificate = certify(0.1, **NUMBERS | change)
    assert (certificate.status, certificate.bound, certificate.recompute()) == (status, 1, 1)


def test_its_vote_needs_no_registration(certify):
    vote = bounds.vote_certificate(certify(0.1, **NUMBERS))
    assert_just_above(Certificate.from_json(vote.to_json()).recompute(), 2 * RIGHT)
    assert "a majority vote, at twice Bernstein's inequality" in str(vote)
    with pytest.raises(ValueError, match="already certifies a vote"):
        bounds.vote_certificate(vote)


def test_without_the_theorem_a_certificate_is_read_but_not_recomputed(certify):
    certificate = certify(0.1, **NUMBERS)
    certificate.recompute()
    del _theorems._THEOREMS["Bernstein"]
    assert "a theorem unknown to this boundjax (Bernstein)" in str(certificate)
    with pytest.raises(ValueError, match="register_theorem"):
        certificate.recompute()


def test_no_stale_trace_is_run():
    gaps = [0.2]
    certify = register_theorem("gap", Theorem("a gap", lambda s: s.conclude(s.empirical + gaps[0])))
    first = certify(0.1, n=10, delta=0.05)
    assert first.recompute() == pytest.approx(0.3)
    gaps[0] = 0.4
    assert certify(0.1, n=10, delta=0.05).bound == first.recompute() == pytest.approx(0.5)
    register_theorem("gap", Theorem("no gap", lambda setting: setting.conclude(setting.high)))
    assert first.recompute() == 1


def test_flags_and_arrays_survive_json():
    def derive(setting, is_on, gaps):
        return setting.conclude(setting.empirical + is_on * gaps.sum())

    certify = register_theorem("sum", Theorem("a sum", derive))
    text = certify(0.1, n=10, delta=0.05, is_on=True, gaps=[0.1, 0.2]).to_json()
    assert Certificate.from_json(text).recompute() == pytest.approx(0.4)


@pytest.mark.parametrize("label", ["V1", "M5", "G5 tandem", "G5 vote of G2", "G5 vote of mine"])
def test_built_in_labels_are_refused(label):
    with pytest.raises(ValueError, match="belongs to boundjax"):
        register_theorem(label, BERNSTEIN)


def test_mistakes_name_their_remedy(certify):
    with pytest.raises(TypeError, match="Pass a label"):
        register_theorem("bare", bernstein)
    with pytest.raises(TypeError, match="tuple of sentences"):
        register_theorem("bare", Theorem("a title", bernstein, "One sentence."))
    with pytest.raises(TypeError, match=r"setting\.conclude"):
        register_theorem("bare", Theorem("a number", lambda s: s.high))(0.1, n=10, delta=0.05)
    with pytest.raises(ValueError, match="Rename those inputs"):
        certify(0.1, **NUMBERS, clipping=1.0)


def test_a_selection_by_it_survives_a_file(certify, tmp_path):
    @pytree
    class ByBernstein(Method):
        trains_on_fit = True

        def fit_share(self, wanted):
            return 0.5

        def run(self, problem):
            def again(held):
                numbers = {"n": held.n, "delta": held.delta, "q": held.inputs["q"]}
                return certify(held.empirical, **numbers, variance=0.25)

            outcome = bj.Holdout().run(problem)
            return dataclasses.replace(outcome, certificates=jax.vmap(again)(outcome.certificates))

    x = np.random.default_rng(0).normal(size=(400, 2))
    result = bj.select([bj.Stumps()], (x, x[:, 0] > 0), method=ByBernstein(), delta=0.05)
    result.save(tmp_path / "result.bjx")
    loaded = bj.load(tmp_path / "result.bjx")
    level = np.log(20) / 200
    right = float(result.certificate.empirical) + np.sqrt(level / 2) + level / 3
    assert_just_above(loaded.certificate.recompute(), right)
    assert "by Bernstein's inequality (Bernstein)" in str(loaded)
