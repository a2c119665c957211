"""Numbers as text, rounded so that what is printed still holds."""

import decimal
import math

import numpy as np
from jax.typing import ArrayLike


def format_up(value: ArrayLike, digits: int = 4) -> str:
    """Format a number, rounding up, so that a printed bound is still a bound.

    Args:
        value: One number.
        digits: How many significant digits to keep.

    Returns:
        The number as text.

    >>> bj.bounds.format_up(0.13911), bj.bounds.format_up(0.00995011)
    ('0.1392', '0.009951')
    >>> bj.bounds.format_up(1.0), bj.bounds.format_up(2.5e-7, digits=2)
    ('1.000', '2.5e-7')
    """
    number = float(np.asarray(value))
    if number == 0 or not math.isfinite(number):
        return f"{number + 0.0:g}"
    context = decimal.Context(prec=digits, rounding=decimal.ROUND_CEILING)
    # The shortest text that reads back as this float64, so that 0.1 is not printed as 0.1001.
    rounded = context.create_decimal(repr(number))
    exponent = rounded.adjusted()
    if -5 <= exponent < 9:
        return f"{rounded:.{max(digits - 1 - exponent, 0)}f}"
    return f"{rounded:.{digits - 1}e}"


def format_down(value: ArrayLike, digits: int = 4) -> str:
    """The mirror image of `format_up`, for a lower bound."""
    text = format_up(-np.asarray(value), digits)
    return text if text in ("0", "nan") else f"-{text}".removeprefix("--")


def format_confidence(delta: ArrayLike) -> str:
    """1 − δ as a percentage, rounded down.

    δ is read as the user typed it (0.05, not its float32 neighbour): the bounds allow for that.
    """
    typed = decimal.Decimal(str(np.asarray(delta)))
    if typed < 0.5:  # Near 1, these are the digits that matter.
        typed = decimal.Context(prec=4, rounding=decimal.ROUND_CEILING).plus(typed)
    context = decimal.Context(prec=20, rounding=decimal.ROUND_FLOOR)
    return f"{context.subtract(1, typed).scaleb(2, context).normalize(context):f}%"
