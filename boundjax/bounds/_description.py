"""Occam's razor (N2): a certificate for any model, at the price of the bits that describe it."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, upper_total
from boundjax._numerics.status import Status
from boundjax.bounds._assembly import check, scalar
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._holdout import tail_limit
from boundjax.bounds._theorems import THEOREMS, Theorem

_ASSUMPTIONS = (
    "The code, the loss and the weight q do not depend on the certifying rows, and neither does "
    "the model's architecture: its shapes, its functions and the static fields of its modules.",
)


@compiled("inequality")
def description_certificate(
    empirical: ArrayLike,
    bits: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    inequality: str,
    q: ArrayLike = 1.0,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    **summary: jax.Array,
) -> Certificate:
    """Certify a model on the rows that trained it, by a hold-out bound at the level q·δ·2^−bits.

    `summary` is `errors` for the inequality `"binomial"`, and `histogram` for `"betting"`.
    """
    bits = scalar("bits", bits)
    setting = check(empirical, n, delta, q, low, high).requiring((bits >= 0, Status.BAD_COMPLEXITY))
    nats = jnp.stack([setting.nats, upper_total(setting.nats, bits * math.log(2))])
    free, bound = setting.rescale(
        jax.vmap(lambda c: tail_limit(inequality, setting, summary, c))(nats)
    )
    return setting.certificate(
        f"N2 {inequality}",
        bound,
        inputs={"bits": bits, "q": as_float(q), **summary},
        terms={"confidence": free - setting.empirical, "description": bound - free},
        shares={"this class": setting.q * setting.delta},
        assumptions=_ASSUMPTIONS,
    )


THEOREMS.update(
    (f"N2 {name}", Theorem(title, functools.partial(description_certificate, inequality=name)))
    for name, title in {
        "binomial": "Occam's razor with the binomial tail",
        "betting": "Occam's razor with a mixture of bets",
    }.items()
)
