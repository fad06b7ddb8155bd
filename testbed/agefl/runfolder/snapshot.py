"""The state of live objects as plain data, and back.

Unlike a pickle, a snapshot calls nothing that it names. It is poured into objects that were built
afresh from the scenario, and code (functions, classes) is taken from those, never from the file.
"""

import copyreg
import dataclasses
import random
import sys
from collections import deque
from collections.abc import MutableMapping
from enum import Enum
from logging import Logger
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np

from agefl_sim.settings import Settings

_ABSENT: Any = object()
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_FLOWER_RECORDS = ("ArrayRecord", "MetricRecord", "ConfigRecord", "RecordDict")


class UnsavableError(Exception):
    """Some state has no plain form. The message says where it is."""


class Saver:
    """Turns objects into JSON values and a list of byte strings. Shared objects stay shared."""

    def __init__(self) -> None:
        self.blobs: list[bytes] = []
        self._seen: dict[int, tuple[int, Any]] = {}

    def save(self, value: Any, where: str) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0]]
        self._seen[id(value)] = (len(self._seen), value)
        return self._parts(value, where)

    def _parts(self, value: Any, where: str) -> list[Any]:
        kind = type(value)
        if isinstance(value, bytes):
            self.blobs.append(value)
            return ["bytes", len(self.blobs) - 1]
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            shape = value.shape if isinstance(value, np.ndarray) else None
            return ["array", value.dtype.str, shape, self.save(value.tobytes(), where)]
        if hasattr(value, "detach") and kind.__module__.startswith("torch"):
            return ["tensor", str(value.device), self.save(value.detach().cpu().numpy(), where)]
        if kind.__name__ == "Array" and kind.__module__.startswith("flwr"):
            return ["flower array", self.save(value.numpy(), where)]
        if not isinstance(value, type) and (access := _state_access(value)):
            return ["state", self.save(access[0](), where)]
        if kind.__name__ in _SEQUENCES or (isinstance(value, tuple) and hasattr(value, "_fields")):
            items = [self.save(item, f"{where}[{index}]") for index, item in enumerate(value)]
            return ["items", kind.__module__, kind.__qualname__, items]
        if isinstance(value, MutableMapping):
            pairs = [
                [self.save(k, where), self.save(v, f"{where}[{k!r}]")] for k, v in value.items()
            ]
            return ["mapping", kind.__name__, pairs]
        if _is_constant(value):
            return ["constant"]
        if not _is_plain_object(value):
            raise UnsavableError(f"{where} is a {kind.__name__}, which cannot be saved")
        fields = {name: self.save(item, f"{where}.{name}") for name, item in vars(value).items()}
        return ["object", kind.__module__, kind.__qualname__, fields]


class Loader:
    """The inverse of `Saver`. `fresh` is the newly built object that stands in the same place."""

    def __init__(self, blobs: list[bytes]) -> None:
        self.blobs = blobs
        self._made: list[Any] = []

    def load(self, saved: Any, fresh: Any, where: str) -> Any:
        if not isinstance(saved, list):
            return saved
        tag, *parts = saved
        if tag == "same":
            return self._made[parts[0]]
        place = len(self._made)
        self._made.append(fresh)
        self._made[place] = self._build(tag, parts, fresh, where)
        return self._made[place]

    def _build(self, tag: str, parts: list[Any], fresh: Any, where: str) -> Any:
        match tag, parts:
            case "bytes", [index]:
                return self.blobs[index]
            case "array", [dtype, shape, data]:
                array = np.frombuffer(self.load(data, _ABSENT, where), dtype).copy()
                return array[0] if shape is None else array.reshape(shape)
            case "tensor", [device, array]:
                tensor = (
                    sys.modules["torch"].from_numpy(self.load(array, _ABSENT, where)).to(device)
                )
                if getattr(fresh, "requires_grad", False):  # An optimiser may hold this very one.
                    fresh.data = tensor
                    return fresh
                return tensor
            case "flower array", [array]:
                return sys.modules["flwr.app"].Array(self.load(array, _ABSENT, where))
            case "state", [state] if access := _state_access(fresh):
                access[1](self.load(state, access[0](), where))
                return fresh
            case "items", [module, name, items]:
                olds = list(fresh) if isinstance(fresh, list | tuple) else []
                olds += [_ABSENT] * (len(items) - len(olds))
                values = [
                    self.load(item, old, where) for item, old in zip(items, olds, strict=False)
                ]
                if name == "deque":
                    return deque(values, getattr(fresh, "maxlen", None))
                if name in _SEQUENCES:
                    return _SEQUENCES[name](values)
                return tuple.__new__(_record_class(module, name, where), values)
            case "mapping", [name, pairs]:
                return self._mapping(name, pairs, fresh, where)
            case "constant", [] if fresh is not _ABSENT and _is_constant(fresh):
                return fresh
            case "object", [module, name, fields]:
                if type(fresh).__qualname__ != name:
                    fresh = object.__new__(_record_class(module, name, where))
                for key, item in fields.items():
                    vars(fresh)[key] = self.load(
                        item, vars(fresh).get(key, _ABSENT), f"{where}.{key}"
                    )
                return fresh
        raise UnsavableError(f"{where} was made during the run, and cannot be made again")

    def _mapping(self, name: str, pairs: list[Any], fresh: Any, where: str) -> Any:
        olds = dict(fresh) if isinstance(fresh, MutableMapping) else {}
        if name in _FLOWER_RECORDS:
            fresh = getattr(sys.modules["flwr.app"], name)()
        elif type(fresh).__name__ == name:
            fresh.clear()
        elif name in ("dict", "OrderedDict"):
            fresh = {}
        else:
            raise UnsavableError(f"{where} is a {name} that was made during the run")
        for saved_key, item in pairs:
            key = self.load(saved_key, _ABSENT, where)
            fresh[key] = self.load(item, olds.get(key, _ABSENT), f"{where}[{key!r}]")
        return fresh


def _state_access(value: Any) -> tuple[Any, Any] | None:
    """The getter and the setter of an object that can state its own state."""
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    for getter, setter in (("state_dict", "load_state_dict"), ("get_state", "set_state")):
        if hasattr(type(value), getter) and hasattr(type(value), setter):
            return getattr(value, getter), getattr(value, setter)
    return None


def _is_constant(value: Any) -> bool:
    """Whether building the run again gives the same value, so that it need not be saved."""
    kind = type(value)
    frozen = dataclasses.is_dataclass(kind) and getattr(kind, "__dataclass_params__").frozen  # noqa: B009
    return (
        isinstance(value, Settings | PurePath | ModuleType | Enum | Logger | range | np.dtype)
        or (frozen and kind.__module__.startswith("agefl"))
        or (callable(value) and not _is_plain_object(value))
    )


def _is_plain_object(value: Any) -> bool:
    """Whether all of an object's state is in its attributes."""
    try:
        make, arguments, state, *rest = value.__reduce_ex__(2)
    except (TypeError, ValueError, NotImplementedError, RuntimeError):
        return False
    is_bare = make is vars(copyreg)["__newobj__"] and len(arguments) == 1 and not any(rest)
    return is_bare and hasattr(value, "__dict__") and isinstance(state, dict | None)


def _record_class(module: str, name: str, where: str) -> Any:
    """A dataclass or a named tuple that is already loaded. Nothing is ever imported."""
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
        return kind
    raise UnsavableError(f"{where} is a {name} that was made during the run")
