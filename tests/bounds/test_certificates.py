import dataclasses
import functools
import json
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import log, sqrt

from boundjax import bounds
from boundjax.bounds import Certificate, Status
from tests.bounds import exact
from tests.bounds.exact import assert_just_above
from tests.bounds.test_betting import exact_bound

CASES, N = 48, 50


def holdout(inequality):
    def build(a):
        options = {key: a[key] for key in ("delta", "q", "low", "high")}
        losses = jnp.where(jnp.arange(N) < a["errors"], a["high"], a["low"]) + a["spoil"]
        return bounds.holdout_certificate(losses, inequality=inequality, **options)

    return build


def given(constructor, second, *keys, **static):
    return lambda a: constructor(
        a["empirical"] + a["spoil"], a[second], **{key: a[key] for key in keys}, **static
    )


COMMON = ("n", "delta", "low", "high")
rademacher = functools.partial(
    given, bounds.rademacher_certificate, "complexity", *COMMON, "draws", "q"
)
BUILDERS = {
    "V1": holdout("hoeffding"),
    "V3 kl": holdout("kl"),
    "V3 binomial": holdout("binomial"),
    "V3 betting": holdout("betting"),
    "R5": rademacher(independent=True),
    "H2": rademacher(),
    "R4": rademacher(inequality="textbook"),
    "G2": given(bounds.pac_bayes_certificate, "kl", *COMMON),
    "G3": given(bounds.pac_bayes_certificate, "kl", *COMMON, theorem="G3"),
    "G4": given(bounds.gaussian_certificate, "kl", *COMMON, "passes", "sampling_share"),
    "G5 tandem": given(bounds.tandem_certificate, "kl", "n", "delta"),
    "G5 vote of G2": lambda a: bounds.vote_certificate(BUILDERS["G2"](a)),
}


