"""The relaxed problem, which gives an upper bound on utility and the `index` scheduler.

Asking for at most `channels` senders on average, not in every slot, puts a price on a channel and
splits the cell into one small Markov decision process for each device. For any price, the sum
of their optimal gains plus price × channels bounds every scheduler; the lowest such sum is kept.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import optimize, stats

from agefl_scheduler.slots.baselines import best_senders
from agefl_sim.arrays import Bools, Floats, Ints
from agefl_sim.errors import InputError
from agefl_sim.slots.queues import (
    age_penalty,
    chance_of_capacity,
    device_utility,
    serve,
    wait_or_send,
)
from agefl_sim.slots.settings import PENALTY_CAP, Cell
from agefl_sim.slots.simulator import SlotObservation

MAX_WORK = 200_000_000
"""States × capacities, summed over unlike devices, that can be solved in seconds."""

_RARE = 1e-4
_MAX_SWEEPS = 300


def _limits(cell: Cell) -> tuple[int, int]:
    """The most packets of one age, and the highest capacity, that are not too rare to model."""
    packets = max(int(stats.poisson.isf(_RARE, max(cell.arrival_rates.max(), 1e-9))), 1)
    best = cell.packets_per_bit * np.log2(1 - cell.mean_snr.max() * np.log(_RARE))
    return packets, int(min(best + 1, packets * cell.max_age_slots))


def why_too_large(cell: Cell) -> str | None:
    """The reason that the relaxed problem cannot be solved in seconds, if there is one."""
    packets, capacity = _limits(cell)
    kinds = len(set(zip(cell.mean_snr, cell.arrival_rates, strict=True)))
    states = (packets + 1) ** cell.max_age_slots * PENALTY_CAP * cell.max_age_slots
    if max(states, 10_000) * capacity * max(kinds, 8) <= MAX_WORK:
        return None
    return (
        f"it solves a problem of {packets + 1}^{cell.max_age_slots} queue states for each of "
        f"{kinds} kinds of device, which is too large (about 20 devices at max_age_slots = 6, or "
        "150 at 5, is the limit); max-rate and sddqn take any cell"
    )


class _DeviceProblem:
    """The states and moves that all devices share.

    A queue is numbered by its counts as digits, youngest first. `values[aoi - 1, kept]` is the
    value of ending a slot with that AoI and with the packets `kept`, which leave out the dropped.
    """

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.packets, self.capacity = _limits(cell)
        self.digits = (self.packets + 1) ** np.arange(cell.max_age_slots)[::-1]
        queues = np.arange(self.digits[0] * (self.packets + 1))[:, None] // self.digits
        queues %= self.packets + 1
        self.aoi = np.arange(1, PENALTY_CAP * cell.max_age_slots + 1)
        self.next_aoi = np.minimum(self.aoi + 1, self.aoi[-1])
        self.penalty = age_penalty(cell, self.next_aoi)[:, None].astype(np.float32)
        self.dropped = queues[:, -1].astype(np.float32)
        self.moves = []
        for capacity in range(1, self.capacity + 1):
            # The last capacity stands for all higher ones, so it is credited with the whole queue.
            served = serve(queues, np.array(capacity if capacity < self.capacity else 10**9))
            aoi = np.minimum(served.newest_age, self.aoi[-1])
            utility = np.where(served.sent > 0, device_utility(cell, served, aoi), -np.inf)
            after = (aoi - 1) * self.digits[0] + self.kept(served.queue)
            self.moves.append((utility.astype(np.float32), after))

    def kept(self, queue: Ints) -> Ints:
        """The number of what is left of a queue once its oldest packets are dropped."""
        return np.minimum(queue[..., :-1], self.packets) @ self.digits[1:]

    def solve(self, values: Floats, kind: Floats, price: float, spread: float) -> Floats:
        """Relative value iteration on `values`, in place, until the gain is known within `spread`.

        Returns an estimate of the device's gain, and a bound on it.
        """
        mean_snr, rate = kind
        at_least = chance_of_capacity(self.cell, np.arange(self.capacity + 1), mean_snr)
        chances = -np.diff(at_least, append=0).astype(np.float32)
        arrivals = stats.poisson.pmf(np.arange(self.packets + 1), rate).astype(np.float32)
        arrivals[-1] += 1 - arrivals.sum()
        for _ in range(_MAX_SWEEPS):
            wait = (values[self.next_aoi - 1] - self.penalty).repeat(self.packets + 1, axis=1)
            wait -= self.dropped
            best = chances[0] * wait
            for chance, (utility, after) in zip(chances[1:], self.moves, strict=True):
                if chance > 1e-9:
                    send = utility + values.take(after) - np.float32(price)
                    best += chance * np.maximum(wait, send)
            updated = arrivals @ best.reshape(len(self.aoi), self.packets + 1, -1)
            change = updated - values
            values[...] = updated - updated[0, 0]
            if np.ptp(change) < spread + 1e-6 * np.ptp(values):
                break
        # Packets beyond the modelled number could each be worth one more.
        beyond = max(rate - arrivals @ np.arange(self.packets + 1), 0)
        return np.array([change[0, 0], change.max() + beyond], dtype=float)


@dataclass(frozen=True)
class Relaxation:
    """The solved problem. As a scheduler, it chooses the devices that gain most from sending."""

    bound: float
    price: float
    problem: _DeviceProblem
    values: Floats  # (kinds of device, AoI, kept)
    kinds: Ints

    def choose(self, seen: SlotObservation) -> Bools:
        served, aoi = wait_or_send(seen.queue, seen.capacity, seen.aoi)
        row = np.minimum(aoi, self.problem.aoi[-1]).astype(int) - 1
        future = self.values[self.kinds[:, None], row, self.problem.kept(served.queue)]
        return best_senders(seen, device_utility(seen.cell, served, aoi) + future)


def require_small(cell: Cell) -> None:
    """Refuse a cell that is too large."""
    if reason := why_too_large(cell):
        raise InputError(f"scheduler.name: index cannot serve this cell: {reason}")


def relax(cell: Cell) -> Relaxation:
    """Solve a cell's relaxed problem."""
    require_small(cell)
    return _relax(cell.model_dump_json())


@lru_cache(maxsize=4)
def _relax(cell_json: str) -> Relaxation:
    cell = Cell.model_validate_json(cell_json)
    problem = _DeviceProblem(cell)
    devices = np.stack([cell.mean_snr, cell.arrival_rates], axis=1)
    unlike, kinds, counts = np.unique(devices, axis=0, return_inverse=True, return_counts=True)
    values = np.zeros((len(unlike), len(problem.aoi), problem.digits[0]), dtype=np.float32)

    def dual(price: float, spread: float = 2e-3) -> Floats:
        gains = [problem.solve(*each, price, spread) for each in zip(values, unlike, strict=True)]
        return counts @ gains + price * cell.channels

    # The bound is convex in the price, so widen the range until its minimum lies inside.
    low, high = 0.0, 4.0
    while True:
        price = optimize.minimize_scalar(
            lambda price: dual(price)[0], bounds=(low, high), options={"xatol": high / 100}
        ).x
        if price < 0.95 * high:
            return Relaxation(float(dual(price, 1e-4)[1]), float(price), problem, values, kinds)
        low, high = 0.9 * high, 4 * high
