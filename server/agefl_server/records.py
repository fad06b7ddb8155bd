"""What the parts of the round loop hand to each other. Build each by keyword."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from agefl_client.protocol import arrays_of
from agefl_sim.ages import Fate

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.serverapp import Grid

    from agefl_client.protocol import Assignment
    from agefl_sim.rounds.observation import Observation
    from agefl_sim.rounds.outcome import Outcome

    Instructions = Mapping[int, Message]
    """The strategy's messages, by node id."""


class Opening(NamedTuple):
    """A round that is about to open."""

    round: int
    nodes: Grid
    """The grid from which the strategy picks. On the virtual clock a node id is a device number."""
    starting: Sequence[int] | None = None
    """The nodes that will start a job, or None where the strategy is to choose them."""
    seen: Observation | None = None
    """What the scheduler will see, on the virtual clock."""


class JobId(NamedTuple):
    """Names one device's work in the round that started it."""

    device: int
    node_id: int
    round: int


class Job(NamedTuple):
    """A job to send."""

    id: JobId
    instruction: Message
    assignment: Assignment | None = None
    """Its buffer, frequency and band, on the virtual clock."""


class Reply(NamedTuple):
    """What came of a job: an update, or else the reason that there is none."""

    job: JobId
    started_on: ArrayRecord
    """The model that the job was sent."""
    metrics: dict[str, Any]
    """The client's, if it sent any, and those that the clock adds."""
    content: RecordDict | None = None
    failure: str | None = None

    @property
    def arrays(self) -> ArrayRecord:
        """The arrays of an update."""
        return arrays_of(self.content)


class Settlement(NamedTuple):
    """A job's fate."""

    job: JobId
    fate: Fate
    age_s: float = math.nan
    """The age of its data at the close, for an update that was used or too old."""
    reason: str | None = None
    """Why it failed, if it did."""
    arrival: float = math.nan
    """Puts a round's used updates in the order in which they reached the server."""


class RoundRecord(NamedTuple):
    """A closed round."""

    round: int
    close_s: float
    replies: Sequence[Reply]
    """Those that the backend gave in this round. In virtual time, some have yet to arrive."""
    settlements: Sequence[Settlement]
    """The fates that this close decided, of this round's jobs and of earlier ones."""
    outcome: Outcome | None = None
    """The simulator's account, on the virtual clock."""

    def with_discarded(self, jobs: Sequence[JobId]) -> RoundRecord:
        """The record with the settlements of some used updates put right."""
        discarded = set(jobs)
        return self._replace(
            settlements=[
                each._replace(fate=Fate.DISCARDED) if each.job in discarded else each
                for each in self.settlements
            ]
        )


class Aggregate(NamedTuple):
    """The global model after a round, and the metrics that the strategy gave with it."""

    model: ArrayRecord | None
    metrics: MetricRecord | None = None
    discarded: Sequence[JobId] = ()
    """The updates that it was given, and has reported as left out."""
