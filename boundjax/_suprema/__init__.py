"""Monte Carlo estimates of Rademacher complexity.

A *draw* is one vector of random signs σ_i = ±1, with a sign for each row. A model's *signed sum* is
Σ σ_i g(z_i), where g(z_i) is its loss or score on row i. Each module finds the supremum of that sum
over one kind of class, for many draws at once.
"""

from boundjax._suprema.ascent import ascent_suprema
from boundjax._suprema.cells import (
    partition_suprema,
    pruning_suprema,
    regression_partition_suprema,
)
from boundjax._suprema.driver import automatic, check_request
from boundjax._suprema.finite import model_suprema
from boundjax._suprema.intervals import interval_suprema
from boundjax._suprema.kernel import kernel_suprema
from boundjax._suprema.linear import linear_suprema
from boundjax._suprema.stumps import stump_suprema
from boundjax._suprema.words import signs

__all__ = [
    "ascent_suprema",
    "automatic",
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
