"""The theorems that rest on one model's tail bound (V1, V3, N2, G6 and P3).

They differ in the level at which they take the tail, or in what they take it of.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.pytrees import Array
from boundjax._numerics.rounding import (
    as_float,
    from_unit,
    per_row,
    round_down,
    round_up,
    to_unit,
    upper_mean_of_first,
    upper_total,
)
from boundjax._numerics.status import Status
from boundjax.bounds._betting import betting_limit, histogram
from boundjax.bounds._checks import check_range, scalar, within
from boundjax.bounds._inversions import binomial_limit, kl_inverse
from boundjax.bounds._setting import Conclusion, Setting, check
from boundjax.bounds._validation import hoeffding_term

# A cost that is not known in advance adds a surcharge. This constant suits costs near 16 nats.
_TYPICAL_COST = 16.0


def summarise_losses(
    losses: Array, n: int | jax.Array, low: ArrayLike, high: ArrayLike, inequality: str
) -> tuple[jax.Array, dict[str, jax.Array], jax.Array]:
    """The mean of the first n losses, what else the inequality reads, and whether all are valid."""
    _, least, most = check_range(scalar("low", low), scalar("high", high))
    losses, summary = as_float(losses), {}
    if inequality == "binomial":
        valid = (losses == least) | (losses == most)
        summary["errors"] = jnp.sum(
            (losses != least) & (jnp.arange(len(losses)) < n), dtype=jnp.int32
        )
        mean = jnp.minimum(round_up(as_float(summary["errors"]) / n, 3), 1)
    else:
        valid = (losses >= least) & (losses <= most)
        unit = to_unit(jnp.where(valid, losses, most), least, most)
        mean = upper_mean_of_first(unit, n)
        if inequality == "betting":
            summary["histogram"] = histogram(unit, n)
    return from_unit(mean, least, most), summary, valid.all()


def _tail_limit(
    inequality: str, setting: Setting, summary: dict[str, jax.Array], nats: jax.Array
) -> jax.Array:
    """The binomial, betting or kl limit on a risk in [0, 1], at the level exp(−nats)."""
    if inequality == "binomial":
        return binomial_limit(summary["errors"], setting.reported["n"], nats)
    if inequality == "betting":
        return betting_limit(summary["histogram"], setting.n, nats)
    return kl_inverse(setting.unit_empirical, per_row(nats, setting.n))


def hoeffding(setting: Setting) -> Conclusion:
    """Hoeffding's inequality (V1), with a term for q and one for δ."""
    terms = {
        "complexity": hoeffding_term(setting.q, setting.n, setting.span),
        "confidence": hoeffding_term(setting.delta, setting.n, setting.span),
    }
    return setting.conclude(upper_total(setting.empirical, *terms.values()), terms)


def tail(inequality: str, setting: Setting, **summary: jax.Array) -> Conclusion:
    """The tail at the level q·δ (V3)."""
    return setting.conclude(
        setting.rescale(_tail_limit(inequality, setting, summary, setting.nats))
    )


def description(
    inequality: str, setting: Setting, bits: jax.Array, **summary: jax.Array
) -> Conclusion:
    """Occam's razor (N2): the tail at the level q·δ·2^−bits."""
    nats = jnp.stack([setting.nats, upper_total(setting.nats, bits * math.log(2))])
    limits = jax.vmap(lambda level: _tail_limit(inequality, setting, summary, level))(nats)
    free, bound = setting.rescale(limits)
    terms = {"confidence": free - setting.empirical, "description": bound - free}
    return setting.requiring(within("bits", bits)).conclude(bound, terms, "this class")


def particle(
    inequality: str, setting: Setting, cost: jax.Array, fixed: jax.Array, **summary: jax.Array
) -> Conclusion:
    """The single-particle bound (G6): the tail at a level that falls with the particle's cost."""
    finite = jnp.where(jnp.isfinite(cost), jnp.maximum(cost, 0), 0)
    price = 2 * jnp.log(finite + 1 + _TYPICAL_COST) - math.log(_TYPICAL_COST)
    nats = upper_total(setting.nats, finite, jnp.where(fixed == 1, 0, price))
    nats = jnp.where(cost == jnp.inf, jnp.inf, nats)
    bound = setting.rescale(_tail_limit(inequality, setting, summary, nats))
    terms = {"complexity and confidence": bound - setting.empirical}
    return setting.requiring(within("cost", cost)).conclude(bound, terms, "this class's particles")


def transfer(inequality: str, setting: Setting, **inputs: jax.Array) -> Conclusion:
    """The first model's bound, plus the tail of a second model's distance from it (P3)."""
    empirical, n, delta, high = (
        setting.given[name] for name in ("empirical", "n", "delta", "high")
    )
    distance = check(empirical, n, inputs["distance_delta"], 1.0, 0.0, inputs["reach"])
    farthest = distance.rescale(_tail_limit(inequality, distance, inputs, distance.nats))
    power, first = inputs["power"], inputs["first_bound"]
    # Shares of the range keep the roots' rounding small, whatever the units.
    roots = (round_up(part / high, 2) ** (1 / power) for part in (first, farthest))
    raised = round_up(sum(roots) ** power * high, 64)
    bound = jnp.where(power == 1, upper_total(first, farthest), raised)
    spent = round_down(inputs["first_delta"] + inputs["distance_delta"], 2)
    setting = setting.requiring(
        (distance.status == 0, distance.status), (spent <= delta, Status.BAD_DELTA)
    )
    return setting.conclude(
        bound,
        terms={"confidence": farthest - setting.empirical, "first model": bound - farthest},
        shares={"the first model": inputs["first_delta"], "the distance": distance.delta},
    )
