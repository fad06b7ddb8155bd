"""The experience pool of SDDQN."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agefl_sim.arrays import Floats


class Transitions(NamedTuple):
    """One device in one slot, along the first axis."""

    row: Tensor  # describes the action taken
    reward: Tensor
    next_rows: Tensor  # describe waiting and sending in the next slot
    next_price: Tensor  # what a channel cost this device then; infinite if it could not send


class Replay:
    """Keeps the latest transitions, and samples them evenly."""

    def __init__(self, capacity: int, features: int, generator: np.random.Generator) -> None:
        shapes = [(features,), (), (2, features), ()]
        self.columns = [np.empty((capacity, *shape), dtype=np.float32) for shape in shapes]
        self.capacity = capacity
        self.generator = generator
        self.added = 0

    def add(self, *columns: Floats) -> None:
        """Store the fields of `Transitions`, whose first two axes are cells and devices."""
        count = columns[1].size
        places = np.arange(self.added, self.added + count) % self.capacity
        for stored, new in zip(self.columns, columns, strict=True):
            stored[places] = new.reshape(count, *stored.shape[1:])
        self.added += count

    def sample(self, size: int) -> Transitions:
        """A batch, drawn with replacement."""
        places = self.generator.integers(min(self.added, self.capacity), size=size)
        return Transitions(*(torch.from_numpy(stored[places]) for stored in self.columns))
