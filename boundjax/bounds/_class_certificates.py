"""Certificates for any model of a class, from the rows that trained it (R4, R5, H2, N1 and N2)."""

import jax
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax.bounds._certificate import Certificate, certify_by
from boundjax.bounds._checks import check_choice, scalars


@compiled("inequality", "independent")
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
    independent: bool = False,
) -> Certificate:
    """Certify any model of a class from its training loss and the class's Rademacher complexity.

    By default the bound is that of `rademacher_bound`. The certificate's terms `"complexity"` (2 R̂)
    and `"confidence"` are not capped at `high`, so you can differentiate them even where the bound
    is vacuous.

    Args:
        empirical: The model's mean loss on the certifying rows.
        complexity: The empirical Rademacher complexity R̂ of the loss class, in the loss's units.
            A mean over sign draws may be negative.
        n: The number of certifying rows.
        draws: The number B of sign draws; `inf` for an analytic upper bound.
        delta: The chance that any certificate of the family fails.
        q: The class's prior weight; 0 gives the vacuous bound.
        low: The least value that the loss can take.
        high: The greatest value that the loss can take. M is `high` − `low`.
        inequality: `"sharp"`, or `"textbook"` for the textbook Rademacher bound (R4), whose last
            term is 3 M (√(ln(2/q) / 2n) + √(ln(1/δ) / 2n)).
        independent: Whether the draws are wholly independent. By default they need only be so in
            pairs, as those of `rademacher` are.

    Returns:
        A `Certificate`. If a value is invalid, its bound is `high` and its `status` says why.

    >>> bj.bounds.rademacher_certificate(0.1, 0.02, n=10_000, draws=256, delta=0.05).sentence()
    'With confidence 95%, the true risk is at most 0.1710.'
    """
    check_choice("inequality", inequality, ("sharp", "textbook"))
    check_choice("independent", independent, (False, True))
    label = "R4" if inequality == "textbook" else "R5" if independent else "H2"
    inputs = scalars(complexity=complexity, draws=draws)
    return certify_by(label, empirical, n=n, delta=delta, q=q, low=low, high=high, **inputs)


@compiled()
def counting_certificate(
    empirical: ArrayLike,
    *,
    errors: ArrayLike,
    log_count: ArrayLike,
    finite: ArrayLike,
    n: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike = 1.0,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
) -> Certificate:
    """Certify the error rate of any model of a class, on the rows that trained it.

    `log_count` is the logarithm of the class's size if it is `finite`, and otherwise that of the
    number of ways in which it can label (1 + `GHOSTS`) · n rows.
    """
    inputs = scalars(log_count=log_count, finite=finite) | {"errors": errors}
    return certify_by("N1", empirical, n=n, delta=delta, q=q, low=low, high=high, **inputs)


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
    inputs = scalars(bits=bits) | summary
    return certify_by(
        f"N2 {inequality}", empirical, n=n, delta=delta, q=q, low=low, high=high, **inputs
    )
