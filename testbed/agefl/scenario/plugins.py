"""Finding the code that a scenario names as `module:Name`."""

import importlib
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from agefl.scenario.experiment import Experiment, is_npz
from agefl.scenario.values import flattened
from agefl_sim.errors import InputError, blame
from agefl_sim.seeds import derive, seed_globals
from agefl_sim.settings import suggest

PLUGIN_KEYS = (
    *("scheduler.name", "selection.name", "strategy.name", "strategy.options.strategy"),
    *("strategy.options.strategy.name", "learning.dataset", "learning.model"),
    *("learning.trainer", "learning.drift"),
)


def named_plugins(experiment: Experiment) -> dict[str, str]:
    """The `module:Name` settings of an experiment, by key."""
    settings = {".".join(path): value for path, value in flattened(experiment.values)}
    return {
        key: name
        for key in PLUGIN_KEYS
        if isinstance(name := settings.get(key), str) and ":" in name and not is_npz(name)
        if key not in experiment.objects
    }


def find(experiment: Experiment, key: str, name: str, built_in: Collection[str]) -> Any:
    """The plug-in that `key` names, or None if the name is one of `built_in`."""
    if key in experiment.objects:
        return experiment.objects[key]
    if name in built_in:
        return None
    module, colon, attribute = name.partition(":")
    if not colon:
        hint = suggest(name, list(built_in)) or f"; use {', '.join([*built_in, 'module:Name'])}"
        raise InputError(f"{key}: {name!r} is unknown{hint}")
    with blame(f"{key}: importing {name}", InputError):
        imported = importlib.import_module(module.removesuffix(".py"))
        seed_globals(derive(experiment.scenario.seed, key))  # It may only now have loaded torch.
        return reduce(getattr, attribute.split("."), imported)


def instance(plugin: Any, culprit: str, method: str, options: dict[str, Any]) -> Any:
    """An object with `method`: the plug-in itself, or what calling it with `options` gives."""
    with blame(culprit, InputError):
        made = (
            plugin(**options) if isinstance(plugin, type) or not hasattr(plugin, method) else plugin
        )
    if not callable(getattr(made, method, None)):
        raise InputError(f"{culprit}: has no method {method}")
    return made


@contextmanager
def importable(experiment: Experiment) -> Iterator[None]:
    """Make an experiment's modules importable, and forget them afterwards.

    So the next experiment gets its own modules of the same names, and sees any edits.
    """
    folders = experiment.folders if named_plugins(experiment) else ()
    known = set(sys.modules)
    sys.path[:0] = map(str, folders)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(str(folder))
        for name in set(sys.modules) - known if folders else ():
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            tops = [folder / name.partition(".")[0] for folder in folders]
            if any(Path(file).with_suffix("").is_relative_to(top) for top in tops if file):
                del sys.modules[name]
