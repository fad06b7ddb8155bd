"""The backend of a run with real training: agefl's own clients, one for each device."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict

from agefl_client.array_records import unchecked
from agefl_client.compression import Codec
from agefl_client.protocol import ASSIGNMENT, EXAMPLES, TASK, arrays_of
from agefl_server.backends.base_grid import has_actors
from agefl_server.backends.device_states import DeviceStates
from agefl_server.backends.grid import GridBackend
from agefl_server.backends.roster import Roster
from agefl_server.records import Job, JobId, Reply, Settlement
from agefl_server.settings import no_reply_within
from agefl_sim.errors import Note


class DeviceBackend:
    """Sends each job, with its assignment, to the node that plays its device.

    Every job gets a reply in the round that starts it: one whose node is missing or silent fails.

    Args:
        roster: Says which node plays which device.
        states: Says which version of its state each device has.
        codec: Restores compressed updates.
        buffers: The model's buffers, which a client leaves out when they have not changed.
        weight_key: The metric by which the strategy weights a reply.
    """

    def __init__(
        self,
        roster: Roster,
        states: DeviceStates,
        *,
        codec: Codec | None = None,
        buffers: Collection[str] = (),
        weight_key: str = EXAMPLES,
    ) -> None:
        self.roster, self.states = roster, states
        self.nodes = GridBackend(roster.grid, weight_key, optional=buffers, codec=codec)
        self._node_errors: list[str] = []

    def submit(self, jobs: Sequence[Job]) -> None:
        had_a_node = set(self.roster.node_of)
        self._node_errors = self.roster.wait_for_any()
        for device in had_a_node ^ self.roster.node_of.keys():
            change = "has lost its node" if device in had_a_node else "has a node again"
            warnings.warn(f"device {device} {change}", Note, stacklevel=1)
        self.nodes.submit(
            [self._addressed(job) for job in jobs if job.id.device in self.roster.node_of]
        )

    def collect(self, awaited: Sequence[Job], timeout_s: float) -> list[Reply]:
        timeout_s = min(timeout_s, self.roster.settings.reply_timeout_s)
        replies: dict[JobId, Reply] = {}
        while True:
            # A reply to a job that has already failed is collected too, and so is cleared away.
            waiting = [job for job in awaited if job.id not in replies]
            replies |= {reply.job: reply for reply in self.nodes.collect(waiting, timeout_s)}
            # A job that queues for an actor can have started no earlier than the last reply came.
            if not has_actors(self.roster.grid) or not any(job.id in replies for job in waiting):
                break
        answers = [replies.get(job.id) or self._failure(job, timeout_s) for job in awaited]
        for reply in answers:
            self.states.take_from(reply)
        return answers

    def settle(self, settlements: Sequence[Settlement]) -> None:
        self.states.settle(settlements)

    def _addressed(self, job: Job) -> Job:
        assert job.assignment is not None
        assignment = unchecked(ConfigRecord, job.assignment.packed())
        content = {**job.instruction.content, ASSIGNMENT: assignment}
        kind = job.instruction.metadata.message_type
        message = message_for(job.id.device, content, kind, self.roster, self.states)
        return job._replace(instruction=message)

    def _failure(self, job: Job, timeout_s: float) -> Reply:
        if job.id.device in self.roster.node_of:
            reason = no_reply_within(timeout_s)
        else:
            reason = "; one says: ".join(["it has no working node", *self._node_errors[:1]])
        return Reply(
            job=job.id, started_on=arrays_of(job.instruction.content), metrics={}, failure=reason
        )


def message_for(
    device: int, records: Mapping[str, Any], kind: str, roster: Roster, states: DeviceStates
) -> Message:
    """A message for the node that plays a device, which also names the task and its state."""
    travels = has_actors(roster.grid) or roster.plays_any(device)
    content = {**records, TASK: roster.task, **states.records_for(device, travels)}
    return Message(unchecked(RecordDict, content), roster.node_of[device], kind)
