"""A model that is known to fit its data, with one copy for each thread that runs it."""

import copy
import inspect
import threading
from collections.abc import Callable
from functools import partial
from itertools import count

import torch
from torch import Tensor, nn

from agefl_client.randomness import draws_numbers, seeded
from agefl_sim.errors import InputError
from agefl_sim.wire import State


def build_model(make: Callable[..., nn.Module], shape: tuple[int, ...], classes: int) -> nn.Module:
    """Copy a model, or call its function, with the shape and classes if it takes arguments."""
    if isinstance(make, nn.Module):
        return copy.deepcopy(make).cpu()
    parameters = inspect.signature(make).parameters.values()
    asks = any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
    model = make(shape, classes) if asks else make()
    if not isinstance(model, nn.Module):
        raise InputError(f"it must return a torch.nn.Module, not {type(model).__name__}")
    return model


class Runner:
    """Checks a model on a few samples, and lends each thread a copy in the fastest layout."""

    def __init__(self, model: nn.Module, sample: Tensor, classes: int, device: str) -> None:
        with torch.no_grad():
            scores = model.eval()(sample)  # This also gives lazy layers their shapes.
        shape = tuple(getattr(scores, "shape", ()))
        if len(shape) != 2 or shape[0] != len(sample):
            raise InputError(f"it must give (samples, classes) scores, not shape {shape}")
        if shape[1] < classes:
            raise InputError(f"it scores {shape[1]} classes, but a label is {classes - 1}")
        self.model = model
        self.device = torch.device(device)
        self.is_random = draws_numbers(lambda: copy.deepcopy(model).train()(sample))
        self.channels_last = sample.ndim == 4 and self._takes_channels_last(sample)
        parameters = dict(model.named_parameters(remove_duplicate=False))
        self.buffers = [name for name in model.state_dict() if name not in parameters]
        self._copies = threading.local()

    def _takes_channels_last(self, sample: Tensor) -> bool:
        """Convolutions are far faster in this layout, but a model that calls `view` refuses it."""
        try:
            _channels_last(copy.deepcopy(self.model)).train()(sample).sum().backward()
        except RuntimeError:
            return False
        return True

    def loaded(self, state: State) -> nn.Module:
        """This thread's model, holding `state`."""
        if not hasattr(self._copies, "model"):
            self._copies.model = self._copy()
        return _holding(self._copies.model, state)

    def fresh(self, state: State) -> nn.Module:
        """A model for code that may change it in any way, which no later job must see."""
        return _holding(self._copy(), state)

    def _copy(self) -> nn.Module:
        model = copy.deepcopy(self.model).to(self.device)
        return _channels_last(model) if self.channels_last else model

    def forward(self, model: nn.Module, seed: int) -> Callable[[Tensor], Tensor]:
        """The model's forward pass, made repeatable if it draws random numbers.

        Only that pass takes turns with other threads, so backward passes still run side by side.
        """
        return partial(_seeded_forward, model, count(seed)) if self.is_random else model


def state_from(model: nn.Module) -> State:
    """A numpy copy of a model's state dict."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}


def _holding(model: nn.Module, state: State) -> nn.Module:
    for name, tensor in model.state_dict().items():
        tensor.copy_(torch.tensor(state[name]))
    return model


def _channels_last(model: nn.Module) -> nn.Module:
    return model.to(memory_format=torch.channels_last)


def _seeded_forward(model: nn.Module, seeds: "count[int]", inputs: Tensor) -> Tensor:
    with seeded(next(seeds)):
        return model(inputs)
