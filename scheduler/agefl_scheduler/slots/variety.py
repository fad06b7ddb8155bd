"""Random cells, on which a policy learns to schedule any cell."""

import numpy as np

from agefl_scheduler.variety import Dice
from agefl_sim.slots.settings import Cell


def random_cell(dice: Dice) -> Cell:
    """A cell with contested channels: in most, each is offered 1.4 to 3.6 packets a slot."""
    devices = round(dice.between(8, 100))
    channels = max(
        round(devices * dice.usually(dice.between(0.12, 0.75), dice.between(0.03, 0.2), odds=0.8)),
        1,
    )
    spread = dice.usually(1.0, dice.between(1.2, 5))
    rates = np.array(dice.between(1 / spread, spread, devices))
    rates = dice.usually(
        rates, np.where(rates > dice.generator.choice(rates), spread**2, 1.0), odds=0.8
    )
    rates *= (
        dice.usually(dice.between(1.4, 3.6), dice.between(0.6, 6), odds=0.7)
        * channels
        / rates.sum()
    )
    threshold = round(dice.between(2.5, 18))
    return Cell(
        devices=devices,
        channels=channels,
        arrival_rate=rates.tolist(),
        max_age_slots=threshold,
        distance_m=dice.usually(None, dice.between(60, dice.between(150, 300), devices), odds=0.7),
        bandwidth_hz=dice.usually(2e5, dice.between(1.4e5, 4e5), odds=0.8),
        alpha=dice.usually(0.1, dice.between(0.03, 0.4), odds=0.8),
        beta=min(dice.usually(0.3, dice.between(0.1, 0.4), odds=0.8), 4.5 / threshold),
    )
