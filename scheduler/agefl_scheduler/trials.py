"""A scheduler's mean figures over a batch of networks or cells, with no run folder."""

from collections.abc import Sequence

import numpy as np

from agefl_sim.rounds.timeline import Timeline
from agefl_sim.slots.settings import Cell
from agefl_sim.slots.simulator import RandomDraws, SlotScheduler, SlotSimulator

ROUND_FIGURES = ("cost", "latency_s", "age_s", "energy_j")
SLOT_FIGURES = ("utility", "reward", "aoi", "violations")


def round_means(timeline: Timeline, rounds: int) -> dict[str, float]:
    """Play some rounds, and average `ROUND_FIGURES`."""
    return _means([timeline.step().figures for _ in range(rounds)], ROUND_FIGURES)


def slot_means(
    scheduler: SlotScheduler, cell: Cell, seed: int, slots: int, cells: int
) -> dict[str, float]:
    """Play some slots, and average `SLOT_FIGURES` from when the queues have filled."""
    simulator, played = SlotSimulator(cell, RandomDraws(cell, seed, cells), cells), []
    for _ in range(slots):
        seen = simulator.observe()
        played.append(simulator.step(seen, np.asarray(scheduler.choose(seen))))
    return _means(played[slots // 5 :], SLOT_FIGURES)


def _means(steps: Sequence[object], names: tuple[str, ...]) -> dict[str, float]:
    return {name: float(np.mean([getattr(step, name) for step in steps])) for name in names}
