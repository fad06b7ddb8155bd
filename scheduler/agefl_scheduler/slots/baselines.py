"""Schedulers that follow a fixed rule."""

import numpy as np

from agefl_sim.arrays import Bools, Floats, top
from agefl_sim.slots.simulator import SlotObservation, SlotScheduler


class RoundRobin:
    """The devices in turn, empty or not."""

    def choose(self, seen: SlotObservation) -> Bools:
        cell = seen.cell
        place = (np.arange(cell.devices) - (seen.slot - 1) * cell.channels) % cell.devices
        return np.broadcast_to(place < cell.channels, seen.aoi.shape)


class Greedy:
    """The longest queues."""

    def choose(self, seen: SlotObservation) -> Bools:
        return top(seen.cell.channels, seen.queued)


class MaxWeight:
    """The highest sendable packets × AoI."""

    def choose(self, seen: SlotObservation) -> Bools:
        return top(seen.cell.channels, seen.sendable * seen.aoi)


class MaxRate:
    """The most sendable packets, with ties to the higher AoI."""

    def choose(self, seen: SlotObservation) -> Bools:
        return top(seen.cell.channels, seen.sendable, seen.aoi)


def best_senders(seen: SlotObservation, values: Floats) -> Bools:
    """The devices whose value of sending is furthest above that of waiting, (..., devices, 2)."""
    can_send = seen.sendable > 0
    return top(seen.cell.channels, can_send, values[..., 1] - values[..., 0]) & can_send


BASELINES: dict[str, type[SlotScheduler]] = {
    "round-robin": RoundRobin,
    "greedy": Greedy,
    "max-weight": MaxWeight,
    "max-rate": MaxRate,
}
