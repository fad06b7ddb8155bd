"""How a learner's action becomes a decision that meets the constraints."""

import numpy as np

from agefl_sim.arrays import Bools, Floats, highest, mean_of, total
from agefl_sim.rounds import planning
from agefl_sim.rounds.decisions import Decision
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.settings import FixedValues

ACTIONS = ("refill", "pace", "band", "give_up")
GIVE_UP_ABOVE = 0.5


def decode(action: Floats, seen: Observation, values: FixedValues) -> Decision:
    """Turn four numbers in [−1, 1] for each device into its interval, frequency and bandwidth.

    A round lasts as long as its slowest job, so raw frequencies would have to be learnt to many
    digits. Here the action sets a common finishing time, and each frequency follows from it.
    """
    fleet, active = seen.fleet, seen.active
    action = np.clip(np.nan_to_num(action, nan=0.0), -1, 1).reshape(*active.shape, len(ACTIONS))
    refill, pace, band, give_up = np.ascontiguousarray(np.moveaxis(action, -1, 0), dtype=float)
    jobs = planning.jobs_at_top_speed(seen, values)
    trying = active & (give_up <= GIVE_UP_ABOVE)
    if np.any(fleet.close_after):
        trying &= (fleet.close_after == 0) | _enough_to_close(seen, jobs, trying)

    if values.fix == "bandwidth_hz":
        shares = active / total(active)
        alone_s = jobs.compute_s + jobs.upload_s * total(active)
        on_time = trying & (alone_s <= fleet.deadline_s)
        earliest_s = highest(alone_s * on_time)
    else:
        at_deadline = planning.needed_share(jobs.compute_s, jobs.upload_s, fleet.deadline_s)
        on_time = planning.admit(at_deadline, trying)
        earliest_s = planning.earliest_close_s(jobs, on_time)

    close_s = earliest_s * (1 + np.exp(4 * mean_of(pace, among=on_time) - 2))
    starting = seen.selected & ~seen.busy
    ends_early = np.where(
        fleet.close_after > 0,
        total(on_time | seen.cached) >= fleet.close_after,
        highest(starting) & ~highest(starting & ~on_time),
    )
    close_s = np.where(ends_early, np.minimum(close_s, fleet.deadline_s), fleet.deadline_s)

    if values.fix != "bandwidth_hz":
        needed = planning.needed_share(jobs.compute_s, jobs.upload_s, close_s) * on_time
        claims = np.sqrt(np.minimum(jobs.upload_s, close_s)) * np.exp(3 * band) * active
        shares = needed + np.maximum(1 - total(needed), 0) * claims / total(claims)

    paced_hz = planning.paced_hz(seen, jobs, shares, close_s)
    cpu_hz = np.where(on_time, paced_hz, jobs.top_hz * np.exp(-2 * (pace + 1)))
    fill_s = (planning.expected_idle_s(seen, close_s) + close_s / 4 + 1e-9) * np.exp(4 * refill)
    return planning.decision_from(seen, values, shares, cpu_hz, fill_s)


def _enough_to_close(seen: Observation, jobs: planning.Jobs, trying: Bools) -> Bools:
    """The quickest devices that, with the cached updates, make up `close_after`."""
    job_s = jobs.compute_s + jobs.upload_s * total(seen.active)
    rank = np.lexsort([job_s, seen.cached | ~trying]).argsort()
    return rank < seen.fleet.close_after - total(seen.cached)
