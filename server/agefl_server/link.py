"""What a link gives the cache: the updates that arrived, once they are known to be usable."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from agefl_sim.wire import state_of


class Update(NamedTuple):
    """A usable reply, with what is needed of its instruction."""

    device: int
    node_id: int
    round: int
    data_time_s: float
    started_on: ArrayRecord
    content: RecordDict


class Failure(NamedTuple):
    """A job that came to nothing."""

    device: int
    node_id: int
    round: int
    reason: str


class Exchange(NamedTuple):
    """A round as the server lives it. Updates are in the order of their rounds."""

    close_s: float
    updates: list[Update]
    failures: list[Failure]


class Link(Protocol):
    """Owns the clock and the deadline, and knows which devices are busy."""

    @property
    def nodes(self) -> Grid:
        """The grid from which the inner strategy picks its nodes."""

    def exchange(self, server_round: int, messages: list[Message]) -> Exchange:
        """Send the messages that can be sent, and wait until the round closes."""


def keys_of(content: RecordDict, kind: type) -> list[str]:
    """The keys of the records of one kind."""
    return [key for key, record in content.items() if isinstance(record, kind)]


def record_of(content: RecordDict, kind: type) -> Any:
    """The first record of one kind."""
    return content[keys_of(content, kind)[0]]


def fault_in(reply: Message, started_on: ArrayRecord, weight_key: str) -> str | None:
    """Why a reply cannot be aggregated, if it cannot."""
    if reply.has_error():
        return reply.error.reason or f"the node reported error {reply.error.code}"
    if [len(keys_of(reply.content, kind)) for kind in (ArrayRecord, MetricRecord)] != [1, 1]:
        return "the reply must hold one ArrayRecord and one MetricRecord"
    examples = record_of(reply.content, MetricRecord).get(weight_key)
    if not isinstance(examples, int | float) or not 0 < examples < math.inf:
        return f"the reply's {weight_key} is {examples}"
    try:
        state = state_of(record_of(reply.content, ArrayRecord))
    except (TypeError, ValueError):
        return "the reply's arrays cannot be read"
    if state.keys() != started_on.keys():
        return (
            f"the reply and the model differ in arrays {sorted(state.keys() ^ started_on.keys())}"
        )
    for name, values in state.items():
        if values.shape != tuple(started_on[name].shape):
            return f"{name} has shape {values.shape}, not {tuple(started_on[name].shape)}"
        if values.dtype.kind not in "buifc" or not np.isfinite(values).all():
            return f"{name} holds NaN or infinite values: local training diverged"
    return None


def poll(grid: Grid, waiting: Iterable[str], timeout_s: float) -> Iterator[Message]:
    """Yield the replies to some messages as they come, until all are in or time is up.

    A SuperLink grid's own `send_and_receive` looks only every 3 s, and forgets late replies.
    """
    waiting, start = set(waiting), time.monotonic()
    while waiting:
        for reply in grid.pull_messages(list(waiting)):
            waiting.discard(reply.metadata.reply_to_message_id)
            yield reply
        elapsed_s = time.monotonic() - start
        if not waiting or elapsed_s >= timeout_s:
            return
        time.sleep(min(0.005 + elapsed_s / 25, 0.25, timeout_s - elapsed_s))


def ask(grid: Grid, messages: list[Message], timeout_s: float) -> list[Message | None]:
    """The reply to each message, or None where none came in time."""
    grid.push_messages(messages)
    ids = [message.metadata.message_id for message in messages]
    # A dead node's error comes from the SuperLink, so replies are matched by id, not by sender.
    replies = {reply.metadata.reply_to_message_id: reply for reply in poll(grid, ids, timeout_s)}
    return [replies.get(id_) for id_ in ids]
