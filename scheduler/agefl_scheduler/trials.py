"""A scheduler's mean metrics over a batch of networks or cells, with no run folder."""

from collections.abc import Sequence

import numpy as np

from agefl_sim.rounds.decisions import Scheduler, Selector
from agefl_sim.rounds.simulator import RoundSimulator
from agefl_sim.slots.settings import Cell
from agefl_sim.slots.simulator import RandomDraws, SlotScheduler, SlotSimulator

ROUND_METRICS = ("cost", "latency_s", "age_s", "energy_j")
SLOT_METRICS = ("utility", "reward", "aoi", "violations")


def round_means(
    simulator: RoundSimulator, selector: Selector | None, scheduler: Scheduler, rounds: int
) -> dict[str, float]:
    """Play some rounds, and average `ROUND_METRICS`."""
    return _means(
        [simulator.step(selector, scheduler).metrics for _ in range(rounds)], ROUND_METRICS
    )


def slot_means(
    scheduler: SlotScheduler, cell: Cell, seed: int, slots: int, cells: int
) -> dict[str, float]:
    """Play some slots, and average `SLOT_METRICS` from when the queues have filled."""
    simulator, played = SlotSimulator(cell, RandomDraws(cell, seed, cells), cells), []
    for _ in range(slots):
        seen = simulator.observe()
        played.append(simulator.step(seen, np.asarray(scheduler.choose(seen))))
    return _means(played[slots // 5 :], SLOT_METRICS)


def _means(steps: Sequence[object], names: tuple[str, ...]) -> dict[str, float]:
    return {name: float(np.mean([getattr(step, name) for step in steps])) for name in names}
