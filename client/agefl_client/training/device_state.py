"""A device's state, as the content of a safetensors file and as its job sees it.

A tensor's name in the file is its path in the state, joined by dots. One more entry holds the
structure and the plain values, as JSON.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from agefl_client.protocol import PERSONAL, State
from agefl_sim.errors import RunError

_STRUCTURE, _RESIDUAL = "agefl.structure", "agefl.residual"


class DeviceState(NamedTuple):
    """What a device keeps from one job to the next."""

    trainers: dict[Any, Any]
    """The trainer's `config["state"]`."""
    residual: State
    """What compression has left out so far."""

    @classmethod
    def read(cls, content: bytes, processor: torch.device) -> "DeviceState":
        """The inverse of `written`, with the trainer's tensors on a processor."""
        if not content:
            return cls({}, {})
        tensors = safetensors.torch.load(content)
        structure = json.loads(tensors[_STRUCTURE].numpy().tobytes())
        return cls(*(_rebuilt(part, tensors, processor) for part in structure))

    def personal_values(self, model: State) -> dict[str, Tensor]:
        """The tensors that stand in for some of the model's on this device."""
        personal = self.trainers.get(PERSONAL, {})
        if not isinstance(personal, Mapping) or not all(
            name in model and isinstance(values, Tensor) and values.shape == model[name].shape
            for name, values in personal.items()
        ):
            raise RunError(
                f'config["state"]["{PERSONAL}"] must be a part of the model\'s state dict'
            )
        return dict(personal)

    def written(self) -> bytes:
        """A file's content, or nothing for an empty state.

        Raises:
            RunError: If the trainer has put in anything but tensors, arrays and plain values.
        """
        if not isinstance(self.trainers, Mapping):
            raise RunError(f'config["state"] must be a dict, not {type(self.trainers).__name__}')
        if not (self.trainers or self.residual):
            return b""
        tensors: dict[str, Tensor] = {}
        structure = [
            _described(self.trainers, (), tensors),
            _described(self.residual, (_RESIDUAL,), tensors),
        ]
        text = torch.frombuffer(bytearray(json.dumps(structure).encode()), dtype=torch.uint8)
        return safetensors.torch.save(tensors | {_STRUCTURE: text})


def _described(value: Any, path: tuple[Any, ...], tensors: dict[str, Tensor]) -> Any:
    """A plain value itself, or else a pair of its kind and its parts. Tensors go to `tensors`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Tensor | np.ndarray):
        name = ".".join(map(str, path))
        while name in tensors:
            name += "'"
        is_array = isinstance(value, np.ndarray)
        tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
        tensors[name] = (
            tensor.detach().to_dense().cpu().clone(memory_format=torch.contiguous_format)
        )
        return ["array" if is_array else "tensor", name]
    if isinstance(value, Mapping):
        return "dict", [
            [_described(key, path, tensors), _described(each, (*path, key), tensors)]
            for key, each in value.items()
        ]
    if isinstance(value, list | tuple):
        items = [_described(each, (*path, place), tensors) for place, each in enumerate(value)]
        return "list" if isinstance(value, list) else "tuple", items
    raise RunError(
        f'config["state"]{"".join(f"[{key!r}]" for key in path)} is a {type(value).__name__}; '
        "a state holds tensors and numbers, in dicts and lists, so keep its state_dict()"
    )


def _rebuilt(described: Any, tensors: Mapping[str, Tensor], processor: torch.device) -> Any:
    match described:
        case "tensor", name:
            return tensors[name].to(processor, copy=True)
        case "array", name:
            return tensors[name].numpy()
        case "dict", pairs:
            return dict(_rebuilt(["list", pair], tensors, processor) for pair in pairs)
        case kind, items:
            values = [_rebuilt(each, tensors, processor) for each in items]
            return values if kind == "list" else tuple(values)
    return described
