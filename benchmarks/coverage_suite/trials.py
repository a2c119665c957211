"""Running a cell many times, and judging its miss rate."""

import dataclasses
import zlib
from collections.abc import Callable

import jax
import numpy as np
from scipy import stats

DELTA = 0.1


@dataclasses.dataclass(frozen=True)
class Cell:
    """One experiment.

    Attributes:
        name: What is tested, and on what.
        trial: From a key to `(bounds, true risks)`: numbers, or arrays that must all hold at once.
        traceable: Whether `trial` can run under `jit` and `vmap`.
        delta: The share of trials that may miss.
    """

    name: str
    trial: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
    traceable: bool = True
    delta: float = DELTA


@dataclasses.dataclass(frozen=True)
class Tally:
    """The misses of a cell. `slack` is the mean of bound − risk, at each trial's least bound."""

    trials: int
    misses: int
    slack: float
    delta: float

    @property
    def interval(self) -> tuple[float, float]:
        """The exact 99% interval for the miss rate."""
        return tuple(stats.binomtest(self.misses, self.trials).proportion_ci(0.99))

    @property
    def refuted(self) -> bool:
        return bool(self.interval[0] > self.delta)


def run(cell: Cell, trials: int, batch: int = 50) -> Tally:
    keys = jax.random.split(jax.random.key(zlib.crc32(cell.name.encode())), trials)
    if cell.traceable:
        many = jax.jit(jax.vmap(lambda key: cell.trial(key)))
        parts = [many(keys[start : start + batch]) for start in range(0, trials, batch)]
    else:
        parts = [[np.asarray(part)[None] for part in cell.trial(key)] for key in keys]
    bounds, risks = (np.concatenate(part).reshape(trials, -1) for part in zip(*parts, strict=True))
    # Written so that a NaN is a miss.
    misses = ~(risks <= bounds).all(axis=1)
    slack = np.take_along_axis(bounds - risks, bounds.argmin(axis=1, keepdims=True), axis=1)
    return Tally(trials, int(misses.sum()), float(slack.mean()), cell.delta)
