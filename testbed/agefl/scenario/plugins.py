"""Loading the code that a scenario names as `module:Name`."""

import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from agefl.scenario.experiment import OBJECT_PREFIX, Experiment
from agefl.scenario.modules import Module, is_installed
from agefl_sim.errors import InputError, Note, blame
from agefl_sim.seeds import derive, seed_globals
from agefl_sim.settings import suggest

_REFUSED_KEYWORD = re.compile(r"unexpected keyword argument '(.*?)'")
UNKNOWN_OPTION = re.compile(r"has no option '(.*?)'")
"""Finds the option in an error from `built`."""


def find(experiment: Experiment, key: str, name: str, built_in: Collection[str]) -> Any:
    """The plug-in that `key` names, or None if the name is one of `built_in`."""
    if key in experiment.objects:
        return experiment.objects[key]
    if name in built_in:
        return None
    if name.startswith(OBJECT_PREFIX):
        raise InputError(
            f"{key}: {name.removeprefix(OBJECT_PREFIX)} was passed to agefl.run as an object, "
            'which a file cannot hold; pass it again, or name it as "module:Name"'
        )
    module, colon, attribute = name.partition(":")
    if not colon:
        hint = suggest(name, list(built_in)) or f"; use {', '.join([*built_in, 'module:Name'])}"
        raise InputError(f"{key}: {name!r} is unknown{hint}")
    with blame(f"{key}: importing {name}", InputError):
        imported = importlib.import_module(module.removesuffix(".py"))
        seed_globals(derive(experiment.scenario.seed, key))  # It may only now have loaded torch.
        return reduce(getattr, attribute.split("."), imported)


def is_built(plugin: Any, *methods: str) -> bool:
    """Whether a plug-in is an object with one of `methods`, and not the class that makes one."""
    return any(hasattr(plugin, method) for method in methods) and not isinstance(plugin, type)


def built(make: Callable[..., Any], culprit: str, options: dict[str, Any]) -> Any:
    """What a class or a function gives for some options, or an error that names a wrong one."""
    with blame(culprit, InputError):
        try:
            return make(**options)
        except TypeError as error:
            if not (keyword := _REFUSED_KEYWORD.search(str(error))) or keyword[1] not in options:
                raise
    arguments = inspect.signature(make).parameters.values()
    names = [each.name for each in arguments if each.default is not each.empty]
    hint = suggest(keyword[1], names) or (f"; it has {', '.join(names)}" if names else "")
    raise InputError(f"{culprit}: has no option '{keyword[1]}'{hint}")


def instance(plugin: Any, culprit: str, method: str, options: dict[str, Any]) -> Any:
    """An object with `method`: the plug-in itself, or what calling it with `options` gives."""
    made = plugin if is_built(plugin, method) else built(plugin, culprit, options)
    if made is plugin and options and OBJECT_PREFIX not in culprit:
        raise InputError(
            f"{culprit}: is already built, so {', '.join(options)} has no effect on it"
        )
    if not callable(getattr(made, method, None)):
        raise InputError(f"{culprit}: has no method {method}")
    return made


@contextmanager
def importable(experiment: Experiment) -> Iterator[None]:
    """Let an experiment's modules be imported as they were when it was read, and then forget them.

    So an edit during a command changes none of its runs, and the next command sees the edit.
    """
    if not experiment.plugin_modules:
        yield
        return
    _note_outdated_imports(experiment.modules.values())
    finder = _AsFirstRead(experiment.modules.values())
    folders = list(map(str, experiment.module_folders))
    known = set(sys.modules)
    sys.path[:0] = folders
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for folder in folders:
            sys.path.remove(folder)
        _forget(sys.modules.keys() - known)


@contextmanager
def user_modules_hidden(experiment: Experiment) -> Iterator[None]:
    """Hide the caller's own copies of an experiment's modules, which may be older or changed."""
    hidden = _forget(module.name for module in experiment.modules.values())
    try:
        yield
    finally:
        sys.modules.update(hidden)


def _note_outdated_imports(modules: Iterable[Module]) -> None:
    """Python goes on using a module that the caller has imported, even after its file is edited."""
    for module in modules:
        compiled = Path(getattr(sys.modules.get(module.name), "__cached__", None) or "")
        if compiled.is_file() and compiled.stat().st_mtime < module.path.stat().st_mtime:
            note = f"{module.path} was edited after your program imported it. The run uses the old "
            warnings.warn(f"{note}code, but stores the new; reload it first", Note, stacklevel=1)


def _forget(names: Iterable[str]) -> dict[str, Any]:
    """Take those of some modules that are the user's own out of `sys.modules`, and return them.

    A package with compiled parts stays, since it cannot be imported twice.
    """
    own = {name for name in names if (file := _file_of(name)) and not is_installed(Path(file))}
    packages = {name.partition(".")[0] for name in own}
    loaded = [name for name in sys.modules if name.partition(".")[0] in packages]
    compiled = {
        name.partition(".")[0] for name in loaded if _file_of(name).endswith((".so", ".pyd"))
    }
    return {name: sys.modules.pop(name) for name in own if name.partition(".")[0] not in compiled}


def _file_of(name: str) -> str:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and name != "__main__" and Path(file).is_file() else ""


class _AsFirstRead(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports modules from their own paths, but with the source that was read earlier.

    It uses no `.pyc` file, since those miss an edit that keeps the file's size within one second.
    """

    def __init__(self, modules: Iterable[Module]) -> None:
        self.sources = {str(module.path): module.source for module in modules}
        self.paths: dict[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin in self.sources:
            spec.loader, self.paths[name] = self, spec.origin
        return spec

    def get_filename(self, fullname: str) -> str:
        return self.paths[fullname]

    def get_data(self, path: str) -> bytes:
        return self.sources[path] if path in self.sources else Path(path).read_bytes()
