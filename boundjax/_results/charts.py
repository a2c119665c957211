"""Drawing plain numbers on matplotlib axes."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from boundjax._numerics.extras import import_extra
from boundjax._numerics.pytrees import RawInput
from boundjax._results.comparison_table import Standings, mean_name
from boundjax._results.table import Summary, short_names
from boundjax.bounds import format_up

if TYPE_CHECKING:
    from matplotlib.patches import Patch

Axes = RawInput
"""A matplotlib `Axes`, or `None` for a new figure. matplotlib is optional, so it is not named."""

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_BLUE, _ORANGE = _COLOURS[:2]
_PALE_BLUE, _PALE_ORANGE, _GREY = "#B3D5E8", "#F5CDAD", "#999999"
_LONGEST_NAME = 44
_INCHES_A_LABEL = 0.17


def draw_selection(summary: Summary, ax: Axes) -> Axes:
    """A bar for each class: its empirical risk, then its penalty, ending at its certificate."""
    rows, chosen = summary.rows, summary.chosen
    ax = _axes(ax, (8.5, min(1.7 + 0.3 * len(rows), 9)))
    sound = [position for position, row in enumerate(rows) if row.problem is None]
    empirical, bounds = np.array([(row.empirical, row.bound) for row in rows])[sound].T
    # A quantile's vacuous bound is infinite, so its bar runs to the edge of the plot.
    edge = 1.1 * np.append(empirical, bounds[np.isfinite(bounds)]).max(initial=-np.inf)
    bounds = np.where(np.isinf(bounds), edge, bounds)
    low = min(0, empirical.min(initial=0))
    labelled = _positions_to_label(ax, len(rows), chosen)
    crowded = len(labelled) < len(rows)

    def bars(
        start: float | np.ndarray, end: np.ndarray, colour: str, winner: str, label: str
    ) -> "Patch":
        colours = [winner if position == chosen else colour for position in sound]
        ax.barh(sound, end - start, 1 if crowded else 0.7, start, color=colours, label=label)
        return import_extra("matplotlib.patches", "plot").Patch(color=colour, label=label)

    handles = [
        bars(low, empirical, _BLUE, _ORANGE, "empirical risk"),
        bars(empirical, bounds, _PALE_BLUE, _PALE_ORANGE, "penalty"),
        *ax.plot(bounds, sound, "kD", markersize=2 if crowded else 4, label="certificate"),
        ax.axvline(rows[chosen].bound, color=_ORANGE, linewidth=1, linestyle=":", label="chosen"),
    ]
    for position, row in enumerate(rows):
        if row.problem is not None and crowded:
            ax.plot(low, position, "x", color="dimgrey", markersize=4, clip_on=False)
        elif row.problem is not None:
            _note(ax, "failed", low, position, color="dimgrey", style="italic")
        elif position == chosen or not crowded:
            weight = "bold" if position == chosen else "normal"
            _note(ax, format_up(row.bound), bounds[sound.index(position)], position, weight=weight)

    _name_bars(ax, [row.name for row in rows], labelled, chosen)
    ax.set_xlim(low, low + 1.18 * (bounds.max(initial=low) - low or 1))
    ax.set_xlabel(summary.risk.replace("$", r"\$"))
    ax.set_title(textwrap.fill(summary.heading, 60), fontsize=10, loc="right", pad=22)
    ax.legend(
        handles=handles,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        frameon=False,
        fontsize=8,
        borderaxespad=0,
        columnspacing=1,
    )
    return ax


def draw_comparison(standings: Standings, ax: Axes) -> Axes:
    """A bar for each candidate, from 0 to its certified regret. The beaten ones are grey."""
    entries, chosen = standings.entries, standings.chosen
    ax = _axes(ax, (8.5, min(1.7 + 0.3 * len(entries), 9)))
    labelled = _positions_to_label(ax, len(entries), chosen)
    crowded = len(labelled) < len(entries)
    regrets = np.nan_to_num([entry.regret for entry in entries], posinf=0)
    colours = [_BLUE if entry.contender else _GREY for entry in entries]
    colours[chosen] = _ORANGE
    ax.barh(range(len(entries)), regrets, 1 if crowded else 0.7, color=colours)
    for position in [chosen] if crowded else labelled:
        weight = "bold" if position == chosen else "normal"
        _note(ax, format_up(entries[position].regret), regrets[position], position, weight=weight)

    _name_bars(ax, [entry.name for entry in entries], labelled, chosen)
    ax.set_xlim(0, 1.18 * (regrets.max() or 1))
    mean = mean_name(standings.higher_is_better)
    ax.set_xlabel(f"certified regret: how far the true {mean} can be from the best")
    ax.set_title(standings.heading, fontsize=10, loc="right", pad=22)
    patch = import_extra("matplotlib.patches", "plot").Patch
    key = {"winner": _ORANGE, "contender": _BLUE, "beaten": _GREY}
    handles = [patch(color=colour, label=label) for label, colour in key.items()]
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    ax.legend(handles=handles, ncols=3, frameon=False, fontsize=8, **place)
    return ax


def draw_class_weights(
    names: Sequence[str], betas: np.ndarray, weights: np.ndarray, beta: float | None, ax: Axes
) -> Axes:
    """A line for each class, from `weights[beta, class]`. Only the heaviest are named."""
    ax = _axes(ax, (8.5, 4))
    named = sorted(np.argsort(-np.nan_to_num(weights).max(axis=0), kind="stable")[: len(_COLOURS)])
    lines = ax.plot(betas, weights, color=_GREY, linewidth=0.6)
    labels = _labels(names)
    for position, colour in zip(named, _COLOURS, strict=False):
        lines[position].set(color=colour, linewidth=1.8, zorder=3, label=labels[position])
    if others := [line for position, line in enumerate(lines) if position not in named]:
        others[0].set_label(f"{len(others)} other{'s' * (len(others) > 1)}")
    handles = [lines[position] for position in named] + others[:1]
    if beta is not None and betas.min() <= beta <= betas.max():
        handles.append(ax.axvline(beta, color="dimgrey", linestyle=":", label=f"β = {beta:.3g}"))
    ax.set(xlabel="inverse temperature β", ylabel="posterior weight")
    ax.set_xscale("log" if betas.min() > 0 else "linear")
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return ax


def draw_suprema(suprema: np.ndarray, kind: str, upper: float | None, ax: Axes) -> Axes:
    """A histogram of the suprema, with their mean and any bound that needs no sampling."""
    ax = _axes(ax, (6.5, 3.8))
    ax.hist(suprema, _bin_edges(suprema), color=_PALE_BLUE, edgecolor="white", linewidth=0.5)
    ax.axvline(suprema.mean(), color=_BLUE, label=f"mean {suprema.mean():.4g}")
    if upper is not None:
        ax.axvline(upper, color=_ORANGE, linestyle="--", label=f"at most {format_up(upper)}")
    meaning = "exact" if kind == "exact" else f"{kind} bound"
    ax.set(xlabel=f"supremum for one draw of the signs ({meaning})", ylabel="draws")
    ax.legend(frameon=False, fontsize=9)
    return ax


def draw_against_n(curves: Mapping[str, np.ndarray], xlabel: str, ax: Axes) -> Axes:
    """For each name, lines through the rows `(n, empirical, bound, test)` of its array."""
    ax = _axes(ax, (7.5, 4))
    handles = []
    for position, (label, points) in enumerate(zip(_labels(curves), curves.values(), strict=True)):
        n, empirical, bound, test = points[np.argsort(points[:, 0], kind="stable")].T
        colour = _COLOURS[position % len(_COLOURS)]
        handles += ax.plot(n, bound, "o-", color=colour, markersize=4, label=label)
        ax.plot(n, empirical, ".--", color=colour, linewidth=1)
        if np.isfinite(test).any():
            ax.plot(n, test, "x:", color=colour, markersize=5, linewidth=1)
        ax.fill_between(n, empirical, bound, color=colour, alpha=0.1, linewidth=0)
    key_colour = _COLOURS[0] if len(curves) == 1 else "dimgrey"
    handles += ax.plot([], [], ".--", color=key_colour, linewidth=1, label="empirical risk")
    if any(np.isfinite(points[:, 3]).any() for points in curves.values()):
        handles += ax.plot([], [], "x:", color=key_colour, linewidth=1, label="test risk")
    ax.set(xscale="log", xlabel=xlabel, ylabel="risk")
    ax.legend(handles=handles, frameon=False, fontsize=9)
    return ax


def draw_band(points: np.ndarray, ylabel: str, ax: Axes) -> Axes:
    """A running mean inside its interval, from the rows `(n, mean, low, high)` of `points`."""
    n, mean, low, high = points
    ax = _axes(ax, (7.5, 4))
    ax.plot(n, mean, color=_BLUE, label="observed")
    ax.fill_between(n, low, high, color=_PALE_BLUE, linewidth=0, label="expected, certified")
    ax.set(xscale="log", xlabel="rows so far", ylabel=ylabel)
    ax.legend(frameon=False, fontsize=9)
    return ax


def _axes(ax: Axes, inches: tuple[float, float]) -> Axes:
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "Plotting")
        ax = pyplot.subplots(figsize=inches, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def _name_bars(ax: Axes, names: list[str], labelled: list[int], chosen: int) -> None:
    """List the bars from the top down, with a star beside the chosen one."""
    labels = _labels(names)
    ax.set_yticks(labelled, [f"{'★ ' * (at == chosen)}{labels[at]}" for at in labelled], fontsize=9)
    ax.get_yticklabels()[labelled.index(chosen)].set(color=_ORANGE, weight="bold")
    ax.set_ylim(len(names) - 0.4, -0.6)


def _labels(names: Iterable[str]) -> list[str]:
    """Escape names for matplotlib, where $ starts a formula and a leading _ hides a label."""
    texts = [name.replace("$", r"\$") for name in short_names(names, _LONGEST_NAME)]
    return [f" {text}" if text.startswith("_") else text for text in texts]


def _note(ax: Axes, text: str, x: float, y: float, **style: str) -> None:
    backing = {"facecolor": ax.get_facecolor(), "edgecolor": "none", "pad": 0.5}
    ax.annotate(
        text, (x, y), (6, 0), textcoords="offset points", va="center", size=8, bbox=backing, **style
    )


def _positions_to_label(ax: Axes, count: int, chosen: int) -> list[int]:
    """As many evenly spaced classes as have room for a name, the chosen one among them."""
    room = max(ax.bbox.height / ax.figure.dpi / _INCHES_A_LABEL, 1)
    step = math.ceil(count / room)
    return list(range(chosen % step, count, step))


def _bin_edges(values: np.ndarray, bins: int = 30) -> np.ndarray:
    """Bin edges for values on a lattice, as error counts are, so that no bin gets extra points."""
    least, spread = values.min(), np.ptp(values)
    if spread == 0:
        return least + (abs(least) or 1) * np.array([-0.01, 0.01])
    gaps = np.diff(np.unique(values))
    step = gaps[gaps > min(1e-4 * spread, gaps.max() / 2)].min()
    width = step * math.ceil(spread / bins / step)
    return least - step / 2 + width * np.arange(math.ceil((spread + step) / width) + 1)
