"""What a certificate's bound is about, if that is not simply the mean loss on independent rows."""

import dataclasses

from boundjax._numerics.pytrees import Array


@dataclasses.dataclass(frozen=True)
class Claim:
    """The words of a certificate's sentence. None of them enters the arithmetic.

    Attributes:
        subject: What is bounded, such as `"recall for 'fraud'"`. By default it is the true risk.
        is_score: Whether the subject is a score, so that the bound is on its shortfall.
        unit: What n counts.
        shortage: Why the bound is vacuous, if there are too few rows to say anything.
        proviso: A clause that ends the sentence.
        period: When the certifying rows came, if they are in time.
    """

    subject: str | None = None
    is_score: bool = False
    unit: str = "rows"
    shortage: str | None = None
    proviso: str = ""
    period: str | None = None


def mirrored(value: Array, low: Array, high: Array) -> Array:
    """A score as a loss with the same range, or the other way round."""
    return (high - value) + low
