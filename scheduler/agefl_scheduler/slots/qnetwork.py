"""The Q-network that all devices share, and the scheduler that follows it."""

from types import ModuleType
from typing import Any

import numpy as np

from agefl_scheduler.networks import Weights, perceptron
from agefl_scheduler.policy import Policy
from agefl_scheduler.slots.baselines import best_senders
from agefl_sim.arrays import Bools, Floats, columns
from agefl_sim.slots.queues import age_penalty, chance_of_capacity, device_utility, wait_or_send
from agefl_sim.slots.settings import Cell
from agefl_sim.slots.simulator import SlotObservation

_SLOTS_LEFT = np.array([1, 2, 3, 5, 8])
FEATURES = 21
VALUE_UNIT = 4.0


class Describer:
    """Describes each device's two actions by what they would leave behind."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        rates, mean_snr = cell.arrival_rates[:, None], cell.mean_snr[:, None]
        capacity = cell.packets_per_bit * np.log2(1 + mean_snr)
        self.constants = (
            np.log1p(rates),
            np.log1p(capacity),
            chance_of_capacity(cell, 1, mean_snr),
            np.log(min(cell.channels / cell.devices, 1)),
            np.log(rates.sum() / (cell.channels * capacity.mean() + 1e-9) + 0.01),
            np.log(cell.max_age_slots / 5),
            np.log1p(5 * cell.alpha),
            np.log1p(3 * cell.beta),
        )
        slots_left = cell.max_age_slots - np.arange(1, cell.max_age_slots + 1)
        # Sums the packets that are kept: those due within each of _SLOTS_LEFT, and all.
        due = slots_left[:, None] <= np.append(_SLOTS_LEFT, cell.max_age_slots)
        self.due = (due & (slots_left[:, None] > 0)).astype(float)

    def rows(self, seen: SlotObservation) -> Floats:
        """(..., devices, 2, FEATURES). Feature 0 is the device's utility in this slot."""
        cell = self.cell
        served, aoi = wait_or_send(seen.queue, seen.capacity, seen.aoi)
        due = served.queue.reshape(-1, cell.max_age_slots) @ self.due
        due = due.T.reshape(-1, *aoi.shape)
        summed_age = served.queue[..., :-1] @ np.arange(1, cell.max_age_slots)
        return columns(
            np.maximum(device_utility(cell, served, aoi), -1e6),
            np.log1p(served.sent),
            *np.log1p(due),
            np.minimum(due[-1], 40) / 8,
            np.log1p(summed_age / np.maximum(due[-1], 1)),
            np.log(aoi),
            aoi.clip(max=4 * cell.max_age_slots) / cell.max_age_slots,
            np.log1p(age_penalty(cell, aoi + 1)),
            *self.constants,
        )


def q_values(xp: ModuleType, weights: Weights, rows: Any, own_utility: bool) -> Any:
    """Q for each row. Where the reward is a device's own utility, only the future is learnt."""
    if own_utility:  # Age penalties are exponential, so large values are learnt as logarithms.
        future = perceptron(weights, rows[..., 2:])[..., 0]
        return rows[..., 0] + VALUE_UNIT * xp.sinh(future.clip(-20, 20))
    return perceptron(weights, rows[..., 1:])[..., 0]


class QScheduler:
    """Chooses the devices with the highest advantage of sending."""

    def __init__(self, policy: Policy, cell: Cell) -> None:
        self.weights = policy.weights
        self.own_utility = policy.details.get("reward") == "utility"
        self.describer = Describer(cell)
        try:
            q_values(np, self.weights, np.ones((1, FEATURES), dtype=np.float32), self.own_utility)
        except (KeyError, ValueError):
            raise policy.damaged() from None

    def choose(self, seen: SlotObservation) -> Bools:
        rows = self.describer.rows(seen)
        return best_senders(seen, q_values(np, self.weights, rows, self.own_utility))