def draw(theorem):
    """Arguments that float32 holds exactly, kept in double precision."""
    rng = np.random.default_rng(0)

    def powers(least, most):
        return 10 ** rng.uniform(least, most, CASES)

    low, span = rng.choice([0, 0, -3, 100], CASES), powers(-1, 2)
    if theorem.startswith("G5"):
        low, span = np.zeros(CASES), np.ones(CASES)
    arguments = {
        "low": low,
        "high": low + span,
        "empirical": low + span * powers(-4, -0.5),
        "errors": rng.integers(0, N // 2, CASES),
        "spoil": np.zeros(CASES),
        "n": np.floor(powers(1, 8)),
        "delta": powers(-4, -0.1),
        "q": powers(-3, 0),
        "complexity": span * rng.uniform(-0.001, 0.1, CASES),
        "draws": np.floor(powers(0, 3)),
        "kl": powers(-1, 3) - (30 if theorem == "G3" else 0),
        "passes": np.floor(powers(0, 3)),
        "sampling_share": rng.uniform(0.01, 0.99, CASES),
    }
    arguments["q"][:3], arguments["delta"][:3] = [1, 1e-36, 1e-30], [0.05, 1e-12, 1e-12]
    arguments["draws"][0], arguments["complexity"][0] = np.inf, 0
    return {key: value.astype(np.float32).astype(float) for key, value in arguments.items()}


def unit_formula(theorem, a):
    span, level, delta, n, kl = (
        a["high"] - a["low"],
        a["q"] * a["delta"],
        a["delta"],
        a["n"],
        a["kl"],
    )
    p, errors = (a["empirical"] - a["low"]) / span, a["errors"]
    fit = p + 2 * a["complexity"] / span
    match theorem:
        case "V1":
            return errors / N + (sqrt(-log(a["q"])) + sqrt(-log(delta))) / sqrt(2 * N)
        case "V3 kl":
            return exact.kl_inverse(errors / N, -log(level) / N)
        case "V3 binomial":
            return exact.binomial_inverse(errors, N, level)
        case "V3 betting":
            pairs = zip(errors, level, strict=True)
            return np.array(
                [exact_bound(np.array([0, 1]), d, np.array([N - k, k])) for k, d in pairs]
            )
        case "R5":
            return fit + sqrt(-2 * (1 + 1 / a["draws"]) * log(level) / n)
        case "H2":
            return fit + exact.pairwise(level, a["draws"]) / sqrt(n)
        case "R4":
            return fit + 3 * (sqrt(log(2 / a["q"])) + sqrt(-log(delta))) / sqrt(2 * n)
        case "G4":
            sampling = delta * a["sampling_share"]
            mean = exact.kl_inverse(p, -log(sampling) / (n * a["passes"]))
            return exact.pac_bayes(mean, kl, n, delta - sampling)
        case "G5 tandem":
            return 4 * exact.pac_bayes(p, 2 * kl, n, delta)
    return exact.pac_bayes(p, kl, n, delta) * (2 if "vote" in theorem else 1)


@functools.cache
def runner(theorem):
    def bound_and_certificate(arguments):
        certificate = BUILDERS[theorem](arguments)
        return certificate.bound, certificate

    def slopes_and_certificate(arguments):
        slopes, certificate = jax.grad(bound_and_certificate, has_aux=True)(arguments)
        return {"delta": slopes["delta"], "total": sum(slopes.values())}, certificate

    return jax.jit(jax.vmap(slopes_and_certificate))


def run(theorem, **changes):
    """A batch of certificates, and their bounds' gradients, from one compiled function."""
    arguments = draw(theorem) | {key: np.full(CASES, float(v)) for key, v in changes.items()}
    slopes, certificates = jax.device_get(runner(theorem)(arguments))
    return certificates, slopes


def first(certificates):
    return jax.tree.map(lambda leaf: leaf[0], certificates)


@pytest.mark.parametrize("theorem", BUILDERS)
def test_bound_is_just_above_its_formula(theorem):
    a, (certificates, slopes) = draw(theorem), run(theorem)
    span = a["high"] - a["low"]
    right = np.clip(a["low"] + span * unit_formula(theorem, a), a["low"], a["high"])
    assert certificates.theorem == theorem
    assert (certificates.status == Status.OK).all()
    assert (right < a["high"]).mean() > 0.5
    assert (certificates.bound >= right).all()
    allowed = 1e-4 * (right - a["low"]) + 4e-6 * abs(a["low"])
    assert (certificates.bound - right <= allowed).all()

    total = certificates.empirical + sum(certificates.terms.values())
    assert (abs(np.clip(total, a["low"], a["high"]) - certificates.bound) <= allowed).all()
    spent = sum(share.astype(float) for share in certificates.shares.values())
    assert (spent <= certificates.delta).all() and spent[0] > 0.999 * certificates.delta[0]
    assert all(np.isfinite(slope).all() for slope in slopes.values())
    assert (slopes["delta"] <= 0).all() and (slopes["delta"] < 0).any()


def faults(theorem):
    yield from (("delta", value, Status.BAD_DELTA) for value in (0, 1, -0.1, np.nan))
    yield from (("spoil", value, Status.BAD_LOSSES) for value in (np.nan, np.inf, 500, -500))
    if "tandem" not in theorem:
        yield from (("high", value, Status.BAD_RANGE) for value in (np.nan, np.inf, -50))
        yield "low", np.nan, Status.BAD_RANGE
    if theorem[0] in "VR":
        yield from (("q", value, Status.BAD_PRIOR) for value in (-0.1, 1.1, np.nan))
        yield "q", 0, Status.OK
    if theorem[0] in "RG":
        yield from (("n", value, Status.BAD_DATA) for value in (0, -5, np.nan))
        size = "complexity" if theorem[0] == "R" else "kl"
        yield from ((size, value, Status.BAD_COMPLEXITY) for value in (np.nan, -np.inf))
        yield size, np.inf, Status.OK
        if theorem != "G3":
            yield size, -500, Status.BAD_COMPLEXITY
    if theorem[0] == "R":
        yield from (("draws", value, Status.BAD_COMPLEXITY) for value in (0, np.nan))
    if theorem == "G4":
        yield from (("sampling_share", value, Status.BAD_DELTA) for value in (0, 1, np.nan))
        yield "passes", 0, Status.BAD_HYPERPARAMETER
    if theorem == "V3 binomial":
        yield "spoil", 0.01, Status.BAD_LOSSES
    if "vote" in theorem:
        yield "high", 2, Status.BAD_RANGE


@pytest.mark.parametrize("theorem", BUILDERS)
def test_bad_values_give_the_vacuous_bound_and_say_why(theorem):
    for key, value, status in faults(theorem):
        certificates, slopes = run(theorem, **{key: value})
        fault = f"{key} = {value}"
        assert (certificates.status == status).all(), fault
        assert (certificates.bound == certificates.high).all(), fault
        assert not (certificates.bound < certificates.low).any(), fault
        assert not np.isnan([certificates.empirical, *certificates.terms.values()]).any(), fault
        assert all(np.isfinite(slope).all() for slope in slopes.values()), fault
        assert ("vacuous" if status == Status.OK else status.name) in str(first(certificates))


@pytest.mark.parametrize("theorem", BUILDERS)
def test_bound_is_recomputed_from_json_alone(theorem):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    for changes in ({}, {"kl": np.inf, "q": 0}, {"spoil": np.nan}):
        certificate = first(run(theorem, **changes)[0])
        document = json.loads(certificate.to_json(), parse_constant=refuse)
        assert str(Certificate.from_json(json.dumps(document))) == str(certificate)
        forged = Certificate.from_json(json.dumps(document | {"bound": 0.0, "terms": {}}))
        assert float(forged.recompute()) == pytest.approx(certificate.bound, rel=1e-6)


def test_a_batch_is_recomputed_and_printed():
    certificates = Certificate.from_json(run("R5")[0].to_json())
    np.testing.assert_allclose(certificates.recompute(), certificates.bound, rtol=1e-6)
    assert str(certificates).startswith("Certificate(theorem='R5', bound=[")


@pytest.fixture
def seven():
    return bounds.holdout_certificate(np.arange(100) < 7, delta=0.05, inequality="binomial")


class TestWithAndWithoutJit(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_errors_are_counted_as_integers(self):
        certify = self.variant(functools.partial(bounds.holdout_certificate, inequality="binomial"))
        seven = certify(np.arange(100) < 7, delta=0.05)
        assert (seven.inputs["errors"], seven.n) == (7, 100)
        assert_just_above(seven.bound, exact.binomial_inverse(7, 100, 0.05))

    @chex.variants(with_jit=True, without_jit=True)
    def test_one_certificate_is_just_above_its_formula(self):
        for theorem in ("R5", "G2", "G4"):
            a = {key: values[0] for key, values in draw(theorem).items()}
            right = a["low"] + (a["high"] - a["low"]) * unit_formula(theorem, a)
            assert right < a["high"]
            assert_just_above(self.variant(BUILDERS[theorem])(a).bound, right, rtol=1e-4)

    @chex.variants(with_jit=True, without_jit=True)
    def test_voiding_keeps_the_first_cause(self):
        void, recompute = self.variant(Certificate.voided), self.variant(Certificate.recompute)
        sound = bounds.rademacher_certificate(0.1, 0.02, n=1000, draws=8, delta=0.05)
        assert void(sound, 0).bound == sound.bound < 1
        twice = void(void(sound, int(Status.FIT_FAILED)), int(Status.BAD_DATA))
        assert (twice.bound, twice.status, recompute(twice)) == (1, Status.FIT_FAILED, 1)


def test_a_certificate_explains_itself(seven):
    text = str(seven.assuming("The moon is round.", "The moon is round."))
    assert text.startswith("With confidence 95%, the true risk is at most 0.1275.\n")
    for part in ("V3 binomial", "100 certifying rows", "+ confidence", "for this model", "draws"):
        assert part in text
    assert text.count("The moon is round.") == 1
    assert str(pickle.loads(pickle.dumps(seven))) == str(seven)


@pytest.mark.parametrize(
    ("delta", "printed"),
    [(0.1, "90%"), (1e-12, "99.9999999999%"), (1 / 3, "66.66%"), (1e-30, "99.9")],
)
def test_confidence_is_rounded_down(seven, delta, printed):
    sentence = dataclasses.replace(seven, delta=np.float32(delta)).sentence()
    assert sentence.startswith(f"With confidence {printed}")


def test_a_void_certificate_names_its_cause(seven):
    for status in list(Status)[1:]:
        assert f"void ({status.name})" in seven.voided(status).sentence()


def test_printing_survives_tracers_and_placeholders(seven):
    texts = [str(jax.tree.map(lambda _, x=x: x, seven)) for x in (None, object(), 0, 0.5, True)]
    texts.append(str(jax.eval_shape(lambda c: texts.append(str(c)) or c, seven)))
    assert all(text.startswith("Certificate(theorem='V3 binomial'") for text in texts)


def test_foreign_truncated_and_newer_json_is_refused(seven):
    document = json.loads(seven.to_json())
    for text, message in [
        (seven.to_json()[:-9], "not complete JSON"),
        ("[1]", "not a boundjax certificate"),
        (json.dumps(document | {"version": 2}), "Upgrade"),
        (json.dumps(document | {"delta": None}), "damaged"),
        (json.dumps(document | {"theorem": "X9"}), "unknown"),
    ]:
        with pytest.raises(ValueError, match=message):
            Certificate.from_json(text).recompute()


def test_bad_shapes_and_options_are_refused():
    for losses, options, message in [
        (np.zeros((2, 3)), {}, "`losses` has shape"),
        (np.zeros(0), {}, "`losses` has 0 rows"),
        (np.zeros(3), {"q": np.ones(2)}, "`q` has shape"),
        (np.zeros(3), {"inequality": "bernstein"}, "`inequality` is 'bernstein'"),
    ]:
        with pytest.raises(ValueError, match=message):
            bounds.holdout_certificate(losses, delta=0.05, **{"inequality": "kl", **options})


def test_rademacher_terms_keep_their_gradient_past_the_cap():
    def uncapped(complexity):
        certificate = bounds.rademacher_certificate(0.4, complexity, n=10, draws=np.inf, delta=0.05)
        return certificate.empirical + sum(certificate.terms.values())

    value, slope = jax.jit(jax.value_and_grad(uncapped))(3.0)
    assert_just_above(value, 6.4 + sqrt(2 * log(20) / 10))
    assert slope == 2
