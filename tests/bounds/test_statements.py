"""Each statement against its formula in double precision, on random and on bad values."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import log, sqrt
from scipy import special, stats

from boundjax import bounds
from tests.bounds import exact
from tests.bounds.exact import assert_just_above

CASES, CLASSES = 256, 3


def root(nats, n):
    return sqrt(nats / (2 * n))


def power(nats, n, rate, beta):
    return 2 ** max(0, beta - 1) * (nats / (rate * n)) ** beta


def particles(a):
    rho = a.weights / a.weights.sum()
    kl = rho @ (log(rho) - a.log_prior_weights)
    return exact.pac_bayes(rho @ a.empirical_risks, kl, a.n, a.delta)


def sharp(a):
    if a.independent:
        return a.span * sqrt(2 * (1 + 1 / a.draws) * log(1 / (a.q * a.delta)))
    return a.span * exact.pairwise(a.q * a.delta, a.draws)


def sampled_ball(a):
    one = -2 * log(a.delta)
    share = one / a.draws if a.independent else min(one, 1 / (a.draws * a.delta))
    return a.sampled + a.radius / a.n * sqrt(share * a.squared_norms)


FORMULAS = {
    "validation_penalty": lambda a: a.span * root(-log(a.q), a.m),
    "validation_bound": lambda a: (
        a.empirical + a.span * (root(-log(a.q), a.m) + root(-log(a.delta), a.m))
    ),
    "validation_oracle": lambda a: (
        min(a.risks + a.span * root(-log(a.q), a.m))
        + a.tolerance
        + a.span * sqrt(2 * log(2 / a.delta) / a.m)
    ),
    "erm_oracle": lambda a: (
        a.risk + a.tolerance + 2 * a.complexity + 2 * a.span * root(log(2 / a.delta), a.n)
    ),
    "validation_erm_oracle": lambda a: (
        min(a.risks + 2 * a.complexities + a.span * root(-log(a.q), a.m))
        + a.tolerance
        + a.training_tolerance
        + a.span * (sqrt(2 * log(4 / a.delta) / a.n) + sqrt(2 * log(4 / a.delta) / a.m))
    ),
    "kl_bound": lambda a: exact.kl_inverse(a.empirical, -log(a.q * a.delta) / a.m),
    "training_penalty": lambda a: a.complexity + power(log(a.c0 / a.q), a.n, a.rate, a.beta),
    "training_bound": lambda a: (
        (a.empirical + a.penalty + power(-log(a.delta), a.n, a.rate, a.beta)) / a.alpha
    ),
    "training_oracle": lambda a: (
        (
            min(a.risk_factor * a.risks + a.penalty_factor * a.penalties + a.deviations)
            + a.tolerance
            + power(log(2 / a.delta), a.n, min(a.rate), a.beta)
        )
        / a.alpha
    ),
    "expected_rademacher_penalty": lambda a: 2 * a.complexity + a.span * root(-log(a.q), a.n),
    "expected_rademacher_bound": lambda a: (
        a.empirical + 2 * a.complexity + a.span * (root(-log(a.q), a.n) + root(-log(a.delta), a.n))
    ),
    "expected_rademacher_oracle": lambda a: (
        min(a.risks + 2 * a.complexities + a.span * root(-log(a.q), a.n))
        + a.tolerance
        + 2 * max(a.span) * root(log(2 / a.delta), a.n)
    ),
    "rademacher_deviation": lambda a: a.span * root(-log(a.delta), a.n),
    "one_class_bound": lambda a: (
        a.empirical + 2 * a.complexity + 3 * a.span * root(log(2 / a.delta), a.n)
    ),
    "textbook_rademacher_penalty": lambda a: (
        2 * a.empirical_complexity + 3 * a.span * root(log(2 / a.q), a.n)
    ),
    "textbook_rademacher_bound": lambda a: (
        a.empirical
        + 2 * a.empirical_complexity
        + 3 * a.span * (root(log(2 / a.q), a.n) + root(-log(a.delta), a.n))
    ),
    "textbook_rademacher_oracle": lambda a: (
        min(a.risks + 2 * a.complexities + 3 * a.span * root(log(2 / a.q), a.n))
        + a.tolerance
        + 4 * sqrt(1 + 1 / a.draws**a.independent) * max(a.span) * root(log(2 / a.delta), a.n)
    ),
    "rademacher_bound": lambda a: a.empirical + 2 * a.empirical_complexity + sharp(a) / sqrt(a.n),
    "textbook_vc_complexity": lambda a: 16 * sqrt(a.dimension / a.n),
    "vc_complexity": lambda a: (
        min(0.5, root(a.dimension * log(np.e * a.n / a.dimension), a.n))
        if a.n >= a.dimension
        else 0.5
    ),
    "ball_complexity": lambda a: a.radius * sqrt(a.squared_norms) / a.n,
    "sampled_ball_complexity": sampled_ball,
    "contraction": lambda a: a.lipschitz * a.complexity,
    "vector_contraction": lambda a: sqrt(2) * a.lipschitz * a.complexity,
    "layer_peeling_complexity": lambda a: (
        (sqrt(2 * CLASSES * log(2)) + 1) * a.layer_norms.prod() * sqrt(a.squared_norms) / a.n
    ),
    "pac_bayes_bound": lambda a: exact.pac_bayes(a.empirical, a.kl, a.n, a.delta),
    "particle_bound": particles,
    "sampled_risk_bound": lambda a: exact.kl_inverse(a.empirical, -log(a.delta) / (a.n * a.passes)),
    "vote_bound": lambda a: min(1, 2 * a.expected),
    "tandem_bound": lambda a: min(1, 4 * exact.pac_bayes(a.empirical, 2 * a.kl, a.n, a.delta)),
    "rows_for_gap": lambda a: (a.span * (root(-log(a.q), 1) + root(-log(a.delta), 1)) / a.gap) ** 2,
    "rows_for_kl_gap": lambda a: (
        -log(a.q * a.delta)
        / special.rel_entr(
            [a.empirical, 1 - a.empirical], [a.empirical + a.gap, 1 - a.empirical - a.gap]
        ).sum()
    ),
    "rows_for_rademacher_gap": lambda a: ((2 * a.constant + sharp(a)) / a.gap) ** 2,
    "draws_for_error": lambda a: (
        (a.span / a.error) ** 2 / a.n * (-log(a.delta) / 2 if a.independent else 1 / (4 * a.delta))
    ),
}

# Each argument is drawn between two powers of ten.
EXPONENTS = {
    **dict.fromkeys(("n", "m", "squared_norms"), (0, 8)),
    **dict.fromkeys(("draws", "passes", "dimension", "c0"), (0, 3)),
    **dict.fromkeys(("rate", "radius", "lipschitz", "layer_norms", "constant"), (-2, 2)),
    **dict.fromkeys(("gap", "error"), (-3, -1)),
    "span": (0, 2),
    "delta": (-12, -0.01),
    "q": (-12, -0.5),
    "kl": (-2, 4),
    "beta": (-0.7, 0.4),
    "log_prior_weights": (-1, 2),
}
LISTS = {"risks", "complexities", "penalties", "deviations", "layer_norms"}
LISTS |= {"empirical_risks", "weights", "log_prior_weights"}
SIGNED = {"empirical", "risk", "risks", "log_prior_weights"}


def draw(name):
    rng = np.random.default_rng(0)
    lists = set(LISTS)
    if name.endswith("oracle") and name != "erm_oracle":
        lists |= {"q", "rate"} if name.startswith("validation") else {"q", "rate", "span"}
    arguments = {}
    for key in inspect.signature(getattr(bounds, name)).parameters:
        shape = (CASES, CLASSES) if key in lists else (CASES,)
        arguments[key] = 10 ** rng.uniform(*EXPONENTS.get(key, (-5, -0.3)), shape)
    if "independent" in arguments:
        arguments["independent"] = np.arange(CASES) % 2.0
        arguments["delta"][::4] = 10 ** rng.uniform(-2, -0.3, CASES // 4)
        if "q" in arguments:  # Only at such levels do pairwise independent draws beat one draw.
            arguments["q"][::4] = 0.3
    if "log_prior_weights" in arguments:
        arguments["log_prior_weights"] = 5 - arguments["log_prior_weights"]
    return arguments


class Case:
    def __init__(self, arguments, index):
        vars(self).update({key: values[index] for key, values in arguments.items()})
        self.independent = round(getattr(self, "independent", 0))


@pytest.mark.parametrize("name", FORMULAS)
def test_statement_under_jit_vmap_and_grad(name):
    function, arguments = getattr(bounds, name), draw(name)

    @jax.jit
    @jax.vmap
    def run(given):
        value, slopes = jax.value_and_grad(lambda inputs: function(**inputs))(given)
        # The slope in the direction that scales every argument; NaN if any slope is not finite.
        return value, sum(
            (slopes[key] * jnp.nan_to_num(given[key], neginf=0)).sum() for key in given
        )

    values, slopes = map(np.asarray, run(arguments))
    checked = range(32 if "bound" in name else CASES)
    right = np.array([FORMULAS[name](Case(arguments, i)) for i in checked])
    is_count = "_for_" in name
    tolerances = {"rtol": 3e-3, "atol": 1} if is_count else {"rtol": 1e-4, "atol": 0}
    assert_just_above(values[checked], right, **tolerances)
    assert np.isfinite(slopes).all()

    nudged = {key: value * (1 + 1e-7) for key, value in arguments.items()}
    change = np.array([FORMULAS[name](Case(nudged, i)) for i in range(8)]) - right[:8]
    np.testing.assert_allclose(slopes[:8] / right[:8], change / 1e-7 / right[:8], atol=1e-2)

    vacuous = 0.5 if name == "vc_complexity" else 1
    for key, good in arguments.items():
        bad = [np.nan, -np.inf] if key in SIGNED else [np.nan, -np.inf, -1e3]
        bad += {"delta": [0, 1, 1.5], "q": [0, 1.5], "n": [0], "m": [0], "draws": [0]}.get(key, [])
        for value in bad:
            values, slopes = run({**arguments, key: np.full_like(good, value)})
            assert (np.asarray(values) >= vacuous).all(), (key, value)
            assert np.isfinite(slopes).all(), (key, value)


def test_every_public_statement_is_checked():
    elsewhere = {"kl_inverse", "binomial_inverse", "betting_bound", "covering_ball"}
    elsewhere |= {"Certificate", "Status", "format_up", "round_up", "upper_mean"}
    statements = {name for name in bounds.__all__ if not name.endswith("_certificate")}
    assert statements - elsewhere == set(FORMULAS)


def test_an_oracle_skips_a_class_of_no_weight_and_refuses_too_much_weight():
    def oracle(q):
        return bounds.validation_oracle(np.array([0.0, 0.3]), np.array(q), m=1000, delta=0.05)

    assert_just_above(oracle([0.0, 1.0]), 0.3 + sqrt(2 * log(40) / 1000))
    assert oracle([0.6, 0.6]) == oracle([-0.5, 1.0]) == np.inf


def test_covering_ball_pays_for_a_ball_that_holds_the_model():
    rng = np.random.default_rng(0)
    norm, smallest = 10 ** rng.uniform(-4, 4, (2, 1000))
    ratio = 1 + 10 ** rng.uniform(-2, 1, 1000)
    norm[:4], ratio[4], smallest[5] = [0, np.nan, -1, np.inf], 1, 0
    radius, weight = map(np.asarray, bounds.covering_ball(norm, smallest=smallest, ratio=ratio))
    assert (radius[1:6] == np.inf).all() and (weight[1:6] == 0).all()

    norm, smallest, ratio, radius, weight = (
        np.delete(x, range(1, 6)) for x in (norm, smallest, ratio, radius, weight)
    )
    steps = log(np.maximum(norm, smallest) / smallest) / log(ratio)
    assert_just_above(radius, ratio * np.maximum(norm, smallest))
    assert_just_above(1 / weight.astype(float), (2 + steps) * (3 + steps), rtol=1e-4)
    ball = 1 + np.ceil(steps)
    assert (radius >= smallest * ratio ** (ball - 1)).all()
    assert (weight <= 1 / (ball * (ball + 1))).all()


def test_vc_complexity_bounds_that_of_thresholds():
    n = 12
    signs = 2 * ((np.arange(2**n)[:, None] >> np.arange(n)) & 1) - 1
    losses = (np.arange(n) < np.arange(n + 1)[:, None]) - 0.5
    assert (signs @ losses.T).max(1).mean() / n <= bounds.vc_complexity(1, n) < 0.5
    assert bounds.vc_complexity(0, n) < 1e-9


def test_the_moment_behind_pac_bayes_is_under_two_root_n_for_small_n_too():
    for n in range(1, 40):
        errors = np.arange(n + 1)
        assert stats.binom.pmf(errors, n, errors / n).sum() <= 2 * sqrt(n) + 1e-12


def test_planned_rows_are_enough_and_hardly_more():
    rows = float(bounds.rows_for_kl_gap(0.01, empirical=0.02, delta=0.05))
    assert (
        exact.kl_inverse(0.02, log(20) / rows)
        <= 0.03
        < exact.kl_inverse(0.02, log(20) / (rows - 2))
    )
    assert bounds.rows_for_kl_gap(0.01, empirical=0.0, delta=0.05) == np.ceil(log(0.05) / log(0.99))
    assert bounds.rows_for_kl_gap(0.6, empirical=0.5, delta=0.05) == 1
    assert bounds.rows_for_kl_gap(0.01, empirical=1.2, delta=0.05) == np.inf
