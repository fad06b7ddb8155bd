"""The round model of docs/model.md, on arrays of shape (networks, devices)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agefl_sim.ages import Fate, Freshness, is_used, settle, within
from agefl_sim.arrays import Bools, Floats, Ints, highest, mean_of, total
from agefl_sim.channel import shannon_rate_bps, upload_time_s
from agefl_sim.rounds.buffers import Buffers, job_cycles
from agefl_sim.rounds.conditions import Conditions, expected_gap_s
from agefl_sim.rounds.decisions import Decision, checked
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.observation import Observation

MISS_CAP = 5
"""A missed update counts the device's AoI, held between 1 and this many age thresholds."""


class Figures(NamedTuple):
    """A round's row of `rounds.csv`; each is (networks, 1)."""

    open_s: Floats
    latency_s: Floats
    age_s: Floats
    energy_j: Floats
    cost: Floats
    used: Ints
    fleet_age_s: Floats
    gap_s: Floats


class Events(NamedTuple):
    """What happened to each device from a round's open to the next; each is (networks, devices)."""

    selected: Bools
    collect_interval: Floats
    cpu_hz: Floats
    bandwidth_hz: Floats
    snr: Floats
    started: Bools
    buffered: Floats
    # The job that the device worked on. A time is NaN unless it falls in this span.
    job_round: Ints
    data_time_s: Floats
    collected_s: Floats
    computed_s: Floats
    finish_s: Floats
    arrived: Bools  # by the close
    job_fate: Ints
    # The update that was waiting in the cache at the open.
    cached_round: Ints
    cached_fate: Ints
    # The device itself.
    update_age_s: Floats  # of the newest update at the close
    peak_aoi_s: Floats
    aoi_s: Floats
    energy_j: Floats


class Outcome(NamedTuple):
    """A closed round."""

    figures: Figures
    events: Events


@dataclass
class Updates:
    """At most one update for each device, in the making or waiting at the server."""

    exists: Bools
    round: Ints
    data_time_s: Floats

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Updates":
        return cls(np.zeros(shape, dtype=bool), np.zeros(shape, dtype=int), np.zeros(shape))


class _Opened(NamedTuple):
    seen: Observation
    started: Bools
    compute_s: Floats  # from the open to the end of the job's cycles, at this round's frequency
    job_s: Floats  # and to the end of its upload, at this round's rate


