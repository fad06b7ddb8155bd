"""How an observation becomes a learner's input: one row of named features for each device.

A row must mean the same in any network, so every feature is a flag, a share or a ratio:

- Times are divided by `unit_s`, the soonest close for the devices that can meet the deadline.
- Costs are divided by `unit_cost`, the rough cost of a round that lasts that long: its latency, the
  same in age, and half of the mean energy of a whole job at top speed.
- Ratios span orders of magnitude, so they enter as ½·ln(ratio + 0.01), with the ratio at most 500.
  That lies between −2.3 and 3.1, and is about 0 at a ratio of 1.

A policy file names the features that it reads. So a new feature can be added to `FEATURES`, but the
expression of an old one must never change.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from agefl_sim.arrays import Floats, columns, count_of, mean_of, total
from agefl_sim.channel import upload_time_s
from agefl_sim.episodes import FEATURE_LIMIT
from agefl_sim.rounds import planning
from agefl_sim.rounds.jobs import Work
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.outcome import miss_age_s

_LEAST_RATIO, _MOST_RATIO = 0.01, 500.0
# Typical values, which bring a feature near 0 on the default network.
_USUAL_SNR, _USUAL_DEVICES, _USUAL_ROUNDS_IN_THRESHOLD = 20, 10, 10


class Terms:
    """The quantities of one round from which its features are made."""

    def __init__(self, seen: Observation, jobs: planning.Jobs) -> None:
        self.seen, self.jobs = seen, jobs
        self.fleet = fleet = seen.fleet
        self.working = count_of(seen.active)
        self.selected_share = total(seen.selected) / seen.active.shape[-1]
        self.needed_share = planning.needed_share(jobs, fleet.finite_deadline_s)
        self.fits = planning.admit(self.needed_share, seen.active)
        soonest_s = planning.earliest_close_s(jobs, self.fits)
        self.unit_s = unit_s = np.where(total(self.fits) > 0, soonest_s, fleet.finite_deadline_s)
        self.idle_s = planning.expected_idle_s(seen, unit_s)

        self.full_cycles = Work.of_new_job(fleet, missing=fleet.buffer_samples).cycles
        self.usual_hz = fleet.max_cpu_hz * (1 - fleet.cpu_load / 2)
        self.usual_upload_s = upload_time_s(fleet.upload_bits, fleet.bandwidth_hz, fleet.mean_snr)

        energy_weight = fleet.energy_weight * self.selected_share
        self.compute_cost = energy_weight * fleet.cycle_energy_j(jobs.top_hz) * self.full_cycles
        self.upload_cost = energy_weight * fleet.power_w * unit_s
        self.age_cost, self.latency_cost = fleet.age_weight * unit_s, fleet.latency_weight * unit_s
        energy_cost = mean_of(self.compute_cost + self.upload_cost, seen.active) / 2
        self.unit_cost = self.latency_cost + self.age_cost + energy_cost + 1e-30
        self.energy_share = energy_cost / self.unit_cost

        cached_age_s = seen.cached_age_s + unit_s
        is_covered = seen.cached & (cached_age_s <= fleet.max_age_s)
        self.age_if_late_s = np.where(is_covered, cached_age_s, miss_age_s(seen.aoi_s, fleet))

    @cached_property
    def link_snr(self) -> Floats:
        """At full power, on an equal share of the band."""
        return self.fleet.snr_on(1 / self.working, self.jobs.snr)

    @cached_property
    def paced_cost(self) -> Floats:
        """The cost of a job's cycles, if they were spread over `unit_s`."""
        cpu_hz = np.minimum(self.seen.cycles / self.unit_s, self.jobs.top_hz)
        energy_j = self.fleet.cycle_energy_j(cpu_hz) * self.seen.cycles
        return self.fleet.energy_weight * self.selected_share * energy_j


def _log(ratio: Floats) -> Floats:
    bounded = np.minimum(np.maximum(ratio, 0.0), _MOST_RATIO) + _LEAST_RATIO
    return 0.5 * np.log(bounded, dtype=np.float32)


