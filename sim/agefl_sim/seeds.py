"""Random streams that depend only on the seed and on what they are for."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """A generator for one purpose; `keys` (a device, a round) tell its uses apart."""
    spawn_key = (zlib.crc32(purpose.encode()), *keys)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


def derive(seed: int, purpose: str, *keys: int) -> int:
    """A seed for code that keeps a generator of its own."""
    return int(stream(seed, purpose, *keys).integers(2**62))


def seed_globals(seed: int) -> None:
    """Seed the global generators, which Flower's strategies and users' plug-ins draw from."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)


@contextmanager
def globals_restored() -> Iterator[None]:
    """Put the global generators back afterwards, so that the draws of the code around go on."""
    states, torch = (random.getstate(), np.random.get_state()), sys.modules.get("torch")
    cpu_state = torch and torch.get_rng_state()
    gpu_states = torch.cuda.get_rng_state_all() if torch and torch.cuda.is_initialized() else []
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(cpu_state)
            torch.cuda.set_rng_state_all(gpu_states)
        elif "torch" in sys.modules:  # It was loaded meanwhile, and would have started at random.
            sys.modules["torch"].seed()
