"""A job is a series of phases: collect the missing samples, compute the update, upload it.

    phase     work                                   speed      power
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

    collect: Floats
    compute: Floats
    upload: Floats


class JobSize(NamedTuple):
    """The epochs that new jobs run and the bits that they send. None means the usual amount."""

    epochs: Any = None
    bits: Any = None


USUAL_SIZE = JobSize()


class Work(NamedTuple):
    """What is left of each device's job."""

    cycles: Floats
    """Of collecting and computing together, since one CPU does both."""
    compute_cycles: Floats
    """The size of the whole compute phase. Any of `cycles` beyond it are still to collect."""
    bits: Floats

    @classmethod
    def of_new_job(cls, fleet: Fleet, missing: Any, size: JobSize = USUAL_SIZE) -> "Work":
        """All of a job that starts with `missing` samples still to collect."""
        compute_cycles = fleet.compute_cycles(size.epochs)
        bits = fleet.model_bits if size.bits is None else size.bits
        return cls(missing * fleet.collect_cycles + compute_cycles, compute_cycles, bits)

    def where(self, devices: Bools, other: "Work") -> "Work":
        """This work for `devices`, and `other` for the rest."""
        return Work(*[np.where(devices, *pair) for pair in zip(self, other, strict=True)])

    def ends_s(self, cpu_hz: Any, rate_bps: Any) -> Phases:
        """The time until each phase ends: negative if collecting is over, infinite at rate zero."""
        computed_s = self.cycles / cpu_hz
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            uploaded_s = computed_s + self.bits / rate_bps
        return Phases((self.cycles - self.compute_cycles) / cpu_hz, computed_s, uploaded_s)

    def advance(
        self, fleet: Fleet, ends_s: Phases, worked_s: Floats, cpu_hz: Floats, rate_bps: Floats
    ) -> tuple["Work", Phases, Floats]:
        """Work for `worked_s`. Returns what is then left, each phase's energy, and their sum."""
        cpu_s = np.minimum(ends_s.compute, worked_s)
        uploading_s = worked_s - cpu_s
        cycles = np.where(ends_s.compute <= worked_s, self.cycles, cpu_s * cpu_hz)
        collecting = np.minimum(cycles, np.maximum(self.cycles - self.compute_cycles, 0.0))
        cycle_j = fleet.cycle_energy_j(cpu_hz)
        cpu_j, collect_j = cycles * cycle_j, collecting * cycle_j
        upload_j = uploading_s * fleet.power_w
        left = Work(self.cycles - cycles, self.compute_cycles, self.bits - uploading_s * rate_bps)
        return left, Phases(collect_j, cpu_j - collect_j, upload_j), cpu_j + upload_j
