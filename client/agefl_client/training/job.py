"""A job as its client sees it, before and after training."""

from typing import Any, NamedTuple

from flwr.app import Array

from agefl_client.protocol import State
from agefl_sim.arrays import Floats, Ints

Metrics = dict[str, Any]
"""What a trainer returns: numbers, and dicts of tensors that travel beside the model."""
CLIPPING_NORM = "clipping_norm"
"""The setting with which client-side privacy limits the length of a job's change."""


class LocalJob(NamedTuple):
    """All that training needs. `Task.draw` gives its samples."""

    start: State
    numbers: Ints
    """Its samples' places in the training set."""
    stamps_s: Floats
    """When each was collected."""
    config: dict[str, Any]
    """The settings that a trainer is given."""
    distinct_samples: int
    """The update's weight. A partition that is smaller than the buffer fills it with repeats."""


class InAStack(NamedTuple):
    """A job's trained parameters, as arrays that are still a row of its stack."""

    arrays: dict[str, Array]
    change_norm: float


class Trained(NamedTuple):
    """What a job uploads, and its metrics.

    The arrays may be views of a thread's model, so copy them before that thread trains again.
    """

    state: State
    metrics: Metrics
    in_a_stack: InAStack | None = None
    """If given, the trained parameters are there, and `state` holds only buffers."""
