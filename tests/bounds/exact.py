"""References in double precision or better, which share no code with the library."""

import numpy as np
from scipy import special


def kl_inverse(p, c):
    p, c = np.broadcast_arrays(np.asarray(p, np.longdouble), np.asarray(c, np.longdouble))
    below, above = p.copy(), np.ones_like(p)
    for _ in range(90):
        r = (below + above) / 2
        with np.errstate(all="ignore"):
            kl = -np.where(p > 0, p * np.log1p((r - p) / p), 0)
            kl -= (1 - p) * np.log1p((p - r) / (1 - p))
        below, above = np.where(kl > c, below, r), np.where(kl > c, r, above)
    return below.astype(float)


def binomial_inverse(errors, n, delta):
    rest = np.maximum(np.subtract(n, errors), 1)
    return np.where(np.less(errors, n), special.betainccinv(np.add(errors, 1), rest, delta), 1.0)


def pac_bayes(p, kl, n, delta):
    return kl_inverse(p, np.maximum(0, kl + np.log(2 * np.sqrt(n) / delta)) / n)


def assert_just_above(value, exact, rtol=2e-5, atol=1e-9):
    """`value` is never below `exact`, and hardly above it."""
    value, exact = np.broadcast_arrays(np.asarray(value, float), np.asarray(exact, float))
    assert np.isfinite(exact).all()
    assert (value >= exact).all(), f"too low by {np.max(exact - value):g}"
    np.testing.assert_allclose(value, exact, rtol=rtol, atol=atol)


def pairwise(level, draws):
    """H2's last term, over M/√n, with the library's share of the level for Chebyshev."""
    nats = -np.log(level)
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = np.cbrt(nats / (2 * draws * level))
        eta = level * odds / (1 + odds)
        sampling = np.where(draws < np.inf, 1 / np.sqrt(draws * eta), 0)
    return np.minimum(2 * np.sqrt(nats), np.sqrt(2 * np.log((1 + odds) / level)) + sampling)