FEATURES: dict[str, Callable[[Terms], Any]] = {
    "active": lambda t: t.seen.active,
    "selected": lambda t: t.seen.selected,
    "busy": lambda t: t.seen.busy,
    "cached": lambda t: t.seen.cached,
    "fits_deadline": lambda t: t.fits,
    "missing": lambda t: t.seen.missing / t.fleet.buffer_samples,
    "job_fits_threshold": lambda t: t.seen.data_age_s + t.unit_s <= t.fleet.max_age_s,
    "data_cache": lambda t: t.fleet.data_cache,
    "model_cache": lambda t: t.fleet.model_cache,
    "close_after": lambda t: t.fleet.close_after / t.working,
    "selected_share": lambda t: t.selected_share,
    "latency_cost": lambda t: t.latency_cost / t.unit_cost,
    "collect_share": lambda t: planning.refill_cycles(t.fleet) / t.full_cycles,
    "collected": lambda t: _log(t.seen.collected / t.fleet.buffer_samples),
    "snr": lambda t: _log(t.seen.snr / _USUAL_SNR),
    "last_gap": lambda t: _log(t.seen.last_gap_s / t.unit_s),
    "compute": lambda t: _log(t.jobs.compute_s / t.unit_s),
    "upload": lambda t: _log(t.jobs.upload_s * t.working / t.unit_s),
    "needed_share": lambda t: _log(t.needed_share * t.working),
    "usual_compute": lambda t: _log(t.full_cycles / (t.usual_hz * t.unit_s)),
    "usual_upload": lambda t: _log(t.usual_upload_s * t.working / t.unit_s),
    "compute_cost": lambda t: _log(t.compute_cost / t.unit_cost),
    "upload_cost": lambda t: _log(t.upload_cost / t.unit_cost),
    "miss_cost": lambda t: _log(t.fleet.age_weight * t.age_if_late_s / t.unit_cost),
    "age_cost": lambda t: _log(t.age_cost / t.unit_cost),
    "aoi": lambda t: _log(t.seen.aoi_s / t.fleet.max_age_s),
    "deadline": lambda t: _log(t.fleet.deadline_s / t.unit_s),
    "expected_gap": lambda t: _log(t.seen.expected_gap_s / t.unit_s),
    "max_age": lambda t: _log(t.fleet.max_age_s / t.unit_s / _USUAL_ROUNDS_IN_THRESHOLD),
    "devices": lambda t: _log(t.working / _USUAL_DEVICES),
    "idle": lambda t: _log(t.idle_s / t.fleet.max_age_s),
    "idle_age_cost": lambda t: _log(t.fleet.age_weight * t.idle_s / t.unit_cost),
    # These matter only in networks that are not basic. New features go after them.
    "power_control": lambda t: t.fleet.power_control,
    "noise_is_density": lambda t: t.fleet.noise_is_density,
    "efficiency": lambda t: _log(np.log1p(t.link_snr) / np.log1p(_USUAL_SNR)),
    "shared_upload": lambda t: _log(t.jobs.upload_on_s(1 / t.working) / t.unit_s),
    "download": lambda t: t.jobs.download_s / np.maximum(t.unit_s, t.jobs.download_s),
    "loss_chance": lambda t: t.fleet.loss_chance(t.link_snr),
    "loss_threshold": lambda t: _log(t.fleet.loss_threshold / t.link_snr * _USUAL_SNR),
    "paced_cost": lambda t: _log(t.paced_cost / t.unit_cost),
}

V0_FEATURES = tuple(FEATURES)[:32]
"""What `agefl/Rounds-v0` observes, and what a policy of format 1 reads."""


def encode(seen: Observation, jobs: planning.Jobs, names: Sequence[str] = V0_FEATURES) -> Floats:
    """The named features of each device, as (..., devices, features). `jobs` are at top speed."""
    terms = Terms(seen, jobs)
    features = columns(*(FEATURES[name](terms) for name in names))
    return np.clip(features, -FEATURE_LIMIT, FEATURE_LIMIT, out=features)
