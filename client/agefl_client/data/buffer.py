"""A device's FIFO data buffer, rebuilt for each job from where its collection stands."""

from typing import NamedTuple

import numpy as np

from agefl_client.protocol import Assignment
from agefl_sim.arrays import Floats, Ints
from agefl_sim.seeds import stream

_BLOCK_SAMPLES = 1024


class Buffer(NamedTuple):
    """A job's samples, oldest first: their places in the partition, and when each was collected."""

    places: Ints
    stamps_s: Floats


def fill_buffer(job: Assignment, partition_size: int, seed: int) -> Buffer:
    """The latest samples that the device collected while idle, then the missing ones."""
    buffered = int(min(job.collected, job.buffer_samples))
    pushed_out = job.collected - buffered
    idle_s = job.collect_start_s + job.collect_period_s * (pushed_out + np.arange(1, buffered + 1))
    missing = np.arange(1, job.buffer_samples - buffered + 1)
    rushed_s = job.open_s + missing * job.collect_cycles / job.cpu_hz
    first = int(job.taken + pushed_out)
    places = draw(partition_size, first, job.buffer_samples, seed, job.device)
    return Buffer(places, np.concatenate([idle_s, rushed_s]))


def draw(size: int, first: int, count: int, seed: int, device: int) -> Ints:
    """`count` places from position `first` on, in an endless series of shuffles of a partition."""
    shuffles = np.tile(np.arange(size), (max(_BLOCK_SAMPLES // size, 1), 1))
    block, offset = divmod(first, shuffles.size)
    blocks = range(block, block + (offset + count - 1) // shuffles.size + 1)
    series = [stream(seed, "source", device, b).permuted(shuffles, axis=1).ravel() for b in blocks]
    return np.concatenate(series)[offset : offset + count]
