"""Progressive validation (P1), where each stage is scored on later rows.

The stages' risks are random, so the bets may not depend on the risk that they test, as those of
the betting bound do. They come from a fixed list, and are weighted on rows that are not counted.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax._numerics.roots import outward, solve
from boundjax._numerics.rounding import (
    as_float,
    log_inverse,
    lower_shares,
    round_down,
    round_up,
    to_unit,
    upper_total,
)
from boundjax.bounds._betting import GRID, MIXTURE_MARGIN, histogram
from boundjax.bounds._checks import within
from boundjax.bounds._setting import Conclusion, Setting

# The stakes run from 0.001 to 0.999. They are exact in float32.
STAKES = (-np.expm1(-np.geomspace(2.0**-10, 7, 27))).astype(np.float32)
# The stake that suits the trial losses best gets this weight. Its neighbours share the rest.
_FAVOURITE = 0.8
_MARGIN_ULPS = 160  # covers the histogram's counts, the logarithms, and the sum over the grid


def _log_wealths(risk: jax.Array, rows: jax.Array, n: jax.Array, stakes: jax.Array) -> jax.Array:
    """For each stake b, a lower bound on the logarithm of Π (1 − b g) / (1 − b risk)."""
    lost = (rows * jnp.log1p(-round_up(stakes[:, None] * as_float(GRID), 2))).sum(axis=-1)
    expected = -n * jnp.log1p(-round_down(stakes * risk, 2))
    return round_down(lost, _MARGIN_ULPS) + round_down(expected, 8)


def _wealth_excess(
    risk: jax.Array,
    rows: jax.Array,
    n: jax.Array,
    stakes: jax.Array,
    weights: jax.Array,
    nats: jax.Array,
) -> jax.Array:
    wealths = _log_wealths(risk, rows, n, stakes)
    return jax.nn.logsumexp(wealths + jnp.log(weights)) - nats - MIXTURE_MARGIN


@compiled()
def weigh_bets(
    trial: Array, count: int, n: int, delta: ArrayLike, low: ArrayLike, high: ArrayLike
) -> jax.Array:
    """Weights for the stakes that suit n losses like the first `count` of `trial`.

    The trial losses must come from rows that the certificate does not count.
    """
    unit = jax.lax.stop_gradient(jnp.nan_to_num(to_unit(*map(as_float, (trial, low, high))), nan=1))
    # Half a row of the worst loss keeps a small, lucky trial from staking everything.
    rows = (histogram(unit, count) * (n / jnp.maximum(count, 1))).at[-1].add(0.5)
    stakes = as_float(STAKES)
    lost = (rows * jnp.log1p(-stakes[:, None] * as_float(GRID))).sum(axis=-1)
    best = jnp.argmin(-jnp.expm1((lost - log_inverse(delta)) / n) / stakes)
    distance = jnp.abs(jnp.arange(len(stakes)) - jnp.where(count > 0, best, len(stakes) - 6))
    others = jnp.where(distance > 0, 1 / (2.0 + distance) ** 2, 0)
    return jnp.where(distance > 0, (1 - _FAVOURITE) * others / others.sum(), _FAVOURITE)


def progressive(
    setting: Setting, histogram: jax.Array, stakes: jax.Array, bets: jax.Array, **uneven: jax.Array
) -> Conclusion:
    """The least risk at which a mixture of `stakes`, weighted by `bets`, wins 1/(qδ)."""
    setting = setting.requiring(within("bets", bets), within("stakes", stakes))
    weights, _ = lower_shares(bets, setting.status == 0)
    limit = outward(solve(_wealth_excess, histogram, setting.n, stakes, weights, setting.nats))
    if uneven:
        limit = jnp.minimum(upper_total(limit * uneven["stretch"], uneven["unscored"]), 1)
    return setting.conclude(setting.rescale(limit), shares="the average")


def running(setting: Setting, **inputs: jax.Array) -> Conclusion:
    """The same limit, for one sequence of losses in time (S1 and S2)."""
    found = progressive(setting, **inputs)
    return found._replace(shares={"this model": found.shares["the average"]})
