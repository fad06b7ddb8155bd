"""Random networks, on which a policy learns to schedule any network."""

import math
from typing import Any

import numpy as np

from agefl_scheduler.rounds.selectors import readiness
from agefl_scheduler.scenario_sampler import ScenarioSampler
from agefl_sim.arrays import Bools
from agefl_sim.rounds.env import RoundsVectorEnv
from agefl_sim.rounds.fleet import DEFAULT_WORKLOAD, Fleet
from agefl_sim.rounds.jobs import Work
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.settings import Cost, Network

SIZES = (3, 6, 12, 32, 72)
CELL_SIZES = (3, 10, 24, 80)
MACRO_CELL = {"path_loss_db": 128.1, "reference_m": 1000, "path_loss_exponent": 3.76}
_USUAL_BITS_PER_HZ = 4


def random_network(sampler: ScenarioSampler, devices: int, selected: int) -> tuple[Network, Cost]:
    """A network whose settings are each the default, or drawn widely around it."""
    train_cycles = DEFAULT_WORKLOAD.train_cycles * sampler.usually(1, sampler.between(0.2, 4))
    model_size = sampler.usually(1, sampler.between(0.2, 6))
    samples = sampler.usually(256, round(sampler.between(64, 512)))
    speed = sampler.usually(1, sampler.between(0.6, 2))
    job_s = samples * (train_cycles + 2.5e6) / (1.5e9 * speed) + 0.4
    network = Network(
        devices=devices,
        distance_m=sampler.usually(None, sampler.between(50, sampler.between(150, 400), devices)),
        fading=sampler.usually("rayleigh", "none", odds=0.95),
        max_cpu_hz=sampler.between(sampler.between(0.5, 1.4) * speed * 1e9, speed * 2.2e9, devices),
        cpu_load=sampler.usually(0.0, sampler.between(0.1, 0.7)),
        bandwidth_hz=selected * 5e6 / 6 * model_size * sampler.between(0.4, 3),
        power_w=sampler.usually(0.5, sampler.between(0.1, 1.5), odds=0.7),
        buffer_samples=samples,
        collect_cycles=sampler.usually(2.5e6, sampler.between(0.8e6, 6e6), odds=0.7),
        train_cycles=train_cycles,
        model_bits=DEFAULT_WORKLOAD.model_bits * model_size,
        request_gap_s=sampler.usually(
            sampler.usually(5.0, sampler.between(0.3, 40)), 0.0, odds=0.93
        ),
        rounds_per_request=sampler.usually(1, round(sampler.between(2, 6)), odds=0.85),
        deadline_s=job_s
        * sampler.usually(sampler.between(0.6, 2.5), sampler.between(2, 20), odds=0.85),
        close_after=sampler.usually(None, round(sampler.between(1, selected)), odds=0.92),
        max_age_s=sampler.usually(20.0, sampler.between(5, 60)),
        data_cache=sampler.usually(True, False, odds=0.75),
        model_cache=sampler.usually(True, False, odds=0.75),
    )
    cost = Cost(
        age_weight=sampler.usually(0.1, sampler.between(0.01, 1.5)),
        energy_weight=sampler.usually(1.0, sampler.between(0.1, 6)),
        latency_weight=sampler.usually(1.0, sampler.between(0.1, 5)),
    )
    return network, cost


def random_cell(sampler: ScenarioSampler, devices: int, selected: int) -> tuple[Network, Cost]:
    """A random network, with most or some of the features that make one more than basic."""
    basic, cost = random_network(sampler, devices, selected)
    usually, between = sampler.usually, sampler.between
    values = basic.model_dump(exclude={"close_after"})
    values |= {"power_control": usually(True, False, odds=0.6)}
    if usually(True, False, odds=0.75):
        values |= MACRO_CELL | {"noise_w": None, "noise_dbm_hz": -174, "distance_m": None}
        values |= {"cell_radius_m": between(150, 800), "shadowing_db": usually(8.0, between(1, 10))}
        values |= {"power_w": usually(0.2, between(0.02, 1))}
    if usually(True, False):  # Data is stored, and rounds mostly follow at once.
        samples = between(20, 800) * np.array(usually([1] * devices, between(0.3, 2, devices), 0.7))
        values |= {"local_data": "partition", "buffer_samples": samples.round().tolist()}
        values |= {"request_gap_s": usually(0.0, basic.request_gap_s, odds=0.7)}
    if usually(False, True, odds=0.65):
        values |= {"loss_rate": usually(0.0, between(0.02, 0.3))}
        values |= {"loss_threshold_db": usually(10 * math.log10(between(0.3, 10)), None, 0.7)}
    if usually(False, True, odds=0.7):
        spell_s = between(5, 300)
        values |= {"online_s": spell_s, "offline_s": spell_s * between(0.1, 2)}
    values |= {"downlink_bps": usually(None, between(5e6, 1e8), odds=0.75)}

    fleet = Fleet.of([(Network.parse(values), cost)])
    upload_s = fleet.model_bits * selected / (fleet.bandwidth_hz * _USUAL_BITS_PER_HZ)
    cycles = Work.of_new_job(fleet, missing=fleet.buffer_samples).cycles
    job_s = float(np.mean(fleet.download_s + cycles / fleet.max_cpu_hz + upload_s))
    values |= {"deadline_s": usually(math.inf, job_s * between(1, 6), odds=0.45)}
    values |= {"max_age_s": usually(math.inf, basic.max_age_s)}
    # A job in a cell often takes millijoules, so energy counts only under a far larger weight.
    cost = cost.model_copy(
        update={"energy_weight": usually(cost.energy_weight, between(2, 100), 0.7)}
    )
    return Network.parse(values), cost


class VariedNetworks(RoundsVectorEnv):
    """Draws new networks for every episode. Some select only a part of their devices.

    With `cells`, they come from `random_cell`, and the action has a power.
    """

    def __init__(self, num_envs: int, devices: int, cells: bool = False, **settings: Any) -> None:
        network = {"devices": devices, "power_control": cells}
        super().__init__(num_envs, network=network, selector=self, **settings)
        self.draw = random_cell if cells else random_network

    def begin(self, seed: int) -> None:
        sampler, devices = ScenarioSampler(self.np_random), self.fleet.shape[-1]
        groups = range(self.num_envs // self.copies)
        counts = [
            sampler.usually(devices, sampler.between(devices / 20, devices * 0.7), 0.65)
            for _ in groups
        ]
        networks = [self.draw(sampler, devices, math.ceil(count)) for count in counts]
        self.fleet = Fleet.of(networks, self.copies)
        self.counts = np.ceil(counts).repeat(self.copies)[:, None]
        self.preferences = self.np_random.integers(3, size=(len(groups), 1)).repeat(self.copies, 0)
        super().begin(seed)

    def select(self, seen: Observation) -> Bools:
        """At random, by AoI or by channel, as the built-in selectors do."""
        lots = self.np_random.random(seen.snr[:: self.copies].shape).repeat(self.copies, axis=0)
        score = np.choose(self.preferences, [lots, seen.aoi_s, seen.snr])
        return np.lexsort([-score, -readiness(seen)]).argsort() < self.counts
