"""The wireless link: real replies, held back until their virtual arrival."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from agefl_server.link import Exchange, Failure, Update, ask, fault_in, record_of
from agefl_server.roster import Roster
from agefl_sim.errors import RunError
from agefl_sim.rounds.observation import Observation, Signals
from agefl_sim.rounds.simulator import Outcome
from agefl_sim.rounds.timeline import Timeline, observe_and_select
from agefl_sim.wire import ASSIGNMENT, DATA_TIME, EXAMPLES, Assignment


@dataclass(frozen=True)
class DeviceList:
    """What the inner strategy sees of the grid: every device, under its own number."""

    devices: int

    def get_node_ids(self) -> list[int]:
        return list(range(self.devices))


@dataclass
class _Addressees:
    """Selects the devices to which the strategy wrote."""

    devices: list[int]

    def select(self, seen: Observation) -> np.ndarray:
        return np.isin(np.arange(seen.snr.shape[-1]), self.devices)


@dataclass
class Airborne:
    """All that the link carries from one round into the next."""

    signals: Signals
    in_flight: dict[int, Update] = field(default_factory=dict)
    landed: list[Update] = field(default_factory=list)  # since the last close


class WirelessLink:
    """Runs a `Timeline` of one network, and lets real clients do its jobs."""

    outcome: Outcome
    """The simulator's account of the last exchange."""

    def __init__(self, timeline: Timeline, roster: Roster, strategy_selects: bool = False) -> None:
        self.timeline, self.roster, self.strategy_selects = timeline, roster, strategy_selects
        self.nodes = cast(Grid, DeviceList(len(roster.samples)))
        self.air = Airborne(Signals(roster.samples[None]))

    def exchange(self, server_round: int, messages: list[Message]) -> Exchange:
        simulator = self.timeline.simulator
        instructions = {message.metadata.dst_node_id: message for message in messages}
        selector = (
            _Addressees(list(instructions)) if self.strategy_selects else self.timeline.selector
        )
        seen = observe_and_select(simulator, selector, self.air.signals)
        if left_out := set(np.flatnonzero(seen.selected).tolist()) - instructions.keys():
            raise RunError(
                f"round {server_round}: the strategy sent nothing to device {min(left_out)}, which "
                'is selected; set selection.name = "strategy" to let the strategy choose'
            )
        collection = (simulator.buffers.taken, simulator.buffers.collected)
        started = np.flatnonzero(self.timeline.open(seen)).tolist()
        jobs = [self._assignment(device, seen, *collection) for device in started]
        failures = self._do_jobs(jobs, instructions)

        failed = np.zeros(seen.snr.shape, dtype=bool)
        failed[0, [failure.device for failure in failures]] = True
        self.outcome = simulator.close(failed)
        close_s = (self.outcome.figures.open_s + self.outcome.figures.latency_s).item()
        return Exchange(close_s, self._land(close_s), failures)

    def _assignment(
        self, device: int, seen: Observation, taken: np.ndarray, collected: np.ndarray
    ) -> Assignment:
        fleet, simulator, at = seen.fleet, self.timeline.simulator, (0, device)
        return Assignment(
            device=device,
            round=seen.round,
            open_s=seen.open_s.item(),
            cpu_hz=simulator.decision.cpu_hz.item(at),
            bandwidth_hz=simulator.decision.bandwidth_hz.item(at),
            snr=seen.snr.item(at),
            buffer_samples=int(fleet.buffer_samples[at]),
            collect_cycles=fleet.collect_cycles.item(at),
            train_cycles=fleet.train_cycles.item(at),
            model_bits=fleet.model_bits.item(),
            taken=taken.item(at),
            collected=collected.item(at),
            collect_start_s=simulator.buffers.start_s.item(at),
            collect_period_s=simulator.buffers.period_s.item(at),
        )

    def _do_jobs(self, jobs: list[Assignment], instructions: dict[int, Message]) -> list[Failure]:
        """Have the clients train now, and put their updates in flight."""
        roster, timeout_s = self.roster, self.roster.settings.reply_timeout_s
        errors = roster.refresh()
        messages = {}
        for job in jobs:
            if job.device in roster.node_of:
                instruction = instructions[job.device]
                extras = {ASSIGNMENT: ConfigRecord(job._asdict()), "task": roster.task}
                content = RecordDict({**instruction.content, **extras})
                node, kind = roster.node_of[job.device], instruction.metadata.message_type
                messages[job.device] = Message(content, node, kind)
        replies = dict(
            zip(messages, ask(roster.grid, list(messages.values()), timeout_s), strict=True)
        )

        failures = []
        for device, round, *_ in jobs:
            started_on = record_of(instructions[device].content, ArrayRecord)
            reply = replies.get(device)
            if device not in messages:
                reason = "; one says: ".join(["it has no working node", *errors[:1]])
            elif reply is None:
                reason = f"no reply within {timeout_s:g} s (nodes.reply_timeout_s)"
            elif not (reason := fault_in(reply, started_on, EXAMPLES) or ""):
                data_time_s = record_of(reply.content, MetricRecord)[DATA_TIME]
                update = Update(device, device, round, data_time_s, started_on, reply.content)
                self.air.in_flight[device] = update
                continue
            failures.append(Failure(device, device, round, reason))
        return failures

    def _land(self, close_s: float) -> list[Update]:
        """The updates at the server by the close. Those that land in the gap wait for the next."""
        air, events = self.air, self.outcome.events
        arrived, air.landed = air.landed, []
        for device, update in list(air.in_flight.items()):
            # A job's data time is never later than the close of the round that started it.
            update = air.in_flight[device] = update._replace(
                data_time_s=min(update.data_time_s, close_s)
            )
            if not self.timeline.simulator.jobs.exists[0, device]:
                del air.in_flight[device]
            if not np.isnan(events.finish_s[0, device]):
                (arrived if events.arrived[0, device] else air.landed).append(update)
                air.signals.note(device, record_of(update.content, MetricRecord))
        return arrived
