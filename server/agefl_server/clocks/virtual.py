"""The virtual clock: the simulator says when each real reply arrives, and settles it.

Clients train as soon as a round opens, and the round waits for all of them in real time. Their
replies tell the simulator what each job really did. It then works out when each would have arrived,
which may be rounds later, and the cache holds the update until then.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from agefl_client.protocol import DATA_TIME, EPOCHS_RUN, UPLOAD_BITS, Assignment, config_of
from agefl_server.records import Job, JobId, Opening, Reply, RoundRecord, Settlement
from agefl_sim.ages import Fate, is_used
from agefl_sim.rounds.jobs import USUAL_SIZE, JobSize
from agefl_sim.rounds.observation import ARRIVED
from agefl_sim.rounds.outcome import settled_jobs
from agefl_sim.seeds import derive, seed_globals
from agefl_sim.state import Stateful

if TYPE_CHECKING:
    from collections.abc import Sequence

    from flwr.serverapp import Grid

    from agefl_server.loop import Backend
    from agefl_server.records import Instructions
    from agefl_sim.arrays import Floats
    from agefl_sim.rounds.decisions import Scheduler, Selector
    from agefl_sim.rounds.observation import Observation, Signals
    from agefl_sim.rounds.outcome import Outcome
    from agefl_sim.rounds.simulator import RoundSimulator


@dataclass(frozen=True)
class DeviceList:
    """What a strategy sees of the grid: devices, each under its own number as its node id."""

    devices: Sequence[int]

    def get_node_ids(self) -> list[int]:
        return list(self.devices)


class VirtualClock(Stateful):
    """Runs the simulator of one network under a selector and a scheduler.

    Args:
        simulator: A batch of one network.
        selector: Picks each round's devices; None selects all that are available.
        scheduler: Sets their intervals, frequencies and bands.
        seed: The global generators are seeded from it as each round opens, for strategies and
            users' plug-ins. None, for a run that has neither, saves that time.
        signals: Where to note the clients' metrics for the selector; None if nothing trains.
        update_bits: The size of the real model's usual update, uncompressed,
            which `model_bits` stands for.
        strategy_selects: Whether the devices to which the strategy writes are the selection.
    """

    STATE: ClassVar[tuple[str, ...]] = (
        "simulator",
        "selector",
        "scheduler",
        "signals",
        "unseen_metrics",
        "last_finish_s",
    )

    def __init__(
        self,
        simulator: RoundSimulator,
        selector: Selector | None,
        scheduler: Scheduler,
        *,
        seed: int | None,
        signals: Signals | None = None,
        update_bits: float = 1,
        strategy_selects: bool = False,
    ) -> None:
        self.simulator, self.selector, self.scheduler = simulator, selector, scheduler
        self.signals, self.strategy_selects = signals, strategy_selects
        self.update_bits = update_bits
        self.first_seed = None if seed is None else derive(seed, "globals")
        self.nodes = cast("Grid", DeviceList(range(simulator.fleet.shape[-1])))
        self.unseen_metrics: dict[int, dict[str, Any]] = {}
        """By device, the metrics of an update that has yet to arrive in virtual time."""
        self.last_finish_s: Floats = np.zeros(simulator.fleet.shape)
        """When each device last finished a job, which is when a cached update arrived."""

    def observe(self, backend: Backend) -> Opening:
        if self.first_seed is not None:
            seed_globals(self.first_seed + self.simulator.round)
        seen = self.simulator.observe(self.selector, self.signals)
        starting = None if self.strategy_selects else seen.starting[0].nonzero()[0].tolist()
        return Opening(round=seen.round, nodes=self.nodes, starting=starting, seen=seen)

    def open(self, opening: Opening, instructions: Instructions) -> list[Job]:
        seen, buffers = opening.seen, self.simulator.buffers
        assert seen is not None
        if self.strategy_selects:
            addressed = np.isin(np.arange(seen.snr.size), list(instructions))
            seen = replace(seen, selected=addressed & seen.available)
        taken = buffers.taken  # Opening the round empties the buffers.
        self.simulator.open(seen, self.scheduler.decide(seen))
        if not instructions:  # A timing-only run has no clients to send jobs to.
            return []
        next_open_s = self.simulator.expected_next_open_s().item()
        return [
            Job(
                id=JobId(device=device, node_id=device, round=seen.round),
                instruction=instructions[device],
                assignment=self._assignment(device, seen, taken.item(device), next_open_s),
            )
            for device in np.flatnonzero(seen.starting).tolist()
        ]

    def close(self, opening: Opening, jobs: Sequence[Job], backend: Backend) -> RoundRecord:
        replies = backend.collect(jobs, math.inf)
        size, failed = self._what_jobs_did(jobs, replies) if replies else (USUAL_SIZE, None)
        outcome = self.simulator.close(size, failed)
        settlements = []
        if self.signals:  # With no real clients, no update is held and so none is to be settled.
            self._pass_on_metrics(replies, outcome, self.signals, opening.round)
            settlements = _settlements(outcome, replies, self._arrivals_s(outcome))
        return RoundRecord(
            round=opening.round,
            close_s=outcome.metrics.open_s.item() + outcome.metrics.latency_s.item(),
            replies=replies,
            settlements=settlements,
            outcome=outcome,
        )

    def discard(self, record: RoundRecord, jobs: Sequence[JobId]) -> RoundRecord:
        assert record.outcome is not None
        devices = np.isin(np.arange(self.simulator.fleet.shape[-1]), [job.device for job in jobs])
        outcome = self.simulator.discard(record.outcome, devices[None])
        return record.with_discarded(jobs)._replace(outcome=outcome)

    def _assignment(
        self, device: int, seen: Observation, taken: float, next_open_s: float
    ) -> Assignment:
        """All that a client needs to rebuild its buffer."""
        fleet, simulator = seen.fleet, self.simulator
        scripted = simulator.conditions.job_size(seen.round)
        return Assignment(
            device=device,
            round=seen.round,
            collects_from_s=seen.open_s.item() + seen.download_s.item(device),
            next_open_s=next_open_s,
            cpu_hz=simulator.decision.cpu_hz.item(device),
            buffer_samples=int(fleet.buffer_samples.item(device)),
            collect_cycles=fleet.collect_cycles.item(device),
            taken=taken,
            collected=seen.collected.item(device),
            collect_start_s=simulator.buffers.start_s.item(device),
            collect_period_s=simulator.buffers.period_s.item(device),
            scripted_epochs=0 if scripted.epochs is None else scripted.epochs.item(device),
        )

    def _what_jobs_did(self, jobs: Sequence[Job], replies: Sequence[Reply]) -> tuple[JobSize, Any]:
        """Each new job's epochs and bits, and whether it failed.

        A job that reported nothing is charged what it was asked to do.
        """
        fleet, instructions = self.simulator.fleet, {job.id: job.instruction for job in jobs}
        epochs = np.full(fleet.shape, fleet.epochs, dtype=float)
        bits, failed = np.full(fleet.shape, fleet.upload_bits), np.zeros(fleet.shape, dtype=bool)
        for reply in replies:
            at, metrics = (0, reply.job.device), reply.metrics
            if EPOCHS_RUN in metrics:
                epochs[at] = metrics[EPOCHS_RUN]
                bits[at] = fleet.model_bits.item() * (metrics[UPLOAD_BITS] / self.update_bits)
            elif isinstance(asked := config_of(instructions[reply.job].content).get("epochs"), int):
                epochs[at] = max(asked, 0)
            failed[at] = reply.failure is not None
        return JobSize(epochs, bits), failed

    def _arrivals_s(self, outcome: Outcome) -> Floats:
        """When each device's used update arrived. Its next job may have finished since."""
        events, earlier_s = outcome.events, self.last_finish_s
        self.last_finish_s = np.fmax(earlier_s, events.finish_s)
        return np.where(is_used(events.cached_fate), earlier_s, events.finish_s)

    def _pass_on_metrics(
        self, replies: Sequence[Reply], outcome: Outcome, signals: Signals, round: int
    ) -> None:
        """Add its times to each new update, and show the selector those that have now arrived."""
        for reply in replies:
            device = reply.job.device
            self.unseen_metrics.pop(device, None)  # of a job that was aborted or dropped
            if not reply.failure and outcome.events.job_fate.item(device) != Fate.LOST:
                reply.metrics.update(_times_of(device, outcome))
                self.unseen_metrics[device] = dict(reply.metrics)
        for device in np.flatnonzero(~np.isnan(outcome.events.finish_s)).tolist():
            if metrics := self.unseen_metrics.pop(device, None):
                signals.note(device, metrics | {ARRIVED: round})


def _settlements(
    outcome: Outcome, replies: Sequence[Reply], arrivals_s: Floats
) -> list[Settlement]:
    """The simulator's fates, as records for the cache."""
    settled, settlements = settled_jobs(outcome.events), []
    reasons = {reply.job: reply.failure for reply in replies}
    for place, device in enumerate(settled.device.tolist()):
        job = JobId(device=device, node_id=device, round=settled.job_round.item(place))
        fate, age_s = Fate(settled.fate[place]), settled.age_s.item(place)
        settlements.append(
            Settlement(
                job=job,
                fate=fate,
                age_s=age_s,
                reason=reasons.get(job),
                arrival=arrivals_s.item(device),
            )
        )
    return settlements


def _times_of(device: int, outcome: Outcome) -> dict[str, float]:
    """A new job's data time, and its times at the frequency and rate that it started with."""
    compute_s = outcome.ends_s.compute.item(device)
    return {
        DATA_TIME: outcome.events.data_time_s.item(device),
        "compute_s": compute_s,  # with the download and collecting
        "upload_s": outcome.ends_s.upload.item(device) - compute_s,
    }
