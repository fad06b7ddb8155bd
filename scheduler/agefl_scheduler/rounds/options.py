"""What each device could do in a round, and what the solver expects that to cost.

Costs are those of one device, times the number n of selected devices. So a second of its age costs
w = `age_weight`, and a joule costs e = `energy_weight`·n ÷ K. It has three kinds of option:

    on time   e·energy + w·(the update's age) − worth
    late      w·(the age of a miss) + progress·(e·energy − chance·worth − latency saved)
    paused    w·(the age of a miss) + e·(the energy of an upload that it is stuck in)

*Worth* is what a delivery saves in later rounds. Until a device delivers, its AoI A grows, and each
round charges it. For a cost that is linear in age, the gain from serving it now is Whittle's index,
w·A² ÷ (2·the time between its turns): the area under the AoI's ramp. The solver adds a flat
part, since a miss costs at least the threshold, and the job's own energy, so that saving energy is
no reason to give up on a device. Worth has no cap, so every device that can deliver gets its turn.

A late job goes on through the gap. Its *progress* is the share of it that is expected to be done by
the next open, and its *chance* is that of being young enough when it is used. A paused job runs at
almost no speed: on a crowded band it waits for its turn without spending `power_w` on an upload.

Under `power_control`, an on-time job divides its time between its CPU and its upload as `power.py`
says; a late one sends at full power. An upload that may be lost counts, with its chance, as a miss
that has wasted its energy. It keeps the part of its worth that stands for later ages: unlike a late
device, its own is free to try again in the next round.
"""

from typing import NamedTuple

import numpy as np

from agefl_sim.ages import within
from agefl_sim.arrays import Bools, Floats, count_of, highest, mean_of, total
from agefl_sim.rounds import closing, planning
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.outcome import miss_age_s
from agefl_sim.rounds.power import Pacing
from agefl_sim.rounds.settings import FixedValues

NEVER = 1e30
"""The cost of an option that is not open."""
PAUSED = 1e-9
"""A paused job's share of its top speed, and of an equal share of the band."""
_INSTANT_S = 1e-6
_LEAST = 0.1  # the share of a round that stands in for a latency or a gap of 0, as a divisor

_LONGEST_DELAY = 100  # with no deadline, the close is at most this many times the soonest
_POWER_STEPS = 8

# The grids of a late job.
_LATE_SPEEDS = (1.0, 0.75, 0.5, 0.3)
_LATE_SHARES = 6
_LEAST_LATE_SHARE = 1 / 6  # of an equal share
_LATE_REFILLS = 0.5  # the buffers that a late device is taken to collect before its next job

# These weights were tuned on simulated networks; they do not follow from the model.
_FLAT_WORTH = (0.25, 2.5)  # in age thresholds, on an empty band and on a full one
_STALE_WORTH = 0.8  # the share left to a job that will be too old, but frees its device for another
_LATENCY_WORTH = 3.0  # a cached update, in shares of the wait for `close_after` updates
_DEAR_MISS = 3.0  # under `close_after`, a miss must cost this many waits to be worth a wait


class Options(NamedTuple):
    """What each device could do; arrays are (options, closing times, networks, devices)."""

    cost: Floats
    share: Floats
    cpu_hz: Floats
    on_time: Bools


def leading(values: Floats | tuple[float, ...], like: Floats) -> Floats:
    """`values` along a new first axis, in front of those of `like`."""
    return np.reshape(values, (-1,) + (1,) * like.ndim)


