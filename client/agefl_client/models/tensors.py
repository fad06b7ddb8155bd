"""Which of a model's tensors travel between the server and the clients, and in what form."""

import copy
import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from agefl_client.protocol import State
from agefl_sim.errors import InputError, RunError


def copy_of(model: nn.Module) -> nn.Module:
    """A deep copy, in which parameters that share their memory are one parameter.

    A model may keep a result of its last pass, such as its features. torch refuses to copy such a
    tensor, so the copy gets it detached.
    """
    memo: dict[int, Any] = {}
    for module in model.modules():
        for kept in _tensors_in(vars(module).values()):
            if not kept.is_leaf:
                memo[id(kept)] = kept.detach().clone()
    by_memory: dict[Any, Tensor] = {}
    for parameter in model.parameters():
        if not nn.parameter.is_lazy(parameter) and parameter.numel():
            memory = (parameter.data_ptr(), parameter.shape, parameter.stride())
            memo[id(parameter)] = copy.deepcopy(by_memory.setdefault(memory, parameter), memo)
    return copy.deepcopy(model, memo)


def _tensors_in(values: Iterable[Any]) -> Iterable[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, dict | list | tuple):
            yield from _tensors_in(value.values() if isinstance(value, dict) else value)


class ModelTensors:
    """Sorts a model's tensors by what training does to them. A shared tensor has one name.

    Trained parameters travel both ways. Frozen ones never travel, since every node builds them
    alike. Buffers are all sent down, and come back if they can change: those that a trial pass in
    training mode changed, and any other that a job turns out to have changed.

    Args:
        model: The model as it was built.
        after_a_pass: A copy of it that has made one pass in training mode.
    """

    def __init__(self, model: nn.Module, after_a_pass: nn.Module) -> None:
        parameters, saved = dict(model.named_parameters()), model.state_dict()
        self.trained = [name for name, each in parameters.items() if each.requires_grad]
        if not self.trained:
            raise InputError("it has no parameter to train: every one is frozen")
        self.frozen = {name: each for name, each in parameters.items() if not each.requires_grad}
        self.buffers = [name for name, _ in model.named_buffers() if name in saved]
        self.bits = {name: 8 * tensor.nbytes for name, tensor in _by_name(model).items()}
        self.initial_state = _as_numpy(_by_name(model), [*self.trained, *self.buffers])
        self.changing = self._changed_buffers(_by_name(after_a_pass), self.initial_state)

    @property
    def usual_bits(self) -> int:
        """The size of an ordinary update."""
        return self.bits_of([*self.trained, *self.changing])

    def bits_of(self, names: Iterable[str]) -> int:
        """The size of some tensors, in the model's own types."""
        return sum(self.bits[name] for name in names)

    @cached_property
    def frozen_checksum(self) -> int:
        """Differs between two processes that built different frozen parameters."""
        arrays = _as_numpy(self.frozen, self.frozen).values()
        return sum(zlib.crc32(array.tobytes()) for array in arrays)

    def load(self, model: nn.Module, state: State) -> nn.Module:
        """Put `state` into a copy of the model, and return that copy."""
        tensors = _by_name(model)
        for name in self.initial_state:
            tensors[name].detach().copy_(torch.tensor(state[name]))
        return model

    def update_from(self, model: nn.Module, start: State) -> State:
        """What a client uploads, once it has trained a copy of the model from `start`."""
        tensors = _by_name(model)
        for name in self.frozen:
            if tensors[name].requires_grad and not tensors[name].cpu().equal(self.frozen[name]):
                raise RunError(
                    f"training changed {name}, which was frozen when the model was built and so is "
                    "not uploaded; build the model with it trainable, and freeze it in the trainer"
                )
        constant = [name for name in self.buffers if name not in self.changing]
        changed = self._changed_buffers(tensors, {name: start[name] for name in constant})
        state = _as_numpy(tensors, [*self.trained, *self.changing, *changed])
        for name, values in state.items():
            if values.shape != start[name].shape:
                raise RunError(f"training left {name} with shape {values.shape}")
        return state

    def _changed_buffers(self, tensors: dict[str, Tensor], before: State) -> list[str]:
        now = _as_numpy(tensors, [name for name in self.buffers if name in before])
        return [name for name, values in now.items() if values.tobytes() != before[name].tobytes()]


def _by_name(model: nn.Module) -> dict[str, Tensor]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _as_numpy(tensors: Any, names: Iterable[str]) -> State:
    """Copies of some tensors. numpy has no bfloat16, so that travels as float32, which holds it."""
    state = {}
    for name in names:
        tensor = tensors[name].detach().cpu()
        state[name] = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()
    return state
