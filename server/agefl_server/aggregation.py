"""Turning the updates that are used into replies for the inner strategy, and back into a model."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MessageType, MetricRecord, RecordDict
from numpy.typing import NDArray

from agefl_server.link import Update, keys_of, record_of
from agefl_sim.wire import State, state_of, view


class _QuickArray(Array):
    """An `Array` that the inner strategy can read quickly. It is never sent anywhere."""

    def numpy(self) -> NDArray[Any]:
        return view(self).copy()


def as_record(state: State) -> ArrayRecord:
    """A state dict as a Flower record."""
    return ArrayRecord({name: Array(np.asarray(values)) for name, values in state.items()})


def likely_buffers(arrays: ArrayRecord) -> list[str]:
    """The arrays that are not trained, going by their types and torch's names for them."""
    return [
        name
        for name, array in arrays.items()
        if np.dtype(array.dtype).kind in "biu" or name.endswith(("running_mean", "running_var"))
    ]


def reply_from(
    update: Update, names: Sequence[str], rebase_on: State | None, metrics: dict[str, Any]
) -> Message:
    """A reply that the inner strategy is free to change, with the arrays `names` alone."""
    received = record_of(update.content, ArrayRecord)
    if rebase_on is not None:
        state, start = state_of(received), state_of(update.started_on)
        received = as_record(
            {name: rebase_on[name] + (state[name] - start[name]) for name in names}
        )
    arrays = ArrayRecord()
    for name in names:
        array = received[name]
        arrays[name] = _QuickArray(array.dtype, tuple(array.shape), array.stype, array.data)
    content = RecordDict(dict(update.content))
    content[keys_of(content, ArrayRecord)[0]] = arrays
    content[keys_of(content, MetricRecord)[0]] = MetricRecord(metrics)
    return Message(content, reply_to=Message(RecordDict(), update.node_id, MessageType.TRAIN))


def averaged(updates: Sequence[Update], weights: Sequence[float], names: Collection[str]) -> State:
    """The weighted mean of some of the updates' arrays."""
    records = [record_of(update.content, ArrayRecord) for update in updates]
    return {
        name: np.average([view(record[name]) for record in records], axis=0, weights=weights)
        for name in names
    }


def cast_like(state: State, model: State) -> State:
    """`state` in the order and the types of `model`: strategies return float64 as they please."""
    with np.errstate(over="ignore"):
        return {
            name: (np.rint(state[name]) if old.dtype.kind in "biu" else state[name]).astype(
                old.dtype
            )
            for name, old in model.items()
        }
