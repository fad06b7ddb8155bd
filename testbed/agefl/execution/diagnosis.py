"""Why a run used no update at all, and what to change."""

import numpy as np

from agefl.runfolder.folder import Summary
from agefl_sim.channel import shannon_rate_bps
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.jobs import Work


def why_nothing_was_used(summary: Summary, fleet: Fleet) -> str | None:
    """The reason, or None if some update was used."""
    fates = summary["fates"]
    if summary["used"] > 0:
        return None
    if fates["discarded"]:
        return "no update was ever used: the strategy discarded all that it was given"
    if fates["failed"] and not fates["too_old"]:
        return f"no update was ever used: jobs failed, first in {summary['first_failure']}"
    if not any(fates.values()):
        cause = "no device was ever both available and selected"
        return f"no update was ever used: {cause}; fedcs selects none that would miss the deadline"
    if fates["lost"] > sum(fates.values()) / 2:
        remedy = "lower network.loss_rate or network.loss_threshold_db"
        return f"no update was ever used: {fates['lost']:,} uploads were lost; {remedy}"
    if fates["dropped"] > sum(fates.values()) / 2:
        cause = f"{fates['dropped']:,} jobs were dropped, as their devices became unavailable"
        return f"no update was ever used: {cause}; raise network.deadline_s"
    share = 1 / fleet.shape[-1]
    rate_bps = shannon_rate_bps(fleet.bandwidth_hz * share, fleet.snr_on(share, fleet.mean_snr))
    job = Work.of_new_job(fleet, missing=fleet.buffer_samples)
    fastest_s = np.min(job.ends_s(fleet.max_cpu_hz, rate_bps).upload)
    deadline_s, max_age_s = fleet.deadline_s.item(), fleet.max_age_s.item()
    if fates["aborted"] and not fates["too_old"]:
        cause = f"the deadline is {deadline_s:g} s, at which all jobs were aborted"
        remedy = "Raise network.deadline_s, or switch network.model_cache on"
    elif fates["too_old"] or fastest_s > max_age_s:
        cause = f"the age threshold is {max_age_s:g} s, and a round closes within {deadline_s:g} s"
        remedy = "Raise network.max_age_s or network.deadline_s"
    else:
        cause = f"the last round closed at {summary['virtual_time_s']:.3g} s, before any arrived"
        remedy = "Run more rounds, or raise network.deadline_s"
    less_work = "" if "app" in summary else " or fewer network.buffer_samples"
    return (
        f"no update was ever used: at full speed, its mean SNR and an equal share of the band, the "
        f"fastest device needs {fastest_s:.3g} s for a job; {cause}. {remedy}, or shorten "
        f"jobs with more network.bandwidth_hz{less_work}"
    )
