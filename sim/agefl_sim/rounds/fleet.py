"""The settings of a batch of networks, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from agefl_sim.arrays import Bools, Floats, Ints, PerNetwork, per_network_fields
from agefl_sim.channel import mean_snr
from agefl_sim.rounds.settings import Cost, Network
from agefl_sim.settings import distances_m, per_device

DEFAULT_CPU_HZ = (2.0e9, 1.6e9, 1.2e9, 1.8e9, 1.4e9, 1.0e9)


class Workload(NamedTuple):
    """What a model asks of a device: cycles for one sample in one epoch, and bits to upload."""

    train_cycles: float
    model_bits: float


DEFAULT_WORKLOAD = Workload(train_cycles=3_249_024, model_bits=1_495_360)
"""The default CNN on MNIST."""


@dataclass(frozen=True)
class Fleet:
    """Every setting of `[network]` and `[cost]` under its own name, with defaults filled in.

    A field is (networks, devices), or (networks, 1) where it is marked `PerNetwork`.
    """

    distance_m: Floats
    mean_snr: Floats
    max_cpu_hz: Floats
    cpu_load: Floats
    power_w: Floats
    buffer_samples: Floats
    collect_cycles: Floats
    train_cycles: Floats
    capacitance: Floats
    rayleigh: PerNetwork[Bools]
    bandwidth_hz: PerNetwork[Floats]
    model_bits: PerNetwork[Floats]
    epochs: PerNetwork[Ints]
    """The usual epochs of a job, from `[learning]`."""
    request_gap_s: PerNetwork[Floats]
    rounds_per_request: PerNetwork[Ints]
    deadline_s: PerNetwork[Floats]
    close_after: PerNetwork[Ints]
    """0 where it is unset."""
    max_age_s: PerNetwork[Floats]
    data_cache: PerNetwork[Bools]
    model_cache: PerNetwork[Bools]
    age_weight: PerNetwork[Floats]
    energy_weight: PerNetwork[Floats]
    latency_weight: PerNetwork[Floats]

    @classmethod
    def of(
        cls, networks: Sequence[tuple[Network, Cost]], copies: int = 1, epochs: int = 1
    ) -> "Fleet":
        """Stack networks that have one number of devices, each `copies` times in a row."""
        rows = [_row(network, cost) | {"epochs": epochs} for network, cost in networks]
        stacked = {field.name: np.array([row[field.name] for row in rows]) for field in fields(cls)}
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

    @cached_property
    def closes_after_a_count(self) -> bool:
        """Whether any network has `close_after` set."""
        return bool(np.any(self.close_after))

    def compute_cycles(self, epochs: Any = None) -> Floats:
        """The cycles to train on a full buffer, by default for the usual epochs."""
        epochs = self.epochs if epochs is None else epochs
        return self.buffer_samples * (self.train_cycles * epochs)

    def cycle_energy_j(self, cpu_hz: Floats) -> Floats:
        """Energy of one CPU cycle, κf²: a CPU at f Hz draws κf³ watts."""
        return self.capacitance * cpu_hz * cpu_hz


DEVICE_SETTINGS = [
    field.name
    for field in fields(Fleet)
    if field.name in Network.model_fields and field.name not in per_network_fields(Fleet)
]
"""The keys of `[network]` that can differ between devices."""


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
    for key in DEVICE_SETTINGS:
        row[key] = per_device(row[key], devices)
    row["mean_snr"] = mean_snr(
        row["power_w"], row["distance_m"], network.path_loss_exponent, network.noise_w
    )
    return row
