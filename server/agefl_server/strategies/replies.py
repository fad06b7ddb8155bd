"""Flower replies, made for a strategy to read."""

from collections.abc import Mapping
from typing import Any

from flwr.app import Array, Message, MessageType, MetricRecord, RecordDict
from numpy.typing import NDArray

from agefl_client.array_records import copy_as, record_of, unchecked
from agefl_client.protocol import keys_of, model_key_of, view


class _QuickArray(Array):
    """An `Array` that a strategy can read without parsing its header. It is never sent anywhere."""

    def numpy(self) -> NDArray[Any]:
        return view(self).copy()


def reply_message(
    node_id: int, like: RecordDict | None, arrays: Mapping[str, Array], metrics: Mapping[str, Any]
) -> Message:
    """A reply with these arrays and metrics under the keys of `like`, for a strategy to keep.

    Several of Flower's strategies change or empty the replies that they are given.
    """
    assert like is not None
    quick = record_of({name: copy_as(_QuickArray, array) for name, array in arrays.items()})
    records: dict[str, Any] = {model_key_of(like): quick}
    records[keys_of(like, "MetricRecord")[0]] = unchecked(MetricRecord, metrics)
    content = unchecked(RecordDict, dict(like.items()) | records)
    return Message(content, reply_to=Message(RecordDict(), node_id, MessageType.TRAIN))
