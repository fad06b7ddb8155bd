"""Curves and level lines that stand for a mean over seeds, with a band around them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from agefl.analysis.intervals import deviation, interval
from agefl.analysis.metrics import Limits
from agefl.reports.chart import MAX_POINTS, Chart
from agefl.reports.formatting import fewer_seeds
from agefl.reports.options import BANDS
from agefl_sim.arrays import Floats

_GRID_POINTS = 120


def spread(by_seed: ArrayLike, band: str, limits: Limits) -> dict[str, Any]:
    """The `mean`, `low`, `high` and `seeds` of each row of values, and the kind of `band`."""
    measure = deviation if band == "sd" else interval
    rows = [measure(row).within(limits) for row in np.atleast_2d(by_seed)]
    seeds, mean, low, high = map(np.array, zip(*rows, strict=True))
    if band == "none":
        low = high = np.full(len(rows), np.nan)
    return {"mean": mean, "low": low, "high": high, "band": band, "seeds": seeds}


def seeds_caption(seeds_run: int, band: str, drawn_as: str) -> str:
    """What the means are, and what their bands or bars show."""
    if seeds_run == 1:
        return "One seed, so there are no intervals."
    shown = f"; {drawn_as} show {BANDS[band]}" if BANDS[band] else ""
    return f"Means over {seeds_run} seeds{shown}."


def curves_caption(seeds_run: int, band: str) -> str:
    """The caption of a plot that `draw_curve` has filled."""
    caption = seeds_caption(seeds_run, band, "bands, which may run past the axis,")
    return caption + " A line covers only the span that all its seeds cover." * (seeds_run > 1)


def draw_curve(
    chart: Chart, curves: pd.DataFrame, name: str, index: int, band: str, seeds_run: int
) -> None:
    """The mean of some seeds' curves, over the span that they all cover.

    Args:
        chart: Its `x` and `y` name the columns to draw.
        curves: The points of one label, with their `seed`.
        name: For the legend.
        index: Picks the line's style.
        band: One of `BANDS`.
        seeds_run: How many seeds should have given a curve.
    """
    x, y = chart.x, str(chart.y)
    runs = [run for _, run in curves.dropna(subset=y).groupby("seed")]
    if not runs:
        return
    grid = _common_grid([run[x].to_numpy() for run in runs])
    values = np.transpose([np.interp(grid, run[x], run[y]) for run in runs])
    points = spread(values, band, chart.limits)
    chart.plot(grid, points["mean"], (name + fewer_seeds(len(runs), seeds_run)).strip(), index)
    chart.band(grid, points["low"], points["high"], index)
    record_means(chart, name, grid, points)


def draw_level(chart: Chart, by_seed: ArrayLike, name: str, index: int, band: str) -> None:
    """A horizontal line for something that does not depend on the horizontal axis."""
    level = spread(by_seed, band, chart.limits)
    if seeds := level["seeds"].item():
        chart.level(level["mean"].item(), name + fewer_seeds(seeds, np.size(by_seed)), index)
        chart.band(None, level["low"].item(), level["high"].item(), index)
        record_means(chart, name, np.nan, level)


def record_means(chart: Chart, name: str, x: ArrayLike, points: Mapping[str, Any]) -> None:
    """Note what `spread` gave. A level line has no `x`."""
    columns = {str(chart.y) if key == "mean" else key: each for key, each in points.items()}
    chart.record(name or chart.y_label, {chart.x: x, **columns})


def _common_grid(places: list[Floats]) -> Floats:
    """The seeds' own points if they share them; otherwise even steps, to interpolate at."""
    first = places[0]
    if len(first) <= MAX_POINTS and all(np.array_equal(first, other) for other in places):
        return first
    start, end = max(each[0] for each in places), min(each[-1] for each in places)
    return np.linspace(start, end, _GRID_POINTS) if start < end else np.array([start])
