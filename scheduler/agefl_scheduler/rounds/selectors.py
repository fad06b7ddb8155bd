"""The built-in selectors. Each prefers devices that are free to start a job."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from agefl_sim.arrays import Bools, top
from agefl_sim.errors import RunError, blame
from agefl_sim.rounds.decisions import Selector
from agefl_sim.rounds.observation import Observation
from agefl_sim.state import Stateful


@dataclass
class _Counted(Stateful):
    STATE = ("generator",)

    count: int
    generator: np.random.Generator


class RandomSelector(_Counted):
    """Any `count` devices."""

    def select(self, seen: Observation) -> Bools:
        return top(self.count, ~seen.busy, self.generator.random(seen.snr.shape))


class Oldest(_Counted):
    """The devices with the highest AoI."""

    def select(self, seen: Observation) -> Bools:
        return top(self.count, ~seen.busy, seen.aoi_s)


class BestChannel(_Counted):
    """The devices with the highest SNR."""

    def select(self, seen: Observation) -> Bools:
        return top(self.count, ~seen.busy, seen.snr)


@dataclass
class HighestLoss(_Counted):
    """Power-of-Choice: the highest last loss among `candidates` devices, drawn by partition size.

    A device that has never reported counts as the highest, so that each gets a first turn.
    """

    candidates: int | None = None
    needs_training = True

    def __post_init__(self) -> None:
        if self.candidates is not None and self.candidates < self.count:
            raise ValueError(f"candidates must be at least count ({self.count})")

    def select(self, seen: Observation) -> Bools:
        with blame("selection.name highest-loss"):
            loss = np.nan_to_num(seen.metric("train_loss"), nan=np.inf)
        if seen.signals and seen.signals.metrics and "train_loss" not in seen.signals.metrics:
            raise RunError("selection highest-loss: learning.trainer must return a train_loss")
        # The top of log-weights plus Gumbel noise is a weighted draw without replacement.
        lots = np.log(np.maximum(seen.samples, 1)) + self.generator.gumbel(size=seen.snr.shape)
        drawn = top(self.candidates or 2 * self.count, ~seen.busy, lots)
        return top(self.count, drawn, ~seen.busy, loss)


SELECTORS: dict[str, Callable[..., Selector]] = {
    "random": RandomSelector,
    "oldest": Oldest,
    "best-channel": BestChannel,
    "highest-loss": HighestLoss,
}
