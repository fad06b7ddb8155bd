"""A per-round optimiser of the cost, which needs no training.

Once the closing time and a price for the band are given, each device can pick its cheapest
option alone. So the solver tries a few closing times, finds for each the price at which the
picks just fill the band, and keeps the cheapest. Its time is linear in the devices.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agefl_sim.ages import within
from agefl_sim.arrays import Bools, Floats, highest, total
from agefl_sim.channel import upload_time_s
from agefl_sim.rounds import planning
from agefl_sim.rounds.decisions import Decision
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.outcome import miss_age_s
from agefl_sim.rounds.settings import FixedValues

_NEVER = 1e30  # the cost of an option that is not open
_PRICE_STEPS = 14
_PRICE_RANGE = 14.0  # the price lies within e^±this of the round's rough cost


class _Options(NamedTuple):
    """What each device could do; arrays are (options, closing times, networks, devices)."""

    cost: Floats
    share: Floats
    cpu_hz: Floats
    on_time: Bools


class _Plan(NamedTuple):
    close_s: Floats
    picks: _Options


@dataclass(frozen=True)
class Solver:
    """Minimises this round's cost, plus what its choices are expected to cost in the next."""

    values: FixedValues

    def decide(self, seen: Observation) -> Decision:
        problem = _Problem(seen, self.values)
        soonest_s, deadline_s = problem.soonest_close_s(), seen.fleet.deadline_s
        delays = problem.leading(0.003, 0.03, 0.08, 0.2, 0.5, 1.2, 4.0, 1e30)
        plan = problem.best_plan(np.minimum(soonest_s * (1 + delays), deadline_s))
        problem.refill_s = problem.best_refill_s(plan)
        nearby = problem.leading(0.4, 0.55, 0.75, 1.0, 1.3, 1.7, 2.3)
        closes_s = soonest_s + (plan.close_s - soonest_s) * nearby
        plan = problem.best_plan(np.minimum(closes_s, deadline_s))

        picks = plan.picks
        shares = picks.share / total(picks.share)
        paced_hz = planning.paced_hz(seen, problem.jobs, shares, plan.close_s)
        cpu_hz = np.where(picks.on_time, paced_hz, picks.cpu_hz)
        return planning.decision_from(
            seen, self.values, shares, cpu_hz, problem.best_refill_s(plan)
        )


