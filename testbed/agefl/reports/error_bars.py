"""Plots of final results: means over seeds with error bars, against a setting or in named rows."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from agefl.analysis.comparison_tables import by_label_and_seed
from agefl.analysis.metrics import limits_of
from agefl.analysis.sweep_layout import SweepLayout
from agefl.reports.chart import Chart
from agefl.reports.formatting import fewer_seeds, power_for
from agefl.reports.headings import described, heading, in_a_sentence, shown_value
from agefl.reports.over_seeds import draw_level, record_means, spread
from agefl.reports.style import BAR_STYLE, BLUE, BOUND, BOUND_STYLE, GREY
from agefl_sim.arrays import Floats

_ROOM_FOR_MARKS = 0.12
_LOGARITHMIC_RATIO = 20
"""Values whose largest is this many times the smallest would crowd on a linear axis."""
_MAX_TICKS = 8
_LEAST_TICK_GAP = 0.09  # of the axis


def against_setting(runs: pd.DataFrame, layout: SweepLayout, metric: str, band: str) -> Chart:
    """A metric against the layout's axis. A variant that does not take it gets a level line."""
    key, values = str(layout.axis), by_label_and_seed(runs, metric)
    chart, seeds_run = Chart(key, metric), values.shape[1]
    place_of = _lay_out_the_axis(chart, np.unique(runs[key].dropna()))
    lines = layout.lines()
    for index, labels in enumerate(lines):
        settings = dict(layout.settings[labels[0]])
        is_level = settings.pop(key, None) is None
        name = described(settings) if len(lines) > 1 else ""
        if is_level:
            draw_level(chart, values.loc[labels[0]], name, index, band)
            continue
        labels = sorted(labels, key=lambda label: layout.settings[label][key])
        x = [layout.settings[label][key] for label in labels]
        places = [place_of[each] for each in x]
        points = spread(values.loc[labels], band, chart.limits)
        chart.plot(places, points["mean"], name, index)
        chart.bars(places, points["mean"], points["low"], points["high"], index)
        _mark_fewer_seeds(chart, places, points["mean"], points["seeds"], seeds_run)
        record_means(chart, name, x, points)
    if metric == "utility" and "bound" in runs and runs["bound"].notna().any():
        _draw_bounds(chart, runs, place_of)
    return chart


def in_rows(
    values: pd.DataFrame, names: Sequence[str], metric: str, band: str, is_difference: bool = False
) -> Chart:
    """A named row for each row of `values`, whose columns are the seeds."""
    seeds_run, limits = values.shape[1], limits_of(metric, is_difference)
    points = spread(values, band, limits)
    marks = (fewer_seeds(seeds, seeds_run) for seeds in points["seeds"])
    chart = Chart(metric, rows=[name + mark for name, mark in zip(names, marks, strict=True)])
    chart.limits, rows = limits, range(len(names))
    if is_difference:
        chart.x_label = f"Difference in {in_a_sentence(chart.x_label)}"
        chart.axes.axvline(0, color=GREY, linewidth=0.6, zorder=1)
    arms = np.abs([points["mean"] - points["low"], points["high"] - points["mean"]])
    chart.axes.errorbar(points["mean"], rows, xerr=arms, color=BLUE, **BAR_STYLE)
    chart.axes.plot(points["mean"], rows, "o", color=BLUE)
    chart.record(names, {metric: points.pop("mean"), **points})
    return chart


def _lay_out_the_axis(chart: Chart, values: Floats) -> dict[float, float]:
    """Choose the scale and the ticks for a setting's sorted values, and return each one's place.

    Values that span a wide range get a logarithmic axis. If 0 or infinity is among them, which
    such an axis cannot show, they are spaced evenly instead.
    """
    axes, power = chart.axes, power_for(values)
    chart.x_label, shown = heading(chart.x, power), values / 10.0**power
    sizes = np.abs(shown[shown != 0])
    is_wide = sizes.max() >= _LOGARITHMIC_RATIO * sizes.min() and len(values) > 2
    is_wide = is_wide and not np.allclose(np.diff(shown, 2), 0)
    places = along = shown
    if not np.isfinite(shown).all() or (is_wide and shown[0] <= 0):
        places = along = np.arange(len(shown), dtype=float)
    elif is_wide:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(numticks=_MAX_TICKS), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        along = np.log(shown)
    fit = all(b - a >= _LEAST_TICK_GAP * np.ptp(along) for a, b in pairwise(along))
    if places is not shown or (fit and len(values) <= _MAX_TICKS):
        step = -(-len(values) // _MAX_TICKS)
        axes.set_xticks(places[::step], [shown_value(float(each)) for each in shown[::step]])
    axes.update_datalim(np.c_[places, places], updatey=False)  # even where no run gave a value
    return dict(zip(values, places, strict=True))


def _draw_bounds(chart: Chart, runs: pd.DataFrame, place_of: Mapping[float, float]) -> None:
    """At each value, the highest bound of any variant; none where some variant's is unknown."""
    bounds = runs.groupby(chart.x)["bound"].agg(lambda each: each.max(skipna=False)).dropna()
    if len(bounds):
        places = [place_of[value] for value in bounds.index]
        chart.name(
            BOUND, chart.axes.plot(places, bounds, marker="_", ms=9, mew=2, **BOUND_STYLE)[0]
        )
        chart.record(BOUND, {chart.x: bounds.index, str(chart.y): bounds})


def _mark_fewer_seeds(
    chart: Chart, xs: Iterable[float], ys: Iterable[float], counts: Iterable[int], seeds_run: int
) -> None:
    """Write beside each point that rests on fewer seeds than were run how many it has."""
    for x, y, seeds in zip(xs, ys, counts, strict=True):
        if 0 < seeds < seeds_run:
            chart.axes.annotate(f"{seeds}/{seeds_run}", (x, y), (3, 3), textcoords="offset points")
            chart.axes.margins(_ROOM_FOR_MARKS)
