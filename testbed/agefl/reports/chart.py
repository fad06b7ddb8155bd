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
    "loss": "Test loss (nats)",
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
_CHARACTER = 0.075
_MAX_LABEL = 44
_BINS = 300


class Chart:
    """Lays itself out with fixed margins: matplotlib's own layout engines double the time."""

    def __init__(self, panels: int = 1, height: float = 2.2, left: float = 0.75) -> None:
        self.figure = Figure()
        self.panels: list[Axes] = list(self.figure.subplots(1, panels, squeeze=False)[0])
        self.height, self.left, self.gap = height, left, 0.8
        self.entries: dict[str, Any] = {}
        for axes in self.panels:
            axes.xaxis.set_major_locator(MaxNLocator(10 - 2 * panels, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))

    @classmethod
    def of_rows(cls, labels: list[str], panels: int) -> "Chart":
        """Panels that share a named row for each label, from the top down."""
        names = [shortened(label) for label in labels]
        chart = cls(panels, 0.25 * len(names) + 0.2, 0.25 + _CHARACTER * max(map(len, names)))
        chart.gap = 0.35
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
        columns = int(_WIDTH / (0.75 + _CHARACTER * max(map(len, labels), default=0)))
        top, bottom = 0.18 + 0.2 * math.ceil(len(labels) / columns), 0.5
        height, count = self.height + top + bottom, len(self.panels)
        panel_width = (_WIDTH - self.left - 0.2 - self.gap * (count - 1)) / count
        self.figure.set_size_inches(_WIDTH, height)
        self.figure.subplots_adjust(
            self.left / _WIDTH,
            bottom / height,
            1 - 0.2 / _WIDTH,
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
    """Label both axes, with units where a name is a known figure."""
    axes.set(xlabel=AXIS_LABELS.get(x, shortened(x)), ylabel=AXIS_LABELS.get(y, y))
    if x == "step":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def line_style(index: int) -> dict[str, Any]:
    """A colour and a dash pattern, so that lines differ in print too."""
    dashes = ("-", "--", "-.", ":")[(index + index // len(COLOURS)) % 4]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes}


def binned(table: pd.DataFrame) -> pd.DataFrame:
    """At most a few hundred rows, each the mean of some neighbours."""
    return table.groupby(np.arange(len(table)) // math.ceil(len(table) / _BINS)).mean()


def shortened(label: str) -> str:
    """A label that fits, without the control characters that SVG cannot hold."""
    label = "".join(character if character.isprintable() else " " for character in label)
    half = _MAX_LABEL // 2
    return label if len(label) <= _MAX_LABEL else f"{label[:half]}…{label[1 - half :]}"
