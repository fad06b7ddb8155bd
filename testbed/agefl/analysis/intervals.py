"""Means over seeds, with 95% intervals or standard deviations."""

from collections.abc import Callable
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from agefl.analysis.metrics import Limits

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval


class Interval(NamedTuple):
    """A mean and a range around it. With fewer than two values there is none: NaN."""

    seeds: int
    mean: float
    low: float
    high: float

    def within(self, limits: Limits) -> "Interval":
        """The interval without any part that lies outside the possible values."""
        low, high = np.clip([self.low, self.high], *limits).tolist()
        return self._replace(low=low, high=high)


def interval(values: ArrayLike) -> Interval:
    """The Student's t interval of the values that are not NaN."""
    return _around_the_mean(values, lambda count: stdtrit(count - 1, _UPPER_QUANTILE) / sqrt(count))


def deviation(values: ArrayLike) -> Interval:
    """One sample standard deviation on each side of the mean of the values that are not NaN."""
    return _around_the_mean(values, lambda count: 1)


def _around_the_mean(values: ArrayLike, deviations: Callable[[int], Any]) -> Interval:
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    count, mean = len(known), float(known.mean()) if len(known) else np.nan
    if count < 2:
        return Interval(count, mean, np.nan, np.nan)
    margin = float(deviations(count) * known.std(ddof=1))
    return Interval(count, mean, mean - margin, mean + margin)
