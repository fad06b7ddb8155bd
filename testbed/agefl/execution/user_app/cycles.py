"""Counting the CPU cycles of an app's job, from the torch modules that it calls.

Hooks see each outermost call of a module. Its FLOPs are counted once for each shape of input, on a
copy, so that counting changes no result. A call whose output has gradients is charged as training,
frozen layers and all, as a scenario's own model is. Any other is one forward pass.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._pytree import tree_leaves, tree_map_only

from agefl_client.models.tensors import copy_of
from agefl_client.models.workload import FLOPS_PER_CYCLE, TRAINING_PASSES, forward_flops
from agefl_sim.errors import blame
from agefl_sim.seeds import globals_restored


class CycleCounter:
    """Serves one job at a time, and remembers the FLOPs of earlier jobs' modules."""

    def __init__(self) -> None:
        self.cycles = 0.0
        """Of the last job."""
        self._flops: dict[Any, int] = {}
        self._layouts: dict[nn.Module, str] = {}
        self._outermost: nn.Module | None = None

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Count the calls within this block."""
        self.cycles, self._outermost = 0.0, None
        with (
            register_module_forward_pre_hook(self._before),
            register_module_forward_hook(self._after, with_kwargs=True),
            register_module_forward_hook(self._finally, always_call=True),
        ):
            try:
                yield
            finally:
                self._layouts.clear()

    def _before(self, module: nn.Module, inputs: Any) -> None:
        if self._outermost is None:
            self._outermost = module

    def _after(self, module: nn.Module, inputs: Any, named_inputs: Any, output: Any) -> None:
        if module is not self._outermost:
            return
        if module not in self._layouts:
            shapes = [each.shape for each in module.parameters()]
            self._layouts[module] = f"{type(module)} {module} {shapes}"
        arguments = inputs, named_inputs
        key = (self._layouts[module], module.training, *map(_form_of, tree_leaves(arguments)))
        if key not in self._flops:
            self._flops[key] = _count(module, arguments)
        is_trained = any(getattr(each, "requires_grad", False) for each in tree_leaves(output))
        self.cycles += self._flops[key] * (TRAINING_PASSES if is_trained else 1) / FLOPS_PER_CYCLE

    def _finally(self, module: nn.Module, inputs: Any, output: Any) -> None:
        if module is self._outermost:
            self._outermost = None


def _form_of(value: Any) -> Any:
    """What of an argument may change the FLOPs."""
    if isinstance(value, Tensor):
        return value.shape
    return value if isinstance(value, int | str) else type(value)


def _count(module: nn.Module, arguments: Any) -> int:
    inputs, named_inputs = tree_map_only(Tensor, lambda each: each.detach().clone(), arguments)
    culprit = (
        f"network.train_cycles must be set, since counting the FLOPs of {type(module).__name__}"
    )
    with blame(culprit), globals_restored(), torch.no_grad():
        return forward_flops(copy_of(module), *inputs, **named_inputs)
