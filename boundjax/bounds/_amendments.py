"""What raises a theorem's bound afterwards: copied rows (D2), and targets beyond the range (D3).

Each is recorded among a certificate's `inputs`, so that it is printed, saved and recomputed.
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from boundjax._numerics.rounding import upper_total

AMENDMENTS = ("copies", "bound_with_copies", "clipped_rows", "clipping")
CLIPPED_TO = "Predictions and targets are clipped to "


def amended(bound: jax.Array, inputs: Mapping[str, jax.Array]) -> jax.Array:
    """A theorem's bound, after whichever amendments `inputs` holds."""
    if "bound_with_copies" in inputs:
        bound = jnp.maximum(bound, inputs["bound_with_copies"])
    if "clipping" in inputs:
        excess = inputs["clipping"]
        bound = jnp.where(excess == 0, bound, upper_total(bound, excess))
    return bound


def clipped_range(assumptions: Sequence[str]) -> str | None:
    """The range that a certificate's targets are clipped to, in words, if there is one."""
    ranges = (text.removeprefix(CLIPPED_TO) for text in assumptions if text.startswith(CLIPPED_TO))
    return next((text.rstrip(".") for text in ranges), None)


def amendments_text(inputs: Mapping[str, jax.Array]) -> str:
    """What follows a certificate's sentence, if any rows were clipped or left out."""
    text = ""
    if clipped := int(inputs.get("clipped_rows", 0)):
        text += f" {_rows(clipped)} had a target beyond that range"
        excess = float(inputs.get("clipping", 0))
        text += f", for which the bound includes {excess:.4g}." if excess else "."
    if copies := int(inputs.get("copies", 0)):
        text += (
            f" {_rows(copies)} looked copied, and did not count. To tighten the bound, drop the "
            "copies, or pass groups= to Holdout or Progressive."
        )
    return text


def _rows(count: int) -> str:
    return f"{count:,} certifying row{'s' * (count != 1)}"
