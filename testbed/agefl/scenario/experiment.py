"""An experiment: a checked scenario, and where its files and plug-ins are found."""

import os
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from agefl.scenario.app_project import AppProject, read_project
from agefl.scenario.formats import MigratedKeys, migrated
from agefl.scenario.modules import Module, own_modules
from agefl.scenario.schema import FederatedScenario, IIoTScenario, Scenario
from agefl.scenario.values import Values, changed, dotted, parse_toml, read_text, user_path
from agefl_scheduler.settings import PPOSettings, SDDQNSettings
from agefl_sim.errors import InputError, Note
from agefl_sim.settings import suggest

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
MAX_SCENARIO_MEGABYTES = 16
SCENARIO_FILE = "scenario.toml"
MODEL_FILE = "model.safetensors"
LEARNING_PARTS = ("dataset", "partition", "model", "loss", "metrics", "augment", "trainer", "drift")
PLUGIN_KEYS = (
    *("scheduler.name", "selection.name", "strategy.name", "strategy.options.strategy"),
    *("strategy.options.strategy.name", "compression.name"),
    *(f"learning.{part}" for part in LEARNING_PARTS),
)
TABLES_WITH_OPTIONS = {
    "strategy": ("aggregate_train",),
    "scheduler": ("decide", "choose"),
    "selection": ("select",),
    "compression": ("compress",),
}
"""Each table that has `options`, with the methods by which its plug-ins are known."""
OBJECT_PREFIX = "object "
"""Starts the stored name of a plug-in that was passed from Python, and that no name can rebuild."""
_SIGNS_OF_AN_OUTPUT_FOLDER = (
    "summary.json",
    "checkpoint.safetensors",
    "training.csv",
    "rounds.csv",
)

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
    own_file: Values | None = None
    """The settings in the user's own file; None for a preset or an output folder's scenario."""
    kept: MigratedKeys = field(default_factory=dict)
    """The keys that bringing an old scenario up to date added."""
    already_read: dict[Any, Any] = field(default_factory=dict)
    """Shared with all copies of this experiment, so that a command reads the user's code once."""

    @cached_property
    def scenario(self) -> Scenario:
        """The checked settings, with their defaults."""
        kind = self.values.get("kind", "federated")
        if kind not in ("federated", "iiot"):
            raise InputError(f"kind: must be 'federated' or 'iiot', not {kind!r:.60}")
        return (IIoTScenario if kind == "iiot" else FederatedScenario).parse(self.values)

    @cached_property
    def app(self) -> AppProject | None:
        """The Flower app that `app.path` names, if any."""
        app = self.values.get("app")
        if not isinstance(app, dict) or not isinstance(app.get("path"), str):
            return None
        key = app["path"], str(app.get("copied_from") or app["path"])
        if key not in self.already_read:
            self.already_read[key] = read_project(*map(Path, key))
        return self.already_read[key]

    @property
    def module_folders(self) -> tuple[Path, ...]:
        """`folders`, after that of any app."""
        return (self.app.home, *self.folders) if self.app else self.folders

    @cached_property
    def plugin_modules(self) -> list[str]:
        """The modules that its `module:Name` settings name, and those of its app."""
        settings = dotted(self.values)
        names = (settings.get(key) for key in PLUGIN_KEYS if key not in self.objects)
        return [
            name.partition(":")[0].removesuffix(".py")
            for name in names
            if isinstance(name, str) and ":" in name and not is_npz(name)
        ] + (self.app.module_names if self.app else [])

    @cached_property
    def modules(self) -> dict[str, Module]:
        """The user's own modules that the named plug-ins need, by relative path."""
        modules: dict[str, Module] = {}
        for name in self.plugin_modules:
            if name in (self.app.module_names if self.app else ()):
                continue
            if name not in self.already_read:
                self.already_read[name] = own_modules([name], self.folders)
            modules |= self.already_read[name]
        return modules | (self.app.modules if self.app else {})

    def with_changes(self, changes: Mapping[str, Any], checked: bool = True) -> "Experiment":
        """A copy with other settings. Paths in `changes` start at the current folder."""
        values = changed(self.values, changes)
        if _preset_of(values) != _preset_of(self.values):
            values = changed(_without_preset_values(self.values), changes)
        kept, before, after = dict(self.kept), dotted(self.values), dotted(values)
        for table in TABLES_WITH_OPTIONS:
            if self._names_another_plugin(f"{table}.name", before, after):
                values = _with_only_new_options(table, self.values, values, changes)
                after = dotted(values)
        for key, causes in self.kept.items():
            if after.get(key) != before.get(key):
                del kept[key]
            elif any(after.get(cause) != before.get(cause) for cause in causes):
                values = changed(values, {key: None})
                del kept[key]
        if after.get("app.path") != before.get("app.path") and "app.copied_from" in after:
            values = changed(values, {"app.copied_from": None})
        # An object gives way to another name for its key, such as a variant's.
        objects = {
            key: each for key, each in self.objects.items() if after.get(key) == _name_of(each)
        }
        values = _with_absolute_paths(values, Path.cwd())
        experiment = replace(self, values=values, kept=kept, objects=objects)
        # Checking refuses bad settings now, and fixes the files that a folder or a pattern gives.
        if checked and (traces := getattr(experiment.scenario, "traces", None)) and traces.files:
            experiment.values["traces"]["files"] = traces.files
        if checked and experiment.app:
            experiment.app.run_config(values["app"].get("config", {}))
        return experiment

    def _names_another_plugin(self, key: str, before: Values, after: Values) -> bool:
        """Whether a dotted key's name has changed. An object only stands in for the old one."""
        old, new = before.get(key), after.get(key)
        is_an_object = key in self.objects and new == _name_of(self.objects[key])
        return None not in (old, new) and old != new and not is_an_object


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
    values, kept = migrated(parse_toml(read_text(path, MAX_SCENARIO_MEGABYTES), path), path)
    values = _with_absolute_paths(values, folders[0])
    is_stored = path.name == SCENARIO_FILE and any(
        path.with_name(name).exists() for name in _SIGNS_OF_AN_OUTPUT_FOLDER
    )
    own_file = None if is_stored or path in PRESETS.values() else values
    objects = {key: value for key, value in (objects or {}).items() if value is not None}
    names = {key: _name_of(value) for key, value in objects.items()}
    experiment = Experiment(values, tuple(folders), objects, own_file, kept)
    return experiment.with_changes({**(overrides or {}), **names})


