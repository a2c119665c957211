"""Certificates from the training rows, by Rademacher complexity (R4 and R5)."""

import functools

import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, upper_total
from boundjax._numerics.status import Status
from boundjax.bounds._assembly import check, check_choice, scalar
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._rademacher import is_possible, sharp_term, textbook_term
from boundjax.bounds._theorems import THEOREMS, Theorem

_LABELS = {"sharp": "R5", "textbook": "R4"}

_ASSUMPTIONS = (
    "The model lies in its class; the class, the loss and the weight q do not depend on the "
    "certifying rows.",
    "The complexity is an upper bound, or a mean of exact suprema of the centred loss over a "
    "number of independent sign draws that was fixed in advance.",
)


@compiled("inequality")
def rademacher_certificate(
    empirical: ArrayLike,
    complexity: ArrayLike,
    *,
    n: ArrayLike,
    draws: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    inequality: str = "sharp",
) -> Certificate:
    """Certify any model of a class from its training loss and the class's Rademacher complexity.

    By default this is the sharp Rademacher bound (R5): `empirical` + 2 R̂ + M √(2 (1 + 1/B)
    ln(1/(qδ)) / n). The certificate's terms `"complexity"` (2 R̂) and `"confidence"` are not capped
    at `high`, so you can differentiate them even where the bound is vacuous.

    Args:
        empirical: The model's mean loss on the certifying rows.
        complexity: The empirical Rademacher complexity R̂ of the loss class, in the loss's units.
            A mean over sign draws may be negative.
        n: The number of certifying rows.
        draws: The number B of independent sign draws; `inf` for an analytic upper bound.
        delta: The chance that any certificate of the family fails.
        q: The class's prior weight; 0 gives the vacuous bound.
        low: The least value that the loss can take.
        high: The greatest value that the loss can take. M is `high` − `low`.
        inequality: `"sharp"`, or `"textbook"` for the textbook Rademacher bound (R4), whose last
            term is 3 M (√(ln(2/q) / 2n) + √(ln(1/δ) / 2n)).

    Returns:
        A `Certificate`. If a value is invalid, its bound is `high` and its `status` says why.

    >>> bj.bounds.rademacher_certificate(0.1, 0.02, n=10_000, draws=256, delta=0.05).sentence()
    'With confidence 95%, the true risk is at most 0.1646.'
    """
    check_choice("inequality", inequality, tuple(_LABELS))
    complexity, draws = scalar("complexity", complexity), scalar("draws", draws)
    setting = check(empirical, n, delta, q, low, high)
    valid = is_possible(complexity, draws, setting.span)
    setting = setting.requiring((valid, Status.BAD_COMPLEXITY))
    if inequality == "sharp":
        confidence = sharp_term(setting.nats, setting.n, jnp.where(valid, draws, 1), setting.span)
    else:
        confidence = textbook_term(setting.q, setting.delta, setting.n, setting.span)
    terms = {"complexity": 2 * jnp.where(valid, complexity, 0), "confidence": confidence}
    return setting.certificate(
        _LABELS[inequality],
        upper_total(setting.empirical, *terms.values()),
        inputs={"complexity": complexity, "draws": draws, "q": as_float(q)},
        terms=terms,
        shares={"this class": setting.q * setting.delta},
        assumptions=_ASSUMPTIONS,
    )


THEOREMS.update(
    R4=Theorem(
        "the textbook Rademacher bound",
        functools.partial(rademacher_certificate, inequality="textbook"),
    ),
    R5=Theorem("the sharp Rademacher bound", rademacher_certificate),
)
