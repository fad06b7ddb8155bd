"""The user's own modules that an experiment's plug-ins need, found without running them."""

import ast
from collections.abc import Iterator
from importlib.util import resolve_name

from agefl.scenario.experiment import Experiment
from agefl.scenario.plugins import named_plugins


def own_modules(experiment: Experiment) -> dict[str, bytes]:
    """Their contents by relative path. The standard `modulefinder` fails on namespace packages."""
    names = [
        name.partition(":")[0].removesuffix(".py") for name in named_plugins(experiment).values()
    ]
    files: dict[str, bytes] = {}
    while names:
        parts = names.pop().split(".")
        if not all(part.replace("-", "_").isidentifier() for part in parts):
            continue
        stems = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
        for relative in (stem + ending for stem in stems for ending in (".py", "/__init__.py")):
            found = [
                folder / relative for folder in experiment.folders if (folder / relative).is_file()
            ]
            if found and relative not in files:
                files[relative] = found[0].read_bytes()
                names += _imports(files[relative], package=".".join(relative.split("/")[:-1]))
    return files


def _imports(source: bytes, package: str) -> Iterator[str]:
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
    except (SyntaxError, ValueError, ImportError):
        return  # Importing the module will say what is wrong with it.
