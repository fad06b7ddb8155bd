"""What the simulator reports of a closed round, and how the round's metrics are computed."""

from typing import NamedTuple

import numpy as np

from agefl_sim.ages import has_age, is_used
from agefl_sim.arrays import Bools, Floats, Ints, total
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.jobs import Energies, JobSize, Phases

MISS_CAP = 5
"""A missed update counts the device's AoI, held between 1 and this many age thresholds."""


class RoundMetrics(NamedTuple):
    """A round's row of `rounds.csv`; each is (networks, 1). docs/model.md defines them."""

    open_s: Floats
    latency_s: Floats
    age_s: Floats
    energy_j: Floats
    cost: Floats
    used: Ints
    fleet_age_s: Floats
    gap_s: Floats
    available: Ints
    collect_j: Floats
    compute_j: Floats
    upload_j: Floats


class Events(NamedTuple):
    """What happened to each device from a round's open to the next; each is (networks, devices)."""

    selected: Bools
    collect_interval: Floats
    cpu_hz: Floats
    bandwidth_hz: Floats
    power_w: Floats
    snr: Floats
    distance_m: Floats
    available: Bools
    started: Bools
    buffered: Floats
    # The job that the device worked on. A time is NaN unless it falls in this span, and a fate is
    # `PENDING` unless this round settled it.
    job_round: Ints
    data_time_s: Floats
    downloaded_s: Floats
    collected_s: Floats
    computed_s: Floats
    finish_s: Floats
    stopped_s: Floats  # when it was aborted or dropped
    job_fate: Ints
    # The update that was waiting in the cache at the open.
    cached_round: Ints
    cached_fate: Ints
    # The device itself.
    update_age_s: Floats  # of its newest update at the close
    peak_aoi_s: Floats
    aoi_s: Floats
    energy_j: Floats
    battery_j: Floats  # what is left at the next open


class Settled(NamedTuple):
    """Some jobs whose fates were decided, one in each place of these arrays."""

    row: Ints
    """Of the events that settled it."""
    device: Ints
    job_round: Ints
    fate: Ints
    age_s: Floats
    """NaN unless the update was held against the age threshold."""


def settled_jobs(events: Events) -> Settled:
    """The fates in some events. The cache and the run's tables both learn them from here.

    A close can settle two jobs of a device: the one that it worked on, and one from the cache.
    """
    fates = np.array([events.job_fate, events.cached_fate])
    at = which, row, device = np.nonzero(fates)
    job_round = np.array([events.job_round, events.cached_round])[which, row, device]
    age_s = np.where(has_age(fates[at]), events.update_age_s[row, device], np.nan)
    return Settled(row=row, device=device, job_round=job_round, fate=fates[at], age_s=age_s)


class Outcome(NamedTuple):
    """A closed round."""

    metrics: RoundMetrics
    events: Events
    ends_s: Phases
    """From the open to the end of each job's phases, if this round's speeds were to last."""
    size: JobSize
    """What the round's new jobs were charged for."""
    fleet: Fleet
    """The settings at the close. An app's replies change their samples and cycles as a run goes."""


def round_metrics(
    fleet: Fleet,
    events: Events,
    *,
    energies: Energies,
    open_s: Floats,
    latency_s: Floats,
    gap_s: Floats,
) -> RoundMetrics:
    """Sum up the devices' events."""
    devices, used = fleet.shape[-1], is_used(events.job_fate) | is_used(events.cached_fate)
    counted = events.selected | used
    counted_s = np.where(used, events.update_age_s, miss_age_s(events.aoi_s, fleet) * counted)
    summed_s, *sums = total(np.array([counted_s, events.energy_j, events.aoi_s, *energies]))
    energy_j, fleet_age_s, *phases_j = (each / devices for each in sums)
    used_count, count, available = total(np.array([used, counted, events.available]))
    age_s = np.divide(summed_s, count, out=fleet_age_s.copy(), where=count > 0)
    return RoundMetrics(
        open_s=open_s,
        latency_s=latency_s,
        age_s=age_s,
        energy_j=energy_j,
        cost=fleet.age_weight * age_s
        + fleet.energy_weight * energy_j
        + fleet.latency_weight * latency_s,
        used=used_count,
        fleet_age_s=fleet_age_s,
        gap_s=gap_s,
        available=available,
        **dict(zip(Energies._fields, phases_j, strict=True)),
    )


def miss_age_s(aoi_s: Floats, fleet: Fleet) -> Floats:
    """The age that a selected device counts when none of its updates is used."""
    return np.minimum(np.maximum(aoi_s, fleet.least_miss_s), MISS_CAP * fleet.max_age_s)
