"""Which Flower node plays which device."""

import time
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from agefl_client.protocol import EXAMPLES, PARTITION_ID, TASK
from agefl_server.backends.polling import poll
from agefl_server.flower_internals import NODE_UNAVAILABLE
from agefl_server.settings import NodeSettings
from agefl_sim.errors import RunError


class Roster:
    """Node ids say nothing of partitions, so each new node is asked once for its own."""

    def __init__(
        self, grid: Grid, devices: int, task: ConfigRecord, settings: NodeSettings
    ) -> None:
        self.grid, self.task, self.settings = grid, task, settings
        self.samples = np.zeros(devices)
        self.node_of: dict[int, int] = {}
        self._asked: set[int] = set()

    def wait_for_all(self) -> None:
        """Return once every device has a node."""
        give_up_at = time.monotonic() + self.settings.wait_s
        while True:
            if errors := self.refresh():
                raise RunError(f"a node cannot take part: {errors[0]}")
            missing = [device for device in range(len(self.samples)) if device not in self.node_of]
            if not missing:
                return
            if time.monotonic() > give_up_at:
                raise RunError(
                    f"only {len(self.node_of)} of {len(self.samples)} nodes joined within "
                    f"{self.settings.wait_s:g} s (nodes.wait_s); "
                    f"none has {PARTITION_ID}={missing[0]}"
                )
            time.sleep(0.25)

    def refresh(self) -> list[str]:
        """Forget the nodes that have left, and meet new ones. Returns their apps' errors."""
        online = set(self.grid.get_node_ids())
        self._asked &= online
        self.node_of = {device: node for device, node in self.node_of.items() if node in online}
        newcomers, errors = sorted(online - self._asked), []
        self._asked |= online
        for node, reply in zip(newcomers, self._query(newcomers), strict=True):
            if reply is not None and reply.has_content():
                self._enrol(node, reply.content["node"])
            elif reply is not None and reply.error.code != NODE_UNAVAILABLE:
                errors.append(str(reply.error.reason))
                self._asked.remove(node)  # Its data may be ready by the next round.
        return errors

    def _enrol(self, node: int, introduction: Any) -> None:
        device = introduction[PARTITION_ID]
        if device >= len(self.samples):
            return
        if device in self.node_of:
            # A restarted node has a new id, and its old one stays listed for up to a minute.
            (reply,) = self._query([self.node_of[device]])
            if reply is not None and reply.has_content():
                raise RunError(f"two nodes claim {PARTITION_ID}={device}; each needs its own")
        self.node_of[device] = node
        self.samples[device] = introduction[EXAMPLES]

    def _query(self, nodes: list[int]) -> list[Message | None]:
        queries = [
            Message(RecordDict({TASK: self.task}), node, MessageType.QUERY) for node in nodes
        ]
        self.grid.push_messages(queries)
        ids = [query.metadata.message_id for query in queries]
        replies = poll(self.grid, ids, self.settings.reply_timeout_s)
        return [replies.get(id_) for id_ in ids]
