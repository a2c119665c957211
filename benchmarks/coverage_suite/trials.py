"""Running a cell many times, and judging its miss rates."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import boundjax as bj

from .faults import Fault

DELTA = 0.1

Claim = tuple[jax.Array, jax.Array]
"""Bounds and true risks: numbers, or arrays whose entries must all hold at once."""


@dataclasses.dataclass(frozen=True)
class Cell:
    """One experiment.

    Attributes:
        name: What is tested, and on what.
        fault: What is wrong with the unsound claim.
        trial: From a key to the library's claim, and an unsound one about the same sample.
        traceable: Whether `trial` can run under `jit` and `vmap`.
        delta: The share of trials that may miss.
        least_trials: How many trials it takes to catch the fault.
    """

    name: str
    fault: str
    trial: Callable[[jax.Array], tuple[Claim, Claim]]
    traceable: bool = True
    delta: float = DELTA
    least_trials: int = 100


def certificate_cell(
    name: str,
    fault: Fault,
    certify: Callable[[jax.Array], list[tuple[bj.Certificate, jax.Array]]],
    *,
    traceable: bool = True,
    least_trials: int = 100,
) -> Cell:
    """The cell of a function from a key to pairs of a certificate, or a batch, and its true risk.

    They must all hold at once, and none may be void.
    """

    def trial(key: jax.Array) -> tuple[Claim, Claim]:
        certificates, risks = zip(*certify(key), strict=True)
        sound = [jnp.where(each.status == 0, each.bound, jnp.nan) for each in certificates]
        unsound = [fault.bound(each) for each in certificates]
        return (jnp.hstack(sound), jnp.hstack(risks)), (jnp.hstack(unsound), jnp.hstack(risks))

    return Cell(name, fault.name, trial, traceable, least_trials=least_trials)


@dataclasses.dataclass(frozen=True)
class Tally:
    """The misses of a claim. `slack` is the mean of bound − risk, at each trial's least bound."""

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


class Tallies(NamedTuple):
    sound: Tally
    unsound: Tally


def run(cell: Cell, trials: int, batch: int = 50) -> Tallies:
    keys = jax.random.split(jax.random.key(zlib.crc32(cell.name.encode())), trials)
    if cell.traceable:
        many = jax.jit(jax.vmap(lambda key: cell.trial(key)))
        parts = [many(keys[start : start + batch]) for start in range(0, trials, batch)]
    else:
        parts = [jax.tree.map(lambda part: np.asarray(part)[None], cell.trial(key)) for key in keys]
    sound, unsound = jax.tree.map(lambda *each: np.concatenate(each).reshape(trials, -1), *parts)

    def tally(bounds: np.ndarray, risks: np.ndarray, missed: np.ndarray) -> Tally:
        slack = np.take_along_axis(bounds - risks, bounds.argmin(axis=1, keepdims=True), axis=1)
        return Tally(trials, int(missed.any(axis=1).sum()), float(slack.mean()), cell.delta)

    # A NaN counts against the cell either way: as the library's miss, and not as the fault's.
    return Tallies(
        tally(*sound, missed=~np.greater_equal(*sound)), tally(*unsound, missed=np.less(*unsound))
    )
