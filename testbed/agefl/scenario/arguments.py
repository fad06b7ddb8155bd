"""Checks of the arguments that several commands take."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agefl.scenario.experiment import LEARNING_PARTS, Experiment, Source
from agefl.scenario.values import user_path
from agefl_sim.errors import InputError

MAX_WORKERS = 1024
_PLUGIN_ARGUMENTS = {
    "scheduler": "scheduler.name",
    "selector": "selection.name",
    "strategy": "strategy.name",
    "compression": "compression.name",
    **{part: f"learning.{part}" for part in LEARNING_PARTS},
}


def objects_by_key(plugins: Mapping[str, Any]) -> dict[str, Any]:
    """Plug-ins that were passed as keyword arguments, by the settings that would name them."""
    if unknown := plugins.keys() - _PLUGIN_ARGUMENTS.keys():
        raise TypeError(f"got an unexpected keyword argument {unknown.pop()!r}")
    return {_PLUGIN_ARGUMENTS[name]: plugin for name, plugin in plugins.items()}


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


def with_app(overrides: Mapping[str, Any] | None, app: Source | None) -> dict[str, Any]:
    """`overrides` under `--app`."""
    return {**(overrides or {}), **({} if app is None else {"app.path": os.fspath(app)})}


def label_of(scenario: Source, app: Source | None) -> str:
    """What a new output folder is named after."""
    return Path(scenario).stem if app is None else user_path(app).resolve().name
