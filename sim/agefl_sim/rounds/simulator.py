"""The round model of docs/model.md, on arrays of shape (networks, devices)."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from agefl_sim.ages import Fate, Freshness, is_used, settle, within
from agefl_sim.arrays import Bools, Floats, Ints
from agefl_sim.channel import shannon_rate_bps
from agefl_sim.rounds import closing
from agefl_sim.rounds.buffers import Buffers
from agefl_sim.rounds.conditions import Conditions, expected_gap_s
from agefl_sim.rounds.decisions import Decision, Scheduler, Selector, checked
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.jobs import USUAL_SIZE, Energies, JobSize, Phases, Speeds, Work
from agefl_sim.rounds.observation import Observation, Signals
from agefl_sim.rounds.outcome import Events, Outcome, round_metrics
from agefl_sim.state import Stateful


class Updates(NamedTuple):
    """At most one update for each device, in the making or waiting at the server."""

    exists: Bools
    round: Ints
    data_time_s: Floats


class _Timing(NamedTuple):
    """How the open round's jobs run under its decision. Times count from the open."""

    ends_s: Phases
    finish_s: Floats
    latency_s: Floats


class RoundSimulator(Stateful):
    """A batch of networks. A round is `observe`, `open`, then `close`.

    The comments number the steps as docs/model.md does. State arrays are replaced, never written
    into, so observations and outcomes stay as they were when they were returned.
    """

    STATE = (
        *("conditions", "round", "open_s", "last_gap_s", "decision", "buffers"),
        *("jobs", "waiting", "work", "failed", "freshness", "battery_j"),
    )

    def __init__(self, fleet: Fleet, conditions: Conditions) -> None:
        shape = fleet.shape
        self.fleet = fleet
        self.conditions = conditions
        self.round = 1
        self.open_s: Floats = np.zeros((shape[0], 1))
        self.last_gap_s: Floats = np.zeros((shape[0], 1))
        self.decision = Decision(*np.full((len(Decision._fields), *shape), np.nan))
        self.buffers = Buffers(fleet.buffer_samples)
        self.jobs = Updates(np.zeros(shape, bool), np.zeros(shape, int), np.zeros(shape))
        self.waiting = self.jobs  # in the model cache: they arrived in the last gap
        self.work = Work(*np.zeros((len(Work._fields), *shape)))
        self.failed: Bools = np.zeros(shape, dtype=bool)  # or lost: the job will come to nothing
        self.freshness = Freshness(shape)
        self.battery_j = fleet.battery_j
        self._everyone, self._never_s = np.ones(shape, dtype=bool), np.full(shape, np.nan)

    def observe(
        self, selector: Selector | None = None, signals: Signals | None = None
    ) -> Observation:
        """Draw the channel, select devices (by default all available), and show the next round.

        Call it once a round, since each call makes new draws.
        """
        fleet, now_s = self.fleet.at(self.open_s), self.open_s  # 1. Channel
        snr, available_hz, online = self.conditions.at_open(self.round, now_s, fleet.mean_snr)
        available = self._drop_unavailable_devices(online)
        busy = self.jobs.exists
        missing = fleet.buffer_samples - self.buffers.buffered
        self.work = self.work.where(busy, Work.of_new_job(fleet, missing))
        buffer_age_s = self.buffers.summed_age_s(now_s) / fleet.buffer_samples
        seen = Observation(
            fleet=fleet,
            round=self.round,
            open_s=now_s,
            last_gap_s=self.last_gap_s,
            expected_gap_s=expected_gap_s(fleet, self.round),
            snr=snr,
            available=available,
            battery_j=self.battery_j,
            available_hz=available_hz,
            selected=available,
            busy=busy,
            collected=self.buffers.collected,
            missing=missing,
            download_s=self.work.download_s,
            cycles=self.work.cycles,
            bits=self.work.bits,
            data_age_s=np.where(busy, now_s - self.jobs.data_time_s, buffer_age_s),
            cached=self.waiting.exists,
            cached_age_s=np.where(self.waiting.exists, now_s - self.waiting.data_time_s, 0.0),
            aoi_s=self.freshness.aoi(now_s),
            signals=signals,
        )
        if selector is None:
            return seen
        return replace(seen, selected=available & np.asarray(selector.select(seen), dtype=bool))

    def open(self, seen: Observation, decision: Decision) -> None:
        """Apply a decision, and start a job on each of `seen.starting`.

        Raises:
            ConstraintError: If the decision breaks a constraint.
        """
        interval, cpu_hz, bandwidth_hz, power_w = checked(decision, seen)  # 2. Decision
        self.decision = Decision(
            np.where(seen.active, interval, self.decision.collect_interval),
            np.where(seen.active, cpu_hz, self.decision.cpu_hz),
            bandwidth_hz,
            np.where(seen.active, power_w, self.decision.power_w),
        )
        self._speeds = self._speeds_on(seen.snr)
        self._start_jobs(seen)  # 3. Jobs
        self._opened_on = seen

    def expected_next_open_s(self) -> Floats:
        """When the open round's decision will lapse, if jobs and the gap have their usual sizes."""
        return self.open_s + self._timing().latency_s + self._opened_on.expected_gap_s

    def close(self, size: JobSize = USUAL_SIZE, failed: Bools | None = None) -> Outcome:
        """Close the open round, and simulate the gap after it.

        Args:
            size: What the new jobs really did. A script's sizes win over these.
            failed: The new jobs that came to nothing. They take their time and energy all the same.
        """
        seen = self._opened_on
        fleet, started, waiting = self.fleet, seen.starting, self.waiting
        size = self._resize_new_jobs(seen, size)
        failure_fate = self._fail_new_jobs(started, failed)

        # 4. Close
        ends_s, finish_s, latency_s = self._timing()
        close_s = self.open_s + latency_s
        # A job that starts slowly and speeds up later would otherwise have a negative age.
        jobs = self.jobs._replace(data_time_s=np.minimum(self.jobs.data_time_s, close_s))

        # 5. Stragglers
        arrived = within(finish_s, latency_s)
        aborted = jobs.exists & ~arrived & ~fleet.model_cache

        # 6. Aggregation
        peak_aoi_s, self._earlier_data_s = self.freshness.aoi(close_s), self.freshness.data_time
        delivered = arrived & ~self.failed
        fate, update_age_s = self._settle_newest_updates(jobs, delivered, close_s)
        job_fate = np.where(delivered, fate, aborted * Fate.ABORTED.value)
        stopped_s = np.where(aborted, close_s, np.nan)
        if self._dropped is not None:
            job_fate = np.where(self._dropped, Fate.DROPPED.value, job_fate)
            stopped_s = np.where(self._dropped, self.open_s, stopped_s)

        # 7. The gap, in which late jobs go on and idle devices collect
        gap_s = self.conditions.gap_s(self.round)
        worked_s = np.where(aborted, latency_s, np.minimum(finish_s, latency_s + gap_s))
        finished = within(finish_s, worked_s)
        downloaded_s, collected_s, computed_s = self._phase_ends_in_span_s(ends_s, worked_s)
        phases_j, job_j = self._advance_jobs(ends_s, worked_s)
        self._start_collecting(finished | aborted, self.open_s + worked_s)
        idle_j = self._collect_until(close_s + gap_s)
        energy_j = job_j + idle_j
        self._drain_batteries(energy_j)

        events = Events(
            selected=seen.selected,
            **self.decision._asdict(),
            snr=seen.snr,
            distance_m=seen.fleet.distance_m,
            available=seen.available,
            started=started,
            buffered=seen.fleet.buffer_samples - seen.missing,
            job_round=jobs.round,
            data_time_s=jobs.data_time_s,
            downloaded_s=downloaded_s,
            collected_s=collected_s,
            computed_s=computed_s,
            finish_s=np.where(finished, self.open_s + finish_s, np.nan),
            stopped_s=stopped_s,
            # A failed or lost job is settled once, in the round that starts it.
            job_fate=np.where(self.failed, failure_fate, job_fate),
            cached_round=waiting.round,
            cached_fate=np.where(delivered, Fate.SUPERSEDED.value, fate) * waiting.exists,
            update_age_s=update_age_s,
            peak_aoi_s=peak_aoi_s,
            aoi_s=self.freshness.aoi(close_s),
            energy_j=energy_j,
            battery_j=self.battery_j,
        )
        self._metrics_of = partial(
            round_metrics,
            fleet,
            energies=phases_j._replace(collect_j=phases_j.collect_j + idle_j),
            open_s=self.open_s,
            latency_s=latency_s,
            gap_s=gap_s,
        )
        self.waiting = jobs._replace(exists=finished & ~arrived & ~self.failed)
        self.jobs = jobs._replace(exists=jobs.exists & ~finished & ~aborted)
        self.round, self.open_s, self.last_gap_s = self.round + 1, close_s + gap_s, gap_s
        return Outcome(self._metrics_of(events), events, ends_s, size, fleet)

    def discard(self, outcome: Outcome, devices: Bools) -> Outcome:
        """The round that has just closed, if a strategy left some devices' used updates out."""
        self.freshness.deliver(devices, self._earlier_data_s)
        job_fate, cached_fate = (
            np.where(devices & is_used(fate), Fate.DISCARDED.value, fate)
            for fate in (outcome.events.job_fate, outcome.events.cached_fate)
        )
        aoi_s = np.where(devices, outcome.events.peak_aoi_s, outcome.events.aoi_s)
        events = outcome.events._replace(job_fate=job_fate, cached_fate=cached_fate, aoi_s=aoi_s)
        return outcome._replace(metrics=self._metrics_of(events), events=events)

    def step(self, selector: Selector | None, scheduler: Scheduler) -> Outcome:
        """A whole round with no real clients, for trying a scheduler on many networks at once."""
        seen = self.observe(selector)
        self.open(seen, scheduler.decide(seen))
        return self.close()

    def _drop_unavailable_devices(self, online: Bools | None) -> Bools:
        """End the jobs of devices that are offline or spent, and return who is available."""
        self._dropped: Bools | None = None
        if online is None and not self.fleet.has_batteries:
            return self._everyone
        is_spent = self.battery_j == 0
        available = ~is_spent if online is None else online & ~is_spent
        self._dropped = self.jobs.exists & ~available
        self.jobs = self.jobs._replace(exists=self.jobs.exists & available)
        self._start_collecting(self._dropped, self.open_s)
        self.buffers.stop(is_spent)
        return available

    def _speeds_on(self, snr: Floats) -> Speeds:
        """The decision's speeds, on channels that give `snr` at full power on the whole band."""
        fleet, (_, cpu_hz, bandwidth_hz, power_w) = self.fleet, self.decision
        link_snr = fleet.snr_on(bandwidth_hz / fleet.bandwidth_hz, snr * (power_w / fleet.power_w))
        return Speeds(cpu_hz, power_w, link_snr, shannon_rate_bps(bandwidth_hz, link_snr))

    def _fail_new_jobs(self, started: Bools, failed: Bools | None) -> Any:
        """Note which new jobs come to nothing. Returns their fates, and `PENDING` for the rest."""
        fate: Any = Fate.PENDING.value
        lost = self.conditions.lost(self.round, self._speeds.link_snr)
        for devices, kind in ((lost, Fate.LOST), (failed, Fate.FAILED)):
            if devices is not None:
                fate = np.where(started & devices, kind.value, fate)
                self.failed = self.failed | (started & devices)
        return fate

    def _start_jobs(self, seen: Observation) -> None:
        """Empty the buffers of the devices that start, and work out their jobs' data times."""
        fleet, started = self.fleet, seen.starting
        sample_s = fleet.collect_cycles / self.decision.cpu_hz
        # The i-th missing sample is stamped i sample times after the download.
        after_open_s = sample_s * seen.missing * (seen.missing + 1) / (2 * fleet.buffer_samples)
        if fleet.has_a_downlink:
            after_open_s += fleet.download_s * seen.missing / fleet.buffer_samples
        data_time_s = self.open_s + after_open_s - seen.data_age_s
        self.jobs = Updates(
            exists=seen.active,
            round=np.where(started, self.round, self.jobs.round),
            data_time_s=np.where(started, data_time_s, self.jobs.data_time_s),
        )
        self.failed = self.failed & ~started
        self.buffers.empty(started)

    def _timing(self) -> _Timing:
        seen = self._opened_on
        ends_s = self.work.ends_s(self._speeds.cpu_hz, self._speeds.rate_bps)
        finish_s = np.where(self.jobs.exists, ends_s.upload, np.inf)
        update_s = np.where(self.waiting.exists, 0.0, np.where(self.failed, np.inf, finish_s))
        latency_s = closing.latency_s(self.fleet, finish_s, seen.starting, update_s)
        return _Timing(ends_s, finish_s, latency_s)

    def _resize_new_jobs(self, seen: Observation, size: JobSize) -> JobSize:
        """Replace the usual work, which the scheduler saw, with what the new jobs really did."""
        scripted = self.conditions.job_size(self.round)
        epochs = size.epochs if scripted.epochs is None else scripted.epochs
        bits = size.bits if scripted.bits is None else scripted.bits
        if epochs is not None or bits is not None:
            work = Work.of_new_job(self.fleet, seen.missing, JobSize(epochs, bits))
            self.work = work.where(seen.starting, self.work)
        return JobSize(epochs, bits)

    def _settle_newest_updates(
        self, jobs: Updates, delivered: Bools, close_s: Floats
    ) -> tuple[Ints, Floats]:
        """The fate and the age of each device's newest update at the server."""
        data_time_s = np.where(delivered, jobs.data_time_s, self.waiting.data_time_s)
        staleness = self.round - np.where(delivered, jobs.round, self.waiting.round)
        age_s = close_s - data_time_s
        fate = settle(age_s, staleness, self.fleet.max_age_s) * (delivered | self.waiting.exists)
        self.freshness.deliver(is_used(fate), data_time_s)
        return fate, age_s

    def _phase_ends_in_span_s(self, ends_s: Phases, worked_s: Floats) -> list[Floats]:
        """When jobs ended their download, collecting and computing, or NaN if not in this span."""

        def moment_s(end_s: Floats, was_unfinished: Bools) -> Floats:
            has_ended = self.jobs.exists & was_unfinished & within(end_s, worked_s)
            return np.where(has_ended, self.open_s + end_s, np.nan)

        download_s, collect_s, compute_s, _ = ends_s
        return [
            moment_s(download_s, download_s > 0) if self.fleet.has_a_downlink else self._never_s,
            moment_s(collect_s, collect_s >= 0),
            moment_s(compute_s, compute_s > 0),
        ]

    def _advance_jobs(self, ends_s: Phases, worked_s: Floats) -> tuple[Energies, Floats]:
        """Let every job work for `worked_s`. Returns the energy of each phase, and their sum."""
        self.work, phases_j, sum_j = self.work.advance(self.fleet, ends_s, worked_s, self._speeds)
        energy_j = np.where(self.jobs.exists, np.array([*phases_j, sum_j]), 0.0)
        return Energies(*energy_j[:-1]), energy_j[-1]

    def _start_collecting(self, freed: Bools, start_s: Floats) -> None:
        """Let devices whose jobs have ended collect, at their last interval and frequency."""
        fleet, decision = self.fleet, self.decision
        period_s = decision.collect_interval * fleet.collect_cycles / decision.cpu_hz
        self.buffers.start(freed & fleet.collects_while_idle, start_s, period_s)

    def _collect_until(self, until_s: Floats) -> Floats:
        """Let idle devices collect, and return the energy that it took."""
        cycles = self.buffers.collect_until(until_s) * self.fleet.collect_cycles
        cycle_j = self.fleet.cycle_energy_j(self.decision.cpu_hz)
        return np.where(self.buffers.collecting, cycles * cycle_j, 0.0)

    def _drain_batteries(self, energy_j: Floats) -> None:
        if self.fleet.has_batteries:
            self.battery_j = np.where(
                within(self.battery_j, energy_j), 0, self.battery_j - energy_j
            )
