"""Settings of the slot model. docs/settings.md gives each one's meaning."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from agefl_sim.arrays import Floats
from agefl_sim.channel import mean_snr
from agefl_sim.settings import (
    Devices,
    Distance,
    KeyedError,
    NonNegative,
    PathLoss,
    PerDevice,
    Positive,
    Settings,
    Whole,
    distances_m,
    per_device,
)

MAX_QUEUE_CELLS = 5_000_000
PENALTY_CAP = 3
"""The AoI in the penalty is capped at this many age thresholds, so that it stays finite."""
_MAX_EXPONENT = 300


class Cell(Settings):
    """The devices of a cell, its sub-channels, and the weights of its utility."""

    devices: Devices = 20
    channels: Devices = 10
    distance_m: PerDevice[Distance] | None = None
    path_loss_exponent: PathLoss = 2.0
    arrival_rate: PerDevice[Annotated[float, Field(ge=0, le=1e6)]] = 1.0
    max_age_slots: Annotated[Whole, Field(ge=1, le=1000)] = 5
    bandwidth_hz: Positive = 2e5
    slot_s: Positive = 2e-3
    packet_bits: Annotated[float, Field(ge=1, le=1e15)] = 1024.0
    power_w: Positive = 2.0
    noise_w: Positive = 1e-9
    alpha: NonNegative = 0.1
    beta: NonNegative = 0.3
    backlog_weight: NonNegative = 0.1

    @model_validator(mode="after")
    def _is_computable(self) -> Self:
        self.check_lists(self.devices)
        if self.devices * self.max_age_slots > MAX_QUEUE_CELLS:
            raise KeyedError("max_age_slots", f"times devices must be at most {MAX_QUEUE_CELLS:,}")
        if self.beta * PENALTY_CAP * self.max_age_slots > _MAX_EXPONENT:
            limit = _MAX_EXPONENT / PENALTY_CAP
            raise KeyedError("beta", f"times max_age_slots must be at most {limit:g}")
        return self

    @property
    def mean_snr(self) -> Floats:
        """Each device's linear SNR before fading."""
        distance_m = distances_m(self.distance_m, self.devices)
        return mean_snr(self.power_w, distance_m, self.path_loss_exponent, self.noise_w)

    @property
    def arrival_rates(self) -> Floats:
        """Each device's mean packets a slot."""
        return per_device(self.arrival_rate, self.devices)

    @property
    def packets_per_bit(self) -> float:
        """Packets that a slot carries for each bit/s/Hz of spectral efficiency."""
        return self.bandwidth_hz * self.slot_s / self.packet_bits


class ScriptedSlot(Settings):
    """One slot of a `[[script]]`: the devices chosen, and its draws."""

    chosen: list[Annotated[Whole, Field(ge=0)]]
    fading: PerDevice[NonNegative] = 1.0
    arrivals: PerDevice[Annotated[Whole, Field(ge=0, le=10**9)]]
