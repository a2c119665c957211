"""Each class's prior, and how its posterior is sampled."""

from boundjax._classes.gibbs.exact import CellSampling, FiniteSampling

__all__ = ["CellSampling", "FiniteSampling"]


class LogisticSampling: ...


class RidgeSampling: ...


class MLPSampling: ...


class ParametricSampling: ...