class RoundSimulator:
    """A batch of networks. A round is `observe`, `open`, then `close`.

    State arrays are replaced, never written into, so observations and outcomes stay as they were.
    """

    def __init__(self, fleet: Fleet, conditions: Conditions) -> None:
        shape = fleet.shape
        self.fleet = fleet
        self.conditions = conditions
        self.round = 1
        self.open_s: Floats = np.zeros((shape[0], 1))
        self.last_gap_s: Floats = np.zeros((shape[0], 1))
        self.decision = Decision(*np.full((3, *shape), np.nan))
        self.buffers = Buffers(fleet.buffer_samples)
        self.jobs = Updates.none(shape)
        self.cycles_left: Floats = np.zeros(shape)
        self.bits_left: Floats = np.zeros(shape)
        self.failed: Bools = np.zeros(shape, dtype=bool)
        self.cache = Updates.none(shape)
        self.freshness = Freshness(shape)
        self._opened: _Opened | None = None

    def observe(self) -> Observation:
        """Draw the channel, and show the round that is about to open. Call it once a round."""
        fleet, busy, now_s = self.fleet, self.jobs.exists, self.open_s
        snr, available_hz = self.conditions.at_open(self.round, now_s)
        missing = fleet.buffer_samples - self.buffers.buffered
        new = job_cycles(missing, fleet.buffer_samples, fleet.collect_cycles, fleet.train_cycles)
        buffer_age_s = self.buffers.summed_age_s(now_s) / fleet.buffer_samples
        return Observation(
            fleet=fleet,
            round=self.round,
            open_s=now_s,
            last_gap_s=self.last_gap_s,
            expected_gap_s=expected_gap_s(fleet, self.round),
            snr=snr,
            available_hz=available_hz,
            selected=np.ones(fleet.shape, dtype=bool),
            busy=busy,
            collected=self.buffers.collected,
            missing=missing,
            cycles=np.where(busy, self.cycles_left, new),
            bits=np.where(busy, self.bits_left, fleet.model_bits),
            data_age_s=np.where(busy, now_s - self.jobs.data_time_s, buffer_age_s),
            cached=self.cache.exists,
            cached_age_s=np.where(self.cache.exists, now_s - self.cache.data_time_s, 0.0),
            aoi_s=self.freshness.aoi(now_s),
        )

    def open(self, seen: Observation, decision: Decision) -> Bools:
        """Apply a decision for `seen.selected`, and return the devices that start a job."""
        interval, cpu_hz, bandwidth_hz = checked(decision, seen)
        active = seen.active
        self.decision = Decision(
            np.where(active, interval, self.decision.collect_interval),
            np.where(active, cpu_hz, self.decision.cpu_hz),
            bandwidth_hz,
        )
        started = self._start_jobs(seen)
        compute_s = np.where(active, seen.cycles / self.decision.cpu_hz, np.inf)
        job_s = compute_s + upload_time_s(seen.bits, bandwidth_hz, seen.snr)
        self._opened = _Opened(seen, started, compute_s, job_s)
        return started

    def close(self, failed: Bools | None = None) -> Outcome:
        """Close the round, and play the gap. `failed` marks new jobs that came to nothing."""
        assert self._opened is not None, "a round must be opened before it is closed"
        opened, self._opened = self._opened, None
        fleet, jobs, waiting, seen = self.fleet, self.jobs, self.cache, opened.seen
        failed = np.zeros(fleet.shape, dtype=bool) if failed is None else failed & opened.started
        self.failed = np.where(opened.started, failed, self.failed)

        latency_s = self._latency_s(opened)
        close_s = self.open_s + latency_s
        jobs.data_time_s = np.minimum(jobs.data_time_s, close_s)
        arrived = within(opened.job_s, latency_s)
        aborted = jobs.exists & ~arrived & ~fleet.model_cache

        peak_aoi_s = self.freshness.aoi(close_s)
        delivered = arrived & ~self.failed
        fate, update_age_s = self._aggregate(delivered, close_s)
        used, aoi_s = is_used(fate), self.freshness.aoi(close_s)
        job_fate = np.where(delivered, fate, (aborted & ~self.failed) * Fate.ABORTED.value)

        gap_s = self.conditions.gap_s(self.round)
        worked_s = np.where(aborted, latency_s, np.minimum(opened.job_s, latency_s + gap_s))
        finished = within(opened.job_s, worked_s)
        collected_s, computed_s = self._milestones_s(opened, worked_s)
        energy_j = self._work(opened, worked_s)
        energy_j = energy_j + self._collect(finished | aborted, worked_s, close_s + gap_s)

        events = Events(
            seen.selected,
            *self.decision,
            snr=seen.snr,
            started=opened.started,
            buffered=fleet.buffer_samples - seen.missing,
            job_round=jobs.round,
            data_time_s=jobs.data_time_s,
            collected_s=collected_s,
            computed_s=computed_s,
            finish_s=np.where(finished, self.open_s + opened.job_s, np.nan),
            arrived=arrived,
            job_fate=np.where(failed, Fate.FAILED.value, job_fate),
            cached_round=waiting.round,
            cached_fate=np.where(delivered, Fate.SUPERSEDED.value, fate) * waiting.exists,
            update_age_s=update_age_s,
            peak_aoi_s=peak_aoi_s,
            aoi_s=aoi_s,
            energy_j=energy_j,
        )
        figures = self._figures(events, used, latency_s, gap_s)
        self.cache = Updates(finished & ~arrived & ~self.failed, jobs.round, jobs.data_time_s)
        jobs.exists = jobs.exists & ~finished & ~aborted
        self.round, self.open_s, self.last_gap_s = self.round + 1, close_s + gap_s, gap_s
        return Outcome(figures, events)

    def _start_jobs(self, seen: Observation) -> Bools:
        fleet, started = self.fleet, seen.selected & ~seen.busy
        sample_s = fleet.collect_cycles / self.decision.cpu_hz
        # The i-th missing sample is stamped i sample times after the open.
        after_open_s = sample_s * seen.missing * (seen.missing + 1) / (2 * fleet.buffer_samples)
        data_time_s = self.open_s + after_open_s - seen.data_age_s
        self.jobs = Updates(
            seen.active,
            np.where(started, self.round, self.jobs.round),
            np.where(started, data_time_s, self.jobs.data_time_s),
        )
        self.buffers.empty(started)
        return started

    def _latency_s(self, opened: _Opened) -> Floats:
        fleet = self.fleet
        last_s = highest(np.where(opened.started, opened.job_s, -1.0))
        wait_s = np.where(last_s < 0, np.inf, last_s)
        if fleet.close_after.any():
            update_s = np.where(self.failed, np.inf, opened.job_s)
            in_order_s = np.sort(np.where(self.cache.exists, 0.0, update_s))
            enough_s = np.take_along_axis(in_order_s, fleet.close_after - 1, axis=-1)
            wait_s = np.where(fleet.close_after > 0, enough_s, wait_s)
        return np.minimum(wait_s, fleet.deadline_s)

    def _aggregate(self, delivered: Bools, close_s: Floats) -> tuple[Ints, Floats]:
        """Settle each device's newest update, and return its fate and age."""
        data_time_s = np.where(delivered, self.jobs.data_time_s, self.cache.data_time_s)
        staleness = self.round - np.where(delivered, self.jobs.round, self.cache.round)
        age_s = close_s - data_time_s
        fate = settle(age_s, staleness, self.fleet.max_age_s) * (delivered | self.cache.exists)
        self.freshness.deliver(is_used(fate), data_time_s)
        return fate, age_s

    def _milestones_s(self, opened: _Opened, worked_s: Floats) -> tuple[Floats, Floats]:
        """When jobs ended their collecting and their computing, if they did so in this span."""
        cycles = opened.seen.cycles
        to_collect = cycles - self.fleet.buffer_samples * self.fleet.train_cycles
        collect_s = to_collect / self.decision.cpu_hz
        collected = self.jobs.exists & (to_collect >= 0) & within(collect_s, worked_s)
        computed = (cycles > 0) & within(opened.compute_s, worked_s)
        return (
            np.where(collected, self.open_s + collect_s, np.nan),
            np.where(computed, self.open_s + opened.compute_s, np.nan),
        )

    def _work(self, opened: _Opened, worked_s: Floats) -> Floats:
        """Advance every job by `worked_s`, and return the energy that it took."""
        seen, (_, cpu_hz, bandwidth_hz) = opened.seen, self.decision
        computing_s = np.minimum(opened.compute_s, worked_s)
        uploading_s = worked_s - computing_s
        cycles = np.where(opened.compute_s <= worked_s, seen.cycles, computing_s * cpu_hz)
        self.cycles_left = seen.cycles - cycles
        self.bits_left = seen.bits - uploading_s * shannon_rate_bps(bandwidth_hz, seen.snr)
        energy_j = cycles * self.fleet.cycle_energy_j(cpu_hz) + uploading_s * self.fleet.power_w
        return np.where(self.jobs.exists, energy_j, 0.0)

    def _collect(self, freed: Bools, worked_s: Floats, until_s: Floats) -> Floats:
        """Let idle devices collect until the next open, and return the energy that it took."""
        fleet, (interval, cpu_hz, _) = self.fleet, self.decision
        period_s = interval * fleet.collect_cycles / cpu_hz
        self.buffers.start(freed & fleet.data_cache, self.open_s + worked_s, period_s)
        cycles = self.buffers.collect_until(until_s) * fleet.collect_cycles
        return np.where(self.buffers.collecting, cycles * fleet.cycle_energy_j(cpu_hz), 0.0)

    def _figures(self, events: Events, used: Bools, latency_s: Floats, gap_s: Floats) -> Figures:
        fleet, devices = self.fleet, self.fleet.shape[-1]
        counted_s = np.where(used, events.update_age_s, miss_age_s(events.aoi_s, fleet))
        age_s = mean_of(counted_s, among=events.selected | used)
        energy_j = total(events.energy_j) / devices
        cost = (
            fleet.age_weight * age_s
            + fleet.energy_weight * energy_j
            + fleet.latency_weight * latency_s
        )
        fleet_age_s = total(events.aoi_s) / devices
        return Figures(
            self.open_s, latency_s, age_s, energy_j, cost, total(used), fleet_age_s, gap_s
        )


def miss_age_s(aoi_s: Floats, fleet: Fleet) -> Floats:
    """The age that a selected device counts when none of its updates is used."""
    return np.minimum(np.maximum(aoi_s, fleet.max_age_s), MISS_CAP * fleet.max_age_s)
