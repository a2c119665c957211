"""A selection as a table: text, HTML or a data frame."""

import dataclasses
import html
import math
import textwrap
from collections.abc import Iterable
from typing import cast

from boundjax._numerics.extras import import_extra
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import PyTree
from boundjax.bounds import format_down, format_up

_LONGEST_NAME = 64
_LONGEST_PROBLEM = 300
_ESTIMATES = (
    "The cross-validated (cv) values are estimates from the training rows. They only set q."
)


@dataclasses.dataclass(frozen=True)
class Row:
    """One class. `problem` says why it has no certificate, if it has none."""

    name: str
    q: float
    empirical: float
    bound: float
    problem: str | None
    posterior: float | None = None
    bits: float | None = None
    cv_risk: float | None = None
    # For a score: its cross-validated and empirical values, and its lower bound.
    scores: tuple[float, ...] | None = None
    criterion: float | None = None

    @property
    def penalty(self) -> float:
        return self.bound - self.empirical


@dataclasses.dataclass(frozen=True)
class Summary:
    """A selection in plain Python values. `risk` names what is bounded, and `rule` what chose."""

    heading: str
    rows: tuple[Row, ...]
    chosen: int
    conclusion: str
    risk: str
    terms: dict[str, list[float]]
    notes: tuple[str, ...]
    rule: str | None

    @property
    def has_posterior(self) -> bool:
        return self.rows[0].posterior is not None

    @property
    def has_bits(self) -> bool:
        return self.rows[0].bits is not None

    @property
    def has_folds(self) -> bool:
        return self.rows[0].cv_risk is not None


@dataclasses.dataclass(frozen=True)
class Layout:
    """The words and figures of a table. `header` starts with the title of the names' column."""

    heading: str
    header: list[str]
    names: list[str]
    figures: list[list[str]]
    chosen: int
    remarks: list[str]
    conclusion: str


def as_text(summary: Summary) -> str:
    return text_of(_laid_out(summary))


def as_html(summary: Summary) -> str:
    return html_of(_laid_out(summary))


def _laid_out(summary: Summary) -> Layout:
    return Layout(
        summary.heading,
        ["class", *_header(summary)],
        [row.name for row in summary.rows],
        [_figures(row) for row in summary.rows],
        summary.chosen,
        _remarks(summary),
        summary.conclusion,
    )


