"""Repeatable use of the global random generators, which all threads share."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from agefl_sim.seeds import globals_restored, seed_globals

_GENERATORS = threading.RLock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keep the global generators for this thread alone, and start them from `seed`.

    They are put back afterwards: on the local engine, the server's strategy draws from them too.
    """
    with _GENERATORS, globals_restored():
        seed_globals(seed)
        yield


def draws_numbers(action: Callable[[], object]) -> bool:
    """Whether `action` uses a global generator, as dropout does."""

    def next_numbers(after: Callable[[], object]) -> tuple[float, ...]:
        with seeded(0):
            after()
            return random.random(), np.random.random(), torch.rand(1).item()

    return next_numbers(action) != next_numbers(lambda: None)
