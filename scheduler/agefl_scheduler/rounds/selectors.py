"""The simpler built-in selectors. Each prefers devices that are free to start a job."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from agefl_sim.arrays import Bools, Floats, Ints, highest, top
from agefl_sim.errors import RunError, blame
from agefl_sim.rounds.observation import Observation
from agefl_sim.state import Stateful

_EQUAL_TO_DIGITS = 9


@dataclass
class Counted(Stateful):
    """A selector with `selection.count`, and a random stream of its own."""

    STATE: ClassVar[tuple[str, ...]] = ("generator",)

    count: int
    generator: np.random.Generator


def readiness(seen: Observation) -> Ints:
    """The first key of every choice: free devices, then busy ones, then unavailable ones."""
    return 2 * seen.available - seen.busy


def weighted_lots(weights: Floats, generator: np.random.Generator) -> Floats:
    """Scores whose top is a weighted draw without replacement: log-weights plus Gumbel noise."""
    return np.log(np.maximum(weights, 1e-300)) + generator.gumbel(size=weights.shape)


def last_loss(seen: Observation, selector: str) -> Floats:
    """The training loss of each device's last update; NaN before its first."""
    with blame(f"selection.name {selector}"):
        loss = seen.metric("train_loss")
    if seen.signals and seen.signals.metrics and "train_loss" not in seen.signals.metrics:
        raise RunError(f"selection {selector}: learning.trainer must return a train_loss")
    return loss


@dataclass
class RandomSelector(Counted):
    """Any `count` devices or, with `in_flight`, as many free ones as keep `count` jobs going."""

    in_flight: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.in_flight, bool):
            raise ValueError(f"in_flight must be true or false, not {self.in_flight!r}")

    def select(self, seen: Observation) -> Bools:
        lots = self.generator.random(seen.snr.shape)
        if self.in_flight:  # The busy devices keep their places, and the rest are drawn.
            return top(self.count, seen.busy, seen.available, lots) & ~seen.busy
        return top(self.count, readiness(seen), lots)


class Oldest(Counted):
    """The devices with the highest AoI."""

    def select(self, seen: Observation) -> Bools:
        return top(self.count, readiness(seen), seen.aoi_s)


class BestChannel(Counted):
    """The devices with the highest SNR."""

    def select(self, seen: Observation) -> Bools:
        return top(self.count, readiness(seen), seen.snr)


class RoundRobin(Counted):
    """The next `count` devices in a circle. One that is busy or unavailable loses its turn."""

    STATE = ("next_device",)
    next_device: Ints | int = 0

    def select(self, seen: Observation) -> Bools:
        devices, first = seen.snr.shape[-1], 0 if seen.round == 1 else self.next_device
        place = np.broadcast_to((np.arange(devices) - first) % devices, seen.snr.shape)
        selected = top(self.count, readiness(seen), -place) & seen.available
        self.next_device = (first + highest(np.where(selected, place, -1)) + 1) % devices
        return selected


class ProportionalFair(Counted):
    """The devices whose SNR is highest against its own mean so far. Ties are drawn by lot."""

    STATE = ("generator", "summed_snr")
    summed_snr: Floats | float = 0.0

    def select(self, seen: Observation) -> Bools:
        self.summed_snr = seen.snr + (0.0 if seen.round == 1 else self.summed_snr)
        ratio = (seen.snr * seen.round / np.maximum(self.summed_snr, 1e-300)).round(
            _EQUAL_TO_DIGITS
        )
        return top(self.count, readiness(seen), ratio, self.generator.random(ratio.shape))


@dataclass
class HighestLoss(Counted):
    """Power-of-Choice: the highest last loss among `candidates` devices, drawn by partition size.

    A device that has never reported counts as the highest, so that each gets a first turn.
    """

    candidates: int | None = None
    needs_training = True

    def __post_init__(self) -> None:
        if self.candidates is not None and self.candidates < self.count:
            raise ValueError(f"candidates must be at least count ({self.count})")

    def select(self, seen: Observation) -> Bools:
        loss = np.nan_to_num(last_loss(seen, "highest-loss"), nan=np.inf)
        lots = weighted_lots(np.maximum(seen.samples, 1), self.generator)
        drawn = top(self.candidates or 2 * self.count, readiness(seen), lots)
        return top(self.count, drawn, readiness(seen), loss)
