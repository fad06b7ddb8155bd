"""Lines and points that stand for a mean over seeds, with its 95% interval."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from agefl.analysis.intervals import interval
from agefl.reports.chart import BLUE, GREY, Chart, label_axes, line_style

_GRID_POINTS = 120


def draw_bands(
    chart: Chart, axes: Axes, curves: pd.DataFrame, x: str, y: str, names: Mapping[str, str]
) -> None:
    """A line and a band for each label in `names`, over the span that all its seeds cover."""
    for index, (label, name) in enumerate(names.items()):
        runs = [run for _, run in curves[curves["label"] == label].groupby("seed")]
        if not runs:
            continue
        start, end = max(run[x].iloc[0] for run in runs), min(run[x].iloc[-1] for run in runs)
        grid = np.linspace(start, max(start, end), _GRID_POINTS)
        values = np.array([np.interp(grid, run[x], run[y]) for run in runs])
        _, mean, low, high = np.array([interval(column) for column in values.T]).T
        style = line_style(index)
        chart.name(name, axes.plot(grid, mean, marker="o" if start >= end else "", **style)[0])
        _shade(axes, grid, low, high, style["color"])
    label_axes(axes, x, y)


def draw_level(chart: Chart, axes: Axes, name: str, level: float, index: int) -> None:
    """A level line, for a scheduler that does not learn."""
    if not np.isnan(level):
        chart.name(name, axes.axhline(level, linewidth=1, **line_style(index)))


def against_key(means: pd.DataFrame, runs: pd.DataFrame, key: str, figures: Sequence[str]) -> Chart:
    """A panel for each figure, with a line for each variant over the values of a varied key."""
    chart = Chart(len(figures), height=2.6)
    for axes, figure in zip(chart.panels, figures, strict=True):
        rows = means[means["figure"] == figure]
        for index, (variant, line) in enumerate(rows.groupby("variant", sort=False)):
            line, style = line.sort_values(key), line_style(index)
            chart.name(str(variant), axes.plot(line[key], line["mean"], marker="o", **style)[0])
            _shade(axes, line[key], line["low"], line["high"], style["color"])
        if figure == "utility" and "bound" in runs and runs["bound"].notna().any():
            bounds = runs.groupby(key)["bound"].max()
            chart.name("upper bound", axes.plot(bounds, "_", color=GREY, markersize=16, mew=2)[0])
        label_axes(axes, key, figure)
    return chart


def point_by_point(statistics: pd.DataFrame, figures: Sequence[str], from_zero: bool) -> Chart:
    """A panel for each figure, with a row for each label."""
    chart = Chart.of_rows(list(statistics["label"].unique()), len(figures))
    for axes, figure in zip(chart.panels, figures, strict=True):
        rows = statistics[statistics["figure"] == figure]
        if from_zero:
            axes.axvline(0, color=GREY, linewidth=0.8)
        axes.hlines(range(len(rows)), rows["low"], rows["high"], BLUE)
        axes.plot(rows["mean"], range(len(rows)), "o", color=BLUE)
        label_axes(axes, figure)
    return chart


def _shade(axes: Axes, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str) -> None:
    """A band that leaves the scale to the lines, which a wide band would flatten."""
    limits = axes.dataLim.frozen()
    axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.dataLim.set(limits)
    axes.autoscale_view()
