import chex
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

from boundjax.bounds import binomial_inverse, kl_inverse
from tests.bounds import exact
from tests.bounds.exact import assert_just_above


class TestWithAndWithoutJit(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_kl_inverse_is_just_above_the_exact_value_everywhere(self):
        rng = np.random.default_rng(0)
        edges = 10 ** rng.uniform(-9, 0, 2000)
        p = np.concatenate([np.zeros(200), edges, 1 - edges, rng.uniform(size=2000)])
        c = 10 ** rng.uniform(-12, 2, p.size) * (rng.uniform(size=p.size) > 0.02)
        found = self.variant(kl_inverse)(p, c)
        assert_just_above(found, exact.kl_inverse(p, c), rtol=4e-6, atol=1e-15)

    @chex.variants(with_jit=True, without_jit=True)
    def test_no_errors_in_twenty(self):
        inverse, right = self.variant(binomial_inverse), 1 - 0.05 ** (1 / 20)
        assert_just_above(inverse(0, 20, 0.05), right)
        assert_just_above(inverse([0, 20], [20, 20], 0.05), [right, 1])

    @chex.variants(with_jit=True, without_jit=True)
    def test_seven_errors_in_a_hundred_count_as_seven(self):
        assert 100 * 0.07 > 7
        inverse = self.variant(binomial_inverse)
        for errors in (100 * 0.07, float(np.nextafter(np.float32(7), np.float32(8)))):
            assert_just_above(inverse(errors, 100.0, 0.05), stats.beta.isf(0.05, 8, 93))

    @chex.variants(with_jit=True, without_jit=True)
    def test_binomial_inverse_is_just_above_the_exact_value_everywhere(self):
        inverse = self.variant(binomial_inverse)
        for exponents in [(-12, -0.3), (-0.5, -0.005), (-37, -12)]:
            rng = np.random.default_rng(1)
            n = np.floor(10 ** rng.uniform(0, 9, 3000)).astype(int)
            few = np.floor(n ** rng.uniform(size=n.size)).astype(int) - 1
            errors = np.choose(np.arange(n.size) % 3, [few, n - few, rng.integers(0, n + 1)])
            delta = 10 ** rng.uniform(*exponents, n.size)
            right = exact.binomial_inverse(errors, n, delta)
            assert_just_above(inverse(errors, n, delta), right, rtol=3e-5, atol=0)


@pytest.mark.parametrize(
    ("p", "c", "right"),
    [(0.1, 0.05, 0.2200786), (0.0, 0.01, 0.00995016), (0.0, 2.0, 0.8646647), (0.3, 0.0, 0.3)],
)
def test_kl_inverse_known_values(p, c, right):
    assert_just_above(kl_inverse(p, c), right)


@pytest.mark.parametrize("p", [1.0, 0.999995, np.nan, 1.2, -0.1, np.inf])
def test_kl_inverse_is_one_at_a_risk_of_one_or_a_bad_one(p):
    assert kl_inverse(p, 0.01) == 1


@pytest.mark.parametrize("c", [np.nan, -1.0, np.inf, 1e30])
def test_kl_inverse_is_one_for_a_bad_or_endless_budget(c):
    assert kl_inverse(0.1, c) == 1


def test_kl_inverse_exceeds_the_budget_in_fifty_digits_with_or_without_compilation():
    p, c = np.array([1e-8, 0.02, 0.5, 0.97]), np.array([3e-8, 1e-7, 1e-10, 1e-3])
    with jax.disable_jit():
        uncompiled = kl_inverse(p, c)
    with mpmath.workdps(50):
        for risks in (kl_inverse(p, c), uncompiled):
            for row in zip(p.tolist(), risks.tolist(), c.tolist(), strict=True):
                a, r, budget = map(mpmath.mpf, row)
                assert a * mpmath.log(a / r) + (1 - a) * mpmath.log((1 - a) / (1 - r)) >= budget


def test_kl_inverse_gradient_matches_differences_and_is_finite_at_the_edges():
    gradient = jax.jit(jax.vmap(jax.grad(kl_inverse, argnums=(0, 1))))
    p, c = (x.ravel() for x in np.meshgrid([1e-4, 0.01, 0.1, 0.5, 0.9], [1e-6, 1e-3, 0.05, 0.3]))
    by_p, by_c = gradient(p, c)
    up, down = 1 + 1e-5, 1 - 1e-5
    for found, higher, lower, step in [
        (by_p, (p * up, c), (p * down, c), p),
        (by_c, (p, c * up), (p, c * down), c),
    ]:
        slope = (exact.kl_inverse(*higher) - exact.kl_inverse(*lower)) / (2e-5 * step)
        np.testing.assert_allclose(found, slope, rtol=2e-3)

    edges = np.meshgrid([0, 1e-30, 0.3, 1, np.nan], [0, 50, np.inf, np.nan])
    slopes = np.array(gradient(*(x.ravel() for x in edges)))
    assert np.isfinite(slopes).all()
    assert (slopes >= 0).all()


@pytest.mark.parametrize(("errors", "n"), [(0, 1), (1, 2), (3, 10**8), (40, 1000), (29, 30)])
def test_binomial_tail_is_under_delta_in_fifty_digits(errors, n):
    with mpmath.workdps(50):
        for delta in (0.05, 1e-12):
            r = mpmath.mpf(float(binomial_inverse(errors, n, delta)))
            terms = (mpmath.binomial(n, k) * r**k * (1 - r) ** (n - k) for k in range(errors + 1))
            assert mpmath.fsum(terms) <= delta


@pytest.mark.parametrize(
    "arguments",
    [
        (-1.0, 9.0, 0.05),
        (10.0, 9.0, 0.05),
        (np.nan, 9.0, 0.05),
        (0.0, 0.0, 0.05),
        (1.0, np.inf, 0.05),
        *((1.0, 9.0, delta) for delta in (0.0, 1.0, -0.1, 1.5, np.nan)),
    ],
)
def test_binomial_inverse_is_one_for_bad_values(arguments):
    assert binomial_inverse(*arguments) == 1


def test_binomial_gradient_matches_differences_and_is_finite_at_the_edges():
    gradient = jax.jit(jax.vmap(jax.grad(binomial_inverse, argnums=(0, 1, 2))))
    point = np.array(
        [
            [1, 20, 0.05],
            [7, 100, 0.05],
            [500, 1e4, 1e-9],
            [8, 10, 0.3],
            [7, 100, 0.8],
            [3, 1e8, 0.1],
        ]
    ).T
    for axis, found in enumerate(gradient(*point)):
        step = 1e-5 * point * (np.arange(3) == axis)[:, None]
        higher, lower = (
            special.betainccinv(k + 1, n - k, d) for k, n, d in (point + step, point - step)
        )
        np.testing.assert_allclose(found, (higher - lower) / (2 * step[axis]), rtol=5e-3)

    edges = np.array(
        [
            [0, 1, 0.05],
            [0, 1e8, 1e-12],
            [5, 5, 0.05],
            [4, 5, 1e-12],
            [np.nan, 5, 0],
            [1e8 - 8, 1e8, 0.5],
        ]
    )
    assert np.isfinite(np.array(gradient(*edges.T))).all()


def test_inversions_hold_in_double_precision():
    rng = np.random.default_rng(2)
    n = np.floor(10 ** rng.uniform(0, 8, 300)).astype(int)
    errors = np.floor(n ** rng.uniform(size=n.size)).astype(int) - 1
    with jax.enable_x64(True):
        chernoff, tail = kl_inverse(errors / n, 3 / n), binomial_inverse(errors, n, 0.05)
    assert chernoff.dtype == tail.dtype == jnp.float64
    assert_just_above(chernoff, exact.kl_inverse(errors / n, 3 / n), rtol=1e-13, atol=1e-16)
    assert_just_above(tail, exact.binomial_inverse(errors, n, 0.05), rtol=1e-5, atol=0)


def test_a_gpus_wide_search_finds_the_roots_that_bisection_does(monkeypatch):
    def limits():
        jax.clear_caches()
        errors = np.array([0, 1, 70, 999])
        return [kl_inverse(errors / 1000, 0.01), binomial_inverse(errors, 1000, 0.05)]

    halved = limits()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(limits(), halved, rtol=1e-6)
    jax.clear_caches()
