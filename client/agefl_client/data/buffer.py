"""A device's FIFO data buffer, rebuilt for each job from where its collection stands."""

from functools import lru_cache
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


def fill_buffer(assignment: Assignment, partition_size: int, seed: int) -> Buffer:
    """The latest samples that the device collected while idle, then the missing ones.

    The simulator needs only the mean of these stamps, the job's data time, and has a closed form.
    No stamp is later than the next open. A paused job would otherwise get stamps years away.
    """
    buffered = int(min(assignment.collected, assignment.buffer_samples))
    pushed_out = assignment.collected - buffered
    idle_s = assignment.collect_start_s + assignment.collect_period_s * (
        pushed_out + np.arange(1, buffered + 1)
    )
    missing = np.arange(1, assignment.buffer_samples - buffered + 1)
    in_the_job_s = missing * assignment.collect_cycles / assignment.cpu_hz
    in_the_job_s = np.minimum(assignment.collects_from_s + in_the_job_s, assignment.next_open_s)
    first = int(assignment.taken + pushed_out)
    places = draw(partition_size, first, assignment.buffer_samples, seed, assignment.device)
    return Buffer(places, np.concatenate([idle_s, in_the_job_s]))


def draw(size: int, first: int, count: int, seed: int, device: int) -> Ints:
    """`count` places from position `first` on, in an endless series of shuffles of a partition."""
    block_size = size * max(_BLOCK_SAMPLES // size, 1)
    block, offset = divmod(first, block_size)
    blocks = range(block, block + (offset + count - 1) // block_size + 1)
    shuffled = _small_block if size <= _BLOCK_SAMPLES else _block
    return np.concatenate([shuffled(size, seed, device, b) for b in blocks])[
        offset : offset + count
    ]


def _block(size: int, seed: int, device: int, number: int) -> Ints:
    """As many shuffles of a partition as fit into `_BLOCK_SAMPLES`, and at least one."""
    shuffles = np.tile(np.arange(size), (max(_BLOCK_SAMPLES // size, 1), 1))
    return stream(seed, "source", device, number).permuted(shuffles, axis=1).ravel()


_small_block = lru_cache(maxsize=2048)(_block)
"""A block mostly serves several jobs of its device. These take at most 16 MB."""
