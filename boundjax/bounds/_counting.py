"""The counting bound (N1): an error rate, from the number of ways that a class can label rows.

The proof imagines `GHOSTS` further "ghost" rows for each real one. A model with a high true error
would probably make many errors on those, and it is unlikely that so few of all its errors fell on
the real rows. That chance is a hypergeometric tail.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.roots import bisect, outward
from boundjax._numerics.rounding import as_float, epsilon, round_up, upper_total
from boundjax._numerics.status import Status
from boundjax.bounds._checks import within
from boundjax.bounds._inversions import binomial_limit
from boundjax.bounds._setting import Conclusion, Setting

GHOSTS = 16
"""Ghost rows for each real one. Saved certificates are recomputed with this number."""

# So many terms of the tail are summed, and a geometric series bounds the rest.
_TERMS = 128


def counting(
    setting: Setting, errors: jax.Array, log_count: jax.Array, finite: jax.Array
) -> Conclusion:
    """The binomial tail for each model of a `finite` class, and otherwise `ghost_limit`."""
    setting = setting.requiring(
        within("log_count", log_count), ((setting.low == 0) & (setting.high == 1), Status.BAD_RANGE)
    )
    nats = upper_total(setting.nats, log_count)
    alone, of_finite = binomial_limit(
        errors, setting.reported["n"], jnp.stack([setting.nats, nats])
    )
    bound = jnp.where(finite == 1, of_finite, ghost_limit(errors, setting.n, nats + math.log(2)))
    terms = {"confidence": alone - setting.empirical, "complexity": bound - alone}
    return setting.conclude(bound, terms, "this class")


def ghost_limit(errors: ArrayLike, n: jax.Array, nats: jax.Array) -> jax.Array:
    """The least share of errors on the ghost rows whose tail is at most exp(−nats), from above."""
    errors, n, nats = jax.lax.stop_gradient((as_float(errors), n, round_up(nats)))

    def rejects(risk: jax.Array) -> jax.Array:
        return _log_tail(errors, jnp.floor(risk * GHOSTS * n), n) <= -nats

    return outward(bisect(rejects, errors / n), (errors >= 0) & (errors < n))


def _log_tail(k: jax.Array, j: jax.Array, n: jax.Array) -> jax.Array:
    """From above, ln P(at most k of k + j errors fall on the n real rows). It may be NaN."""
    ghosts = GHOSTS * n
    # Each term of the tail is the one before it times a ratio, and the ratios fall.
    i = jnp.maximum(k - jnp.arange(_TERMS, dtype=k.dtype), 0)
    ratios = round_up(i / (j + k - i + 1) * ((ghosts - j - (k - i)).clip(0) / (n - i + 1)))
    terms = jnp.cumprod(ratios)
    rest = terms[-1] * ratios[-1] / (1 - ratios[-1])
    tail = jnp.where(ratios[0] < 1, 1 + terms.sum() + rest, jnp.nan)

    # The first term is a ratio of binomial probabilities at any rate. At the pooled rate, each is
    # a divergence and a correction, with no huge logarithms of factorials to cancel.
    gap = (j / ghosts - k / n) / (1 + GHOSTS)
    parts = jnp.stack(
        [
            *_log_likelihood_ratios(k, n, GHOSTS * gap),
            *_log_likelihood_ratios(j, ghosts, -gap),
            _log_peak(k, n),
            _log_peak(j, ghosts),
            -_log_peak(k + j, n + ghosts),
        ]
    )
    return parts.sum() + jnp.log(tail) + 16 * epsilon() * jnp.abs(parts).sum() + 1e-3


def _log_likelihood_ratios(ones: jax.Array, rows: jax.Array, step: jax.Array) -> list[jax.Array]:
    """The two terms by which a binomial log likelihood changes as its rate leaves ones / rows."""
    return [
        jnp.where(count > 0, count * jnp.log1p(change * rows / jnp.maximum(count, 1)), 0)
        for count, change in ((ones, step), (rows - ones, -step))
    ]


def _log_peak(ones: jax.Array, rows: jax.Array) -> jax.Array:
    """ln P(Binomial(rows, ones / rows) = ones), by Stirling's series, to within 1e-4."""

    def excess(m: jax.Array) -> jax.Array:
        # This is ln m! − (m ln m − m).
        safe = jnp.maximum(m, 1)
        series = jnp.log(2 * math.pi * safe) / 2 + 1 / (12 * safe) - 1 / (360 * safe**3)
        return jnp.where(m > 1, series, m)

    return excess(rows) - excess(ones) - excess(rows - ones)
