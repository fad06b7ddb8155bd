"""The Q-network that all devices share, its features, and the scheduler that follows it.

The network values one device's waiting or sending by what that would leave behind (the afterstate),
so both actions share its weights. Counts and ages enter as logarithms, so that one network serves
cells of any load. A policy file names the features that it reads: a new one can be added, but the
expression of an old one must never change.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from agefl_scheduler.networks import Weights, perceptron
from agefl_scheduler.policy import Policy
from agefl_scheduler.slots.baselines import best_senders
from agefl_sim.arrays import Bools, Floats, Ints, columns
from agefl_sim.slots.queues import age_penalty, chance_of_capacity, device_utility, wait_or_send
from agefl_sim.slots.settings import Cell
from agefl_sim.slots.simulator import SlotObservation
from agefl_sim.state import Stateful

VALUE_UNIT = 4.0
"""Future values well below this are learnt as they are, and larger ones as logarithms."""

_SLOTS_LEFT = (1, 2, 3, 5, 8)
_LOWEST_UTILITY = -1e6
_LONG_QUEUE, _USUAL_QUEUE = 40, 8  # packets
_HIGH_AOI = 4  # age thresholds
_USUAL_THRESHOLD, _ALPHA_SCALE, _BETA_SCALE = 5, 5, 3  # bring the default cell's values near 0 to 1


class Afterstate(NamedTuple):
    """What waiting (0) or sending (1) would leave; each array is (..., devices, 2)."""

    cell: Cell
    utility: Floats
    sent: Ints
    aoi: Floats
    due: dict[int, Floats]
    """The packets kept that have at most so many slots left."""
    kept: Floats
    summed_age: Ints


SLOT_FEATURES: dict[str, Callable[[Afterstate], Any]] = {
    "utility": lambda after: np.maximum(after.utility, _LOWEST_UTILITY),
    "sent": lambda after: np.log1p(after.sent),
    "due_in_1": lambda after: np.log1p(after.due[1]),
    "due_in_2": lambda after: np.log1p(after.due[2]),
    "due_in_3": lambda after: np.log1p(after.due[3]),
    "due_in_5": lambda after: np.log1p(after.due[5]),
    "due_in_8": lambda after: np.log1p(after.due[8]),
    "log_kept": lambda after: np.log1p(after.kept),
    "kept": lambda after: np.minimum(after.kept, _LONG_QUEUE) / _USUAL_QUEUE,
    "kept_age": lambda after: np.log1p(after.summed_age / np.maximum(after.kept, 1)),
    "log_aoi": lambda after: np.log(after.aoi),
    "aoi": lambda after: np.minimum(after.aoi / after.cell.max_age_slots, _HIGH_AOI),
    "next_penalty": lambda after: np.log1p(age_penalty(after.cell, after.aoi + 1)),
}
CELL_FEATURES: dict[str, Callable[[Cell], Any]] = {
    "arrival_rate": lambda cell: np.log1p(cell.arrival_rates),
    "capacity": lambda cell: np.log1p(_mean_capacity(cell)),
    "can_send": lambda cell: chance_of_capacity(cell, 1, cell.mean_snr),
    "channel_share": lambda cell: np.log(min(cell.channels / cell.devices, 1)),
    "load": lambda cell: np.log(_load(cell) + 0.01),
    "max_age": lambda cell: np.log(cell.max_age_slots / _USUAL_THRESHOLD),
    "alpha": lambda cell: np.log1p(_ALPHA_SCALE * cell.alpha),
    "beta": lambda cell: np.log1p(_BETA_SCALE * cell.beta),
}
"""The features that stay the same in every slot."""

FEATURES = (*SLOT_FEATURES, *CELL_FEATURES)
"""What a new policy reads. `q_values` relies on the first two."""
_FORMAT_1_FEATURES = (*tuple(SLOT_FEATURES)[:13], *tuple(CELL_FEATURES)[:8])


def _mean_capacity(cell: Cell) -> Floats:
    return cell.packets_per_bit * np.log2(1 + cell.mean_snr)


def _load(cell: Cell) -> float:
    """The packets that arrive in a slot, over those that the channels usually carry."""
    return cell.arrival_rates.sum() / (cell.channels * _mean_capacity(cell).mean() + 1e-9)


class Describer:
    """Turns a cell's observations into rows of the named features."""

    def __init__(self, cell: Cell, names: Sequence[str] = FEATURES) -> None:
        self.cell, self.names = cell, names
        self.constants = {
            name: np.reshape(feature(cell), (-1, 1)) for name, feature in CELL_FEATURES.items()
        }
        slots_left = cell.max_age_slots - np.arange(1, cell.max_age_slots + 1)
        # Sums the packets that are kept: those due within each of _SLOTS_LEFT, and all.
        due = slots_left[:, None] <= np.append(_SLOTS_LEFT, cell.max_age_slots)
        self.due = (due & (slots_left[:, None] > 0)).astype(float)

    def rows(self, seen: SlotObservation) -> Floats:
        """(..., devices, 2, features): a row for waiting, and one for sending."""
        cell, constants = self.cell, self.constants
        served, aoi = wait_or_send(seen.queue, seen.capacity, seen.aoi)
        sums = served.queue.reshape(-1, cell.max_age_slots) @ self.due
        *due, kept = sums.T.reshape(-1, *aoi.shape)
        after = Afterstate(
            cell=cell,
            utility=device_utility(cell, served, aoi),
            sent=served.sent,
            aoi=aoi,
            due=dict(zip(_SLOTS_LEFT, due, strict=True)),
            kept=kept,
            summed_age=served.queue[..., :-1] @ np.arange(1, cell.max_age_slots),
        )
        return columns(
            *(constants[n] if n in constants else SLOT_FEATURES[n](after) for n in self.names)
        )


def q_values(xp: ModuleType, weights: Weights, rows: Any, own_utility: bool) -> Any:
    """Q for each row. Where the reward is a device's own utility, only the future is learnt."""
    if own_utility:  # Age penalties are exponential, so large values are learnt as logarithms.
        future = perceptron(weights, rows[..., 2:])[..., 0]
        return rows[..., 0] + VALUE_UNIT * xp.sinh(future.clip(-20, 20))
    return perceptron(weights, rows[..., 1:])[..., 0]


class QScheduler(Stateful):
    """Chooses the devices with the highest advantage of sending.

    Raises:
        InputError: If the policy is damaged, or reads a feature that this version lacks.
    """

    STATE = ()

    def __init__(self, policy: Policy, cell: Cell) -> None:
        names = policy.features(FEATURES, _FORMAT_1_FEATURES)
        self.weights = policy.weights
        self.own_utility = policy.details.get("reward") == "utility"
        self.describer = Describer(cell, names)
        try:
            q_values(np, self.weights, np.ones((1, len(names)), dtype=np.float32), self.own_utility)
        except (KeyError, ValueError):
            raise policy.damaged() from None

    def choose(self, seen: SlotObservation) -> Bools:
        rows = self.describer.rows(seen)
        return best_senders(seen, q_values(np, self.weights, rows, self.own_utility))
