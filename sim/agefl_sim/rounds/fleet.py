"""The settings of a batch of networks, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from agefl_sim.arrays import Bools, Floats, Ints, PerNetwork, per_network_fields
from agefl_sim.channel import from_db
from agefl_sim.placement import Placement, shadowing
from agefl_sim.rounds.settings import Cost, Network
from agefl_sim.settings import per_device

DEFAULT_CPU_HZ = (2.0e9, 1.6e9, 1.2e9, 1.8e9, 1.4e9, 1.0e9)
NEUTRAL = {
    "speed_m_s": 0.0,
    "downlink_bps": np.inf,
    "online_s": np.inf,
    "offline_s": 0.0,
    "battery_j": np.inf,
    "loss_rate": 0.0,
    "loss_threshold_db": -np.inf,
}
"""For some optional settings of a device, the value that has no effect."""
_LONGEST_DEADLINE_S = 1e9


class Workload(NamedTuple):
    """What a model asks of a device: cycles for one sample in one epoch, and bits to upload."""

    train_cycles: float
    model_bits: float


DEFAULT_WORKLOAD = Workload(train_cycles=3_249_024, model_bits=1_495_360)
"""The default CNN on MNIST."""


@dataclass(frozen=True)
class Fleet:
    """The settings of `[network]` and `[cost]` under their own names, with defaults filled in.

    A field is (networks, devices), or (networks, 1) where it is marked `PerNetwork`. A setting that
    is unset has its `NEUTRAL` value. The flags say whether any network of the batch has a feature,
    so that the others need not pay for it.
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
    speed_m_s: Floats
    downlink_bps: Floats
    online_s: Floats
    offline_s: Floats
    battery_j: Floats
    loss_rate: Floats
    loss_threshold_db: Floats
    devices: PerNetwork[Ints]
    cell_radius_m: PerNetwork[Floats]
    """0 where it is unset."""
    min_distance_m: PerNetwork[Floats]
    path_loss_exponent: PerNetwork[Floats]
    shadowing_db: PerNetwork[Floats]
    scattered_share: PerNetwork[Floats]
    fading_correlation: PerNetwork[Floats]
    noise_w: PerNetwork[Floats]
    """On the whole band."""
    noise_is_density: PerNetwork[Bools]
    power_control: PerNetwork[Bools]
    bandwidth_hz: PerNetwork[Floats]
    model_bits: PerNetwork[Floats]
    upload_bits: PerNetwork[Floats]
    """The usual size of an upload: `model_bits`, unless it is compressed or has more arrays."""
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
    is_basic: PerNetwork[Bools]
    """See `Network.is_basic`."""
    placement: Placement | None = None
    """Where the devices start, once a seed has placed them."""

    @classmethod
    def of(
        cls,
        networks: Sequence[tuple[Network, Cost]],
        copies: int = 1,
        epochs: int = 1,
        upload_share: float = 1,
    ) -> "Fleet":
        """Stack networks that have one number of devices, each `copies` times in a row.

        A usual job runs `epochs`, and uploads `upload_share` of `model_bits`.
        """
        rows = [_row(network, cost) | {"epochs": epochs} for network, cost in networks]
        rows = [row | {"upload_bits": row["model_bits"] * upload_share} for row in rows]
        names = (field.name for field in fields(cls) if field.name != "placement")
        stacked: dict[str, Any] = {
            name: np.array([row[name] for row in rows]).reshape(len(rows), -1).repeat(copies, 0)
            for name in names
        }
        return cls(**stacked)

    def placed(self, seed: int, copies: int = 1) -> "Fleet":
        """The fleet at time 0, with a seed's places and shadowing. `copies` in a row share them."""
        if not (self.cell_radius_m.any() or self.shadowing_db.any()):
            return self
        shape = (self.shape[0] // copies, self.shape[1])
        placement = Placement(*(each.repeat(copies, 0) for each in Placement.drawn(seed, shape)))
        shadow_db = self.shadowing_db * shadowing(seed, shape).repeat(copies, 0)
        shadowed = replace(self, mean_snr=self.mean_snr / from_db(shadow_db), placement=placement)
        return shadowed._with_devices_at(placement.distance)

    def at(self, time_s: Floats) -> "Fleet":
        """A placed fleet, with the distances and mean channels to which its devices have moved."""
        if self.placement is None or not self.speed_m_s.any():
            return self
        radii = self.speed_m_s * time_s / np.where(self.cell_radius_m, self.cell_radius_m, np.inf)
        return self._with_devices_at(self.placement.distance_after(radii))

    def _with_devices_at(self, radii: Floats) -> "Fleet":
        in_the_disc_m = np.maximum(radii * self.cell_radius_m, self.min_distance_m)
        distance_m = np.where(self.cell_radius_m, in_the_disc_m, self.distance_m)
        gain = (distance_m / self.distance_m) ** -self.path_loss_exponent
        return replace(self, distance_m=distance_m, mean_snr=self.mean_snr * gain)

    @property
    def shape(self) -> tuple[int, ...]:
        """(networks, devices)."""
        return self.mean_snr.shape

    @cached_property
    def closes_after_a_count(self) -> bool:
        return bool(np.any(self.close_after))

    @cached_property
    def lacks_a_deadline(self) -> bool:
        return bool(np.isinf(self.deadline_s).any())

    @cached_property
    def has_noise_density(self) -> bool:
        return bool(np.any(self.noise_is_density))

    @cached_property
    def controls_power(self) -> bool:
        return bool(np.any(self.power_control))

    @cached_property
    def has_a_downlink(self) -> bool:
        return bool(self.download_s.any())

    @cached_property
    def has_batteries(self) -> bool:
        return bool(np.isfinite(self.battery_j).any())

    @cached_property
    def loses_uploads(self) -> bool:
        return bool(self.loss_rate.any() or self.loss_threshold.any())

    @cached_property
    def collects_while_idle(self) -> Bools:
        return self.data_cache & (self.collect_cycles > 0)

    @cached_property
    def download_s(self) -> Floats:
        """The time that a new job takes to fetch the model."""
        return self.model_bits / self.downlink_bps

    @cached_property
    def finite_deadline_s(self) -> Floats:
        """The deadline, for plans, which need a number even where there is none."""
        return np.minimum(self.deadline_s, _LONGEST_DEADLINE_S)

    @cached_property
    def least_miss_s(self) -> Floats:
        """The least age that a missed update counts: the age threshold, or 0 if there is none."""
        return np.where(np.isinf(self.max_age_s), 0.0, self.max_age_s)

    @cached_property
    def loss_threshold(self) -> Floats:
        """As a linear SNR."""
        return from_db(self.loss_threshold_db)

    def snr_on(self, share: Any, snr: Floats) -> Floats:
        """A device's SNR on a share of the band, if it has `snr` on all of it."""
        if not self.has_noise_density:
            return snr
        return snr / np.where(self.noise_is_density & (share > 0), share, 1.0)

    def loss_chance(self, link_snr: Floats) -> Floats:
        """The chance that an upload is lost, 1 − (1 − `loss_rate`)·exp(−threshold ÷ SNR)."""
        exponent = self.loss_threshold / np.maximum(link_snr, 1e-100)
        return 1 - (1 - self.loss_rate) * np.exp(-exponent)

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


def with_workload(network: Network, workload: Workload, samples: Any = None) -> Network:
    """The network, with the cycles and bits that it leaves unset taken from a model.

    Where jobs train on whole partitions, `samples` gives the size of each.
    """
    unset = {key: value for key, value in workload._asdict().items() if not getattr(network, key)}
    if network.local_data == "partition" and samples is not None:
        unset["buffer_samples"] = list(samples)
    return network.model_copy(update=unset)


def _row(network: Network, cost: Cost) -> dict[str, Any]:
    row = dict(with_workload(network, DEFAULT_WORKLOAD)) | dict(cost)
    row |= {key: value for key, value in NEUTRAL.items() if row[key] is None}
    row |= {
        "distance_m": network.distances_m,
        "mean_snr": network.mean_snr,
        "max_cpu_hz": network.max_cpu_hz or np.resize(DEFAULT_CPU_HZ, network.devices),
        "power_w": network.powers_w,
        "collect_cycles": 0 if network.local_data == "partition" else network.collect_cycles,
        "cell_radius_m": network.cell_radius_m or 0.0,
        "scattered_share": network.scattered_share,
        "noise_w": network.band_noise_w,
        "noise_is_density": network.noise_dbm_hz is not None,
        "close_after": network.close_after or 0,
        "is_basic": network.is_basic,
    }
    return row | {key: per_device(row[key], network.devices) for key in DEVICE_SETTINGS}
