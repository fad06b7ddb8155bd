"""A row of panels with one legend, in the style that all figures share."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, BLACK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#000000"
COLOURS = (BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", BLACK, "#c9b800")
GREY = "#888888"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.parse_math": False,  # A name with two $ in it is text.
    "svg.fonttype": "none",
    "svg.hashsalt": "agefl",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.titley": 1.0,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "legend.frameon": False,
}
AXIS_LABELS = {
    "accuracy": "Test accuracy (0 to 1)",
    "loss": "Test loss",
    "round": "Round",
    "time_s": "Virtual time (s)",
    "time_to_target_s": "Time to target (s)",
    "energy_to_target_j": "Energy to target (J a device)",
    "cost": "Cost a round",
    "age_s": "Age of data (s)",
    "energy_j": "Energy (J a device and round)",
    "latency_s": "Latency (s)",
    "step": "Training steps",
    "reward": "Reward",
    "utility": "Utility a slot",
    "aoi": "Mean AoI (slots)",
    "violations": "Share of devices over the threshold",
    "cell.max_age_slots": "Age threshold (slots)",
}

_WIDTH = 9.0  # inches, as are all the lengths here
_CHARACTER_WIDTH = 0.075
_ROW_HEIGHT = 0.25
_PADDING = 0.2
_BOTTOM_MARGIN = 0.5
_Y_AXIS_WIDTH = 0.75  # its label and its numbers
_PANEL_GAP, _PANEL_GAP_WITHOUT_AXIS = 0.8, 0.35
_LEGEND_KEY_WIDTH, _LEGEND_ROW_HEIGHT = 0.75, 0.2
_MAX_LABEL_CHARACTERS = 44
_MAX_POINTS = 300
ROUND_TICKS = (1, 2, 5, 10)


class Chart:
    """A figure that is being drawn. Its margins are fixed, as a layout engine doubles the time."""

    def __init__(self, panels: int = 1, height: float = 2.2, left: float = _Y_AXIS_WIDTH) -> None:
        self.figure = Figure()
        self.panels: list[Axes] = list(self.figure.subplots(1, panels, squeeze=False)[0])
        self.height, self.left, self.gap = height, left, _PANEL_GAP
        self.entries: dict[str, Any] = {}
        for axes in self.panels:
            axes.xaxis.set_major_locator(MaxNLocator(10 - 2 * panels, steps=ROUND_TICKS))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=ROUND_TICKS))

    @classmethod
    def of_rows(cls, labels: list[str], panels: int) -> "Chart":
        """Panels that share a named row for each label, from the top down."""
        names = [shortened(label) for label in labels]
        names_width = _CHARACTER_WIDTH * (max(map(len, names)) + 1)
        chart = cls(panels, _ROW_HEIGHT * len(names) + _PADDING, _PADDING + names_width)
        chart.gap = _PANEL_GAP_WITHOUT_AXIS
        for axes in chart.panels:
            axes.set_ylim(len(names) - 0.5, -0.5)
            axes.set_yticks([])
        chart.panels[0].set_yticks(range(len(names)), names)
        return chart

    def name(self, label: str, handle: Any) -> None:
        """Give something an entry in the legend."""
        self.entries.setdefault(label, handle)

    def finished(self) -> Figure:
        """The figure, with its legend above the panels."""
        labels = [shortened(label) for label in self.entries]
        entry_width = _LEGEND_KEY_WIDTH + _CHARACTER_WIDTH * max(map(len, labels), default=0)
        columns = int(_WIDTH / entry_width)
        top = _PADDING + _LEGEND_ROW_HEIGHT * math.ceil(len(labels) / columns)
        height, count = self.height + top + _BOTTOM_MARGIN, len(self.panels)
        panel_width = (_WIDTH - self.left - _PADDING - self.gap * (count - 1)) / count
        self.figure.set_size_inches(_WIDTH, height)
        self.figure.subplots_adjust(
            self.left / _WIDTH,
            _BOTTOM_MARGIN / height,
            1 - _PADDING / _WIDTH,
            1 - top / height,
            self.gap / panel_width,
        )
        if labels:
            self.figure.legend(
                list(self.entries.values()),
                labels,
                loc="upper center",
                ncols=columns,
                borderaxespad=0,
            )
        return self.figure


def label_axes(axes: Axes, x: str, y: str = "") -> None:
    """Label both axes, with units where a name is a known metric."""
    axes.set(xlabel=AXIS_LABELS.get(x, shortened(x)), ylabel=AXIS_LABELS.get(y, y))
    if x == "step":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def line_style(index: int) -> dict[str, Any]:
    """A colour and a dash pattern, so that lines differ in print too."""
    dashes = ("-", "--", "-.", ":")[(index + index // len(COLOURS)) % 4]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes}


def binned(table: pd.DataFrame, rows_name: str) -> tuple[pd.DataFrame, str]:
    """At most a few hundred rows, each the mean of some neighbours, and a caption that says so."""
    size = math.ceil(len(table) / _MAX_POINTS)
    notice = f" Each point is the mean of up to {size:,} {rows_name}." if size > 1 else ""
    return table.groupby(np.arange(len(table)) // size).mean(), notice


def shortened(label: str) -> str:
    """A label that fits, without the control characters that SVG cannot hold."""
    label = "".join(character if character.isprintable() else " " for character in label)
    half = _MAX_LABEL_CHARACTERS // 2
    return label if len(label) <= _MAX_LABEL_CHARACTERS else f"{label[:half]}…{label[1 - half :]}"
