"""The virtual clock of an app, which learns from the replies what each device's jobs cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agefl.execution.user_app.client import JOB_CYCLES
from agefl_client.protocol import EPOCHS_RUN, EXAMPLES, UPLOAD_BITS
from agefl_server.clocks.virtual import VirtualClock
from agefl_server.records import Job, Reply
from agefl_sim.arrays import Floats
from agefl_sim.errors import InputError
from agefl_sim.rounds.jobs import JobSize

ESTIMATED_SAMPLES = 256
"""What the scheduler takes each device to hold before any has replied."""


class AppClock(VirtualClock):
    """Keeps the fleet's samples, cycles and upload size at those of each device's last reply.

    So a job is charged for what it really did, and the scheduler expects the same again. A device
    that has not replied yet is given the mean of those that have.
    """

    STATE = (*VirtualClock.STATE, "samples", "train_cycles", "bits")

    def __init__(self, *arguments: Any, weight_key: str, counts_cycles: bool, **more: Any) -> None:
        super().__init__(*arguments, **more)
        self.weight_key, self.counts_cycles = weight_key, counts_cycles
        self.samples, self.train_cycles, self.bits = (
            np.full(self.simulator.fleet.shape, np.nan) for _ in range(3)
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._revise_the_fleet()

    def _what_jobs_did(self, jobs: Sequence[Job], replies: Sequence[Reply]) -> tuple[JobSize, Any]:
        for reply in replies:
            if EXAMPLES in reply.metrics or not reply.failure:
                self._learn_from(reply)
        self._revise_the_fleet()
        return super()._what_jobs_did(jobs, replies)

    def _learn_from(self, reply: Reply) -> None:
        at, metrics = (0, reply.job.device), reply.metrics
        self.samples[at] = max(round(metrics.get(EXAMPLES) or metrics[self.weight_key]), 1)
        self.bits[at] = metrics[UPLOAD_BITS] / self.update_bits
        if not self.counts_cycles:
            return
        if not metrics.get(JOB_CYCLES):
            raise InputError(
                "network.train_cycles: must be set, since a job of the app calls no torch module "
                "whose work could be counted. It is the CPU cycles for one sample in one epoch: "
                "use 1.5 × the forward FLOPs, which for a linear model is 3 × its parameters"
            )
        self.train_cycles[at] = metrics[JOB_CYCLES] / (self.samples[at] * metrics[EPOCHS_RUN])

    def _revise_the_fleet(self) -> None:
        fleet = self.simulator.fleet
        share = _with_estimates(self.bits, fleet.upload_bits / fleet.model_bits).mean()
        self.simulator.fleet = fleet = replace(
            fleet,
            buffer_samples=_with_estimates(self.samples, fleet.buffer_samples).round(),
            train_cycles=_with_estimates(self.train_cycles, fleet.train_cycles),
            upload_bits=fleet.model_bits * share,
        )
        assert self.signals is not None
        self.signals.samples = fleet.buffer_samples


def _with_estimates(known: Floats, first_estimate: Floats) -> Floats:
    unknown = np.isnan(known)
    return first_estimate if unknown.all() else np.where(unknown, np.nanmean(known), known)
