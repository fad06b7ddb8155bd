"""What the server and its clients must agree on, since neither imports the other."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ASSIGNMENT = "assignment"
"""The key of the `Assignment` in a train message."""
PARTITION_ID = "partition-id"
EXAMPLES = "num-examples"
DATA_TIME = "data_time_s"

State = dict[str, NDArray[Any]]
"""A model's state dict, in numpy."""


class Assignment(NamedTuple):
    """All that a client needs to rebuild its buffer and do a job: it keeps nothing itself."""

    device: int
    round: int
    open_s: float
    cpu_hz: float
    bandwidth_hz: float
    snr: float
    buffer_samples: int
    collect_cycles: float
    train_cycles: float
    model_bits: float
    taken: float  # samples drawn from its source before it began to collect
    collected: float  # and since then
    collect_start_s: float
    collect_period_s: float


def view(array: Any) -> NDArray[Any]:
    """A read-only view of a Flower `Array`.

    Its bytes are a .npy file. `Array.numpy()` parses that file's header, which for a small model
    takes longer than averaging it, although the `Array` states its type and shape itself.
    """
    dtype = np.dtype(array.dtype)
    header = len(array.data) - math.prod(array.shape) * dtype.itemsize
    order: Any = "F" if b"'fortran_order': True" in array.data[:header] else "C"
    return np.frombuffer(array.data, dtype, offset=header).reshape(array.shape, order=order)


def state_of(record: Any) -> State:
    """Read-only views of all of a Flower `ArrayRecord`."""
    return {name: view(array) for name, array in record.items()}
