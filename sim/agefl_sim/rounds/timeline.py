"""A simulator driven by a selector and a scheduler."""

from dataclasses import dataclass, replace

import numpy as np

from agefl_sim.arrays import Bools
from agefl_sim.rounds.decisions import Scheduler, Selector
from agefl_sim.rounds.observation import Observation, Signals
from agefl_sim.rounds.simulator import Outcome, RoundSimulator


def observe_and_select(
    simulator: RoundSimulator, selector: Selector | None, signals: Signals | None = None
) -> Observation:
    """The scheduler's view of the next round. With no selector, every device is selected."""
    seen = simulator.observe()
    if signals is not None:
        seen = replace(seen, signals=signals)
    if selector is not None:
        seen = replace(seen, selected=np.full(seen.snr.shape, selector.select(seen), dtype=bool))
    return seen


@dataclass
class Timeline:
    """All of a run but its learning."""

    simulator: RoundSimulator
    selector: Selector | None
    scheduler: Scheduler

    def step(self) -> Outcome:
        """Play a round in which no client fails."""
        self.open(observe_and_select(self.simulator, self.selector))
        return self.simulator.close()

    def open(self, seen: Observation) -> Bools:
        """Schedule and open a round, and return the devices that start a job."""
        return self.simulator.open(seen, self.scheduler.decide(seen))
