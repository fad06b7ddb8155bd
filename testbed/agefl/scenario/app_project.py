"""The user's own Flower app: the settings of `[app]`, and what its project's files say."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from agefl.scenario.modules import Module, own_modules
from agefl.scenario.values import Values, dotted, parse_toml, read_text
from agefl_sim.errors import InputError
from agefl_sim.rounds.settings import Epochs
from agefl_sim.settings import Settings, suggest

PROJECT_FILE = "pyproject.toml"
_SETTINGS_SUFFIXES = (".toml", ".json", ".yaml", ".yml")
_MAX_SETTINGS_MEGABYTES = 1
"""A larger file in an app's package is data, which stays where it is."""
_APP_DEFAULTS: dict[str, Values] = {
    # An app's jobs may take any time, so no limit would suit them all.
    "network": {"deadline_s": math.inf, "max_age_s": math.inf, "request_gap_s": 0.0},
    "selection": {"name": "strategy"},
    "strategy": {"rebase": None},
}


class App(Settings):
    """An ordinary Flower app, in place of `[learning]` and `[strategy]`."""

    path: str
    config: dict[str, Any] = Field(default_factory=dict)
    epochs: Epochs = 1
    accuracy: str | None = None
    loss: str | None = None
    percent: bool | None = None
    copied_from: str | None = None


def as_an_app_needs(values: Values) -> Values:
    """A scenario's values with an app's defaults, and without what the app itself decides."""

    def table(name: str) -> Values:
        return given if isinstance(given := values.get(name), dict) else {}

    tables = {name: defaults | table(name) for name, defaults in _APP_DEFAULTS.items()}
    tables["network"]["local_data"] = "partition"
    tables["learning"] = {key: each for key, each in table("learning").items() if key == "device"}
    tables["strategy"] = {
        key: each for key, each in tables["strategy"].items() if key not in ("name", "options")
    }
    mistyped = {name: values[name] for name in tables if not isinstance(values.get(name, {}), dict)}
    return values | tables | mistyped | {"rounds": None, "compression": {}}


class AppProject(NamedTuple):
    """An app's folder, as it was when a command started."""

    name: str
    server: str
    client: str
    """Its two components, each as `module:name`."""
    default_config: Values
    home: Path
    """Where it is imported from. See `read_project`."""
    module_names: list[str]
    """Those of its components, and every other in their packages."""
    modules: dict[str, Module]
    """These and the user's other modules that they import, by relative path."""
    modules_of_clients: list[str]
    """Those that its ClientApp imports. Flower keeps their variables only by chance."""
    files: dict[str, bytes]
    """`pyproject.toml`, and the files of settings in those packages, by relative path."""

    def run_config(self, changes: Mapping[str, Any]) -> Values:
        """The app's run config under `app.config`. Like Flower, it refuses a key that is new."""
        flat = dotted(changes)
        for key, value in flat.items():
            if key not in self.default_config:
                hint = suggest(key, list(self.default_config))
                raise InputError(f"app.config.{key}: is not in the app's {PROJECT_FILE}{hint}")
            if not isinstance(value, bool | int | float | str):
                raise InputError(f"app.config.{key}: must be a number, a string, true or false")
        return self.default_config | flat


def read_project(folder: Path, original: Path) -> AppProject:
    """Read an app's folder, without running any of its code.

    The folder may be a run's copy. While the original is there, the copy's code is imported under
    the original's paths, so that it finds any data that lies beside it.
    """
    if not (path := folder / PROJECT_FILE).is_file():
        raise InputError(f"app.path: {folder} must be a Flower app's folder, with a {PROJECT_FILE}")
    values = dotted(parse_toml(read_text(path, _MAX_SETTINGS_MEGABYTES), path))
    components = []
    for side in ("serverapp", "clientapp"):
        key = f"tool.flwr.app.components.{side}"
        if not isinstance(name := values.get(key), str) or not all(name.partition(":")):
            raise InputError(f'{path}: {key} must name the app\'s object, as "module:name"')
        components.append(name)
    modules = [name.partition(":")[0] for name in components]
    packages = {folder / top for name in modules if (top := name.partition(".")[0]).isidentifier()}
    inside = sorted(each for package in packages for each in package.rglob("*") if each.is_file())
    files = {PROJECT_FILE: path.read_bytes()}
    for each in inside:
        relative = each.relative_to(folder)
        if any(part.startswith(".") for part in relative.parts):
            continue
        if each.suffix == ".py":
            modules.append(".".join(relative.with_suffix("").parts).removesuffix(".__init__"))
        elif each.suffix in _SETTINGS_SUFFIXES and (
            each.stat().st_size <= _MAX_SETTINGS_MEGABYTES * 2**20
        ):
            files[relative.as_posix()] = each.read_bytes()
    sources = own_modules(modules, [folder])
    copied = [name for name, module in sources.items() if module.travels]
    home = original if all((original / name).is_file() for name in copied) else folder
    sources |= {name: sources[name]._replace(path=home / name) for name in copied}
    of_clients = own_modules(modules[1:2], [folder]).values()
    prefix = "tool.flwr.app.config."
    config = {key: each for key, each in values.items() if key.startswith(prefix)}
    return AppProject(
        name=str(values.get("project.name", folder.name)),
        server=components[0],
        client=components[1],
        default_config={key.removeprefix(prefix): each for key, each in config.items()},
        home=home,
        module_names=list(dict.fromkeys(modules)),
        modules=sources,
        modules_of_clients=[module.name for module in of_clients],
        files=files,
    )
