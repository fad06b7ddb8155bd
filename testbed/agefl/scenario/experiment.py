"""An experiment: a checked scenario, and where its files and plug-ins are found."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from agefl.scenario.schema import FederatedScenario, IIoTScenario, Scenario
from agefl.scenario.values import Values, changed, parse_toml, read_text, user_path
from agefl_scheduler.settings import PPOSettings, SDDQNSettings
from agefl_sim.errors import InputError
from agefl_sim.settings import suggest

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
MAX_SCENARIO_MEGABYTES = 16

Source = str | os.PathLike[str]
"""A TOML file, or the name of a preset."""


@dataclass(frozen=True)
class Experiment:
    """Settings as they were written, with paths made absolute."""

    values: Values
    folders: tuple[Path, ...]
    """Where plug-in modules are looked for, before the installed packages."""
    objects: Mapping[str, Any] = field(default_factory=dict)
    """Plug-ins that were passed from Python, by the key that would have named them."""

    @cached_property
    def scenario(self) -> Scenario:
        """The checked settings, with their defaults."""
        kind = self.values.get("kind", "federated")
        if kind not in ("federated", "iiot"):
            raise InputError(f"kind: must be 'federated' or 'iiot', not {kind!r:.60}")
        return (IIoTScenario if kind == "iiot" else FederatedScenario).parse(self.values)

    def with_changes(self, changes: Mapping[str, Any], checked: bool = True) -> "Experiment":
        """A copy with other settings. Paths in `changes` start at the current folder."""
        values = changed(self.values, changes)
        if _preset_of(values) != _preset_of(self.values):
            values = changed(_without_preset_values(self.values), changes)
        values = _with_absolute_paths(values, Path.cwd())
        experiment = Experiment(values, self.folders, self.objects)
        if checked:
            experiment.scenario  # noqa: B018  (refuses bad settings now)
        return experiment


def load(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    objects: Mapping[str, Any] | None = None,
) -> Experiment:
    """Read a scenario file or a preset, apply `overrides`, and check the result."""
    path, folders = user_path(source), [Path.cwd()]
    if path.is_file():
        folders.insert(0, path.resolve().parent)
    elif str(source) in PRESETS:
        path = PRESETS[str(source)]
    else:
        hint = suggest(str(source), list(PRESETS)) or f"; the presets are {', '.join(PRESETS)}"
        raise InputError(f"{source}: is neither a file nor a preset{hint}")
    values = parse_toml(read_text(path, MAX_SCENARIO_MEGABYTES), path)
    objects = {key: value for key, value in (objects or {}).items() if value is not None}
    names = {key: _name_of(value) for key, value in objects.items()}
    experiment = Experiment(_with_absolute_paths(values, folders[0]), tuple(folders), objects)
    return experiment.with_changes({**(overrides or {}), **names})


def _preset_of(values: Values) -> Any:
    agent = values.get("agent")
    return agent.get("preset", "tuned") if isinstance(agent, dict) else "tuned"


def _without_preset_values(values: Values) -> Values:
    """A stored scenario spells out its agent's preset, which would hide any other preset."""
    if not isinstance(agent := values.get("agent"), dict):
        return values
    kind = SDDQNSettings if values.get("kind") == "iiot" else PPOSettings
    preset = dict(kind.parse({"preset": _preset_of(values)}))
    return values | {
        "agent": {key: value for key, value in agent.items() if preset.get(key) != value}
    }


def _name_of(plugin: Any) -> str:
    named = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    return f"{named.__module__}:{named.__qualname__}"


def _with_absolute_paths(values: Values, base: Path) -> Values:
    def absolute(path: Any) -> Any:
        if isinstance(path, list):
            return [absolute(each) for each in path]
        return os.path.normpath(base / user_path(path)) if isinstance(path, str) else path

    for table, key in (
        ("scheduler", "policy"),
        ("traces", "files"),
        ("learning", "data_dir"),
        ("learning", "dataset"),
    ):
        settings = values.get(table)
        if (
            isinstance(settings, dict)
            and key in settings
            and (key != "dataset" or is_npz(settings[key]))
        ):
            settings[key] = absolute(settings[key])
    variants = values.get("variants")
    for changes in variants.values() if isinstance(variants, dict) else ():
        if isinstance(changes, dict):
            _with_absolute_paths(changes, base)
    return values


def is_npz(dataset: Any) -> bool:
    """Whether a `learning.dataset` names a file."""
    return isinstance(dataset, str) and dataset.lower().endswith(".npz")
