"""Monte Carlo Rademacher complexity: sign draws, signed sums and their suprema."""

from boundjax._suprema.ascent import ascent_suprema
from boundjax._suprema.cells import (
    partition_suprema,
    pruning_suprema,
    regression_partition_suprema,
)
from boundjax._suprema.driver import check_request
from boundjax._suprema.finite import model_suprema
from boundjax._suprema.intervals import interval_suprema
from boundjax._suprema.kernel import kernel_suprema
from boundjax._suprema.linear import linear_suprema
from boundjax._suprema.stumps import stump_suprema
from boundjax._suprema.words import signs

__all__ = [
    "ascent_suprema",
    "check_request",
    "interval_suprema",
    "kernel_suprema",
    "linear_suprema",
    "model_suprema",
    "partition_suprema",
    "pruning_suprema",
    "regression_partition_suprema",
    "signs",
    "stump_suprema",
]
