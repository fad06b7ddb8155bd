"""What both learners do with torch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn import functional

from agefl_scheduler.networks import is_wide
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
    """Weights as torch parameters. Wide ones are laid out as `wide_product` reads them."""
    tensors = {name: torch.tensor(values) for name, values in weights.items()}
    return {
        name: (each.T.contiguous().T if is_wide(each) else each).requires_grad_()
        for name, each in tensors.items()
    }


def wide_product(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`rows @ weight` in oneDNN, which is twice as fast as torch's usual BLAS on AMD's CPUs."""
    if not torch.backends.mkldnn.is_available():
        return rows @ weight
    return functional.linear(rows.to_mkldnn(), weight.T).to_dense()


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
