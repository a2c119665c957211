"""Bounded losses, and the surrogates that models are trained on.

A loss maps a batch of a model's outputs and targets to one value a row. A classifier's outputs are
a score for each label in sorted order, or for two labels one score (positive means the second), and
its targets are the labels' indices; `select` makes those from the labels as you spell them.
With several values or tags a row, there is one output for each, and a positive score sets its tag.
"""

from boundjax._numerics.exports import publish
from boundjax.losses._base import Loss
from boundjax.losses._base import clipping_text as clipping_text
from boundjax.losses._base import in_shape as in_shape
from boundjax.losses._base import label_scores as label_scores
from boundjax.losses._base import over_outputs as over_outputs
from boundjax.losses._base import range_text as range_text
from boundjax.losses._base import risk_name as risk_name
from boundjax.losses._bounded import Bounded
from boundjax.losses._classification import (
    Brier,
    ClassificationLoss,
    ClippedCrossEntropy,
    Hamming,
    Ramp,
    ZeroOne,
)
from boundjax.losses._classification import ScoredZeroOne as ScoredZeroOne
from boundjax.losses._ends import for_each_output as for_each_output
from boundjax.losses._ends import is_single as is_single
from boundjax.losses._regression import Absolute, Pinball, RegressionLoss, Squared
from boundjax.losses._regression import ClippedLoss as ClippedLoss

__all__ = [
    "Absolute",
    "Bounded",
    "Brier",
    "ClassificationLoss",
    "ClippedCrossEntropy",
    "Hamming",
    "Loss",
    "Pinball",
    "Ramp",
    "RegressionLoss",
    "Squared",
    "ZeroOne",
]

publish(__name__)
