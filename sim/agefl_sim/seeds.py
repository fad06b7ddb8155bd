"""Random streams that depend only on the seed and on what they are for."""

import random
import sys
import zlib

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
