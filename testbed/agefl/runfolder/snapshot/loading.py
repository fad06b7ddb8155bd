"""From plain data back into objects."""

import dataclasses
import sys
from collections import defaultdict, deque
from enum import Enum
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from agefl.runfolder.snapshot.kinds import (
    FLOWER_RECORDS,
    MAPPINGS,
    SEQUENCES,
    UnsavableError,
    inside,
    is_constant,
    name_of,
    owner_of,
    state_access,
)

_ABSENT: Any = object()
"""Stands where the freshly built objects have nothing."""
_EMPTY_VALUES = {kind.__name__: kind for kind in (int, float, *SEQUENCES, *MAPPINGS)}
"""The factories with which a defaultdict can be made again."""


class Loader:
    """The inverse of `Saver`. `fresh` is the newly built object that stands in the same place."""

    def __init__(self, blobs: list[bytes]) -> None:
        self.blobs = blobs
        self._made: list[Any] = []
        self._filled: dict[int, Any] = {}

    def load(self, saved: Any, fresh: Any, where: str) -> Any:
        """The saved value: `fresh` itself, refilled, if that is of the same kind and can change."""
        if not isinstance(saved, list):
            return saved
        tag, *parts = saved
        if tag == "same":
            if self._made[parts[0]] is _ABSENT:
                raise UnsavableError(f"{where} holds itself, and was made during the run")
            return self._made[parts[0]]
        if tag in ("items", "mapping", "object", "state", "tensor"):
            # Two places may share one fresh object, and have been given different ones since.
            was_filled, self._filled[id(fresh)] = id(fresh) in self._filled, fresh
            fresh = _ABSENT if was_filled and not isinstance(fresh, tuple) else fresh
        place = len(self._made)
        self._made.append(fresh if tag in ("object", "state") else _ABSENT)
        self._made[place] = self._build(tag, parts, fresh, where)
        return self._made[place]

    def _build(self, tag: str, parts: list[Any], fresh: Any, where: str) -> Any:
        match tag, parts:
            case "bytes", [index]:
                return self.blobs[index]
            case "range", bounds:
                return range(*bounds)
            case "path", [text]:
                return Path(text)
            case "enum", [kind, name] if name in (members := _members(_class(kind, fresh))):
                return members[name]
            case "array", [dtype, shape, data]:
                array = np.frombuffer(self.load(data, _ABSENT, where), dtype).copy()
                return array[0] if shape is None else array.reshape(shape)
            case "tensor", _:
                return self._tensor(parts, fresh, where)
            case "flower array", [array]:
                return sys.modules["flwr.app"].Array(self.load(array, _ABSENT, where))
            case "items", [kind, maxlen, items]:
                return self._sequence(_class(kind, fresh), maxlen, items, fresh, where)
            case "mapping", [name, factory, pairs]:
                olds = dict(fresh) if hasattr(fresh, "keys") else {}
                mapping = _emptied_mapping(name, factory, fresh, where)
                for saved_key, item in pairs:
                    key = self.load(saved_key, _ABSENT, where)
                    mapping[key] = self.load(item, olds.get(key, _ABSENT), inside(where, key))
                return mapping
            case "state", [kind, state] if kind == name_of(type(fresh)):
                getter, setter = state_access(fresh)
                setter(self.load(state, getter(), where))
                return fresh
            case "partial", [pieces] if type(fresh) is partial:
                built = (fresh.func, fresh.args, fresh.keywords)
                function, arguments, keywords = self.load(pieces, built, where)
                return partial(function, *arguments, **keywords)
            case "method", [name, owner] if name == getattr(fresh, "__name__", None):
                return getattr(self.load(owner, owner_of(fresh), where), name)
            case "constant", [name] if is_constant(fresh) and name == name_of(fresh):
                return fresh
            case "object", [kind, attributes]:
                if kind != name_of(type(fresh)):
                    if not dataclasses.is_dataclass(made := _class(kind, fresh)):
                        raise _made_during_the_run(where)
                    fresh = self._made[-1] = object.__new__(made)  # type: ignore[arg-type]
                self.load(attributes, vars(fresh), where)
                return fresh
        raise _made_during_the_run(where)

    def _tensor(self, parts: list[Any], fresh: Any, where: str) -> Any:
        torch, (dtype, shape, device, requires_grad, data, grad) = sys.modules["torch"], parts
        as_bytes = torch.from_numpy(self.load(data, _ABSENT, where))
        tensor = as_bytes.view(vars(torch)[dtype.removeprefix("torch.")]).view(shape).to(device)
        if isinstance(fresh, torch.nn.Parameter) or getattr(fresh, "requires_grad", False):
            fresh.data, tensor = tensor, fresh  # An optimiser may hold this very one.
        tensor.requires_grad_(requires_grad).grad = self.load(grad, _ABSENT, where)
        return tensor

    def _sequence(self, kind: Any, maxlen: Any, items: list[Any], fresh: Any, where: str) -> Any:
        olds = list(fresh) if isinstance(fresh, list | tuple | deque) else []
        olds += [_ABSENT] * (len(items) - len(olds))
        values = [self.load(item, old, where) for item, old in zip(items, olds, strict=False)]
        if kind in (list, set, deque):
            if type(fresh) is not kind or getattr(fresh, "maxlen", None) != maxlen:
                fresh = deque(maxlen=maxlen) if kind is deque else kind()
            fresh.clear()
            (fresh.update if kind is set else fresh.extend)(values)
            return fresh
        if kind is frozenset:
            return frozenset(values)
        if isinstance(kind, type) and issubclass(kind, tuple):
            return tuple.__new__(kind, values)
        raise _made_during_the_run(where)


def _emptied_mapping(name: str, factory: str | None, fresh: Any, where: str) -> Any:
    if name in FLOWER_RECORDS:
        return getattr(sys.modules["flwr.app"], name)()
    fresh_factory = getattr(fresh, "default_factory", None)
    if type(fresh).__name__ == name and factory == (fresh_factory and name_of(fresh_factory)):
        fresh.clear()
        return fresh
    if factory is None:
        return _EMPTY_VALUES[name]()
    for kind in _EMPTY_VALUES.values():
        if name_of(kind) == factory:
            return defaultdict(kind)
    raise _made_during_the_run(where)


def _class(name: str, fresh: Any) -> Any:
    """The class of that name, if it is `fresh`'s or is already loaded. Nothing is ever imported."""
    if name == name_of(type(fresh)):
        return type(fresh)
    module, _, path = name.partition(":")
    start: Any = sys.modules.get(module)
    return reduce(lambda at, part: getattr(at, "__dict__", {}).get(part), path.split("."), start)


def _members(kind: Any) -> Any:
    return kind.__members__ if isinstance(kind, type) and issubclass(kind, Enum) else {}


def _made_during_the_run(where: str) -> UnsavableError:
    return UnsavableError(f"{where} was made or replaced during the run, and cannot be made again")
