"""One plot, with a record of all that is drawn in it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from agefl.analysis.metrics import limits_of
from agefl.reports.fonts import fitted, width_pt
from agefl.reports.headings import heading
from agefl.reports.legend import LINE_HEIGHT_PT, add_legend, height_pt
from agefl.reports.style import BAR_STYLE, line_style
from agefl_sim.arrays import Floats

MAX_POINTS = 300
_POINTS_PER_INCH = 72
_COUNTED = ("round", "slot", "step", "device", "available", "with_charge")
"""The quantities whose ticks are whole numbers."""
_FROM_ZERO = ("time_s", "round", "slot", "step")
_ROUND_TICKS = (1, 2, 5, 10)
_X_TICK_SPACING_PT = 34
_HEIGHT_PT, _HEIGHT_PER_WIDTH = 95, 0.17
"""The axes are 138 points high in a column, and 183 across a page."""
_TICK_PT = 7  # from the axis to its numbers
_GAP_PT = 3
_ROW_GAP_PT = 4
_NAMES_SHARE = 0.45  # of the width, at most, for the names of rows
_MARKERS_ON_A_LINE = 7
_MARK_EVERY_POINT_UP_TO = 15
_STAGGER = 0.382
"""Shifts each line's markers by this share of their spacing, so that few coincide."""
_ONE_BAND_OPACITY, _ALL_BANDS_OPACITY = 0.16, 0.32
"""Bands grow fainter with their number, so that together they stay paler than any line."""
_ROOM_FOR_BANDS = 0.2
"""The axis grows by at most this share of the lines' range on each side, to show their bands."""
_ROOM_FOR_BARS = 2
"""For error bars, it grows by that whole range or by this many usual bars, whichever is more."""
_ROOM_AT_A_LIMIT = 0.03


