"""Each class's prior, and how its posterior is sampled."""

from boundjax._classes.gibbs.exact import CellSampling, FiniteSampling
from boundjax._classes.gibbs.linear import LogisticSampling, RidgeSampling
from boundjax._classes.gibbs.networks import MLPSampling, ParametricSampling

__all__ = [
    "CellSampling",
    "FiniteSampling",
    "LogisticSampling",
    "MLPSampling",
    "ParametricSampling",
    "RidgeSampling",
]
