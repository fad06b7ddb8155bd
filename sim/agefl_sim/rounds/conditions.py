"""The random conditions of each round: channels, free CPU and the wait for the next request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from agefl_sim.ages import TOLERANCE
from agefl_sim.arrays import Floats
from agefl_sim.channel import rayleigh_fading
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.jobs import USUAL_SIZE, JobSize
from agefl_sim.seeds import stream
from agefl_sim.state import Stateful


class Conditions(Protocol):
    """The source of a simulator's draws. Each method is called once a round."""

    def at_open(self, round: int, open_s: Floats) -> tuple[Floats, Floats]:
        """Each device's linear SNR and available CPU frequency, (networks, devices)."""

    def gap_s(self, round: int) -> Floats:
        """The wait after this round's close, (networks, 1)."""

    def job_size(self, round: int) -> JobSize:
        """What this round's new jobs must do, whatever their clients report."""


def expected_gap_s(fleet: Fleet, round: int) -> Floats:
    """The mean wait after a round, which is 0 inside a request."""
    return np.where(round % fleet.rounds_per_request == 0, fleet.request_gap_s, 0.0)


class RandomConditions(Stateful):
    """Draws that depend on the seed alone. Each run of `copies` networks meets the same ones."""

    STATE = ("fading", "load", "gaps")

    def __init__(self, fleet: Fleet, seed: int, copies: int = 1) -> None:
        self.fleet = fleet
        self.copies = copies
        self.shape = (fleet.shape[0] // copies, fleet.shape[1])
        self.fading = stream(seed, "fading")
        self.load = stream(seed, "load")
        self.gaps = stream(seed, "gaps")

    def at_open(self, round: int, open_s: Floats) -> tuple[Floats, Floats]:
        fleet = self.fleet
        fading = rayleigh_fading(self.fading, self.shape).repeat(self.copies, axis=0)
        load = self.load.random(self.shape).repeat(self.copies, axis=0) * fleet.cpu_load
        return fleet.mean_snr * np.where(fleet.rayleigh, fading, 1.0), fleet.max_cpu_hz * (1 - load)

    def gap_s(self, round: int) -> Floats:
        draws = self.gaps.standard_exponential((self.shape[0], 1)).repeat(self.copies, axis=0)
        return draws * expected_gap_s(self.fleet, round)

    def job_size(self, round: int) -> JobSize:
        return USUAL_SIZE


@dataclass(frozen=True)
class Trace:
    """A measured channel that starts at time 0 and repeats every `period_s`."""

    time_s: Floats
    snr: Floats
    period_s: float

    def snr_at(self, time_s: Floats) -> Floats:
        """The last value at or before each time."""
        phase_s = (time_s + TOLERANCE) % self.period_s
        return self.snr[np.searchsorted(self.time_s, phase_s, side="right") - 1]


def trace_starts_s(traces: Sequence[Trace], seed: int, networks: int) -> Floats:
    """Where in the traces each network of a training episode starts, as (networks, 1).

    The starts are evenly spaced over the longest trace, and shifted together at random. So training
    reaches all of every trace, and an episode with another seed plays other stretches.
    """
    longest_s = max((trace.period_s for trace in traces if trace.period_s < np.inf), default=0.0)
    shift = stream(seed, "trace starts").random()
    return (np.arange(networks)[:, None] + shift) / networks * longest_s


def with_traces(
    conditions: Conditions, traces: Sequence[Trace], start_s: Floats | float = 0.0
) -> Conditions:
    """The same conditions, but with channels from `traces`, if any, played from `start_s`."""
    return _TracedConditions(conditions, tuple(traces), start_s) if traces else conditions


@dataclass
class _TracedConditions(Stateful):
    STATE = ("others",)

    others: Conditions
    traces: tuple[Trace, ...]
    start_s: Floats | float

    def at_open(self, round: int, open_s: Floats) -> tuple[Floats, Floats]:
        _, available_hz = self.others.at_open(round, open_s)
        time_s = self.start_s + open_s
        snr = np.concatenate([trace.snr_at(time_s) for trace in self.traces], axis=-1)
        dealt = np.arange(available_hz.shape[-1]) % len(self.traces)
        return snr[:, dealt], available_hz

    def gap_s(self, round: int) -> Floats:
        return self.others.gap_s(round)

    def job_size(self, round: int) -> JobSize:
        return self.others.job_size(round)
