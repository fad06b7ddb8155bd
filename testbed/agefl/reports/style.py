"""The look that all figures share. Nothing in it relies on colour alone."""

from typing import Any

from agefl.reports.fonts import FONT_FAMILY, FONT_SIZE_PT

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, BLACK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#000000"
_COLOURS = (BLUE, RED, GREEN, BLACK, ORANGE, "#cc79a7", "#56b4e9")
GREY = "#777777"
PALE_GREEN = "#c4e6cd"
FILLS = (BLUE, ORANGE, PALE_GREEN)
"""For areas that touch. In greyscale they are dark, middling and light."""
_MARKERS = "os^Dv><pXPh*"
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (3, 1, 1, 1, 1, 1))
MAX_LINES = len(_MARKERS)
BAR_STYLE: dict[str, Any] = {"fmt": "none", "elinewidth": 0.7, "capsize": 2, "zorder": 1.8}
BOUND_STYLE: dict[str, Any] = {"color": GREY, "linewidth": 2, "zorder": 1.5}
BOUND = "Upper bound"


def line_style(index: int) -> dict[str, Any]:
    """A colour, a dash pattern and a marker. Every other marker is hollow."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "dashes": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markerfacecolor": "white" if index % 2 else "auto",
    }


def matplotlib_settings() -> dict[Any, Any]:
    """What differs from matplotlib's defaults."""
    return {
        "font.size": FONT_SIZE_PT,
        "font.sans-serif": [FONT_FAMILY, "Verdana"],  # A browser may lack the first.
        "text.parse_math": False,  # A name with two $ in it is text.
        "svg.fonttype": "none",
        "svg.hashsalt": "agefl",
        "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
        "savefig.dpi": 300,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.linewidth": 0.6,
        "axes.formatter.useoffset": False,
        "axes.titley": 1.0,
        "xtick.major.width": 0.6,
        "ytick.major.width": 0.6,
        "lines.linewidth": 1.1,
        "lines.markersize": 4,
        "lines.markeredgewidth": 0.8,
        "legend.frameon": False,
    }
