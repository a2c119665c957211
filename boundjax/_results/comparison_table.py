"""A comparison in words, as a table and as a data frame."""

import dataclasses
import math
from typing import NamedTuple

from boundjax._numerics.extras import import_extra
from boundjax._numerics.pytrees import PyTree, Scalar
from boundjax._results.table import Layout, format_figure, short_names
from boundjax.bounds import Status, format_confidence, format_up

_GO_ON = "To go on, pass this result to `race` as `resume`."
_WHY_STOPPED = {
    "regret": "It stopped at the regret asked for.",
    "rows": "It stopped at the last row, before it reached the regret asked for.",
    "interrupted": f"It was interrupted. {_GO_ON}",
    "failed": f"It was stopped by an error. {_GO_ON}",
}


class Entry(NamedTuple):
    """One candidate, which was scored on n rows or groups."""

    name: str
    q: float
    n: int
    empirical: float
    regret: float
    contender: bool


@dataclasses.dataclass(frozen=True)
class Standings:
    """A comparison in plain Python values. Only a race has `stopped` and `possible_scores`."""

    entries: tuple[Entry, ...]
    chosen: int
    delta: Scalar
    status: Status
    higher_is_better: bool
    unit: str
    stopped: str | None
    possible_scores: int | None

    @property
    def heading(self) -> str:
        candidates = counted(len(self.entries), "candidates")
        rows = counted(max(entry.n for entry in self.entries), self.unit)
        if self.stopped is None:
            return f"A comparison of {candidates} on {rows}"
        return f"A race of {candidates} on up to {rows}"

    @property
    def remarks(self) -> list[str]:
        if self.unit == "groups":
            return [f"The {mean_name(self.higher_is_better)} is for a random row of a new group."]
        if self.stopped is None or self.possible_scores is None:
            return []
        used = sum(entry.n for entry in self.entries)
        share = f"{used:,} of {self.possible_scores:,} scores ({used / self.possible_scores:.0%})"
        return [f"The race used {share}. {_WHY_STOPPED[self.stopped]}"]

    @property
    def conclusion(self) -> str:
        if self.status != Status.OK:
            return f"The comparison could not be certified. {self.status.explanation}"
        name = short_names(entry.name for entry in self.entries)[self.chosen]
        regret, mean = self.entries[self.chosen].regret, mean_name(self.higher_is_better)
        confidence = f"With confidence {format_confidence(self.delta)}"
        if regret == 0:
            better = "higher" if self.higher_is_better else "lower"
            return f"{confidence}, no candidate has a {better} true {mean} than {name}."
        contenders = sum(entry.contender for entry in self.entries)
        return (
            f"{confidence}, the true {mean} of {name} is within {format_up(regret)} of the best, "
            f"which is one of {contenders:,} contenders."
        )


def laid_out(standings: Standings) -> Layout:
    is_race = standings.stopped is not None
    figures = [
        [
            f"{entry.q:.3g}",
            *[f"{entry.n:,}"] * is_race,
            "-" if math.isnan(entry.empirical) else format_figure(entry.empirical),
            format_up(entry.regret),
            "yes" if entry.contender else "no",
        ]
        for entry in standings.entries
    ]
    return Layout(
        standings.heading,
        ["candidate", "q", *["rows"] * is_race, "empirical", "regret ≤", "contender"],
        [entry.name for entry in standings.entries],
        figures,
        standings.chosen,
        standings.remarks,
        standings.conclusion,
    )


def as_frame(standings: Standings) -> PyTree:
    frame = import_extra("pandas", "to_frame").DataFrame(standings.entries)
    frame["chosen"] = frame.index == standings.chosen
    return frame.set_index("name").rename_axis("candidate")


def mean_name(higher_is_better: bool) -> str:
    return "mean score" if higher_is_better else "risk"


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"
