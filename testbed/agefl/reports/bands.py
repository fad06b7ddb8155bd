"""Lines and points that stand for a mean over seeds, with its 95% interval."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from agefl.analysis.intervals import interval
from agefl.reports.chart import BLUE, GREY, Chart, label_axes, line_style
from agefl.reports.formatting import fewer_seeds

BANDS_CAPTION = "Means over seeds, with 95% bands, which may run past the axis."
CURVES_CAPTION = BANDS_CAPTION + " A line covers only the span that all its seeds cover."
_GRID_POINTS = 120
_MARK_STYLE: dict[str, Any] = {"ha": "center", "size": 7, "bbox": {"color": "white", "pad": 0}}
_ROOM_FOR_MARKS = (0.35, 0.12)  # on each side, in shares of the x range and of the y range


def draw_bands(
    chart: Chart,
    axes: Axes,
    curves: pd.DataFrame,
    x: str,
    y: str,
    names: Mapping[str, str],
    seeds_run: int,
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
        style, name = line_style(index), name + fewer_seeds(len(runs), seeds_run)
        chart.name(name, axes.plot(grid, mean, marker="o" if start >= end else "", **style)[0])
        _shade(axes, grid, low, high, style["color"])
    label_axes(axes, x, y)


def draw_level(
    chart: Chart, axes: Axes, name: str, by_seed: "pd.Series[float]", index: int
) -> None:
    """A horizontal line at the mean over seeds, for a scheduler that does not learn."""
    if seeds := by_seed.count():
        line = axes.axhline(by_seed.mean(), linewidth=1, **line_style(index))
        chart.name(name + fewer_seeds(seeds, len(by_seed)), line)


def against_key(means: pd.DataFrame, runs: pd.DataFrame, key: str, metrics: Sequence[str]) -> Chart:
    """A panel for each metric, with a line for each variant over the values of a varied key."""
    chart, seeds_run = Chart(len(metrics), height=2.6), runs["seed"].nunique()
    for axes, metric in zip(chart.panels, metrics, strict=True):
        rows = means[means["figure"] == metric]
        for index, (variant, line) in enumerate(rows.groupby("variant", sort=False)):
            line, style = line.sort_values(key), line_style(index)
            chart.name(str(variant), axes.plot(line[key], line["mean"], marker="o", **style)[0])
            _shade(axes, line[key], line["low"], line["high"], style["color"])
            _mark_fewer_seeds(axes, line[key], line["mean"], line["seeds"], seeds_run)
        if (rows["seeds"] < seeds_run).any():
            axes.margins(*_ROOM_FOR_MARKS)
        if metric == "utility" and "bound" in runs and runs["bound"].notna().any():
            bounds = runs.groupby(key)["bound"].max()
            chart.name("upper bound", axes.plot(bounds, "_", color=GREY, markersize=16, mew=2)[0])
        label_axes(axes, key, metric)
    return chart


def label_by_label(
    statistics: pd.DataFrame, metrics: Sequence[str], seeds_run: int, from_zero: bool
) -> Chart:
    """A panel for each metric, with a row for each label."""
    chart = Chart.of_rows(list(statistics["label"].unique()), len(metrics))
    for axes, metric in zip(chart.panels, metrics, strict=True):
        rows = statistics[statistics["figure"] == metric]
        if from_zero:
            axes.axvline(0, color=GREY, linewidth=0.8)
        axes.hlines(range(len(rows)), rows["low"], rows["high"], BLUE)
        axes.plot(rows["mean"], range(len(rows)), "o", color=BLUE)
        _mark_fewer_seeds(axes, rows["mean"], range(len(rows)), rows["seeds"], seeds_run)
        label_axes(axes, metric)
    return chart


def _mark_fewer_seeds(
    axes: Axes, xs: Iterable[float], ys: Iterable[float], counts: Iterable[int], seeds_run: int
) -> None:
    """Write above each point that rests on fewer seeds than were run how many it has."""
    for x, y, seeds in zip(xs, ys, counts, strict=True):
        if seeds and (mark := fewer_seeds(seeds, seeds_run).strip()):
            axes.annotate(mark, (x, y), (0, 5), textcoords="offset points", **_MARK_STYLE)


def _shade(axes: Axes, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str) -> None:
    """A band that leaves the scale to the lines, which a wide band would flatten.

    An interval whose neighbours have none would give the band no width, so it is drawn as a bar.
    """
    limits, (x, low, high) = axes.dataLim.frozen(), np.array([x, low, high], dtype=float)
    is_known = np.pad(~np.isnan(low), 1)
    alone = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]
    axes.vlines(x[alone], low[alone], high[alone], colour, alpha=0.15, linewidth=12)
    axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.dataLim.set(limits)
    axes.autoscale_view()
