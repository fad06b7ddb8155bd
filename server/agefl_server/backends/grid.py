"""The backend for any Flower `Grid`, and the checks that a reply must pass to be an update."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from flwr.app import Array, ArrayRecord, Message
from flwr.serverapp import Grid

from agefl_client.array_records import as_record
from agefl_client.compression import Codec
from agefl_client.protocol import COMPRESSED, EXAMPLES, arrays_of, keys_of, state_of, view
from agefl_client.stacked_arrays import StackedArray
from agefl_server.backends.polling import poll
from agefl_server.records import Job, Reply, Settlement
from agefl_sim.errors import AgeflError, describe


class GridBackend:
    """Sends each job's instruction as it is, and keeps a job open until its reply comes.

    Args:
        grid: Where the nodes are.
        weight_key: The metric by which the strategy weights a reply.
        optional: The arrays that a reply may leave out, to say that they have not changed.
        codec: Restores the trained parameters of a compressed reply.
    """

    def __init__(
        self,
        grid: Grid,
        weight_key: str = EXAMPLES,
        optional: Collection[str] = (),
        codec: Codec | None = None,
    ) -> None:
        self.grid, self.weight_key, self.optional = grid, weight_key, set(optional)
        self.codec = codec
        self.unanswered: dict[str, Job] = {}
        """By message id."""

    def submit(self, jobs: Sequence[Job]) -> None:
        self.grid.push_messages([job.instruction for job in jobs])
        self.unanswered |= {job.instruction.metadata.message_id: job for job in jobs}

    def collect(self, awaited: Sequence[Job], timeout_s: float) -> list[Reply]:
        wanted = {job.id for job in awaited}
        ids = [id_ for id_, job in self.unanswered.items() if job.id in wanted]
        messages = poll(self.grid, ids, timeout_s)
        messages |= poll(self.grid, [id_ for id_ in self.unanswered if id_ not in messages], 0)
        return [self._reply(self.unanswered.pop(id_), each) for id_, each in messages.items()]

    def settle(self, settlements: Sequence[Settlement]) -> None:
        """An ordinary Flower node is not told what became of its update."""

    def _reply(self, job: Job, message: Message) -> Reply:
        reply = Reply(job=job.id, started_on=arrays_of(job.instruction.content), metrics={})
        if message.has_error():
            error = message.error
            return reply._replace(failure=error.reason or f"the node reported error {error.code}")
        content, keys = message.content, keys_of(message.content, "MetricRecord")
        if len(keys) != 1 or not keys_of(content, "ArrayRecord"):
            return reply._replace(failure="the reply must hold an ArrayRecord and one MetricRecord")
        reply = reply._replace(content=content, metrics=dict(content[keys[0]].items()))
        weight = reply.metrics.get(self.weight_key)
        if not isinstance(weight, int | float) or not 0 < weight < math.inf:
            return reply._replace(failure=f"the reply's {self.weight_key} is {weight}")
        if self.codec:
            try:
                _decompress(reply, self.codec)
            except (AgeflError, TypeError, ValueError) as error:
                return reply._replace(failure=describe(error))
        return reply._replace(failure=self._fault_in(reply.arrays, reply.started_on))

    def _fault_in(self, arrays: ArrayRecord, started_on: ArrayRecord) -> str | None:
        """Why a reply's arrays cannot be aggregated, if they cannot."""
        unchecked = {name: a for name, a in arrays.items() if not isinstance(a, StackedArray)}
        try:
            state = state_of(unchecked)
        except (TypeError, ValueError):
            return "the reply's arrays cannot be read"
        if differing := (arrays.keys() ^ started_on.keys()) - self.optional:
            return f"the reply and the model differ in arrays {sorted(differing)}"
        for name, values in state.items():
            if values.shape != tuple(started_on[name].shape):
                return f"{name} has shape {values.shape}, not {tuple(started_on[name].shape)}"
            if values.dtype.kind not in "buifc" or has_diverged(values, started_on[name]):
                return f"{name} holds NaN or infinite values: local training diverged"
        return None


def _decompress(reply: Reply, codec: Codec) -> None:
    arrays = reply.arrays
    names = [name for name in arrays if name.startswith(COMPRESSED)]
    sent = {name.removeprefix(COMPRESSED): view(arrays.pop(name)) for name in names}
    arrays.update(as_record(codec.decompress(sent, state_of(reply.started_on))))


def has_diverged(values: np.ndarray, before: Array) -> bool:
    """Whether a value that was finite no longer is. A mask may hold −inf from the start."""
    finite = np.isfinite(values)
    return not finite.all() and bool((~finite & np.isfinite(view(before))).any())
