"""A model that is known to fit its data, with one copy for each thread that runs it."""

import inspect
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import count

import torch
from torch import Tensor, nn

from agefl_client.models.scores import scores_in
from agefl_client.models.tensors import ModelTensors, copy_of
from agefl_client.protocol import State
from agefl_client.randomness import draws_numbers, seeded
from agefl_sim.errors import InputError


def build_model(make: Callable[..., nn.Module], shape: tuple[int, ...], classes: int) -> nn.Module:
    """Copy a model, or call its function, with the shape and classes if it takes arguments."""
    model = make
    if not isinstance(make, nn.Module):
        parameters = inspect.signature(make).parameters.values()
        asks = any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        model = make(shape, classes) if asks else make()
    if not isinstance(model, nn.Module):
        raise InputError(f"it must return a torch.nn.Module, not {type(model).__name__}")
    model = copy_of(model).cpu()
    for buffer in model.buffers():
        if buffer.layout == torch.strided:  # An expanded tensor could not be written into.
            buffer.data = buffer.contiguous()
    return model


class Runner:
    """Checks a model on a few samples, and lends each thread a copy in the fastest layout."""

    def __init__(
        self,
        model: nn.Module,
        sample: Tensor,
        classes: int,
        device: str,
        has_own_trainer: bool = False,
    ) -> None:
        self.model, self.classes, self.device = model, classes, torch.device(device)
        types = [each.dtype for each in model.parameters() if each.is_floating_point()]
        # Samples get the type of the first layer, unless a model of mixed types takes float32.
        is_mixed = len(set(types)) > 1 and _takes(model, sample)
        self.float_type = types[0] if types and not is_mixed else torch.float32
        self.sample = sample = self.cast(sample)
        with torch.no_grad():  # This pass also gives lazy layers their shapes.
            self.outputs = scores_in(model.eval()(sample), classes)
        if self.outputs.shape[:1] != sample.shape[:1]:
            shape = tuple(self.outputs.shape)
            raise InputError(f"it must give (samples, classes) scores, not shape {shape}")
        trial = copy_of(model).train()
        self.is_random = draws_numbers(lambda: trial(sample))
        self.tensors = ModelTensors(model, trial, has_own_trainer)
        self.channels_last = sample.ndim == 4 and self._takes_channels_last()
        self._copies = threading.local()

    def cast(self, inputs: Tensor) -> Tensor:
        """Real-valued inputs in the model's own type."""
        return inputs.to(self.float_type) if inputs.is_floating_point() else inputs

    def values_of(self, state: State) -> dict[str, Tensor]:
        """A copy of `state` where the model is."""
        return self.tensors.on(self.device, state)

    def loaded(self, values: Mapping[str, Tensor]) -> nn.Module:
        """This thread's model, holding these values."""
        return self.tensors.load(self.own_copy(), values)

    def own_copy(self) -> nn.Module:
        """This thread's model, with whatever values it last had."""
        if not hasattr(self._copies, "model") or self.tensors.keeps_unsaved_state:
            model = copy_of(self.model).to(self.device)
            self._copies.model = _channels_last(model) if self.channels_last else model
        return self._copies.model

    def fresh(self, state: State) -> nn.Module:
        """A model in torch's usual layout, for code that may change it in any way."""
        return self.tensors.load(copy_of(self.model).to(self.device), self.values_of(state))

    def state_dict(self, state: State) -> dict[str, Tensor]:
        """The model's whole state dict, frozen and shared tensors included, holding `state`."""
        entries = self.fresh(state).state_dict().items()
        return {
            name: each.to_dense().cpu().clone(memory_format=torch.contiguous_format)
            for name, each in entries
            if isinstance(each, Tensor)
        }

    def forward(self, model: nn.Module, seed: int) -> Callable[[Tensor], Tensor]:
        """A function from inputs to scores, each call of which is `repeatable`."""
        seeds = count(seed)

        def scores(inputs: Tensor) -> Tensor:
            with self.repeatable(next(seeds)):
                return scores_in(model(inputs), self.classes)

        return scores

    def repeatable(self, seed: int) -> AbstractContextManager[None]:
        """Seeds a forward pass, if the model draws random numbers.

        Only that pass takes turns with other threads, so backward passes still run side by side.
        """
        return seeded(seed) if self.is_random else nullcontext()

    def _takes_channels_last(self) -> bool:
        """Convolutions are far faster in this layout, but a model that calls `view` refuses it."""
        try:
            output = _channels_last(copy_of(self.model)).train()(self.sample)
            scores_in(output, self.classes).sum().backward()
        except RuntimeError:
            return False
        return True


def _takes(model: nn.Module, sample: Tensor) -> bool:
    try:
        copy_of(model).eval()(sample)
    except RuntimeError:
        return False
    return True


def _channels_last(model: nn.Module) -> nn.Module:
    return model.to(memory_format=torch.channels_last)
