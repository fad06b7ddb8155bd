"""Random cells, on which a policy learns to schedule any cell."""

import numpy as np

from agefl_scheduler.scenario_sampler import ScenarioSampler
from agefl_sim.slots.settings import Cell


def random_cell(sampler: ScenarioSampler) -> Cell:
    """A cell with contested channels: in most, each is offered 1.4 to 3.6 packets a slot."""
    devices = round(sampler.between(8, 100))
    channels = max(
        round(
            devices
            * sampler.usually(sampler.between(0.12, 0.75), sampler.between(0.03, 0.2), odds=0.8)
        ),
        1,
    )
    spread = sampler.usually(1.0, sampler.between(1.2, 5))
    rates = np.array(sampler.between(1 / spread, spread, devices))
    rates = sampler.usually(
        rates, np.where(rates > sampler.generator.choice(rates), spread**2, 1.0), odds=0.8
    )
    rates *= (
        sampler.usually(sampler.between(1.4, 3.6), sampler.between(0.6, 6), odds=0.7)
        * channels
        / rates.sum()
    )
    threshold = round(sampler.between(2.5, 18))
    return Cell(
        devices=devices,
        channels=channels,
        arrival_rate=rates.tolist(),
        max_age_slots=threshold,
        distance_m=sampler.usually(
            None, sampler.between(60, sampler.between(150, 300), devices), odds=0.7
        ),
        bandwidth_hz=sampler.usually(2e5, sampler.between(1.4e5, 4e5), odds=0.8),
        alpha=sampler.usually(0.1, sampler.between(0.03, 0.4), odds=0.8),
        beta=min(sampler.usually(0.3, sampler.between(0.1, 0.4), odds=0.8), 4.5 / threshold),
    )
