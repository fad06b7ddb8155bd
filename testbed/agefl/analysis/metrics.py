"""The metrics that comparisons average: which way each is better, and what values it can take."""

from math import inf
from typing import NamedTuple

Limits = tuple[float, float]
ANY_NUMBER: Limits = (-inf, inf)
NOT_NEGATIVE: Limits = (0, inf)
SHARE: Limits = (0, 1)
HIGHER, LOWER, NEITHER = 1, -1, 0


class Metric(NamedTuple):
    """What is known of a metric.

    Attributes:
        better: `HIGHER`, `LOWER` or `NEITHER`. The metric times this is a score to maximise.
        limits: Its lowest and highest possible values.
    """

    better: int = NEITHER
    limits: Limits = ANY_NUMBER


METRICS = {
    "accuracy": Metric(HIGHER, SHARE),
    "loss": Metric(LOWER),
    "reached_target": Metric(HIGHER, SHARE),
    "rounds_to_target": Metric(LOWER, NOT_NEGATIVE),
    "time_to_target_s": Metric(LOWER, NOT_NEGATIVE),
    "energy_to_target_j": Metric(LOWER, NOT_NEGATIVE),
    "cost": Metric(LOWER, NOT_NEGATIVE),
    "age_s": Metric(LOWER, NOT_NEGATIVE),
    "energy_j": Metric(LOWER, NOT_NEGATIVE),
    "latency_s": Metric(LOWER, NOT_NEGATIVE),
    "used": Metric(NEITHER, NOT_NEGATIVE),
    "fleet_age_s": Metric(LOWER, NOT_NEGATIVE),
    "peak_age_s": Metric(LOWER, NOT_NEGATIVE),
    "fairness": Metric(HIGHER, SHARE),
    "lifetime_s": Metric(HIGHER, NOT_NEGATIVE),
    "utility": Metric(HIGHER),
    "reward": Metric(HIGHER),
    "aoi": Metric(LOWER, NOT_NEGATIVE),
    "violations": Metric(LOWER, SHARE),
    "drop_ratio": Metric(LOWER, SHARE),
    "packets_per_joule": Metric(HIGHER, NOT_NEGATIVE),
}
"""The columns of `results.csv` that get means and differences."""


def better_sign(name: str) -> int:
    """Which way a metric is better. That is not known of a user's own."""
    return METRICS.get(name, Metric()).better


def limits_of(name: str, of_difference: bool = False) -> Limits:
    """The range of a metric, or of the difference between two of its values."""
    low, high = METRICS.get(name, Metric()).limits
    return (low - high, high - low) if of_difference else (low, high)


def table_limits(name: str, of_difference: bool = False) -> Limits:
    """Where tables cut an interval off. They do so only for shares, and give others as ±."""
    return limits_of(name, of_difference) if limits_of(name) == SHARE else ANY_NUMBER
