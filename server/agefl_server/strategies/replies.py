"""Flower records and replies, made for a strategy to read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MessageType, MetricRecord, RecordDict
from numpy.typing import NDArray

from agefl_client.protocol import State, key_of, view


class _QuickArray(Array):
    """An `Array` that a strategy can read without parsing its header. It is never sent anywhere."""

    def numpy(self) -> NDArray[Any]:
        return view(self).copy()


def as_record(state: State) -> ArrayRecord:
    """A state dict as a Flower record."""
    return ArrayRecord({name: Array(np.asarray(values)) for name, values in state.items()})


def reply_message(
    node_id: int, like: RecordDict | None, arrays: Mapping[str, Array], metrics: Mapping[str, Any]
) -> Message:
    """A reply with these arrays and metrics under the keys of `like`, for a strategy to keep.

    Several of Flower's strategies change or empty the replies that they are given.
    """
    assert like is not None
    quick = ArrayRecord()  # Its constructor would copy each array into a plain `Array`.
    for name, array in arrays.items():
        quick[name] = _QuickArray(array.dtype, tuple(array.shape), array.stype, array.data)
    content = RecordDict(dict(like))
    content[key_of(like, "ArrayRecord")] = quick
    content[key_of(like, "MetricRecord")] = MetricRecord(dict(metrics))
    return Message(content, reply_to=Message(RecordDict(), node_id, MessageType.TRAIN))
