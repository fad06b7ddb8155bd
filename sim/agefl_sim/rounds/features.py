"""How an observation becomes a learner's input."""

import numpy as np

from agefl_sim.arrays import Floats, columns, mean_of, total
from agefl_sim.channel import upload_time_s
from agefl_sim.episodes import FEATURE_LIMIT
from agefl_sim.rounds import planning
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.outcome import miss_age_s
from agefl_sim.rounds.settings import FixedValues

PLAIN = (
    *("active", "selected", "busy", "cached", "fits_deadline", "missing", "job_fits_threshold"),
    *(
        "data_cache",
        "model_cache",
        "close_after",
        "selected_share",
        "latency_cost",
        "collect_share",
    ),
)
LOGARITHMIC = (
    *("collected", "snr", "last_gap", "compute", "upload", "needed_share", "usual_compute"),
    *("usual_upload", "compute_cost", "upload_cost", "miss_cost", "age_cost", "aoi", "deadline"),
    *("expected_gap", "max_age", "devices", "idle", "idle_age_cost"),
)
FEATURES = PLAIN + LOGARITHMIC


def encode(seen: Observation, values: FixedValues) -> Floats:
    """One row of `FEATURES` for each device, as (..., devices, features).

    Times are relative to the soonest possible close, and costs to a rough cost of the round, so
    that a row means the same in any network. This is all the input scaling that a policy needs.
    """
    fleet, active = seen.fleet, seen.active
    jobs = planning.jobs_at_top_speed(seen, values)
    working, selected_share = total(active), total(seen.selected) / active.shape[-1]
    needed = planning.needed_share(jobs.compute_s, jobs.upload_s, fleet.deadline_s)
    fits = planning.admit(needed, active)
    unit_s = np.where(total(fits) > 0, planning.earliest_close_s(jobs, fits), fleet.deadline_s)

    collect_cycles = fleet.buffer_samples * fleet.collect_cycles
    full_cycles = collect_cycles + fleet.compute_cycles()
    energy_weight = fleet.energy_weight * selected_share
    compute_cost = energy_weight * fleet.cycle_energy_j(jobs.top_hz) * full_cycles
    upload_cost = energy_weight * fleet.power_w * unit_s
    age_cost, latency_cost = fleet.age_weight * unit_s, fleet.latency_weight * unit_s
    unit_cost = latency_cost + age_cost + mean_of(compute_cost + upload_cost, active) / 2 + 1e-30
    has_spare = seen.cached & (seen.cached_age_s + unit_s <= fleet.max_age_s)
    if_late_s = np.where(has_spare, seen.cached_age_s + unit_s, miss_age_s(seen.aoi_s, fleet))
    idle_s = planning.expected_idle_s(seen, unit_s)
    usual_upload_s = upload_time_s(fleet.model_bits, fleet.bandwidth_hz, fleet.mean_snr)

    features = columns(
        active,
        seen.selected,
        seen.busy,
        seen.cached,
        fits,
        seen.missing / fleet.buffer_samples,
        seen.data_age_s + unit_s <= fleet.max_age_s,
        fleet.data_cache,
        fleet.model_cache,
        fleet.close_after / working,
        selected_share,
        latency_cost / unit_cost,
        collect_cycles / full_cycles,
        *(
            0.5 * np.log(np.minimum(np.maximum(ratio, 0.0), 500.0) + 0.01, dtype=np.float32)
            for ratio in (
                seen.collected / fleet.buffer_samples,
                seen.snr / 20,
                seen.last_gap_s / unit_s,
                jobs.compute_s / unit_s,
                jobs.upload_s * working / unit_s,
                needed * working,
                full_cycles / (fleet.max_cpu_hz * (1 - fleet.cpu_load / 2) * unit_s),
                usual_upload_s * working / unit_s,
                compute_cost / unit_cost,
                upload_cost / unit_cost,
                fleet.age_weight * if_late_s / unit_cost,
                age_cost / unit_cost,
                seen.aoi_s / fleet.max_age_s,
                fleet.deadline_s / unit_s,
                seen.expected_gap_s / unit_s,
                fleet.max_age_s / unit_s / 10,
                working / 10,
                idle_s / fleet.max_age_s,
                fleet.age_weight * idle_s / unit_cost,
            )
        ),
    )
    return np.clip(features, -FEATURE_LIMIT, FEATURE_LIMIT, out=features)
