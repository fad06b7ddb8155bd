"""Checks of the arguments that several commands take."""

from typing import Any

from agefl.scenario.experiment import Experiment
from agefl_sim.errors import InputError

MAX_WORKERS = 1024


def count_of(option: str, value: Any, most: int) -> int:
    """A whole number from 1 to `most`."""
    if not hasattr(value, "__index__") or not 1 <= value <= most:
        raise InputError(f"{option}: must be a whole number from 1 to {most:,}, not {value!r}")
    return int(value)


def with_timing_only(experiment: Experiment, timing_only: bool) -> Experiment:
    """The experiment under `--timing-only`. An IIoT cell has nothing but its timing anyway."""
    if timing_only and experiment.scenario.kind == "federated":
        return experiment.with_changes({"timing_only": True})
    return experiment
