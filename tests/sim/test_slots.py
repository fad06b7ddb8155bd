from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agefl_sim.arrays import top
from agefl_sim.slots.settings import Cell
from agefl_sim.slots.simulator import SlotSimulator
from tests.support import played

DEVICES, SLOTS = 5, 30
cells = st.builds(
    Cell, devices=st.just(DEVICES), channels=st.integers(1, 5), max_age_slots=st.integers(1, 6)
)


@dataclass
class Dealt:
    numbers: np.ndarray  # (slots, 3, cells, devices)

    def fading(self, slot):
        return self.numbers[slot - 1, 0]

    def arrivals(self, slot):
        return (1.5 * self.numbers[slot - 1, 1]).astype(int)


def steps(cell, numbers):
    simulator = SlotSimulator(cell, Dealt(numbers), numbers.shape[2])
    for scores in numbers[:, 2]:
        seen, chosen = simulator.observe(), top(cell.channels, scores)
        yield seen, chosen, simulator.step(seen, chosen), simulator.queue


def numbers_for(seed, count):
    return np.random.default_rng(seed).exponential(size=(SLOTS, 3, count, DEVICES))


@given(cells, st.integers(0, 999))
def test_every_packet_is_sent_dropped_or_queued(cell, seed):
    balance = 0
    for _, _, metrics, queue in steps(cell, numbers_for(seed, 1)):
        balance += metrics.arrived - metrics.sent - metrics.dropped
        assert balance == queue.sum()


@given(cells, st.integers(0, 999))
def test_queues_act_as_lists_of_packets_that_are_never_sent_too_old(cell, seed):
    numbers, queues = numbers_for(seed, 1), [[] for _ in range(DEVICES)]
    for seen, chosen, metrics, _ in steps(cell, numbers):
        sent, dropped = [], 0
        for device, ages in enumerate(queues):  # oldest first
            count = seen.capacity[0, device] * chosen[0, device]
            sent += ages[:count]
            dropped += ages[count:].count(cell.max_age_slots)
            new = [1] * Dealt(numbers).arrivals(seen.slot)[0, device]
            queues[device] = [age + 1 for age in ages[count:] if age < cell.max_age_slots] + new
        assert (metrics.sent, metrics.dropped) == (len(sent), dropped)
        assert max(sent, default=0) <= cell.max_age_slots


@given(cells, st.integers(0, 999))
def test_a_batch_equals_its_cells_one_by_one(cell, seed):
    numbers = numbers_for(seed, 3)
    together = np.array([step[2] for step in steps(cell, numbers)])
    for index in range(3):
        alone = [step[2] for step in steps(cell, numbers[:, :, [index]])]
        np.testing.assert_array_equal(together[:, :, [index]], alone)


def test_drop_ratio_and_packets_per_joule_by_hand():
    # At 100 m the SNR is 200, so a slot carries ⌊0.39 × log2(201)⌋ = 2 packets.
    cell = {"devices": 2, "channels": 2, "max_age_slots": 1, "distance_m": 100}
    script = [
        {"chosen": [0], "arrivals": [3, 4]},  # The queues are still empty.
        {"chosen": [0], "arrivals": [1, 0]},  # Device 0 sends 2; 1 + 4 are dropped.
        {"chosen": [0, 1], "arrivals": [2, 0]},  # Device 0 sends 1.
    ]
    summary = played({"cell": cell, "script": script}, "iiot").summary
    assert summary["drop_ratio"] == 5 / 10
    # Four devices were chosen, empty or not, each for 2 ms at 2 W.
    assert summary["packets_per_joule"] == pytest.approx(3 / (4 * 2e-3 * 2))
