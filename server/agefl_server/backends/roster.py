"""Which Flower node plays which device."""

import time
from collections.abc import Iterable
from math import inf
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from agefl_client.protocol import EXAMPLES, OWN_DATA, PARTITION_ID, TASK
from agefl_server.backends.polling import poll
from agefl_server.flower_internals.messages import is_no_answer
from agefl_server.settings import NodeSettings
from agefl_sim.errors import RunError

_LOOK_EVERY_S = 0.1


class Roster:
    """Node ids say nothing of partitions, so while a device has no node, new nodes are asked.

    A node names the device that it plays, or leaves that to the server. One that is not needed is
    kept as a spare, for a device whose node leaves.
    """

    def __init__(
        self, grid: Grid, devices: int, task: ConfigRecord, settings: NodeSettings
    ) -> None:
        self.grid, self.task, self.settings = grid, task, settings
        self.samples = np.zeros(devices)
        self.node_of: dict[int, int] = {}
        self._answers: dict[int, Any] = {}  # by node
        self._queries: dict[str, int] = {}  # the nodes of those that are unanswered, by message id
        self._ask_again_at: dict[int, float] = {}  # for every node that has been asked

    def wait_for_all(self) -> None:
        """Return once every device has a node."""
        give_up_at = time.monotonic() + self.settings.wait_s
        while True:
            if errors := self.refresh():
                raise RunError(f"a node cannot take part: {errors[0]}")
            self._refuse_rival_claims()
            if not self._vacant():
                return
            has_asked_all = self._ask_again_at.keys() >= set(self.grid.get_node_ids())
            if time.monotonic() > give_up_at and has_asked_all:
                raise RunError(
                    f"only {len(self.node_of)} of {len(self.samples)} nodes joined within "
                    f"{self.settings.wait_s:g} s (nodes.wait_s); none has "
                    f"{PARTITION_ID}={self._vacant()[0]}. Start one for each of network.devices"
                    + "".join(f", and none with {PARTITION_ID}={n}" for n in self._beyond()[:1])
                )
            time.sleep(_LOOK_EVERY_S)

    def wait_for_any(self) -> list[str]:
        """Return once some device has a node. Returns the errors of nodes that cannot take part."""
        give_up_at = time.monotonic() + self.settings.wait_s
        while not (errors := self.refresh()) and not self.node_of:
            if time.monotonic() > give_up_at:
                raise RunError(
                    f"every node has left, and none came back within {self.settings.wait_s:g} s "
                    "(nodes.wait_s); once they are back, the run can be resumed"
                )
            time.sleep(_LOOK_EVERY_S)
        return errors

    def refresh(self) -> list[str]:
        """Forget the nodes that have left, and meet new ones. Returns their apps' errors.

        It waits only for nodes that are asked for the first time, so a silent one delays one round.
        """
        errors, awaited_until, pause_s = list[str](), dict[int, float](), 0.0
        while True:
            awaited_until |= self._ask_new_nodes(again=not pause_s)
            errors += self._take_answers(pause_s)
            now, pause_s = time.monotonic(), _LOOK_EVERY_S
            is_awaited = (now < awaited_until.get(node, now) for node in self._queries.values())
            if not self._vacant() or not any(is_awaited):
                return errors

    def plays_any(self, device: int) -> bool:
        """Whether a device's node has left it to the server which device it plays."""
        return self._claim_of(self.node_of[device]) is None

    def with_own_data(self) -> list[int]:
        """The devices whose nodes train on files of their own."""
        return [d for d, node in self.node_of.items() if self._answers[node].get(OWN_DATA)]

    def _ask_new_nodes(self, again: bool) -> dict[int, float]:
        """Ask those that were never asked, and return until when each has to answer.

        With `again`, also ask those whose last query failed or has timed out.
        """
        online, now = set(self.grid.get_node_ids()), time.monotonic()
        for node in self._ask_again_at.keys() - online:
            del self._ask_again_at[node]
            self._answers.pop(node, None)
        self.node_of = {device: node for device, node in self.node_of.items() if node in online}
        self._fill_vacancies()
        unidentified = sorted(online - self._answers.keys()) if self._vacant() else []
        new = [node for node in unidentified if node not in self._ask_again_at]
        due = [node for node in unidentified if again and self._ask_again_at.get(node, inf) <= now]
        self._queries |= self._ask(new + due)
        self._ask_again_at |= dict.fromkeys(new + due, now + self.settings.reply_timeout_s)
        return {node: self._ask_again_at[node] for node in new}

    def _ask(self, nodes: Iterable[int]) -> dict[str, int]:
        queries = [
            Message(RecordDict({TASK: self.task}), node, MessageType.QUERY) for node in nodes
        ]
        self.grid.push_messages(queries)
        return {query.metadata.message_id: query.metadata.dst_node_id for query in queries}

    def _take_answers(self, timeout_s: float) -> list[str]:
        errors = []
        for message_id, reply in poll(self.grid, self._queries, timeout_s).items():
            if (node := self._queries.pop(message_id)) not in self._ask_again_at:
                continue  # It has left meanwhile.
            if reply.has_content() and "node" in reply.content:
                self._answers[node] = reply.content["node"]
            else:
                self._ask_again_at[node] = 0.0  # It may be back, or have its data, by next time.
                if reply.has_error() and not is_no_answer(reply):
                    errors.append(f"{reply.error.reason} (on node {node})")
        self._fill_vacancies()
        return errors

    def _vacant(self) -> list[int]:
        return [device for device in range(len(self.samples)) if device not in self.node_of]

    def _beyond(self) -> list[int]:
        """The devices that nodes name, and that the network does not have."""
        return [n for n in map(self._claim_of, self._answers) if n and n >= len(self.samples)]

    def _claim_of(self, node: int) -> int | None:
        return self._answers[node].get(PARTITION_ID)

    def _fill_vacancies(self) -> None:
        """A node that names a device gets it, even from one that would play any."""
        if len(self.node_of) == len(self.samples):
            return
        for node, answer in self._answers.items():
            device = self._claim_of(node)
            if device is None or device >= len(self.samples):
                continue
            if device not in self.node_of or self._claim_of(self.node_of[device]) is None:
                self.node_of[device], self.samples[device] = node, answer[EXAMPLES]
        working = set(self.node_of.values())
        free = (n for n in self._answers if n not in working and self._claim_of(n) is None)
        for device, node in zip(self._vacant(), free, strict=False):
            self.node_of[device] = node
            self.samples[device] = self._answers[node][EXAMPLES][device]

    def _refuse_rival_claims(self) -> None:
        """A restarted node has a new id, and its old one stays listed for up to a minute."""
        for node in list(self._answers):
            device = self._claim_of(node) if node in self._answers else None
            if device is not None and (rival := self.node_of.get(device, node)) != node:
                replies = poll(self.grid, self._ask([rival]), self.settings.reply_timeout_s)
                if any(reply.has_content() for reply in replies.values()):
                    raise RunError(f"two nodes claim {PARTITION_ID}={device}; each needs its own")
                del self.node_of[device], self._answers[rival]
                self._fill_vacancies()