class Chart:
    """A plot that is being drawn. It works out its own margins, as a layout engine is slow.

    Args:
        x: The name of the quantity on the horizontal axis, such as `time_s`.
        y: That on the vertical axis; None if the plot has named rows.
        rows: Their names, from the top down.
    """

    def __init__(self, x: str, y: str | None = None, rows: Sequence[str] = ()) -> None:
        self.figure = Figure()
        self.axes = self.figure.add_axes((0, 0, 1, 1))
        self.x, self.y, self.rows = x, y, rows
        self.x_label, self.y_label = heading(x), heading(y) if y else ""
        self.limits = limits_of(y or x)
        """The possible values of what is measured. Its axis goes little beyond them."""
        self.right_margin_pt = 0.0
        self._entries: dict[str, Any] = {}
        self._drawn: list[pd.DataFrame] = []
        self._bands: list[Any] = []
        self._spread_ends: list[Any] = []
        self._bar_arms: list[float] = []
        for name, axis in ((x, self.axes.xaxis), (y, self.axes.yaxis)):
            axis.set_major_locator(
                MaxNLocator(7, steps=_ROUND_TICKS, integer=name in _COUNTED, min_n_ticks=1)
            )
        if x == "step":
            self.axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if rows:
            self.axes.set_ylim(len(rows) - 0.5, -0.5)

    def name(self, label: str, handle: Any) -> None:
        """Give something an entry in the legend, unless its label is empty."""
        if label:
            self._entries.setdefault(label, handle)

    def record(self, series: str | Sequence[str], columns: Mapping[str, Any]) -> None:
        """Note the values of something that was drawn, for the figure's CSV file."""
        lists = {
            name: np.asarray(each) if np.ndim(each) else each for name, each in columns.items()
        }
        self._drawn.append(pd.DataFrame({"series": series, **lists}).astype(object))

    def drawn(self) -> pd.DataFrame:
        """All that was recorded, with a row for each point."""
        return pd.concat(self._drawn) if self._drawn else pd.DataFrame({"series": []})

    def line(
        self, x: ArrayLike, y: ArrayLike, name: str = "", index: int = 0, **style: Any
    ) -> None:
        """Draw and record a curve in the style of the `index`th line. `name` is for the legend."""
        self.plot(x, y, name, index, **style)
        self.record(name or self.y_label, {self.x: x, str(self.y): y})

    def plot(self, x: ArrayLike, y: ArrayLike, name: str, index: int, **style: Any) -> None:
        """Draw a curve with a few markers, and leave it to the caller to record it."""
        if (points := np.size(x)) > _MARK_EVERY_POINT_UP_TO:
            spacing = math.ceil(points / _MARKERS_ON_A_LINE)
            style.setdefault("markevery", (int(spacing * (index * _STAGGER % 1)), spacing))
        self.name(name, self.axes.plot(x, y, **line_style(index) | style)[0])

    def level(self, y: float, name: str, index: int, **style: Any) -> None:
        """Draw a horizontal line across the plot, and leave it to the caller to record it."""
        places = np.linspace(0, 1, MAX_POINTS)
        across = self.axes.get_yaxis_transform()
        self.plot(places, np.full(MAX_POINTS, y), name, index, transform=across, **style)

    def band(self, x: ArrayLike | None, low: ArrayLike, high: ArrayLike, index: int) -> None:
        """Shade a range behind all lines; with no `x`, across the plot."""
        if np.isnan(low).all():
            return
        lines_box = self.axes.dataLim.frozen()
        style: dict[str, Any] = {"color": line_style(index)["color"], "linewidth": 0, "zorder": 0}
        if x is None:
            x, style["transform"] = (0, 1), self.axes.get_yaxis_transform()
        self._bands.append(self.axes.fill_between(x, low, high, **style))
        self._spread_ends += [np.nanmin(low), np.nanmax(high)]
        self.axes.dataLim.set(lines_box)  # A wide band would flatten the lines.

    def bars(self, x: ArrayLike, y: Floats, low: Floats, high: Floats, index: int) -> None:
        """Draw error bars behind the lines' markers."""
        if np.isnan(low).all():
            return
        lines_box, arms = self.axes.dataLim.frozen(), np.abs([y - low, high - y])
        self.axes.errorbar(x, y, arms, color=line_style(index)["color"], **BAR_STYLE)
        self._spread_ends += [np.nanmin(low), np.nanmax(high)]
        self._bar_arms += arms[~np.isnan(arms)].tolist()
        self.axes.dataLim.set(lines_box)

    def cut_off(self, low: float, high: float) -> None:
        """Show only this range. A line wholly below it leaves the legend and the record too."""
        self.axes.set_ylim(low, high)
        self._drawn = [each for each in self._drawn if (each[self.y] >= low).any()]
        self._entries = {
            label: line
            for label, line in self._entries.items()
            if (np.asarray(line.get_ydata()) >= low).any()
        }

    def finished(self, width_in: float) -> Figure:
        """The figure at a width, with its labels, and its legend above the plot."""
        self._fit_the_view()
        axes, full_pt = self.axes, width_in * _POINTS_PER_INCH
        high_pt = _HEIGHT_PT + _HEIGHT_PER_WIDTH * full_pt
        if self.rows:
            names = [fitted(name, _NAMES_SHARE * full_pt) for name in self.rows]
            axes.set_yticks(range(len(names)), names)
            high_pt = len(names) * (max(map(height_pt, names)) + _ROW_GAP_PT) + _ROW_GAP_PT
        y_ticks = _tick_labels(axes.yaxis)
        numbers_pt = _TICK_PT + max(map(width_pt, y_ticks), default=0) + _GAP_PT
        y_label = fitted(self.y_label, high_pt + LINE_HEIGHT_PT)
        left_pt = numbers_pt + (height_pt(y_label) + _GAP_PT if y_label else 0)
        right_pt = self.right_margin_pt or self._space_x_ticks(full_pt - left_pt)
        wide_pt = full_pt - left_pt - right_pt
        x_label = fitted(self.x_label, wide_pt)
        below_pt = _TICK_PT + LINE_HEIGHT_PT + _GAP_PT
        bottom_pt = below_pt + height_pt(x_label) + _GAP_PT
        top_pt = add_legend(self.figure, self._entries, full_pt) + LINE_HEIGHT_PT * 2 / 3
        if axes.yaxis.get_major_formatter().get_offset():
            top_pt += LINE_HEIGHT_PT

        tall_pt = bottom_pt + high_pt + top_pt
        self.figure.set_size_inches(width_in, tall_pt / _POINTS_PER_INCH)
        axes.set_position(
            (left_pt / full_pt, bottom_pt / tall_pt, wide_pt / full_pt, high_pt / tall_pt)
        )
        axes.set(xlabel=x_label, ylabel=y_label)
        if axes.get_aspect() == "auto":
            axes.xaxis.set_label_coords(0.5, -below_pt / high_pt)
            axes.yaxis.set_label_coords(-numbers_pt / wide_pt, 0.5)
        return self.figure

    def _fit_the_view(self) -> None:
        """Scale to the lines, with some room for their spread, and within what is possible."""
        axes = self.axes
        for band in self._bands:
            band.set_alpha(min(_ONE_BAND_OPACITY, _ALL_BANDS_OPACITY / len(self._bands)))
        if self._spread_ends:
            lowest, highest = axes.dataLim.intervaly
            room = _ROOM_FOR_BANDS * (highest - lowest) or math.inf
            if self._bar_arms:
                room = max(highest - lowest, _ROOM_FOR_BARS * np.median(self._bar_arms), room)
            ends = np.clip(self._spread_ends, lowest - room, highest + room)
            axes.update_datalim(np.c_[ends, ends], updatex=False)
        axes.autoscale_view()
        if self.x in _FROM_ZERO and axes.get_autoscalex_on():
            axes.set_xlim(left=0)
            for line in axes.lines if axes.get_autoscaley_on() else ():
                line.set_clip_on(False)  # or the marker at 0 would be cut in half
        low, high = axes.get_xlim() if self.rows else axes.get_ylim()
        room = _ROOM_AT_A_LIMIT * abs(high - low)
        low, high = np.clip((low, high), self.limits[0] - room, self.limits[1] + room)
        (axes.set_xlim if self.rows else axes.set_ylim)(low, high)

    def _space_x_ticks(self, room_pt: float) -> float:
        """Choose as many ticks as fit, and return the margin that the last one's number needs."""
        axis = self.axes.xaxis
        widest_pt = max(map(width_pt, _tick_labels(axis)), default=0)
        if isinstance(locator := axis.get_major_locator(), MaxNLocator):
            spacing_pt = max(_X_TICK_SPACING_PT, widest_pt + 3 * _GAP_PT)
            locator.set_params(nbins=min(max(int(room_pt / spacing_pt), 2), 10))
        return max(map(width_pt, _tick_labels(axis)), default=0) / 2 + _GAP_PT


def _tick_labels(axis: Axis) -> list[str]:
    return axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))


def binned(table: pd.DataFrame, rows_name: str) -> tuple[pd.DataFrame, str]:
    """At most a few hundred rows, each the mean of some neighbours, and a caption that says so."""
    if (size := math.ceil(len(table) / MAX_POINTS)) <= 1:
        return table, ""
    notice = f" Each point is the mean of up to {size:,} {rows_name}."
    return table.groupby(np.arange(len(table)) // size).mean(), notice