def _with_only_new_options(
    table: str, before: Values, after: Values, changes: Mapping[str, Any]
) -> Values:
    """One class's options must not reach another: a baseline would run at a rate not its own."""
    given = changed({}, changes).get(table, {}).get("options", {})
    options = after[table].get("options")
    if not isinstance(options, dict) or options == given:
        return after
    if left_out := dotted(options).keys() - dotted(given).keys():
        note = f"the {table} {after[table]['name']} does not get the options that were given to "
        note += f"{before[table]['name']}: {', '.join(sorted(left_out))}"
        warnings.warn(note, Note, stacklevel=1)
    return after | {table: after[table] | {"options": given}}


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
    """`module:Name` if that leads back to the plug-in, as for a class or a function in a module."""
    named = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    module: Any = sys.modules.get(named.__module__)
    found = reduce(lambda at, part: getattr(at, part, None), named.__qualname__.split("."), module)
    return f"{'' if found is plugin else OBJECT_PREFIX}{named.__module__}:{named.__qualname__}"


def _with_absolute_paths(values: Values, base: Path) -> Values:
    def absolute(path: Any) -> Any:
        if isinstance(path, list):
            return [absolute(each) for each in path]
        return os.path.normpath(base / user_path(path)) if isinstance(path, str) else path

    for table, key in (
        ("app", "path"),
        ("scheduler", "policy"),
        ("traces", "files"),
        ("traces", "availability"),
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
    if isinstance(variants, dict):
        for name, changes in variants.items():
            if isinstance(changes, dict):  # `changed` turns quoted dotted keys into tables.
                variants[name] = _with_absolute_paths(changed({}, changes), base)
    return values


def is_npz(dataset: Any) -> bool:
    """Whether a `learning.dataset` names a file."""
    return isinstance(dataset, str) and dataset.lower().endswith(".npz")
