"""What selectors and schedulers see when a round opens."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from agefl_sim.arrays import Bools, Floats, Ints, PerNetwork, per_network_fields
from agefl_sim.errors import InputError
from agefl_sim.rounds.fleet import Fleet

ARRIVED = "arrived_round"
"""A metric that the server adds: the last round to open before an update arrived."""


@dataclass
class Signals:
    """What real training has told the server about each device."""

    samples: Floats
    metrics: dict[str, Floats] = field(default_factory=dict)
    is_private: bool = False
    """Under differential privacy, no choice may depend on the clients' metrics."""

    def note(self, device: int, metrics: Mapping[str, Any]) -> None:
        """Keep the metrics of an update that has arrived."""
        for name, value in metrics.items():
            if not isinstance(value, list):
                if name not in self.metrics:
                    self.metrics[name] = np.full(self.samples.shape, np.nan)
                self.metrics[name][..., device] = value


@dataclass(frozen=True)
class Observation:
    """What a selector or a scheduler sees as a round opens: never the next gap or fading.

    A plug-in gets a copy, whose arrays have one value for each device and whose values of the whole
    network are plain numbers. In a batch they are (networks, devices) and (networks, 1).

    Attributes:
        fleet: The settings of `[network]` and `[cost]`, such as `fleet.deadline_s`, with a usual
            job's `epochs` and `upload_bits`. `fleet.distance_m` and `fleet.mean_snr` are
            those at this open.
        round: The round's number, from 1.
        open_s: The virtual time.
        last_gap_s, expected_gap_s: The wait before this round, and the mean wait after it.
        snr: At full power on the whole band. It is linear, not dB.
        gain: The channel's power gain, with path loss, shadowing and fading.
        available: Whether the device is online, with a battery that is not spent.
        battery_j: What is left in its battery; infinite if it has none.
        available_hz: The most that `cpu_hz` may be in this round.
        selected: The selector's choice; `available`, while the selector looks.
        busy: Whether the device has a job from an earlier round.
        active, starting: Selected or busy; selected and not busy.
        collected: The samples since its last job, with those pushed out of its buffer.
        missing: The samples that a new job would have to collect.
        download_s, cycles, bits: What is left of its job, or the usual size of a new one.
        data_age_s: The age of that job's data, where a missing sample counts as new.
        cached, cached_age_s: Whether it has an update waiting at the server, and that one's age.
        aoi_s: Its Age of Information.
        samples: The size of its partition.
        metric: `metric(name)` is a metric of its last update to arrive; NaN before the first.

    Raises:
        InputError: From `samples` and `metric` with no real training, and from `metric` under
            differential privacy.
    """

    fleet: Fleet
    round: int
    open_s: PerNetwork[Floats]
    last_gap_s: PerNetwork[Floats]
    expected_gap_s: PerNetwork[Floats]
    snr: Floats
    available: Bools
    battery_j: Floats
    available_hz: Floats
    selected: Bools
    busy: Bools
    collected: Floats
    missing: Floats
    download_s: Floats
    cycles: Floats
    bits: Floats
    data_age_s: Floats
    cached: Bools
    cached_age_s: Floats
    aoi_s: Floats
    signals: Signals | None = None

    @cached_property
    def active(self) -> Bools:
        """The devices that work in this round, and so need a decision."""
        return self.selected | self.busy

    @cached_property
    def starting(self) -> Bools:
        """The devices that start a job in this round: those that are selected and free."""
        return self.selected & ~self.busy

    @property
    def gain(self) -> Floats:
        """The channel's power gain."""
        return self.snr * self.fleet.noise_w / self.fleet.power_w

    @property
    def samples(self) -> Floats:
        """The size of each device's partition."""
        return self._learning().samples

    def metric(self, name: str) -> Floats:
        """A metric of each device's last update to arrive; NaN before its first."""
        if self._learning().is_private:
            raise InputError(
                f"it reads the clients' {name}, which has no noise, so its choices would bypass "
                "differential privacy; choose devices by their ages or channels instead"
            )
        return self._learning().metrics.get(name, np.full(self.snr.shape, np.nan))

    def copy_of(self, network: int) -> "Observation":
        """One network of a batch, in new arrays that a plug-in is free to change."""
        signals = self.signals and Signals(
            self.signals.samples[network].copy(),
            {name: values[network].copy() for name, values in self.signals.metrics.items()},
            self.signals.is_private,
        )
        fleet = Fleet(**_copy_arrays(self.fleet, network))
        return replace(self, fleet=fleet, signals=signals, **_copy_arrays(self, network))

    def of_devices(self, devices: Ints) -> "Observation":
        """The same batch with only some devices of each network, given by their numbers."""
        at = np.arange(len(devices))[:, None], devices
        fleet = replace(self.fleet, placement=None, **_device_arrays(self.fleet, at))
        return replace(self, fleet=fleet, signals=None, **_device_arrays(self, at))

    def _learning(self) -> Signals:
        if self.signals is None:
            raise InputError("partition sizes and metrics exist only in a run with real training")
        return self.signals


def _copy_arrays(holder: Any, network: int) -> dict[str, Any]:
    numbers = per_network_fields(holder.__class__)
    return {
        name: values.item(network) if name in numbers else values[network].copy()
        for name, values in _arrays_of(holder)
    }


def _device_arrays(holder: Any, at: tuple[Ints, Ints]) -> dict[str, Any]:
    numbers = per_network_fields(holder.__class__)
    return {name: values[at] for name, values in _arrays_of(holder) if name not in numbers}


def _arrays_of(holder: Any) -> Iterator[tuple[str, Any]]:
    for name in holder.__dataclass_fields__:
        if isinstance(values := getattr(holder, name), np.ndarray):
            yield name, values
