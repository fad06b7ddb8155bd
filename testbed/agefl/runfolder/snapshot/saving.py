"""From objects to plain data."""

import math
import sys
from enum import Enum
from functools import partial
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
    is_plain_object,
    name_of,
    owner_of,
    state_access,
)


class Saver:
    """Turns objects into JSON values and a list of byte strings. Shared objects stay shared.

    It refuses more than `most_values` in all, counting each byte of an array as one.
    """

    def __init__(self, most_values: float = math.inf) -> None:
        self.blobs: list[bytes] = []
        self._room = most_values
        self._seen: dict[int, tuple[int, Any]] = {}
        self._views: dict[int, list[Any]] = {}  # by the id of the array that owns their memory

    def save(self, value: Any, where: str) -> Any:
        """`value` itself if JSON has it, or else a tag and its parts. `where` is for messages."""
        self._room -= len(value) if type(value) is bytes else 1
        if self._room < 0:
            raise UnsavableError(f"{where} is too large")
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0]]
        self._seen[id(value)] = (len(self._seen), value)
        return (
            self._data(value, where) or self._container(value, where) or self._object(value, where)
        )

    def _data(self, value: Any, where: str) -> list[Any] | None:
        kind = type(value)
        if kind is bytes:
            self.blobs.append(value)
            return ["bytes", len(self.blobs) - 1]
        if kind is range:
            return ["range", value.start, value.stop, value.step]
        if isinstance(value, Path):
            return ["path", str(value)]
        if isinstance(value, Enum):
            return ["enum", name_of(kind), value.name]
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind not in "OV":
            shape = value.shape if kind is np.ndarray else None
            views = self._views.setdefault(id(value if value.base is None else value.base), [])
            if any(np.shares_memory(value, view) for view in views):
                raise UnsavableError(f"{where} shares its memory with another array")
            views.append(value)
            return ["array", value.dtype.str, shape, self.save(value.tobytes(), where)]
        if name_of(kind) in ("torch:Tensor", "torch.nn.parameter:Parameter") and value.is_leaf:
            as_bytes = value.detach().cpu().contiguous().view(-1).view(sys.modules["torch"].uint8)
            facts = [str(value.dtype), value.shape, str(value.device), value.requires_grad]
            return [
                "tensor",
                *facts,
                self.save(as_bytes.numpy(), where),
                self.save(value.grad, where),
            ]
        if kind.__name__ == "Array" and kind.__module__.startswith("flwr"):
            return ["flower array", self.save(value.numpy(), where)]
        return None

    def _container(self, value: Any, where: str) -> list[Any] | None:
        kind = type(value)
        if kind in SEQUENCES or (isinstance(value, tuple) and hasattr(value, "_fields")):
            items = [self.save(item, f"{where}[{index}]") for index, item in enumerate(value)]
            return ["items", name_of(kind), getattr(value, "maxlen", None), items]
        if kind in MAPPINGS or (kind.__name__ in FLOWER_RECORDS and "flwr" in kind.__module__):
            pairs = [
                [self.save(k, where), self.save(v, inside(where, k))] for k, v in value.items()
            ]
            factory = getattr(value, "default_factory", None)
            return ["mapping", kind.__name__, factory and name_of(factory), pairs]
        return None

    def _object(self, value: Any, where: str) -> list[Any]:
        kind = name_of(type(value))
        if access := state_access(value):
            return ["state", kind, self.save(access[0](), where)]
        if type(value) is partial:
            return ["partial", self.save((value.func, value.args, value.keywords), where)]
        if (owner := owner_of(value)) is not None:
            return ["method", value.__name__, self.save(owner, where)]
        if is_constant(value):
            return ["constant", name_of(value)]
        if not is_plain_object(value):
            raise UnsavableError(f"{where} is a {type(value).__name__}, which cannot be saved")
        return ["object", kind, self.save(vars(value), where)]
