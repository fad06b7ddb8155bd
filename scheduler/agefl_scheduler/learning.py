"""What both learners do with torch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from agefl_sim.arrays import Floats
from agefl_sim.errors import RunError

CURVE_POINTS = 30
"""How many times a training stops to evaluate its policy."""


@contextmanager
def one_thread() -> Iterator[None]:
    """Train on one thread, so that one seed gives one policy on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def trainable(weights: Mapping[str, Floats]) -> dict[str, torch.Tensor]:
    """Weights as torch parameters."""
    return {name: torch.tensor(values, requires_grad=True) for name, values in weights.items()}


def frozen(weights: Mapping[str, torch.Tensor]) -> dict[str, Floats]:
    """A numpy copy of weights that are being trained."""
    copies = {name: values.detach().numpy().copy() for name, values in weights.items()}
    if not all(np.isfinite(values).all() for values in copies.values()):
        raise RunError(
            "training diverged: the weights are no longer finite; lower the learning rate"
        )
    return copies


def on_the_curve(done: int, total: int) -> bool:
    """Whether to evaluate after `done` of `total` iterations; always at the start and the end."""
    return done * CURVE_POINTS // total != (done - 1) * CURVE_POINTS // total
