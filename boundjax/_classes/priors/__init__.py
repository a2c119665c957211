"""Each class's prior, and how its posterior is sampled."""

from boundjax._classes.priors.exact import CellSampling, FiniteSampling
from boundjax._classes.priors.linear import LogisticSampling, RidgeSampling
from boundjax._classes.priors.networks import MLPSampling, ParametricSampling

__all__ = [
    "CellSampling",
    "FiniteSampling",
    "LogisticSampling",
    "MLPSampling",
    "ParametricSampling",
    "RidgeSampling",
]
