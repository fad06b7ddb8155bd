"""What a client is asked and what it answers. The server imports this, so it loads no torch."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agefl_sim.errors import InputError

MODEL = "arrays"
"""The key under which Flower's strategies send the model."""
ASSIGNMENT = "agefl.assignment"
"""The key of the `Assignment` in a train message."""
TASK = "agefl.task"
"""The key of what every node must know to build the same task as the server."""
DEVICE_STATE = "agefl.state"
"""The key of the record that names a version of the device's state, in a message or its reply."""
COMPRESSED = "compressed/"
"""Starts the names of the arrays that stand for the trained parameters in a compressed reply."""
CONTROL = "scaffold_control"
"""The key of SCAFFOLD's control variates, in messages, replies and a device's state."""
PERSONAL = "personal"
"""The key of a device's own values of the model in its state. It also marks such a version."""
PARTITION_ID = "partition-id"
STATE_DIR = "state-dir"
"""The node's setting that names the folder for its devices' states."""
OWN_DATA = "own-data"
"""In a node's introduction, whether it trains on a file of its own."""
EXAMPLES = "num-examples"
DATA_TIME = "data_time_s"
EPOCHS_RUN = "epochs_run"
UPLOAD_BITS = "upload_bits"
"""A job is charged for these two metrics of its reply."""

State = dict[str, NDArray[Any]]
"""A model's state dict, in numpy."""


class Assignment(NamedTuple):
    """All that a client needs to rebuild its buffer and do a job."""

    device: int
    round: int
    collects_from_s: float  # the end of its download
    next_open_s: float  # as expected; `cpu_hz` holds until then
    cpu_hz: float
    buffer_samples: int
    collect_cycles: float
    taken: float  # samples drawn from its source before it began to collect
    collected: float  # and since then
    collect_start_s: float
    collect_period_s: float
    scripted_epochs: int  # 0 unless a script sets them

    def packed(self) -> dict[str, Any]:
        """For a `ConfigRecord`. Flower checks each entry slowly, so there is only one."""
        return {"values": list(map(float, self))}

    @classmethod
    def of(cls, content: Any) -> "Assignment":
        """The assignment in a train message's content."""
        pairs = zip(cls.__annotations__.values(), content[ASSIGNMENT]["values"], strict=True)
        return cls(*[kind(value) for kind, value in pairs])


def device_of(node_config: Mapping[str, Any], is_needed: bool = False) -> int | None:
    """The device that a node's settings name; None if it may play any."""
    device = node_config.get(PARTITION_ID)
    if (is_needed or device is not None) and (not isinstance(device, int) or device < 0):
        raise InputError(f"--node-config: needs {PARTITION_ID}=N, with a whole number from 0")
    return device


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


def keys_of(content: Any, kind: str) -> list[str]:
    """The keys of the records of a Flower class, such as "ArrayRecord", in a message's content.

    Flower's own `array_records` and its kin are slow, and leave the content in a reference cycle.
    """
    record_class = _flowers_class(kind)
    return [key for key, record in content.items() if isinstance(record, record_class)]


@cache
def _flowers_class(name: str) -> type:
    import flwr.app

    return getattr(flwr.app, name)


def model_key_of(content: Any) -> str:
    """The key of the model in a message's content: Flower's usual one, or the first record's."""
    is_usual = isinstance(content.get(MODEL), _flowers_class("ArrayRecord"))
    return MODEL if is_usual else keys_of(content, "ArrayRecord")[0]


def arrays_of(content: Any) -> Any:
    """The model's `ArrayRecord`."""
    return content[model_key_of(content)]


def further_keys_of(content: Any) -> list[str]:
    """The keys of the `ArrayRecord`s beside the model."""
    keys = keys_of(content, "ArrayRecord")
    return [key for key in keys if key != model_key_of(content)] if len(keys) > 1 else []


def metrics_of(content: Any) -> Any:
    """The `MetricRecord` of a reply's content."""
    return content[keys_of(content, "MetricRecord")[0]]


def config_of(content: Any) -> dict[str, Any]:
    """All the settings that a strategy put into a message's content."""
    return {
        key: value
        for name in (*keys_of(content, "MetricRecord"), *keys_of(content, "ConfigRecord"))
        if name not in (ASSIGNMENT, TASK, DEVICE_STATE)
        for key, value in content[name].items()
    }


def change_norm(state: State, start: State) -> float:
    """The Euclidean length of the change from `start` to `state`, over all of `state`."""
    total = 0
    with np.errstate(all="ignore"):  # The server refuses an update that is not finite.
        for name, values in state.items():
            change = np.subtract(values, start[name], order="C").ravel()
            change = change.view(change.real.dtype)  # A complex number counts as its two parts.
            total += np.square(change, out=change).sum()
    return math.sqrt(total)


def clipped(state: State, start: State, most: float) -> State:
    """`state`, drawn towards `start` until the change is no longer than `most`."""
    if not (norm := change_norm(state, start)) > most:
        return state
    return {
        name: np.asarray(start[name] + (values - start[name]) * (most / norm))
        for name, values in state.items()
    }
