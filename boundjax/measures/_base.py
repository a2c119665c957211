"""What every measure provides, and what it is given."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal

import jax
import numpy as np

from boundjax._numerics.labels import Labels
from boundjax._numerics.messages import printable
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import (
    Array,
    RawInput,
    Scalar,
    defining_class,
    is_ours,
    is_outdated,
    is_traced,
    pytree,
    static,
)
from boundjax._numerics.requirements import Requirement
from boundjax.bounds import Certificate, by_group, restated

_KNOWN_LABELS = (
    "There are no labels but those listed or seen in y. One with no rows counts at its worst."
)
_SEEN_CAP = (
    "No largest weight was stated, so the claim is for weights that are cut to the heaviest among "
    "the rows that count. It leaves out the extra weight of any heavier row."
)


@pytree
class Observations:
    """The certifying rows, as a `Measure` receives them. Every array has one entry for each row.

    Attributes:
        y: The targets. Labels are numbered; `index` gives a label's number.
        predictions: What the measure `reads`: numbered labels, scores, values or losses.
        covariates: What the measure's `covariates` made of x.
        weights: The rows' weights, or `None`.
        groups: Each row's group, numbered from 0, or `None` if the rows are independent.
        max_weight: The largest weight that any row can have, if it was stated.
        labels: The set of labels. It is `None` for values, and for traced labels that were not
            listed, which then keep their own numbers.
    """

    y: Array
    predictions: Array
    covariates: Array | None = None
    weights: Array | None = None
    groups: Array | None = None
    max_weight: Scalar | None = None
    labels: Labels | None = static(default=None)

    def index(self, label: RawInput) -> RawInput:
        """The number that stands for a label in `y` and `predictions`."""
        if self.labels is None:
            return label
        if label not in self.labels.values:
            raise ValueError(unknown_label(label, self.labels))
        return self.labels.values.index(label)


class Measure(abc.ABC):
    """The base class of every measure: a way to certify one model from its predictions.

    Most measures are a ratio of two means. For those, subclass `Ratio`, which does the rest.

    Attributes:
        reads: What `predictions` holds: `"labels"`, `"values"`, or `"scores"` that rise with the
            chance of the label `positive`.
        is_score: Whether higher is better. The certificate then bounds 1 less the score.
        takes_groups: Whether `certify` allows for `groups` and `weights`. If not, they are refused.
        positive: The label that the measure is about, if there is one.
    """

    reads: ClassVar[Literal["labels", "scores", "values", "losses"]] = "labels"
    is_score: ClassVar[bool] = True
    takes_groups: ClassVar[bool] = False
    positive: RawInput = None

    # The word before the measure's name in a sentence.
    _article: ClassVar[str] = ""
    # Whether a prediction that is none of y's labels arrives as `UNKNOWN`, and counts as a miss.
    _takes_strays: ClassVar[bool] = False

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        # Allowing for groups is a claim about one particular `certify`.
        if is_outdated(cls, "takes_groups", ["certify"]):
            cls.takes_groups = False

    @abc.abstractmethod
    def certify(self, rows: Observations, *, delta: Scalar, q: Scalar) -> Certificate:
        """Return an upper bound that fails with probability at most `q` · `delta`."""

    def describe(self) -> str:
        """Return the measure's name, as it should read in a sentence."""
        return type(self).__name__

    def covariates(self, x: RawInput) -> Array | None:
        """Return what the measure needs to know of each row of x, which is as the user gave it."""
        return None

    def requirements(self) -> list[Requirement]:
        """What the measure's own arguments must satisfy."""
        return []

    def _shortage(self) -> str:
        """Why the bound is vacuous when the rows are too few."""
        return "no row counts towards it"


def unknown_label(label: RawInput, labels: Labels) -> str:
    shown = ", ".join(map(repr, labels.values[:10])) + ", …" * (len(labels) > 10)
    return printable(
        f"The label {spelled(label)} is not among the labels, which are {shown}. Spell it as y "
        "does. If it is only too rare to have been seen, list every label in labels=."
    )


def spelled(label: RawInput) -> str:
    return repr(label.item() if isinstance(label, np.generic) else label)


def measure_requirements(measure: Measure, *, grouped: bool, weighted: bool) -> list[Requirement]:
    """What a measure asks of its own arguments, and of the call that it is used in."""
    return [
        *measure.requirements(),
        (
            measure.reads in ("labels", "scores", "values")
            or is_ours(defining_class(type(measure), "reads")),
            "reads must be 'labels', 'scores' or 'values'. For a mean loss, use Subgroup.",
        ),
        (
            measure.takes_groups or not grouped,
            "there is no proof for it on rows that come in groups. Keep one random row of each "
            "group and leave out groups=, or use a loss or a measure such as Recall or FScore.",
        ),
        (
            measure.takes_groups or not weighted,
            "there is no proof for it on weighted rows. Leave out weights=, or use a loss or a "
            "measure such as Recall or FScore.",
        ),
    ]


def certify_measure(measure: Measure, rows: Observations, delta: Scalar, q: Scalar) -> Certificate:
    """The measure's certificate, with its sentence and its assumptions."""
    certificate = measure.certify(rows, delta=delta, q=q)
    weighted = "weighted " * (rows.weights is not None)
    certificate = restated(
        certificate,
        subject=f"{measure._article}{weighted}{measure.describe()}",
        is_score=measure.is_score,
        shortage=measure._shortage(),
    )
    if "is_label" in certificate.inputs:
        certificate = certificate.assuming(_KNOWN_LABELS)
    if rows.weights is not None and rows.max_weight is None:
        certificate = certificate.assuming(_SEEN_CAP)
    elif rows.weights is not None:
        certificate = certificate.assuming("No row can have a weight above max_weight.")
    return certificate if rows.groups is None else by_group(certificate)


def each_row(rows: Observations, change: Callable[[Array], Array]) -> Observations:
    """The rows, with every array that has an entry for each of them changed."""
    changed = jax.tree.map(change, dataclasses.replace(rows, max_weight=None))
    return dataclasses.replace(changed, max_weight=rows.max_weight)


def padded_rows(rows: Observations) -> tuple[Observations, int]:
    """Known rows in one of a few lengths, so that few programs are compiled, and their count."""
    n = len(rows.y)
    if is_traced(rows):
        return rows, n
    length = padded_length(n, coarse=n <= 2**14)
    return each_row(rows, lambda array: with_padding(array, length)), n
