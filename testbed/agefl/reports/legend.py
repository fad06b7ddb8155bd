"""A legend above a plot, in as many columns as fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from agefl.reports.fonts import FONT_SIZE_PT, fitted, width_pt

LINE_HEIGHT_PT = 1.2 * FONT_SIZE_PT
# These are in font sizes, as matplotlib takes them.
_LINE_KEY, _SHORT_KEY, _KEY_GAP, _COLUMN_GAP, _ROW_GAP = 3.0, 1.3, 0.5, 1.2, 0.3
_SIDE_MARGINS_PT = 6


def add_legend(figure: Figure, entries: Mapping[str, Any], figure_width_pt: float) -> float:
    """Add a legend at the figure's top, and return its height in points."""
    if not entries:
        return 0
    has_dashes = any(getattr(each, "is_dashed", bool)() for each in entries.values())
    key = _LINE_KEY if has_dashes else _SHORT_KEY
    key_pt, room_pt = (key + _KEY_GAP) * FONT_SIZE_PT, figure_width_pt - _SIDE_MARGINS_PT
    labels = [fitted(label, room_pt - key_pt) for label in entries]
    for rows in range(1, len(labels) + 1):
        # matplotlib splits the entries in the same way.
        columns = np.array_split(np.array(labels, dtype=object), -(-len(labels) // rows))
        widths_pt = [key_pt + max(map(width_pt, column)) for column in columns]
        if sum(widths_pt) + _COLUMN_GAP * FONT_SIZE_PT * (len(columns) - 1) <= room_pt:
            break
    figure.legend(
        list(entries.values()),
        labels,
        loc="upper center",
        ncols=len(columns),
        handlelength=key,
        handletextpad=_KEY_GAP,
        columnspacing=_COLUMN_GAP,
        labelspacing=_ROW_GAP,
        borderpad=0,
        borderaxespad=_ROW_GAP,
    )
    return max(
        sum(height_pt(label) + _ROW_GAP * FONT_SIZE_PT for label in column) for column in columns
    )


def height_pt(text: str) -> float:
    """The height of a text's lines."""
    return LINE_HEIGHT_PT * (text.count("\n") + 1)
