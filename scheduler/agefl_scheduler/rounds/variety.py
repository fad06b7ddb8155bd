"""Random networks, on which a policy learns to schedule any network."""

import math
from typing import Any

import numpy as np

from agefl_scheduler.variety import Dice
from agefl_sim.arrays import Bools
from agefl_sim.rounds.env import RoundsVectorEnv
from agefl_sim.rounds.fleet import DEFAULT_WORKLOAD, Fleet
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.settings import Cost, Network

SIZES = (3, 6, 12, 32, 72)


def random_network(dice: Dice, devices: int, selected: int) -> tuple[Network, Cost]:
    """A network whose settings are each the default, or drawn widely around it."""
    train_cycles = DEFAULT_WORKLOAD.train_cycles * dice.usually(1, dice.between(0.2, 4))
    model_size = dice.usually(1, dice.between(0.2, 6))
    samples = dice.usually(256, round(dice.between(64, 512)))
    speed = dice.usually(1, dice.between(0.6, 2))
    job_s = samples * (train_cycles + 2.5e6) / (1.5e9 * speed) + 0.4
    network = Network(
        devices=devices,
        distance_m=dice.usually(None, dice.between(50, dice.between(150, 400), devices)),
        fading=dice.usually("rayleigh", "none", odds=0.95),
        max_cpu_hz=dice.between(dice.between(0.5, 1.4) * speed * 1e9, speed * 2.2e9, devices),
        cpu_load=dice.usually(0.0, dice.between(0.1, 0.7)),
        bandwidth_hz=selected * 5e6 / 6 * model_size * dice.between(0.4, 3),
        power_w=dice.usually(0.5, dice.between(0.1, 1.5), odds=0.7),
        buffer_samples=samples,
        collect_cycles=dice.usually(2.5e6, dice.between(0.8e6, 6e6), odds=0.7),
        train_cycles=train_cycles,
        model_bits=DEFAULT_WORKLOAD.model_bits * model_size,
        request_gap_s=dice.usually(dice.usually(5.0, dice.between(0.3, 40)), 0.0, odds=0.93),
        rounds_per_request=dice.usually(1, round(dice.between(2, 6)), odds=0.85),
        deadline_s=job_s * dice.usually(dice.between(0.6, 2.5), dice.between(2, 20), odds=0.85),
        close_after=dice.usually(None, round(dice.between(1, selected)), odds=0.92),
        max_age_s=dice.usually(20.0, dice.between(5, 60)),
        data_cache=dice.usually(True, False, odds=0.75),
        model_cache=dice.usually(True, False, odds=0.75),
    )
    cost = Cost(
        age_weight=dice.usually(0.1, dice.between(0.01, 1.5)),
        energy_weight=dice.usually(1.0, dice.between(0.1, 6)),
        latency_weight=dice.usually(1.0, dice.between(0.1, 5)),
    )
    return network, cost


class VariedNetworks(RoundsVectorEnv):
    """Draws new networks for every episode. Some select only a part of their devices."""

    def __init__(self, num_envs: int, devices: int, **settings: Any) -> None:
        super().__init__(num_envs, network={"devices": devices}, selector=self, **settings)

    def begin(self, seed: int) -> None:
        dice, devices = Dice(self.np_random), self.fleet.shape[-1]
        groups = range(self.num_envs // self.copies)
        counts = [
            dice.usually(devices, dice.between(devices / 20, devices * 0.7), 0.65) for _ in groups
        ]
        networks = [random_network(dice, devices, math.ceil(count)) for count in counts]
        self.fleet = Fleet.of(networks, self.copies)
        self.counts = np.ceil(counts).repeat(self.copies)[:, None]
        self.preferences = self.np_random.integers(3, size=(len(groups), 1)).repeat(self.copies, 0)
        super().begin(seed)

    def select(self, seen: Observation) -> Bools:
        """At random, by AoI or by channel, as the built-in selectors do."""
        lots = self.np_random.random(seen.snr[:: self.copies].shape).repeat(self.copies, axis=0)
        score = np.choose(self.preferences, [lots, seen.aoi_s, seen.snr])
        return np.lexsort([-score, seen.busy]).argsort() < self.counts