class RoundProblem:
    """One round's options. Its close can lie from `soonest_s` to `latest_s`."""

    def __init__(self, seen: Observation, values: FixedValues) -> None:
        self.seen, self.fleet, self.fix = seen, seen.fleet, values.fix
        self.jobs = planning.jobs_at_top_speed(seen, values)
        self.usual = planning.usual_jobs(seen.fleet, self.jobs.top_hz, missing_share=0)
        self.equal_share = seen.active / count_of(seen.active)
        self.selected = count_of(seen.selected)
        self.energy_weight = self.fleet.energy_weight / planning.rounds_per_turn(seen)

        fleet = self.fleet
        equal_s = np.where(seen.active, self.jobs.shared_equally_s(seen.active), np.inf)
        able = seen.active & ~(self.jobs.has_no_signal & np.isinf(fleet.deadline_s))
        self.awaited = closing.awaited(fleet, seen.starting & able, seen.cached, able, equal_s)
        self.soonest_s = self._soonest_close_s(equal_s)
        usual_s = mean_of(self.usual.shared_equally_s(seen.active), among=seen.active)
        least_s = _LEAST * np.minimum(2 * usual_s, fleet.deadline_s)
        self.span_s = planning.mean_gap_s(fleet) + np.maximum(self.soonest_s, least_s)
        """The usual time from one open to the next."""

        self.late_anyway, self.latest_s = self._limits_under_close_after(equal_s)
        # Where an awaited update may never come, the round may have to wait for any other job.
        is_unsure = np.isinf(fleet.deadline_s) | fleet.loses_uploads
        self._may_pause = ~(is_unsure & (fleet.close_after > 0))
        self.age_worth, energy_worth = self._worths()
        self.worth = self.age_worth + energy_worth
        self._unfinished = self._late_and_paused()

    def options(self, closes_s: Floats, shares: Floats, refill_s: Floats) -> Options:
        """Every option for each of some closing times, if buffers refill in `refill_s`.

        `shares` are those that an on-time job may take. The first is the least that it needs.
        """
        seen, fleet = self.seen, self.fleet
        on_time, unfinished = self._on_time(closes_s, shares, refill_s), self._unfinished
        # Ages leave out the latency, which the solver charges to the whole round.
        is_covered = seen.cached & within(seen.cached_age_s + closes_s, fleet.max_age_s)
        miss_s = miss_age_s(seen.aoi_s + closes_s, fleet) - closes_s
        age_s = np.where(is_covered, seen.cached_age_s, miss_s) * seen.selected
        holds_up_the_round = self.awaited & (closes_s < fleet.deadline_s)
        cost = np.where(holds_up_the_round, NEVER, unfinished.cost + fleet.age_weight * age_s)
        both = _joined(on_time, unfinished._replace(cost=cost))
        return both._replace(cost=both.cost * seen.active, share=both.share * seen.active)

    def _soonest_close_s(self, equal_s: Floats) -> Floats:
        seen = self.seen
        if self.fix == "bandwidth_hz":
            soonest_s = highest(np.where(self.awaited, equal_s, 0.0))
        else:
            soonest_s = planning.earliest_close_s(self.jobs, self.awaited)
        soonest_s = np.maximum(soonest_s, _INSTANT_S)
        return closing.planned_latency_s(
            self.fleet, seen.starting, seen.cached, self.awaited, soonest_s
        )

    def _limits_under_close_after(self, equal_s: Floats) -> tuple[Bools, Floats]:
        """The devices that are late even with an equal split, and the latest close to try.

        Under `close_after`, an update that waits in the cache shortens the next round. The solver
        counts that gain only for those devices, so that it makes no other device late for it. With
        or without the cache, it closes no later than an equal split would, unless misses are so
        dear that it pays to wait for every device.
        """
        seen, fleet = self.seen, self.fleet
        counts = fleet.close_after > 0
        update_s = np.where(seen.cached, 0.0, equal_s)
        close_s = closing.latency_s(fleet, equal_s, seen.starting, update_s)
        last_s = np.where(
            np.isinf(fleet.deadline_s), _LONGEST_DELAY * self.soonest_s, fleet.deadline_s
        )
        all_done_s = np.minimum(highest(np.where(seen.active, equal_s, 0.0)), last_s)
        wait_cost = fleet.latency_weight * all_done_s
        can_wait = (fleet.age_weight * fleet.least_miss_s > _DEAR_MISS * wait_cost) & (close_s > 0)
        latest_s = np.where(
            counts, np.where(can_wait, all_done_s, np.minimum(close_s, last_s)), last_s
        )
        late_anyway = counts & fleet.model_cache & ~self.awaited & (equal_s > close_s)
        return late_anyway, np.maximum(latest_s, self.soonest_s)

    def _worths(self) -> tuple[Floats, Floats]:
        """The parts of a delivery's worth that stand for later ages, and for its energy."""
        seen, fleet = self.seen, self.fleet
        is_covered = seen.cached & within(seen.cached_age_s, fleet.max_age_s)
        aoi_s = np.where(is_covered, seen.cached_age_s, seen.aoi_s) + self.span_s
        turn_s = self.span_s * planning.rounds_per_turn(seen)
        load = total(self.usual.upload_s * seen.active) / self.span_s
        load = np.where(fleet.close_after > 0, 1.0, load)  # Then, too, most updates are late.
        age_s = aoi_s**2 / (2 * turn_s) + np.interp(load, (0, 1), _FLAT_WORTH) * fleet.least_miss_s
        # A generous bound on the job's energy: top speed, and an upload for two whole rounds.
        upload_s = 2 * np.maximum(self.soonest_s, self.usual.upload_s)
        energy_j = fleet.cycle_energy_j(self.jobs.top_hz) * seen.cycles + fleet.power_w * upload_s
        overdue = np.maximum(aoi_s / np.maximum(fleet.least_miss_s, turn_s), 1)
        # The last term keeps devices at work where age and energy are both free.
        return fleet.age_weight * age_s, (self.energy_weight * energy_j + 1e-6) * overdue

    def _on_time(self, closes_s: Floats, shares: Floats, refill_s: Floats) -> Options:
        """Ending at the close, with more band and a slower CPU or the other way round."""
        seen, jobs, fleet, needed = self.seen, self.jobs, self.fleet, shares[0]
        if self.fix == "bandwidth_hz":
            shares = np.broadcast_to(self.equal_share + 1e-100, (1, *needed.shape))
        pacing, upload_s = self.paced(shares, closes_s, refill_s, _POWER_STEPS)
        cpu_hz = jobs.top_hz if self.fix == "cpu_hz" else pacing.cpu_hz(upload_s)
        refills = planning.expected_idle_s(seen, closes_s) / refill_s
        cost = self._energy_cost(cpu_hz, pacing.power_w(upload_s) * upload_s, refills)
        delivered, missed = self._age_costs(closes_s)
        cost += delivered
        if fleet.loses_uploads:
            cost += fleet.loss_chance(pacing.link_snr(upload_s)) * (missed - delivered) * ~seen.busy
        is_open = (shares >= needed * (1 - 1e-12)) & (shares <= 1)
        return Options(np.where(is_open, cost, NEVER), shares * is_open, cpu_hz, is_open)

    def paced(
        self, shares: Floats, closes_s: Floats, refill_s: Floats, steps: int
    ) -> tuple[Pacing, Floats]:
        """On-time jobs, and the cheapest length of their uploads, found in some `steps`."""
        seen, pacing = self.seen, Pacing(self.seen, self.jobs, shares, closes_s)
        if not self.fleet.controls_power:
            return pacing, pacing.quickest_s
        cycles = self._cycles(planning.expected_idle_s(seen, closes_s) / refill_s)
        delivered, missed = self._age_costs(closes_s)
        loss_price_j = (missed - delivered) * ~seen.busy / np.maximum(self.energy_weight, 1e-30)
        return pacing, pacing.cheapest_s(cycles * (self.fix != "cpu_hz"), loss_price_j, steps)

    def _age_costs(self, closes_s: Floats) -> tuple[Floats, Floats]:
        """What an update that arrives at the close costs, less its worth; and one that is lost."""
        seen, fleet = self.seen, self.fleet
        is_young = within(seen.data_age_s + closes_s, fleet.max_age_s)
        miss_s = miss_age_s(seen.aoi_s, fleet) * seen.selected
        age_s = np.where(is_young, seen.data_age_s * seen.selected, miss_s)
        kept = np.where(is_young, 1, _STALE_WORTH)
        return (
            fleet.age_weight * age_s - kept * self.worth,
            fleet.age_weight * miss_s - kept * self.age_worth,
        )

    def _late_and_paused(self) -> Options:
        """Missing the close. The costs leave out this round's age, which depends on the close."""
        seen, jobs, fleet = self.seen, self.jobs, self.fleet
        speeds = (1.0,) if self.fix == "cpu_hz" else _LATE_SPEEDS
        shares = self._late_shares()
        cpu_hz = jobs.top_hz * leading(np.tile(speeds, len(shares)), shares[:1])
        share = shares.repeat(len(speeds), axis=0)[:, None]
        upload_s = jobs.upload_on_s(share)
        job_s = jobs.download_s + seen.cycles / cpu_hz + upload_s

        # The update then waits for the next close, which is about an exponential gap away.
        room_s = np.maximum(fleet.max_age_s - job_s - self.soonest_s, 0)
        wait_s = planning.mean_gap_s(fleet) + _LEAST * self.span_s
        is_young = -np.expm1(-np.maximum(room_s - seen.data_age_s, 0) / wait_s)
        next_is_young = -np.expm1(-room_s / wait_s)
        gain = self.worth * np.maximum(is_young, _STALE_WORTH * next_is_young)
        gain += self._gain_from_finishing()
        energy_cost = self._energy_cost(cpu_hz, fleet.power_w * upload_s, _LATE_REFILLS)
        cost = (energy_cost - gain * fleet.model_cache) * self._worked_s(job_s) / job_s
        cost = np.where(fleet.model_cache | ~self._may_pause, cost, NEVER)
        return _joined(Options(cost, share, cpu_hz, np.zeros((), dtype=bool)), self._paused())

    def _late_shares(self) -> Floats:
        """Shares of the band for a late job, (shares, networks, devices).

        They run from well above an equal share down to well below it, but not so low that the
        upload alone would outlast the age threshold.
        """
        if self.fix == "bandwidth_hz":
            return self.equal_share[None] + 1e-100
        active = count_of(self.seen.active)
        threshold_share = self.jobs.upload_s / self.fleet.max_age_s
        most = np.minimum(2 * np.maximum(threshold_share, active**-0.5), 1)
        least = np.minimum(np.maximum(threshold_share, _LEAST_LATE_SHARE / active), most / 2)
        return most * (least / most) ** leading(np.linspace(0, 1, _LATE_SHARES), most)

    def _gain_from_finishing(self) -> Floats:
        """What the end of a late job saves whatever its age: upload energy, and latency."""
        seen, fleet = self.seen, self.fleet
        stuck_j = (seen.cycles <= 0) * fleet.power_w * (self.span_s + fleet.least_miss_s)
        wait_s = np.minimum(self.usual.shared_equally_s(seen.active), fleet.deadline_s)
        updates = np.maximum(fleet.close_after, count_of(seen.active) - fleet.close_after)
        saved_s = _LATENCY_WORTH * self.late_anyway * wait_s / updates
        return self.energy_weight * stuck_j + self.selected * fleet.latency_weight * saved_s

    def _paused(self) -> Options:
        seen, fleet = self.seen, self.fleet
        cpu_hz = self.jobs.top_hz * (1.0 if self.fix == "cpu_hz" else PAUSED)
        share = self.equal_share * (1.0 if self.fix == "bandwidth_hz" else PAUSED)
        compute_s = self._worked_s(seen.cycles / cpu_hz)
        energy_j = fleet.cycle_energy_j(cpu_hz) * cpu_hz * compute_s
        energy_j += fleet.power_w * (self._worked_s(np.inf) - compute_s)
        cost = np.where(self._may_pause, self.energy_weight * energy_j, NEVER)[None, None]
        return Options(cost, share, cpu_hz, np.zeros((), dtype=bool))

    def _worked_s(self, job_s: Floats | float) -> Floats:
        """E[min(job_s, close + gap)] for an exponential gap. An aborted job has no gap."""
        close_s = np.where(self.fleet.close_after > 0, self.latest_s, self.soonest_s)
        gap_s = self.seen.expected_gap_s * self.fleet.model_cache + _INSTANT_S
        overrun_s = np.maximum(job_s - close_s, 0)
        return np.minimum(job_s, close_s) - gap_s * np.expm1(-overrun_s / gap_s)

    def _cycles(self, refills: Floats | float) -> Floats:
        """Of the whole job, and of the idle collection after it, which keeps its frequency."""
        fleet = self.fleet
        return self.seen.cycles + fleet.data_cache * planning.refill_cycles(fleet) * refills

    def _energy_cost(self, cpu_hz: Floats, upload_j: Floats, refills: Floats | float) -> Floats:
        cpu_j = self.fleet.cycle_energy_j(cpu_hz) * self._cycles(refills)
        return self.energy_weight * (cpu_j + upload_j)


def _joined(first: Options, second: Options) -> Options:
    """Two sets of options as one, each field broadcast to the shape of its costs."""
    count = len(first.cost)
    shape = (count + len(second.cost), *first.cost.shape[1:])
    cost, share, cpu_hz = np.empty((3, *shape))
    joined = Options(cost, share, cpu_hz, on_time=np.empty(shape, dtype=bool))
    for field, upper, lower in zip(joined, first, second, strict=True):
        field[:count], field[count:] = upper, lower
    return joined
