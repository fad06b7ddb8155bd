"""What selectors and schedulers see when a round opens."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from agefl_sim.arrays import Bools, Floats
from agefl_sim.errors import InputError
from agefl_sim.rounds.fleet import Fleet

_PER_NETWORK = (
    *("open_s", "last_gap_s", "expected_gap_s", "rayleigh", "bandwidth_hz", "model_bits"),
    *("request_gap_s", "rounds_per_request", "deadline_s", "close_after", "max_age_s"),
    *("data_cache", "model_cache", "age_weight", "energy_weight", "latency_weight"),
)


@dataclass
class Signals:
    """What real training has told the server about each device."""

    samples: Floats
    metrics: dict[str, Floats] = field(default_factory=dict)

    def note(self, device: int, metrics: Mapping[str, Any]) -> None:
        """Keep the metrics of an update that has arrived."""
        for name, value in metrics.items():
            if not isinstance(value, list):
                if name not in self.metrics:
                    self.metrics[name] = np.full(self.samples.shape, np.nan)
                self.metrics[name][..., device] = value


@dataclass(frozen=True)
class Observation:
    """The present and the past, never the next gap or fading.

    In a plug-in, arrays have one value for each device, and the values of the whole network are
    plain numbers. In a batch they are (networks, devices) and (networks, 1).
    """

    fleet: Fleet
    """The settings of `[network]` and `[cost]`."""
    round: int
    open_s: Floats
    last_gap_s: Floats
    expected_gap_s: Floats
    """The mean wait after this round."""
    snr: Floats
    """Linear, not dB."""
    available_hz: Floats
    selected: Bools
    """All true while the selector looks."""
    busy: Bools
    """Has a job from an earlier round."""
    collected: Floats
    """Samples since the device's last job, those pushed out of its buffer included."""
    missing: Floats
    """Samples that a new job would have to collect."""
    cycles: Floats
    """Left in the job that the device has, or would start."""
    bits: Floats
    """Left to upload in that job."""
    data_age_s: Floats
    """Age of that job's data, where a missing sample counts as new."""
    cached: Bools
    """Has an update waiting at the server."""
    cached_age_s: Floats
    aoi_s: Floats
    signals: Signals | None = None

    @property
    def active(self) -> Bools:
        """The devices that work in this round, and so need a decision."""
        return self.selected | self.busy

    @property
    def samples(self) -> Floats:
        """The size of each device's partition."""
        return self._learning().samples

    def metric(self, name: str) -> Floats:
        """A metric of each device's last update to arrive; NaN before its first."""
        return self._learning().metrics.get(name, np.full(self.snr.shape, np.nan))

    def copy_of(self, network: int) -> "Observation":
        """One network of a batch, in new arrays that a plug-in is free to change."""
        signals = self.signals and Signals(
            self.signals.samples[network].copy(),
            {name: values[network].copy() for name, values in self.signals.metrics.items()},
        )
        fleet = Fleet(**_copy_arrays(self.fleet, network))
        return replace(self, fleet=fleet, signals=signals, **_copy_arrays(self, network))

    def _learning(self) -> Signals:
        if self.signals is None:
            raise InputError("partition sizes and metrics exist only in a run with real training")
        return self.signals


def _copy_arrays(holder: object, network: int) -> dict[str, Any]:
    return {
        name: values[network].item() if name in _PER_NETWORK else values[network].copy()
        for name, values in vars(holder).items()
        if isinstance(values, np.ndarray)
    }
