"""A job is a series of phases: fetch the model, collect missing samples, compute, and upload.

    phase     work                                   speed      power
    download  model_bits                             downlink   none
    collect   missing × collect_cycles               cpu_hz     κ·cpu_hz³
    compute   epochs × N × train_cycles              cpu_hz     κ·cpu_hz³
    upload    bits                                   the rate   power_w

docs/architecture.md says what a new phase needs, here and elsewhere.
"""

from typing import Any, NamedTuple

import numpy as np

from agefl_sim.arrays import Bools, Floats
from agefl_sim.rounds.fleet import Fleet


class Phases(NamedTuple):
    """One value for each phase of a job, in their order."""

    download: Floats
    collect: Floats
    compute: Floats
    upload: Floats


class Energies(NamedTuple):
    """The joules of each phase that takes any, under its column's name in `rounds.csv`."""

    collect_j: Floats
    compute_j: Floats
    upload_j: Floats


class Speeds(NamedTuple):
    """How each device works under a round's decision."""

    cpu_hz: Floats
    power_w: Floats
    link_snr: Floats
    """At that power, on its own part of the band."""
    rate_bps: Floats


class JobSize(NamedTuple):
    """The epochs that new jobs run and the bits that they send. None means the usual amount."""

    epochs: Any = None
    bits: Any = None


USUAL_SIZE = JobSize()


class Work(NamedTuple):
    """What is left of each device's job."""

    download_s: Floats
    """As a time, since no decision changes the downlink's rate."""
    cycles: Floats
    """Of collecting and computing together, since one CPU does both."""
    compute_cycles: Floats
    """The size of the whole compute phase. Any of `cycles` beyond it are still to collect."""
    bits: Floats

    @classmethod
    def of_new_job(cls, fleet: Fleet, missing: Any, size: JobSize = USUAL_SIZE) -> "Work":
        """All of a job that starts with `missing` samples still to collect."""
        compute_cycles = fleet.compute_cycles(size.epochs)
        bits = fleet.upload_bits if size.bits is None else size.bits
        cycles = missing * fleet.collect_cycles + compute_cycles
        return cls(fleet.download_s, cycles, compute_cycles, bits)

    def where(self, devices: Bools, other: "Work") -> "Work":
        """This work for `devices`, and `other` for the rest."""
        return Work(*[np.where(devices, *pair) for pair in zip(self, other, strict=True)])

    def ends_s(self, cpu_hz: Any, rate_bps: Any) -> Phases:
        """The time until each phase ends: negative if collecting is over, infinite at rate zero."""
        collected_s = self.download_s + (self.cycles - self.compute_cycles) / cpu_hz
        computed_s = self.download_s + self.cycles / cpu_hz
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            uploaded_s = computed_s + self.bits / rate_bps
        return Phases(self.download_s, collected_s, computed_s, uploaded_s)

    def advance(
        self, fleet: Fleet, ends_s: Phases, worked_s: Floats, speeds: Speeds
    ) -> tuple["Work", Energies, Floats]:
        """Work for `worked_s`. Returns what is then left, each phase's energy, and their sum."""
        downloading_s = np.minimum(self.download_s, worked_s)
        before_upload_s = np.minimum(ends_s.compute, worked_s)
        uploading_s = worked_s - before_upload_s
        cycles = (before_upload_s - downloading_s) * speeds.cpu_hz
        cycles = np.where(ends_s.compute <= worked_s, self.cycles, cycles)
        collecting = np.minimum(cycles, np.maximum(self.cycles - self.compute_cycles, 0.0))
        cycle_j = fleet.cycle_energy_j(speeds.cpu_hz)
        cpu_j, collect_j = cycles * cycle_j, collecting * cycle_j
        upload_j = uploading_s * speeds.power_w
        left = Work(
            download_s=self.download_s - downloading_s,
            cycles=self.cycles - cycles,
            compute_cycles=self.compute_cycles,
            bits=self.bits - uploading_s * speeds.rate_bps,
        )
        return left, Energies(collect_j, cpu_j - collect_j, upload_j), cpu_j + upload_j
