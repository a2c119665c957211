"""Monte Carlo Rademacher complexity: sign draws, signed sums and their suprema."""

from boundjax._complexity.ascent import ascent_suprema
from boundjax._complexity.cells import (
    partition_suprema,
    pruning_suprema,
    regression_partition_suprema,
)
from boundjax._complexity.driver import check_request
from boundjax._complexity.finite import model_suprema
from boundjax._complexity.intervals import interval_suprema
from boundjax._complexity.kernel import kernel_suprema
from boundjax._complexity.linear import linear_suprema
from boundjax._complexity.public import rademacher_finite, rademacher_linear
from boundjax._complexity.result import Complexity
from boundjax._complexity.stumps import stump_suprema
from boundjax._complexity.words import signs

__all__ = [
    "Complexity",
    "ascent_suprema",
    "check_request",
    "interval_suprema",
    "kernel_suprema",
    "linear_suprema",
    "model_suprema",
    "partition_suprema",
    "pruning_suprema",
    "rademacher_finite",
    "rademacher_linear",
    "regression_partition_suprema",
    "signs",
    "stump_suprema",
]
