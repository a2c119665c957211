"""The figure of the Rademacher benchmark: each workload's ratios, and the time against draws."""

import numpy as np
from matplotlib.figure import Figure

STYLES = {
    "jax": ("plain JAX", "#0072b2"),
    "numpy": ("NumPy", "#e69f00"),
    "torch": ("PyTorch", "#009e73"),
    "independent": ("boundjax, independent draws", "#cc79a7"),
    "boundjax": ("boundjax", "black"),
    "read": ("one read of the data", "grey"),
}


def draw_ratios(axes, rows):
    rivals = [name for name in ("jax", "numpy", "torch") if name in rows[0]["seconds"]]
    for place, rival in enumerate(rivals):
        ratios = np.array([row["seconds"][rival] / row["seconds"]["boundjax"] for row in rows])
        label, colour = STYLES[rival]
        heights = np.arange(len(rows)) + 0.28 * (place - 1)
        bars = axes.barh(heights, ratios - 1, 0.26, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=2, fontsize=7)
    axes.set(xscale="log", xlabel="time taken, as a multiple of boundjax's")
    axes.set_yticks(range(len(rows)), [row["work"] for row in rows])
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.1, y=0.02)
    axes.invert_yaxis()


def draw_curve(axes, curve):
    for name, (label, colour) in STYLES.items():
        points = [point for point in curve["points"] if name in point["seconds"]]
        if points:
            draws = [point["draws"] for point in points]
            times = [1e3 * point["seconds"][name] for point in points]
            axes.plot(draws, times, "--" if name == "read" else ".-", color=colour, label=label)
    axes.set(xscale="log", yscale="log", xlabel="draws", ylabel="ms")
    axes.set_xticks([point["draws"] for point in curve["points"]])
    axes.set_xticks([], minor=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.set_title("{}, {:,} × {:,}".format(curve["work"], *curve["shape"]), fontsize=10)


def draw(report, path):
    rows, curves = report["rows"], report.get("curves", [])
    figure = Figure(figsize=(11 if curves else 8, 0.5 * len(rows) + 1.6), layout="constrained")
    panels = figure.subplot_mosaic([["ratios", each["work"]] for each in curves] or [["ratios"]])
    draw_ratios(panels["ratios"], rows)
    for curve in curves:
        draw_curve(panels[curve["work"]], curve)
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    entries = figure.axes[-1].get_legend_handles_labels()
    figure.legend(*entries, frameon=False, loc="outside lower center", ncols=6, fontsize=9)
    figure.suptitle(report["device"], fontsize=10)
    figure.savefig(path, dpi=120)
