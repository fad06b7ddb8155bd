"""How numbers are shown: with one precision in a column, and no more digits than they deserve."""

import math
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from agefl_sim.arrays import Floats

SETTING_DIGITS = 6
_PLAIN_DIGITS, _MARGIN_DIGITS, _MOST_DIGITS = 4, 2, 5
_UNSCALED = (1e-4, 1e6)
"""A column whose median is outside this range is shown in a power of a thousand."""
_ROUNDING_ERROR = 1e-12


def first_of(shown: int, total: int, things: str) -> str:
    """A sentence to append where only the first few of `total` are shown; otherwise nothing."""
    return f" Only the first {shown:,} of {total:,} {things} are shown." if total > shown else ""


def fewer_seeds(seeds: int, seeds_run: int) -> str:
    """What to append to a mean that rests on fewer seeds than were run; otherwise nothing."""
    return f" ({seeds} of {seeds_run} seeds)" if seeds < seeds_run else ""


def power_for(values: ArrayLike) -> int:
    """The power of ten, a multiple of 3, in which to show some values."""
    sizes = _sizes(values)
    if not sizes.size or _UNSCALED[0] <= np.median(sizes) < _UNSCALED[1]:
        return 0
    return 3 * math.floor(math.log10(np.median(sizes)) / 3)


def without_rounding_errors(values: ArrayLike) -> Floats:
    """Zero in place of what is left when two equal metrics are subtracted."""
    return np.where(np.abs(values) < _ROUNDING_ERROR, 0.0, values)


def exact_cells(values: Floats) -> list[str]:
    """Settings, with as many decimals as the longest needs."""
    most = _decimals(_sizes(values).min(initial=1), SETTING_DIGITS)
    return _cells(values, _without_trailing_zeros(values, most))


def plain_cells(values: Floats) -> list[str]:
    """Measured values that have no intervals."""
    return _cells(values, _plain_decimals(values))


def mean_cells(means: Floats, lows: Floats, highs: Floats, is_cut_off: bool) -> list[str]:
    """Means with their intervals, as "3.07 ± 0.01".

    A margin that would show as 0 is left out. If some interval `is_cut_off`, all are given by
    their ends, as "0.67 [0.00, 1.00]".
    """
    margins = without_rounding_errors((highs - lows) / 2)
    decimals = _decimals_for_margins(means, margins)
    cells = []
    texts = (_cells(column, decimals) for column in (means, margins, lows, highs))
    for mean, margin, low, high in zip(*texts, strict=True):
        spread = f" [{low}, {high}]" if is_cut_off else f" ± {margin}"
        cells.append(mean + spread if margin.strip("0.") else mean)
    return cells


def _decimals_for_margins(means: Floats, margins: Floats) -> int:
    """Two digits of the usual margin and one of the smallest, unless the numbers get too long."""
    if not (sizes := _sizes(margins)).size:
        return _plain_decimals(means)
    shown = _sizes(np.fmax(np.abs(means), margins))
    usual = min(
        _decimals(np.median(sizes), _MARGIN_DIGITS), _decimals(np.median(shown), _MOST_DIGITS)
    )
    return max(usual, min(_decimals(sizes.min(), 1), _decimals(shown.max(), _MOST_DIGITS)))


def _plain_decimals(values: Floats) -> int:
    if not (sizes := _sizes(values)).size:
        return 0
    wanted = max(_decimals(sizes.max(), _PLAIN_DIGITS), _decimals(sizes.min(), _MARGIN_DIGITS))
    return _without_trailing_zeros(values, min(wanted, _decimals(np.median(sizes), _PLAIN_DIGITS)))


def _without_trailing_zeros(values: Floats, decimals: int) -> int:
    """The fewest decimals, up to `decimals`, that show all the values exactly."""
    sizes = _sizes(values)
    exact = (n for n in range(decimals) if np.allclose(sizes.round(n), sizes, rtol=1e-12, atol=0))
    return next(exact, decimals)


def _decimals(size: SupportsFloat, digits: int) -> int:
    """The decimals that show a positive number to so many significant digits."""
    return max(digits - 1 - math.floor(math.log10(size)), 0)


def _sizes(values: ArrayLike) -> Floats:
    sizes = np.abs(np.asarray(values, dtype=float))
    return sizes[np.isfinite(sizes) & (sizes > 0)]


def _cells(values: Floats, decimals: int) -> list[str]:
    """The option `z` turns "-0.0" into "0.0"."""
    return ["" if math.isnan(v) else f"{v:z.{decimals}f}".replace("inf", "∞") for v in values]
