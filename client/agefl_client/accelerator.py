"""The processor that `learning.device` names, and how much of its memory one run may take."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from agefl_client.settings import RUNS_PER_GPU
from agefl_sim.errors import InputError

_WORKSPACE_VARIABLE = "CUBLAS_WORKSPACE_CONFIG"
_SHARE_FOR_DATA = 1 / 4
_SHARE_FOR_UPDATES = 1 / 8
_SHARE_FOR_A_STACK = 1 / 2
"""Of a run's part of a GPU. The rest is left for CUDA itself and for kernels' workspaces."""
_STACK_BYTES_ON_A_CPU = 24 * 2**20
"""A larger stack falls out of the caches, and leaves other cores with nothing to do."""


def require(device: str) -> None:
    """Refuse a device that this machine lacks."""
    kind, index = torch.device(device).type, torch.device(device).index or 0
    if index >= torch.get_device_module(kind).device_count():
        raise InputError(f"learning.device: torch finds no {device} device on this machine")


@contextmanager
def repeatable_kernels(device: str) -> Iterator[None]:
    """Have CUDA add up in a fixed order, so that one seed gives one model on one type of GPU.

    torch warns about any operation for which it has no such kernel.
    """
    if torch.device(device).type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    was_set = _WORKSPACE_VARIABLE in os.environ
    os.environ.setdefault(_WORKSPACE_VARIABLE, ":4096:8")  # Older torch builds ask for it.
    cudnn = torch.backends.cudnn
    memory: Any = torch.utils.deterministic  # It would fill each new tensor with NaN first.
    before = cudnn.benchmark, memory.fill_uninitialized_memory
    cudnn.benchmark = memory.fill_uninitialized_memory = False
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        cudnn.benchmark, memory.fill_uninitialized_memory = before
        if not was_set:
            del os.environ[_WORKSPACE_VARIABLE]


def has_room_for_data(device: torch.device, size_bytes: int) -> bool:
    """Whether a data set may stay on a GPU for the whole run."""
    return device.type != "cpu" and size_bytes <= _SHARE_FOR_DATA * _bytes_for_a_run(device)


def has_room_for_updates(device: torch.device, size_bytes: float) -> bool:
    """Whether a round's updates may stay where they were trained, until it closes."""
    return device.type == "cpu" or size_bytes <= _SHARE_FOR_UPDATES * _bytes_for_a_run(device)


def bytes_for_a_stack(device: torch.device) -> float:
    """The memory for the jobs that train together."""
    if device.type == "cpu":
        return _STACK_BYTES_ON_A_CPU
    return _SHARE_FOR_A_STACK * _bytes_for_a_run(device)


def _bytes_for_a_run(device: torch.device) -> float:
    """A fixed share of the card, and not of its free memory, so that a run can be repeated."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory() / RUNS_PER_GPU
    return torch.cuda.get_device_properties(device).total_memory / RUNS_PER_GPU
