"""The wall clock, on which the cache serves an ordinary Flower app with no simulator."""

import time
from collections.abc import Iterator, Mapping, Sequence

from flwr.app import Message
from flwr.serverapp import Grid

from agefl_client.protocol import DATA_TIME
from agefl_server.loop import Backend
from agefl_server.records import Job, JobId, Opening, Reply, RoundRecord, Settlement
from agefl_sim.ages import Fate, settle


class WallClock:
    """Closes a round when its own jobs are done or at the deadline, and lets the rest run on."""

    def __init__(
        self, grid: Grid, *, first_round: int, deadline_s: float, max_age_s: float
    ) -> None:
        self.grid, self.round = grid, first_round
        self.deadline_s, self.max_age_s = deadline_s, max_age_s
        self.running: dict[JobId, Job] = {}
        self._sent_s: dict[JobId, float] = {}
        self._arrived: list[Reply] = []  # since the last close
        self._devices: dict[int, int] = {}  # numbered in the order in which nodes first get work

    def observe(self, backend: Backend) -> Opening:
        self._receive(backend.collect([], 0))  # A node that replied since the close is free again.
        return Opening(round=self.round, nodes=self.grid)

    def open(self, opening: Opening, instructions: Mapping[int, Message]) -> list[Job]:
        self._open_s, jobs = time.time(), []
        for node in sorted(instructions.keys() - {job.node_id for job in self.running}):
            device = self._devices.setdefault(node, len(self._devices))
            job = JobId(device=device, node_id=node, round=self.round)
            self.running[job] = Job(id=job, instruction=instructions[node])
            self._sent_s[job] = self._open_s
            jobs.append(self.running[job])
        return jobs

    def close(self, opening: Opening, jobs: Sequence[Job], backend: Backend) -> RoundRecord:
        # With every node busy there is no job of this round to wait for, so wait for the others.
        awaited = jobs or list(self.running.values())
        self._receive(backend.collect(awaited, self._open_s + self.deadline_s - time.time()))
        close_s, replies, self._arrived = time.time(), self._arrived, []
        settlements = list(self._settle(replies, close_s))
        self.round += 1
        return RoundRecord(
            round=opening.round, close_s=close_s, replies=replies, settlements=settlements
        )

    def discard(self, record: RoundRecord, jobs: Sequence[JobId]) -> RoundRecord:
        return record.with_discarded(jobs)

    def _receive(self, replies: list[Reply]) -> None:
        self._arrived += replies
        for reply in replies:
            del self.running[reply.job]

    def _settle(self, replies: list[Reply], close_s: float) -> Iterator[Settlement]:
        newest = {reply.job.device: reply.job for reply in replies if not reply.failure}
        for place, reply in enumerate(replies):
            job, sent_s = reply.job, self._sent_s.pop(reply.job)
            if reply.failure:
                yield Settlement(job=job, fate=Fate.FAILED, reason=reply.failure)
            elif job != newest[job.device]:
                yield Settlement(job=job, fate=Fate.SUPERSEDED)
            else:
                age_s = max(close_s - reply.metrics.get(DATA_TIME, sent_s), 0.0)
                fate = Fate(int(settle(age_s, self.round - job.round, self.max_age_s)))
                yield Settlement(job=job, fate=fate, age_s=age_s, arrival=place)
