"""The state of a race (C3): the scores so far, and what they prove."""

import dataclasses
from typing import NamedTuple

import numpy as np

from boundjax._numerics.settings import float_dtype
from boundjax._results.comparison import Comparison
from boundjax.bounds import (
    POWERS,
    Status,
    Verdict,
    pair_nats,
    racing_limits,
    verdict,
    widest_difference,
)

# Pairs are judged this many at a time, so that few programs serve a race whose field shrinks.
_FEW_PAIRS, _MANY_PAIRS = 32, 1024
_DIFFERENCES_AT_ONCE = 2**18


@dataclasses.dataclass(frozen=True)
class Rules:
    """What the guarantee needs to be fixed before the first score."""

    names: tuple[str, ...]
    weights: np.ndarray
    delta: float
    low: float
    high: float
    higher_is_better: bool


class Look(NamedTuple):
    """What is proved once every contender has been scored on the first n rows of the order."""

    n: int
    sums: np.ndarray
    """[a, b, k − 1] is Σ (a's loss − b's)^k, in units of the range, for the contenders only."""
    limits: np.ndarray
    """[a, b] is the pair's least limit at any look. It stays as it is once either has left."""
    verdict: Verdict


class Race:
    """A race in progress.

    `look` is replaced in one step, so a result is valid wherever Ctrl-C falls. Scores are kept as
    they arrive, even if their batch is never finished.
    """

    def __init__(self, rules: Rules, order: np.ndarray, earlier: Comparison | None = None) -> None:
        self.rules, self.order, count = rules, order, len(rules.names)
        self._nats = np.asarray(pair_nats(rules.weights))
        self.scores, self._first_rows = np.full((count, len(order)), np.nan), len(order)
        if earlier is None:
            n = 0
            limits = np.full((count, count), widest_difference(rules.low, rules.high))
        else:
            n, had = int(np.asarray(earlier.n)), np.asarray(earlier.scores).shape[1]
            self.scores[:, :had], self._first_rows = earlier.scores, earlier._first_rows or had
            limits = np.array(earlier._limits)
        running = np.flatnonzero(~(limits < 0).any(axis=0))
        self.look = self._look(n, running, self._sums(running, order[:n]), limits)

    @property
    def running(self) -> np.ndarray:
        return np.flatnonzero(np.asarray(self.look.verdict.contenders))

    @property
    def regret(self) -> float:
        return float(np.asarray(self.look.verdict.regrets)[int(self.look.verdict.winner)])

    def next_rows(self, count: int) -> np.ndarray:
        return self.order[self.look.n :][:count]

    def judge(self, rows: np.ndarray) -> None:
        """Take in the next rows, on which every contender now has a score."""
        running, n = self.running, self.look.n + len(rows)
        sums = self.look.sums + self._sums(running, rows)
        first, second = np.nonzero(~np.eye(len(running), dtype=bool))
        pairs = running[first], running[second]
        # Every look's limit holds, so the least does. This is also why nobody beaten can return.
        limits = self.look.limits.copy()
        limits[pairs] = np.minimum(
            limits[pairs], self._limits(sums[first, second], self._nats[pairs], n)
        )
        self.look = self._look(n, running, sums, limits)

    def result(self, stopped: str) -> Comparison:
        look, rules = self.look, self.rules
        counts = (~np.isnan(self.scores)).sum(axis=1)
        empirical = np.nansum(self.scores, axis=1) / np.where(counts, counts, np.nan)
        # A race that resumes trusts these.
        for array in (self.scores, self.order, look.limits):
            array.flags.writeable = False
        return Comparison(
            *look.verdict,
            empirical,
            rules.weights,
            look.n,
            rules.delta,
            rules.low,
            rules.high,
            np.int32(Status.OK),
            rules.names,
            rules.higher_is_better,
            stopped=stopped,
            scores=self.scores,
            _order=self.order,
            _limits=look.limits,
            _first_rows=self._first_rows if self._first_rows < len(self.order) else None,
        )

    def _look(self, n: int, running: np.ndarray, sums: np.ndarray, limits: np.ndarray) -> Look:
        # Ties are broken by the mean losses, and their differences from the first order them too.
        means = np.zeros(len(limits))
        means[running] = sums[:, 0, 0]
        found = verdict(limits, means, self.rules.weights)
        stays = np.asarray(found.contenders)[running]
        return Look(n, sums[np.ix_(stays, stays)], limits, found)

    def _sums(self, running: np.ndarray, rows: np.ndarray) -> np.ndarray:
        low, high = self.rules.low, self.rules.high
        losses = np.clip((self.scores[np.ix_(running, rows)] - low) / (high - low), 0, 1)
        losses = -losses if self.rules.higher_is_better else losses
        sums = np.zeros((len(running), len(running), POWERS))
        step = max(_DIFFERENCES_AT_ONCE // max(losses.size, 1), 1)
        for start in range(0, len(running), step):
            differences = losses[start : start + step, None] - losses
            product = np.ones_like(differences)
            for power in range(POWERS):
                product *= differences
                sums[start : start + step, :, power] = product.sum(axis=-1)
        return sums

    def _limits(self, sums: np.ndarray, nats: np.ndarray, n: int) -> np.ndarray:
        rules, count = self.rules, len(nats)
        # Adding up n terms of at most 1, in any order, loses less than this.
        sums = (sums + n * (n + POWERS) * np.finfo(float).eps).astype(float_dtype())
        size = _FEW_PAIRS if count <= 4 * _FEW_PAIRS else _MANY_PAIRS
        chunks = np.resize(np.arange(count), (-(-count // size), size))
        limits = [
            racing_limits(
                sums[chunk],
                nats[chunk],
                n=n,
                most_rows=self._first_rows,
                delta=rules.delta,
                low=rules.low,
                high=rules.high,
            )
            for chunk in chunks
        ]
        return np.concatenate(limits)[:count]
