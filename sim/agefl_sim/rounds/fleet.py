"""The settings of a batch of networks, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agefl_sim.arrays import Bools, Floats, Ints
from agefl_sim.channel import mean_snr
from agefl_sim.rounds.settings import Cost, Network
from agefl_sim.settings import distances_m, per_device

DEFAULT_CPU_HZ = (2.0e9, 1.6e9, 1.2e9, 1.8e9, 1.4e9, 1.0e9)
PER_DEVICE = (
    *("distance_m", "max_cpu_hz", "cpu_load", "power_w", "buffer_samples"),
    *("collect_cycles", "train_cycles", "capacitance"),
)


class Workload(NamedTuple):
    """What a model asks of a device: cycles to train on one sample, and bits to upload."""

    train_cycles: float
    model_bits: float


DEFAULT_WORKLOAD = Workload(train_cycles=3_249_024, model_bits=1_495_360)
"""One epoch of the default CNN on MNIST."""


@dataclass(frozen=True)
class Fleet:
    """Every setting of `[network]` and `[cost]` under its own name, with defaults filled in."""

    # One value for each device: (networks, devices).
    distance_m: Floats
    mean_snr: Floats
    max_cpu_hz: Floats
    cpu_load: Floats
    power_w: Floats
    buffer_samples: Floats
    collect_cycles: Floats
    train_cycles: Floats
    capacitance: Floats
    # One value for each network: (networks, 1).
    rayleigh: Bools
    bandwidth_hz: Floats
    model_bits: Floats
    request_gap_s: Floats
    rounds_per_request: Ints
    deadline_s: Floats
    close_after: Ints  # 0 where it is unset
    max_age_s: Floats
    data_cache: Bools
    model_cache: Bools
    age_weight: Floats
    energy_weight: Floats
    latency_weight: Floats

    @classmethod
    def of(cls, networks: Sequence[tuple[Network, Cost]], copies: int = 1) -> "Fleet":
        """Stack networks that have one number of devices, each `copies` times in a row."""
        rows = [_row(network, cost) for network, cost in networks]
        stacked = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        return cls(
            **{
                name: values.reshape(len(rows), -1).repeat(copies, axis=0)
                for name, values in stacked.items()
            }
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """(networks, devices)."""
        return self.mean_snr.shape

    def cycle_energy_j(self, cpu_hz: Floats) -> Floats:
        """Energy of one CPU cycle, κf²: a CPU at f Hz draws κf³ watts."""
        return self.capacitance * cpu_hz * cpu_hz


def with_workload(network: Network, workload: Workload) -> Network:
    """The network, with the cycles and bits that it leaves unset taken from a model."""
    unset = {key: value for key, value in workload._asdict().items() if not getattr(network, key)}
    return network.model_copy(update=unset)


def _row(network: Network, cost: Cost) -> dict[str, Any]:
    devices = network.devices
    row = dict(with_workload(network, DEFAULT_WORKLOAD)) | dict(cost)
    row["distance_m"] = distances_m(network.distance_m, devices)
    row["max_cpu_hz"] = network.max_cpu_hz or np.resize(DEFAULT_CPU_HZ, devices)
    row["close_after"] = network.close_after or 0
    row["rayleigh"] = network.fading == "rayleigh"
    for key in PER_DEVICE:
        row[key] = per_device(row[key], devices)
    row["mean_snr"] = mean_snr(
        row["power_w"], row["distance_m"], network.path_loss_exponent, network.noise_w
    )
    return {name: row[name] for name in Fleet.__dataclass_fields__}
