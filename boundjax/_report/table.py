"""A selection as a table."""

import dataclasses
import textwrap

from boundjax.bounds import format_up

_LONGEST_NAME = 64


@dataclasses.dataclass(frozen=True)
class Row:
    """One class. `problem` says why it has no certificate, if it has none."""

    name: str
    q: float
    empirical: float
    bound: float
    problem: str | None


@dataclasses.dataclass(frozen=True)
class Summary:
    """A selection in plain Python values."""

    heading: str
    rows: tuple[Row, ...]
    chosen: int
    conclusion: str


HEADER = ("class", "q", "empirical", "penalty", "bound")


def cells(row: Row) -> tuple[str, ...]:
    if row.problem is not None:
        return row.name, f"{row.q:.3g}", "-", "-", "failed"
    penalty = row.bound - row.empirical
    return row.name, f"{row.q:.3g}", _figure(row.empirical), _figure(penalty), format_up(row.bound)


def as_text(summary: Summary) -> str:
    table = [HEADER, *((_one_line(row.name), *cells(row)[1:]) for row in summary.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [summary.heading]
    for position, (name, *figures) in enumerate(table, start=-1):
        aligned = (figure.rjust(width) for figure, width in zip(figures, widths[1:], strict=True))
        marker = "*" if position == summary.chosen else " "
        lines.append(f"{marker} {name.ljust(widths[0])}  {'  '.join(aligned)}")
    lines += [
        textwrap.shorten(f"{_one_line(row.name)} failed: {row.problem}", 300)
        for row in summary.rows
        if row.problem is not None
    ]
    return "\n".join([*lines, summary.conclusion])


def _figure(value: float) -> str:
    return f"{value:#.4g}".rstrip(".")


def _one_line(name: str) -> str:
    name = " ".join("".join(c if c.isprintable() else " " for c in name).split())
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
