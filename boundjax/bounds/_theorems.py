"""The table of theorems that a certificate can name. Each theorem's module adds its own rows."""

from collections.abc import Callable
from typing import NamedTuple

from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import PyTree


class Theorem(NamedTuple):
    """What a label such as `"V3 kl"` stands for.

    Attributes:
        title: The theorem's name in words.
        constructor: Makes the certificate again, when called as
            `constructor(empirical, n=..., delta=..., low=..., high=..., **inputs)`.
        is_vote: Whether the certificate is for a majority vote.
    """

    title: str
    constructor: Callable[..., PyTree]
    is_vote: bool = False


THEOREMS: dict[str, Theorem] = {}


def theorem_name(label: str) -> str:
    """The theorem in words, followed by its label."""
    title = THEOREMS[label].title if label in THEOREMS else "a theorem unknown to this boundjax"
    return f"{title} ({printable(label)})"
