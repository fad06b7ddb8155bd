"""The columns for metrics whose names only a run's plug-ins know."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from agefl_sim.arrays import Floats

TRAIN_PREFIX, FEDERATED_PREFIX = "train_", "federated_"
"""These keep the names of an app's three kinds of metrics apart."""
INITIAL_PREFIX = "initial_"
"""Starts the names under which a summary holds the test of the untrained model."""
_PREFIX = "metric_"


def metric_columns(
    rows: Sequence[Sequence[Mapping[str, Any]]], taken: Collection[str]
) -> dict[str, Floats]:
    """A column for each metric, in the order in which they first appear; NaN where a row has none.

    Args:
        rows: For each row, its metrics from each source. A list gets a column for each place.
        taken: The table's own columns. A name that is in use gets the prefix `metric_`.
    """
    columns: dict[str, Floats] = {}
    for place, sources in enumerate(rows):
        in_use = set(taken)
        for name, value in (pair for metrics in sources for pair in flattened(metrics).items()):
            while name in in_use:
                name = _PREFIX + name
            in_use.add(name)
            if name not in columns:
                columns[name] = np.full(len(rows), np.nan)
            columns[name][place] = value
    return columns


def flattened(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Metrics in which each place of a list has become a metric of its own."""
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        if isinstance(value, list):
            flat |= {f"{name}_{place}": each for place, each in enumerate(value)}
        else:
            flat[name] = value
    return flat
