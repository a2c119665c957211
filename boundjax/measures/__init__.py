"""Measures of a model other than its mean loss, such as recall, F1 and AUC.

Pass one to `bj.certify_predictions`, or to `select` as `measure=`. A certificate's `bound` is
always on something for which lower is better: for a score, on 1 less the score. Its `score_bound`
is the lower bound on the score itself. A `positive` label is spelled as it is in y.
"""

from boundjax._numerics.exports import publish
from boundjax.measures._base import Measure, Observations
from boundjax.measures._base import certify_measure as certify_measure
from boundjax.measures._base import measure_requirements as measure_requirements
from boundjax.measures._binary import FScore, Precision, Recall, Specificity
from boundjax.measures._macro import BalancedAccuracy, MacroF1
from boundjax.measures._order import AUC, ErrorQuantile
from boundjax.measures._ratio import Ratio
from boundjax.measures._subgroup import Subgroup

__all__ = [
    "AUC",
    "BalancedAccuracy",
    "ErrorQuantile",
    "FScore",
    "MacroF1",
    "Measure",
    "Observations",
    "Precision",
    "Ratio",
    "Recall",
    "Specificity",
    "Subgroup",
]

publish(__name__)
