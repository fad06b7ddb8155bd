"""The real-time link, which lets the cache serve an ordinary Flower app on the wall clock."""

import time
from typing import NamedTuple

from flwr.app import ArrayRecord, Message, MetricRecord
from flwr.serverapp import Grid

from agefl_server.link import Exchange, Failure, Update, fault_in, poll, record_of
from agefl_sim.wire import DATA_TIME


class Job(NamedTuple):
    """A message that has not been answered yet."""

    device: int
    node_id: int
    round: int
    sent_s: float
    started_on: ArrayRecord


class RealTimeLink:
    """Closes a round when its own jobs are done or at the deadline, and keeps the rest open."""

    def __init__(self, grid: Grid, deadline_s: float, weight_key: str) -> None:
        self.nodes = grid
        self.deadline_s = deadline_s
        self.weight_key = weight_key
        self.jobs: dict[str, Job] = {}
        self._devices: dict[int, int] = {}  # numbered in the order in which nodes first get work

    def exchange(self, server_round: int, messages: list[Message]) -> Exchange:
        open_s = time.time()
        settled = [self._settle(reply) for reply in poll(self.nodes, self.jobs, 0)]
        started = self._send(server_round, messages)
        # With every node busy there is no job of this round to wait for, so wait for the others.
        time_left_s = open_s + self.deadline_s - time.time()
        settled += map(self._settle, poll(self.nodes, started or self.jobs, time_left_s))
        settled += map(self._settle, poll(self.nodes, self.jobs, 0))
        return Exchange(
            time.time(),
            [update for update in settled if isinstance(update, Update)],
            [failure for failure in settled if isinstance(failure, Failure)],
        )

    def _send(self, server_round: int, messages: list[Message]) -> list[str]:
        busy = {job.node_id for job in self.jobs.values()}
        free = [message for message in messages if message.metadata.dst_node_id not in busy]
        free.sort(key=lambda message: message.metadata.dst_node_id)
        sent_s = time.time()
        self.nodes.push_messages(free)
        for message in free:
            node = message.metadata.dst_node_id
            device = self._devices.setdefault(node, len(self._devices))
            started_on = record_of(message.content, ArrayRecord)
            self.jobs[message.metadata.message_id] = Job(
                device, node, server_round, sent_s, started_on
            )
        return [message.metadata.message_id for message in free]

    def _settle(self, reply: Message) -> Update | Failure:
        job = self.jobs.pop(reply.metadata.reply_to_message_id)
        if reason := fault_in(reply, job.started_on, self.weight_key):
            return Failure(*job[:3], reason)
        data_time_s = record_of(reply.content, MetricRecord).get(DATA_TIME, job.sent_s)
        return Update(*job[:3], min(data_time_s, time.time()), job.started_on, reply.content)