def text_of(layout: Layout) -> str:
    names = short_names(layout.names)
    table = [
        tuple(layout.header),
        *((name, *row) for name, row in zip(names, layout.figures, strict=True)),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [layout.heading]
    for position, (name, *figures) in enumerate(table, start=-1):
        aligned = (figure.rjust(width) for figure, width in zip(figures, widths[1:], strict=True))
        marker = "*" if position == layout.chosen else " "
        lines.append(f"{marker} {name.ljust(widths[0])}  {'  '.join(aligned)}")
    return "\n".join([*lines, *layout.remarks, layout.conclusion])


def html_of(layout: Layout) -> str:
    def line(tag: str, marker: str, name: str, figures: list[str], style: str = "") -> str:
        cells = "".join(f'<{tag} style="text-align:right">{figure}</{tag}>' for figure in figures)
        label = f'<{tag} style="text-align:left">{html.escape(name)}</{tag}>'
        return f"<tr{style}><{tag}>{marker}</{tag}>{label}{cells}</tr>"

    rows = [
        line("td", "★", name, figures, ' style="font-weight:bold"')
        if position == layout.chosen
        else line("td", "", name, figures)
        for position, (name, figures) in enumerate(zip(layout.names, layout.figures, strict=True))
    ]
    return "\n".join(
        [
            # These classes keep a notebook from reading a name between two $ as a formula.
            '<div class="tex2jax_ignore mathjax_ignore">',
            f"<p>{html.escape(layout.heading)}</p>",
            f"<table><thead>{line('th', '', layout.header[0], layout.header[1:])}</thead><tbody>",
            *rows,
            "</tbody></table>",
            *(f"<p>{html.escape(remark)}</p>" for remark in layout.remarks),
            f"<p><strong>{html.escape(layout.conclusion)}</strong></p>",
            "</div>",
        ]
    )


def as_frame(summary: Summary) -> PyTree:
    pandas = import_extra("pandas", "to_frame")
    records = [
        {
            "q": row.q,
            **({"posterior": row.posterior} if summary.has_posterior else {}),
            **({"bits": row.bits if row.problem is None else math.nan} if summary.has_bits else {}),
            **({"cv_risk": row.cv_risk} if summary.has_folds else {}),
            "empirical": row.empirical if row.problem is None else math.nan,
            "penalty": row.penalty if row.problem is None else math.nan,
            "bound": row.bound,
            **({"score": row.scores[1], "score_bound": row.scores[2]} if row.scores else {}),
            **({"criterion": row.criterion} if summary.rule else {}),
            "chosen": position == summary.chosen,
            "failure": row.problem,
            **{
                name: term[position] if row.problem is None else math.nan
                for name, term in summary.terms.items()
            },
        }
        for position, row in enumerate(summary.rows)
    ]
    return pandas.DataFrame(records, pandas.Index([row.name for row in summary.rows], name="class"))


def short_names(names: Iterable[str], longest: int = _LONGEST_NAME) -> list[str]:
    """Names on one line each. Long ones lose their middle, unless only that tells them apart."""
    whole = [printable(name) for name in names]
    half = longest // 2
    cut = [n if len(n) <= longest else f"{n[: half - 1]}…{n[-half:]}" for n in whole]
    alike: dict[str, set[str]] = {}
    for name, short in zip(whole, cut, strict=True):
        alike.setdefault(short, set()).add(name)
    starts = {
        short: max(_shared_start(min(group), max(group)) - half // 2, 0)
        for short, group in alike.items()
        if len(group) > 1
    }
    return [
        f"…{name[starts[short] :][: longest - 2]}…" if short in starts else short
        for name, short in zip(whole, cut, strict=True)
    ]


def _shared_start(first: str, last: str) -> int:
    """How many characters two names begin with in common."""
    pairs = enumerate(zip(first, last, strict=False))
    return next((position for position, (a, b) in pairs if a != b), len(first))


def _header(summary: Summary) -> list[str]:
    return [
        "q",
        *["posterior"] * summary.has_posterior,
        *["bits"] * summary.has_bits,
        *["cv estimate"] * summary.has_folds,
        *["criterion"] * (summary.rule is not None),
        *(
            ("score", "penalty", "at least")
            if summary.rows[0].scores
            else ("empirical", "penalty", "bound")
        ),
    ]


def _figures(row: Row) -> list[str]:
    weights = [f"{weight:.3g}" for weight in (row.q, row.posterior) if weight is not None]
    if row.bits is not None:
        weights.append("-" if row.problem is not None else f"{row.bits:,.0f}")
    estimate, empirical, bound = row.scores or (row.cv_risk, row.empirical, row.bound)
    if row.cv_risk is not None:
        weights.append("-" if math.isnan(row.cv_risk) else format_figure(cast(float, estimate)))
    if row.criterion is not None:
        weights.append("-" if row.problem is not None else format_figure(row.criterion))
    if row.problem is not None:
        return [*weights, "-", "-", "failed"]
    shown = format_down(bound) if row.scores else format_up(bound)
    return [*weights, format_figure(empirical), format_figure(row.penalty), shown]


def format_figure(value: float) -> str:
    return f"{value:#.4g}".rstrip(".").replace("e+0", "e+").replace("e-0", "e-")


def _remarks(summary: Summary) -> list[str]:
    names = short_names(row.name for row in summary.rows)
    rule = [f"The least criterion chooses: {summary.rule}."] if summary.rule else []
    return [
        textwrap.shorten(printable(f"{name} failed: {row.problem}"), _LONGEST_PROBLEM)
        for name, row in zip(names, summary.rows, strict=True)
        if row.problem is not None
    ] + [*map(printable, summary.notes), *[_ESTIMATES] * summary.has_folds, *rule]
