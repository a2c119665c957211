"""What every loss provides, and what it may declare about itself."""

import abc
import dataclasses
import math
from typing import ClassVar, Literal, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.integers import unwrapped
from boundjax._numerics.labels import Labels
from boundjax._numerics.pytrees import Array, Scalar, is_outdated, is_traced, pytree, static
from boundjax._numerics.requirements import Requirement

# A subclass that overrides any of these methods is another function of the outputs.
_BEHAVIOUR = ("__call__", "errors", "decode", "range", "ends")
# These declarations select theorems and shortcuts, so they must be true of that function.
_CLAIMS = (
    "is_zero_one",
    "is_hamming",
    "bounds_error_rate",
    "takes_tags",
    "error_power",
    "convex",
    "lipschitz",
)
_MOST_RANGES_SHOWN = 4


@pytree
class Loss(abc.ABC):
    """The base class of every loss: a function of a model's outputs with a range known in advance.

    To write a loss, subclass this and define `__call__` and `range`. The other members are
    declarations, which let boundjax use sharper theorems and are taken on trust. A subclass of a
    built-in loss that overrides what the loss computes does not inherit them.

    Attributes:
        labels: The set of labels, which `select` fills in for a classifier.
        target_shape: The shape of a row's targets, which `select` fills in if there are several.
        predicts: `"labels"` or `"values"`, or `None` if the loss can serve either.
        reads: What a classifier must provide: `"labels"`, `"scores"` or `"probabilities"`.
        is_zero_one: Whether the loss is 1 for a wrong label and 0 for the right one.
        is_hamming: Whether the loss is the share of a row's tags that are wrong.
        bounds_error_rate: Whether the loss is never below the 0-1 loss.
        takes_tags: Whether a row may have several tags, each 0 or 1, in place of one label.

    >>> class Missed(bj.losses.Loss):
    ...     range = (0.0, 1.0)
    ...
    ...     def __call__(self, outputs, y):
    ...         return 1.0 * (abs(outputs - y) > 0.5)
    >>> Missed()(jnp.array([1.0, 2.0]), jnp.array([1.2, 1.2])).tolist()
    [0.0, 1.0]
    """

    labels: Labels | None = static(default=None, kw_only=True)
    target_shape: tuple[int, ...] = dataclasses.field(
        default=(), kw_only=True, repr=False, metadata={"static": True}
    )

    predicts: ClassVar[Literal["labels", "values"] | None] = None
    reads: ClassVar[Literal["labels", "scores", "probabilities"]] = "scores"
    is_zero_one: ClassVar[bool] = False
    is_hamming: ClassVar[bool] = False
    bounds_error_rate: ClassVar[bool] = False
    takes_tags: ClassVar[bool] = False

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        for claim in _CLAIMS:
            if is_outdated(cls, claim, _BEHAVIOUR):
                setattr(cls, claim, vars(Loss)[claim])

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata.get("static"):
                object.__setattr__(self, field.name, unwrapped(getattr(self, field.name)))

    @abc.abstractmethod
    def __call__(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The loss of each row."""

    @property
    @abc.abstractmethod
    def range(self) -> tuple[Scalar, Scalar]:
        """The least and the greatest value that the loss can take."""

    @property
    def convex(self) -> bool:
        """Whether an average of predictions loses at most the average of their losses."""
        return False

    @property
    def target_range(self) -> tuple[jax.Array, jax.Array] | None:
        """The range that predicted values are clipped to, or `None` if they are not clipped."""
        return None

    @property
    def error_power(self) -> int | None:
        """The p for which the loss is |prediction − target|^p within `target_range`, if any."""
        return None

    @property
    def has_tags(self) -> bool:
        """Whether each row has several tags."""
        return self.labels is not None and bool(self.target_shape)

    @property
    def width(self) -> int:
        """How many outputs a built-in model gives for each row: 1 for a value or for two labels."""
        if self.labels is None or len(self.labels) == 2:
            return math.prod(self.target_shape)
        return len(self.labels)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """What gradient descent minimises in place of the loss; it need not be bounded."""
        return self(outputs, y)

    def lipschitz(self, width: int) -> Scalar | None:
        """The Lipschitz constant in the ℓ2 norm of `width` outputs, or `None` if there is none."""
        return None

    def decode(self, outputs: jax.Array) -> jax.Array:
        """The prediction for each row: a label's index, its tags, or its values."""
        if self.labels is not None:
            return called(outputs, self.target_shape)
        return shaped_if_possible(outputs, self.target_shape)

    def requirements(self) -> list[Requirement]:
        """What the loss's own arguments must satisfy."""
        return []


def label_scores(outputs: jax.Array) -> jax.Array:
    """A score for each label: a lone score s for two labels stands for (0, s)."""
    outputs = jnp.asarray(outputs, float)
    if outputs.ndim not in (1, 2):
        raise ValueError(f"Scores must have shape [rows] or [rows, labels], not {outputs.shape}.")
    if outputs.ndim == 2 and outputs.shape[1] > 1:
        return outputs
    score = outputs.reshape(-1)
    return jnp.stack([jnp.zeros_like(score), score], axis=1)


def called(outputs: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The index of the label with the best score or, for tags of this shape, which are set."""
    if shape:
        return (in_shape(outputs, shape) > 0).astype(jnp.int32)
    return jnp.argmax(label_scores(outputs), axis=1)


def in_shape(outputs: Array, shape: tuple[int, ...]) -> jax.Array:
    """Floats with one output for each of a row's targets. A model may give them as a flat row."""
    outputs, size = jnp.asarray(outputs, float), math.prod(shape)
    if outputs.shape[1:] not in (shape, (size,)):
        wanted = f"{size} outputs a row, in shape {shape}" if shape else "one output a row"
        raise ValueError(f"The loss needs {wanted}, not shape {outputs.shape}.")
    return outputs.reshape(-1, *shape)


def shaped_if_possible(outputs: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Flat outputs in the targets' shape. A loss of the user's may also read any others."""
    is_flat = len(shape) > 1 and outputs.shape[1:] == (math.prod(shape),)
    return outputs.reshape(-1, *shape) if is_flat else outputs


def over_outputs(values: Array) -> tuple[int, ...]:
    """The axes to reduce, so that one value is left for each row."""
    return tuple(range(1, values.ndim))


def risk_name(loss: Loss | None) -> str:
    """What the mean of a loss is called in a sentence."""
    if loss is None:
        return "risk"
    names = {1: "mean absolute error", 2: "mean squared error"}
    if loss.is_zero_one or loss.is_hamming:
        of_tags = "share of wrong tags" if loss.is_hamming else "share of rows with a wrong tag"
        return of_tags if loss.has_tags else "error rate"
    return names.get(loss.error_power or 0, "risk")


def range_text(loss: Loss) -> str:
    # Under `jit`, even known ends would come out traced.
    with jax.ensure_compile_time_eval():
        ends = None if is_traced(loss) else loss.target_range
    if ends is None:
        return "the loss's range"
    low, high = map(np.ravel, np.broadcast_arrays(*ends))
    whole = f"[{low.min():g}, {high.max():g}]"
    if not (np.ptp(low) or np.ptp(high)):
        return whole
    if len(low) > _MOST_RANGES_SHOWN:
        return f"each output's own range within {whole}"
    return " × ".join(map("[{:g}, {:g}]".format, low, high))


def clipping_text(loss: Loss | None) -> str:
    """What must follow the name of a loss's mean, if the loss clips the values."""
    clips = loss is not None and loss.target_range is not None
    return f" (with values clipped to {range_text(cast(Loss, loss))})" if clips else ""
