"""What a certificate assumes of the loss and of the way that the model is run, in words."""

from collections.abc import Iterable

from boundjax._contracts.capabilities import uses_floats
from boundjax._numerics.settings import float_dtype
from boundjax.bounds import CLIPPED_TO
from boundjax.losses import Loss, range_text
from boundjax.measures import Measure


def assumptions_for(
    loss: Loss | None, classes: Iterable[object] = (), measure: Measure | None = None
) -> list[str]:
    sentences = []
    reads = "losses" if measure is None else measure.reads
    if loss is not None and loss.target_range is not None:
        clipped = (
            CLIPPED_TO if reads == "losses" else "Predictions, but no targets, are clipped to "
        )
        sentences.append(f"{clipped}{range_text(loss)}.")
    elif reads == "scores":
        sentences.append("A row's score is what `log_odds` gives for the positive label.")
    elif loss is not None and loss.labels is not None and reads == "losses":
        sentences.append(
            "The set of labels is known in advance; any other label counts as an error."
        )
    if any(map(uses_floats, classes)):
        sentences.append(precision_assumption())
    return sentences


def precision_assumption() -> str:
    return (
        f"A JAX model is run on each row by itself, in {float_dtype()} and at full precision. To "
        'run its weights yourself, do so under jax.default_matmul_precision("highest").'
    )
