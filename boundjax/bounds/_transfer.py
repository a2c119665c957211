"""A certificate for a second model, from its distance to a certified one (P3)."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax._numerics.rounding import as_float, round_down, round_up, upper_total
from boundjax._numerics.status import Status
from boundjax.bounds._assembly import check
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._holdout import summarise_losses, tail_limit
from boundjax.bounds._theorems import THEOREMS, Theorem

_FIRST = "The first model's own certificate holds, on its own assumptions."
_UNSEEN = "Neither model depends on the unlabelled rows."


@compiled("inequality")
def transfer_certificate(
    first: Certificate,
    distances: Array,
    n: int,
    *,
    power: float,
    reach: ArrayLike,
    delta: ArrayLike,
    total_delta: ArrayLike,
    inequality: str,
) -> Certificate:
    """Certify a model from the first n of its `distances`, in [0, reach], to the first model.

    The `power`-th root of a risk must be at most that of the first model's risk plus that of the
    mean distance, as it is for a norm.
    """
    empirical, summary, valid = summarise_losses(distances, n, 0.0, reach, inequality)
    return _from_summary(
        jnp.where(valid, empirical, jnp.nan),
        n=n,
        delta=total_delta,
        low=first.low,
        high=first.high,
        inequality=inequality,
        first_bound=first.bound,
        first_delta=first.delta,
        distance_delta=as_float(delta),
        power=as_float(power),
        reach=as_float(reach),
        **summary,
    ).voided(first.status)


def _from_summary(
    empirical: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    inequality: str,
    **inputs: jax.Array,
) -> Certificate:
    distance = check(empirical, n, inputs["distance_delta"], 1.0, 0.0, inputs["reach"])
    farthest = distance.rescale(tail_limit(inequality, distance, inputs, distance.nats))
    power, first = inputs["power"], inputs["first_bound"]
    # Shares of the range keep the roots' rounding small, whatever the units.
    roots = (round_up(part / high, 2) ** (1 / power) for part in (first, farthest))
    raised = round_up(sum(roots) ** power * high, 64)
    bound = jnp.where(power == 1, upper_total(first, farthest), raised)
    spent = round_down(inputs["first_delta"] + inputs["distance_delta"], 2)
    setting = check(empirical, n, delta, 1.0, low, high).requiring(
        (distance.status == 0, distance.status), (spent <= delta, Status.BAD_DELTA)
    )
    return setting.certificate(
        f"P3 {inequality}",
        bound,
        inputs=inputs,
        terms={"confidence": farthest - setting.empirical, "first model": bound - farthest},
        shares={"the first model": inputs["first_delta"], "the distance": distance.delta},
        assumptions=[_FIRST, _UNSEEN],
    )


THEOREMS.update(
    (
        f"P3 {inequality}",
        Theorem(
            "the distance to a certified model",
            functools.partial(_from_summary, inequality=inequality),
        ),
    )
    for inequality in ("binomial", "betting")
)
