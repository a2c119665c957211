"""What every loss provides, and what it may declare about itself."""

import abc
import dataclasses
from typing import ClassVar, Literal, cast

import jax
import jax.numpy as jnp

from boundjax._numerics.integers import unwrapped
from boundjax._numerics.labels import Labels
from boundjax._numerics.pytrees import Scalar, is_outdated, is_traced, pytree, static
from boundjax._numerics.requirements import Requirement

# A subclass that overrides any of these methods is another function of the outputs.
_BEHAVIOUR = ("__call__", "errors", "decode", "range", "ends")
# These declarations select theorems and shortcuts, so they must be true of that function.
_CLAIMS = ("is_zero_one", "bounds_error_rate", "error_power", "convex", "lipschitz")


@pytree
class Loss(abc.ABC):
    """The base class of every loss: a function of a model's outputs with a range known in advance.

    To write a loss, subclass this and define `__call__` and `range`. The other members are
    declarations, which let boundjax use sharper theorems and are taken on trust. A subclass of a
    built-in loss that overrides what the loss computes does not inherit them.

    Attributes:
        labels: The set of labels, which `select` fills in for a classifier.
        predicts: `"labels"` or `"values"`, or `None` if the loss can serve either.
        reads: What a classifier must provide: `"labels"`, `"scores"` or `"probabilities"`.
        is_zero_one: Whether the loss is 1 for a wrong label and 0 for the right one.
        bounds_error_rate: Whether the loss is never below the 0-1 loss.

    >>> class Missed(bj.losses.Loss):
    ...     range = (0.0, 1.0)
    ...
    ...     def __call__(self, outputs, y):
    ...         return 1.0 * (abs(outputs - y) > 0.5)
    >>> Missed()(jnp.array([1.0, 2.0]), jnp.array([1.2, 1.2])).tolist()
    [0.0, 1.0]
    """

    labels: Labels | None = static(default=None, kw_only=True)

    predicts: ClassVar[Literal["labels", "values"] | None] = None
    reads: ClassVar[Literal["labels", "scores", "probabilities"]] = "scores"
    is_zero_one: ClassVar[bool] = False
    bounds_error_rate: ClassVar[bool] = False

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
    def width(self) -> int:
        """How many outputs a built-in model gives for each row: 1 for a value or for two labels."""
        return 1 if self.labels is None or len(self.labels) == 2 else len(self.labels)

    def surrogate(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """What gradient descent minimises in place of the loss; it need not be bounded."""
        return self(outputs, y)

    def lipschitz(self, width: int) -> Scalar | None:
        """The Lipschitz constant in the ℓ2 norm of `width` outputs, or `None` if there is none."""
        return None

    def decode(self, outputs: jax.Array) -> jax.Array:
        """The prediction for each row: a label's index, or a value."""
        return outputs if self.labels is None else jnp.argmax(label_scores(outputs), axis=1)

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


def risk_name(loss: Loss | None) -> str:
    """What the mean of a loss is called in a sentence."""
    if loss is None:
        return "risk"
    names = {1: "mean absolute error", 2: "mean squared error"}
    return "error rate" if loss.is_zero_one else names.get(loss.error_power or 0, "risk")


def range_text(loss: Loss) -> str:
    # Under `jit`, even known ends would come out traced.
    with jax.ensure_compile_time_eval():
        ends = None if is_traced(loss) else loss.target_range
    return "the loss's range" if ends is None else "[{:g}, {:g}]".format(*map(float, ends))


def clipping_text(loss: Loss | None) -> str:
    """What must follow the name of a loss's mean, if the loss clips the values."""
    clips = loss is not None and loss.target_range is not None
    return f" (with values clipped to {range_text(cast(Loss, loss))})" if clips else ""
