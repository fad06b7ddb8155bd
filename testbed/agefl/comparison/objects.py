"""What tells one plug-in object from another, so that a comparison reuses no run wrongly."""

import hashlib
import io
from types import ModuleType
from typing import Any

import cloudpickle

from agefl.scenario.modules import own_modules
from agefl_sim.errors import InputError, blame


class _NotingModules(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickle names most functions and classes, and does not hold their code."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(name, str):
            self.modules.add(name)
        return super().reducer_override(value)


def digest_of(key: str, plugin: Any) -> bytes:
    """A hash of an object as it goes to a worker, and of the user's modules that it needs."""
    pickler = _NotingModules(file := io.BytesIO())
    with blame(f"{key}: copying it for each run", InputError):
        pickler.dump(plugin)
    sources = (each.source for _, each in sorted(own_modules(pickler.modules, ()).items()))
    return hashlib.sha256(b"".join([file.getvalue(), *sources])).digest()
