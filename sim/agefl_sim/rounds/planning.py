"""Timing arithmetic for schedulers: who can finish when, with how much of the band.

`compute_s` is a job's computing time at top speed, and `upload_s` its upload time on the whole
band, so a device with a share b of the band finishes after compute_s + upload_s ÷ b.
"""

from typing import NamedTuple

import numpy as np

from agefl_sim.arrays import Bools, Floats, highest, total
from agefl_sim.channel import upload_time_s
from agefl_sim.rounds.decisions import Decision, hold_fixed
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.settings import FixedValues

_OUTAGE_S = 1e12  # stands in for an infinite upload time, so that products stay finite
_NEWTON_STEPS = 4
_SLOWEST_SHARE = 1e-3


class Jobs(NamedTuple):
    """The work in front of each device."""

    top_hz: Floats
    compute_s: Floats
    upload_s: Floats


def jobs_at_top_speed(seen: Observation, values: FixedValues) -> Jobs:
    """Each device's job, at the highest frequency that the scheduler may give it."""
    top_hz = seen.available_hz * (values.cpu_share if values.fix == "cpu_hz" else 1.0)
    upload_s = upload_time_s(seen.bits, seen.fleet.bandwidth_hz, seen.snr)
    return Jobs(top_hz, seen.cycles / top_hz, np.clip(upload_s, 1e-12, _OUTAGE_S))


def needed_share(compute_s: Floats, upload_s: Floats, close_s: Floats) -> Floats:
    """The share of the band with which a job ends at `close_s`; above 1 if none is enough."""
    return upload_s / np.maximum(close_s - compute_s, upload_s * 1e-6)


def admit(shares: Floats, candidates: Bools) -> Bools:
    """As many candidates as the band can carry, those that need the least first."""
    shares = np.where(candidates, shares, 2.0)
    order = np.argsort(shares, axis=-1)
    fits = np.empty(shares.shape, dtype=bool)
    np.put_along_axis(fits, order, np.take_along_axis(shares, order, -1).cumsum(-1) < 1, axis=-1)
    return fits


def earliest_close_s(jobs: Jobs, among: Bools) -> Floats:
    """The soonest that some devices can all finish: the T at which their needed shares sum to 1.

    Newton's method on 1 ÷ (the sum), which is concave and nearly linear in T.
    """
    compute_s, upload_s = jobs.compute_s * among, jobs.upload_s * among + 1e-12
    close_s = highest(compute_s + upload_s)
    for _ in range(_NEWTON_STEPS):
        spare_s = np.maximum(close_s - compute_s, upload_s)
        shares = upload_s / spare_s
        needed = total(shares)
        close_s = close_s + needed * np.maximum(needed - 1, 0) / total(shares / spare_s)
    return close_s


def paced_hz(seen: Observation, jobs: Jobs, shares: Floats, close_s: Floats) -> Floats:
    """The lowest frequency with which each job ends by `close_s`, or else the top one."""
    spare_s = close_s - jobs.upload_s / np.maximum(shares, 1e-100)
    return seen.cycles / np.maximum(spare_s, np.maximum(jobs.compute_s, 1e-12))


def decision_from(
    seen: Observation, values: FixedValues, shares: Floats, cpu_hz: Floats, fill_s: Floats
) -> Decision:
    """A valid decision from shares of the band, frequencies, and times to refill each buffer."""
    fleet = seen.fleet
    filling_hz = fleet.buffer_samples * fleet.collect_cycles / fill_s
    if values.fix == "cpu_hz":
        cpu_hz = seen.available_hz * values.cpu_share
    else:
        # The job's frequency also holds while the device collects, and must be enough for that.
        cpu_hz = np.maximum(cpu_hz, filling_hz * fleet.data_cache)
        cpu_hz = np.clip(cpu_hz, _SLOWEST_SHARE * seen.available_hz, seen.available_hz)
    shares = np.maximum(shares, 1e-15) * seen.active
    bandwidth_hz = fleet.bandwidth_hz * shares / total(shares)
    decision = Decision(np.maximum(cpu_hz / filling_hz, 1.0), cpu_hz, bandwidth_hz)
    return hold_fixed(decision, seen, values)


def expected_idle_s(seen: Observation, close_s: Floats) -> Floats:
    """About how long a device that ends its job at the close waits for its next one."""
    fleet = seen.fleet
    rounds_sat_out = seen.selected.shape[-1] / total(seen.selected) - 1
    round_s = close_s + fleet.request_gap_s / fleet.rounds_per_request
    return seen.expected_gap_s + rounds_sat_out * round_s