class _Problem:
    """One round's costs, per device and scaled by the number of selected devices."""

    def __init__(self, seen: Observation, values: FixedValues) -> None:
        self.seen, self.fleet, self.fix = seen, seen.fleet, values.fix
        self.jobs = planning.jobs_at_top_speed(seen, values)
        self.starting = seen.selected & ~seen.busy
        self.equal_share = seen.active / total(seen.active)
        self.selected = total(seen.selected)
        self.energy_weight = self.fleet.energy_weight * self.selected / seen.snr.shape[-1]
        self.collect_cycles = self.fleet.buffer_samples * self.fleet.collect_cycles
        self.refill_s = 1.5 * seen.expected_gap_s + self.fleet.deadline_s

    def leading(self, *values: float, axes: int = 1) -> Floats:
        """Values along a new axis, `axes` places before the observation's own."""
        return np.reshape(values, (-1,) + (1,) * (axes - 1 + self.seen.snr.ndim))

    def soonest_close_s(self) -> Floats:
        """A closing time that no plan can beat."""
        jobs, fleet = self.jobs, self.fleet
        alone_s = jobs.compute_s + jobs.upload_s
        if self.fix == "bandwidth_hz":
            alone_s = jobs.compute_s + jobs.upload_s * total(self.seen.active)
            soonest_s = highest(alone_s * self.starting)
        else:
            soonest_s = planning.earliest_close_s(jobs, self.starting)
        if np.any(fleet.close_after):
            update_s = np.where(self.seen.cached, 0.0, np.where(self.seen.active, alone_s, np.inf))
            rank = np.broadcast_to(fleet.close_after - 1, soonest_s.shape)
            enough_s = np.take_along_axis(np.sort(update_s), rank, axis=-1)
            soonest_s = np.where(fleet.close_after > 0, enough_s, soonest_s)
        return np.clip(soonest_s, 1e-6, fleet.deadline_s)

    def best_plan(self, closes_s: Floats) -> _Plan:
        """The cheapest of some closing times, which lie along the first axis."""
        fleet, seen = self.fleet, self.seen
        on_time, late = self._on_time_options(closes_s), self._late_options(closes_s)
        options = _Options(
            *(
                np.concatenate(
                    [np.broadcast_to(a, on_time.cost.shape), np.broadcast_to(b, late.cost.shape)]
                )
                for a, b in zip(on_time, late, strict=True)
            )
        )
        cost, share = options.cost * seen.active, options.share * seen.active
        price = self._band_price(cost, share)
        choice = (cost + price * share).argmin(axis=0)[None]
        picks = _Options(
            *(np.take_along_axis(values, choice, 0)[0] for values in (cost, share, *options[2:]))
        )
        ends_early = np.where(
            fleet.close_after > 0,
            total((picks.on_time & seen.active) | seen.cached) >= fleet.close_after,
            highest(self.starting),
        )
        latency_s = np.where(ends_early, closes_s, fleet.deadline_s)
        round_cost = total(picks.cost) + price * (total(picks.share) - 1)
        round_cost += self.selected * (fleet.latency_weight + fleet.age_weight) * latency_s
        best = round_cost.argmin(axis=0)[None]
        close_s, *chosen = (np.take_along_axis(values, best, 0)[0] for values in (closes_s, *picks))
        return _Plan(close_s, _Options(*chosen))

    def _band_price(self, cost: Floats, share: Floats) -> Floats:
        """The lowest price at which the devices' picks fit in the band, by bisection."""
        rough_cost = total(np.minimum(cost.min(axis=0), _NEVER**0.5)) + 1e-12
        cost, share = (np.ascontiguousarray(np.moveaxis(a, 0, -1)) for a in (cost, share))
        first_option = np.arange(0, cost.size, cost.shape[-1]).reshape(cost.shape[:-1])
        log_price, step = np.full(rough_cost.shape, _PRICE_RANGE), _PRICE_RANGE
        for _ in range(_PRICE_STEPS):
            price = rough_cost * np.exp(log_price - step)
            choice = (cost + price[..., None] * share).argmin(axis=-1)
            log_price -= step * (total(share.take(first_option + choice)) <= 1 + 1e-9)
            step /= 2
        return rough_cost * np.exp(log_price)

    def _on_time_options(self, closes_s: Floats) -> _Options:
        """Ending at the close, with more band and a slower CPU or the other way round."""
        seen, jobs, fleet = self.seen, self.jobs, self.fleet
        needed = planning.needed_share(jobs.compute_s, jobs.upload_s, closes_s)
        if self.fix == "bandwidth_hz":
            share = np.broadcast_to(self.equal_share + 1e-100, (1, *needed.shape))
        else:
            share = needed * self.leading(*1.013 ** np.arange(18) ** 2, axes=2)
        cpu_hz = planning.paced_hz(seen, jobs, share, closes_s)
        if self.fix == "cpu_hz":
            cpu_hz = jobs.top_hz
        energy_j = fleet.cycle_energy_j(cpu_hz) * (seen.cycles + self._idle_cycles(closes_s))
        energy_j = energy_j + fleet.power_w * jobs.upload_s / share
        young = within(seen.data_age_s + closes_s, fleet.max_age_s)
        age_s = np.where(young, seen.data_age_s, miss_age_s(seen.aoi_s, fleet))
        cost = self.energy_weight * energy_j + fleet.age_weight * age_s * seen.selected
        is_open = (share >= needed) & (share <= 1)
        return _Options(np.where(is_open, cost, _NEVER), share * is_open, cpu_hz, is_open)

    def _late_options(self, closes_s: Floats) -> _Options:
        """Missing the close, at a few speeds and shares of the band."""
        seen, jobs, fleet = self.seen, self.jobs, self.fleet
        speeds = [1.0] if self.fix == "cpu_hz" else [1.0, 0.6, 0.35, 0.2, 0.1, 0.02]
        shares = [1.0] if self.fix == "bandwidth_hz" else [1e-9, 0.15, 0.5, 1.0]
        speed, share = (self.leading(*a.flat, axes=2) for a in np.meshgrid(speeds, shares))
        cpu_hz, share = jobs.top_hz * speed, self.equal_share * share
        span_s = closes_s + seen.expected_gap_s + 1e-3 * fleet.deadline_s
        compute_s = jobs.compute_s / speed
        # An upload that is still going at the next open gets a new channel and a new share.
        upload_s = np.minimum(
            jobs.upload_s / (share + 1e-100), np.maximum(span_s - compute_s, 0) + closes_s / 2
        )

        miss_s = miss_age_s(seen.aoi_s + closes_s, fleet)
        spare = seen.cached & within(seen.cached_age_s + closes_s, fleet.max_age_s)
        # Under `close_after` a miss is paid back: it leaves a spare update for the next round.
        spare |= (fleet.close_after > 0) & fleet.model_cache & within(span_s, fleet.max_age_s / 2)
        age_s = np.where(spare, seen.cached_age_s, miss_s - closes_s) * seen.selected
        # A job that carries on is charged in full now, and for each further round that it misses.
        overrun_s = np.maximum(compute_s + upload_s - closes_s, 0)
        age_s = age_s + fleet.model_cache * miss_s * overrun_s / (span_s + fleet.deadline_s)
        cycles = np.where(
            fleet.model_cache, seen.cycles, np.minimum(seen.cycles, cpu_hz * closes_s)
        )
        upload_s = np.where(fleet.model_cache, upload_s, np.maximum(closes_s - compute_s, 0))
        energy_j = fleet.cycle_energy_j(cpu_hz) * cycles + fleet.power_w * upload_s
        cost = self.energy_weight * energy_j + fleet.age_weight * age_s
        holds_up_the_round = (
            self.starting & (fleet.close_after == 0) & (closes_s < fleet.deadline_s)
        )
        is_late = np.zeros((), dtype=bool)
        return _Options(np.where(holds_up_the_round, _NEVER, cost), share, cpu_hz, is_late)

    def _idle_cycles(self, close_s: Floats) -> Floats:
        idle_s = planning.expected_idle_s(self.seen, close_s)
        return self.fleet.data_cache * self.collect_cycles * idle_s / self.refill_s

    def best_refill_s(self, plan: _Plan) -> Floats:
        """The time to refill each buffer that costs least over an exponential idle time."""
        fleet, jobs = self.fleet, self.jobs
        idle_s = planning.expected_idle_s(self.seen, plan.close_s) + plan.close_s / 20
        ratio = self.leading(*np.geomspace(0.03, 100, 40))
        unfilled = np.exp(-ratio)
        refill_energy = self.energy_weight * fleet.cycle_energy_j(plan.picks.cpu_hz)
        refill_energy = refill_energy * self.collect_cycles

        # A full buffer saves the next job energy (which goes as cycles³, hence the 3), and ends
        # the next round sooner if this device is then the slowest.
        usual_s = (self.collect_cycles / 2 + fleet.compute_cycles()) / jobs.top_hz
        usual_s += upload_time_s(fleet.model_bits, fleet.bandwidth_hz, fleet.mean_snr).clip(
            max=1e12
        )
        slowness = (usual_s / highest(usual_s)) ** 2
        slowest = slowness / total(slowness) * self.seen.snr.shape[-1]
        saved_s = slowest * self.collect_cycles / jobs.top_hz
        saving = 3 * refill_energy + (fleet.latency_weight + fleet.age_weight) * saved_s

        age_s = idle_s * (1 - (1 + ratio) * unfilled) / ratio
        room_s = np.maximum(fleet.max_age_s - plan.close_s, 0)
        too_old = np.exp(-np.sqrt(2 * ratio * room_s / idle_s)) * (ratio * idle_s > 2 * room_s)
        cost = (refill_energy - saving * (1 - unfilled)) / ratio
        cost = cost + fleet.age_weight * (age_s + too_old * fleet.max_age_s)
        quickest_s = self.collect_cycles / np.where(self.seen.cycles > 0, plan.picks.cpu_hz, np.inf)
        return np.maximum(idle_s * ratio.ravel()[cost.argmin(axis=0)], quickest_s)
