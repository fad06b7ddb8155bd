"""Age of Information, and the rule that settles an update's fate."""

from enum import IntEnum
from typing import Any

import numpy as np

from agefl_sim.arrays import Bools, Floats, Ints

TOLERANCE = 1e-9
"""Slack in floors and comparisons, so that round numbers behave as in exact arithmetic."""


class Fate(IntEnum):
    """What became of a job. Tables show the name in lower case."""

    PENDING = 0
    ON_TIME = 1
    CACHED = 2
    TOO_OLD = 3
    SUPERSEDED = 4
    ABORTED = 5
    FAILED = 6
    LOST = 7
    DROPPED = 8
    DISCARDED = 9


FATE_NAMES = tuple(fate.name.lower() for fate in Fate)


def within(value: Any, limit: Any) -> Bools:
    """Whether a time or an age is at most `limit`."""
    return value <= limit + TOLERANCE


def settle(age_s: Any, staleness: Any, max_age_s: Any) -> Ints:
    """The fate of a device's newest update, `staleness` rounds after the one that started it."""
    usable = np.where(staleness == 0, Fate.ON_TIME.value, Fate.CACHED.value)
    return np.where(within(age_s, max_age_s), usable, Fate.TOO_OLD.value)


def is_used(fate: Any) -> Bools:
    """Whether an update with this fate is aggregated."""
    return (fate == Fate.ON_TIME.value) | (fate == Fate.CACHED.value)


def has_age(fate: Any) -> Bools:
    """Whether an update with this fate was held against the age threshold."""
    return is_used(fate) | (fate == Fate.TOO_OLD.value) | (fate == Fate.DISCARDED.value)


class Freshness:
    """When the newest data that the receiver has from each device was made; 0 before the first."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.data_time: Floats = np.zeros(shape)

    def aoi(self, now: Any) -> Floats:
        """Each device's Age of Information."""
        return now - self.data_time

    def deliver(self, devices: Bools, data_time: Floats) -> None:
        """Note that `devices` have delivered data made at `data_time`."""
        self.data_time = np.where(devices, data_time, self.data_time)
