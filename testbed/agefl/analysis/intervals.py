"""Means over seeds, with 95% intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval


class Interval(NamedTuple):
    """A mean and its Student's t interval. With fewer than two values there is none: NaN."""

    seeds: int
    mean: float
    low: float
    high: float


def interval(values: ArrayLike) -> Interval:
    """The interval of the values that are not NaN."""
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    count, mean = len(known), float(known.mean()) if len(known) else np.nan
    if count < 2:
        return Interval(count, mean, np.nan, np.nan)
    margin = float(stdtrit(count - 1, _UPPER_QUANTILE) * known.std(ddof=1) / np.sqrt(count))
    return Interval(count, mean, mean - margin, mean + margin)
