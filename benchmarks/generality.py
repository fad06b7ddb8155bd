"""The shipped policies against their strongest rivals, on networks and cells that they never met.

Usage: generality.py ppo|held-out|cells|sddqn [POLICY]
"""

import sys

import numpy as np

from agefl.build.scheduling import ClockBuilder
from agefl.build.tasks import timing_without_training
from agefl.scenario.experiment import load
from agefl.training.agents import WatchedScheduler
from agefl_scheduler.policy import load_policy
from agefl_scheduler.slots.baselines import MaxRate, MaxWeight
from agefl_scheduler.slots.qnetwork import QScheduler
from agefl_scheduler.trials import round_means, slot_means
from agefl_sim.slots.settings import Cell

SHORT_ROUNDS, ROUNDS = 40, 1000
SEED = 1001


def fleet(devices, selected=None, selector="random", band_each=5e6 / 6):
    network = {"devices": devices, "bandwidth_hz": band_each * (selected or devices)}
    selection = {"name": selector, "count": selected} if selected else {}
    return {"network": network, "selection": selection}


ONE_CHANGE = {
    "network.cpu_load": (0.3, 0.6),
    "network.deadline_s": (1.2, 1.5, 5),
    "network.request_gap_s": (0, 1, 20),
    "network.rounds_per_request": (4,),
    "network.model_bits": (3e5, 5e6),
    "network.buffer_samples": (64, 400),
    "network.max_age_s": (6,),
    "network.data_cache": (False,),
    "network.model_cache": (False,),
    "cost.age_weight": (0.02, 0.5, 1),
    "cost.energy_weight": (0.2, 5),
    "cost.latency_weight": (0.2, 3),
}
NETWORKS = {
    **{f"{devices} devices": fleet(devices) for devices in (3, 6, 10, 20, 50, 100)},
    "20 devices, narrow band": fleet(20, band_each=5e5),
    "100 devices, wide band": fleet(100, band_each=2e6),
    **{f"{name}, 10 of 100": fleet(100, 10, name) for name in ("random", "oldest", "best-channel")},
    "oldest, 5 of 20": fleet(20, 5, "oldest"),
    "random, 20 of 50": fleet(50, 20),
    **{f"{key} = {value}": {key: value} for key, values in ONE_CHANGE.items() for value in values},
}


def changed(selector=None, count=None, cost=None, **network):
    selection = {"name": selector, "count": count} if selector else {}
    return {"network": network, "selection": selection, "cost": cost or {}}


# Written down before the solver and the guard were tuned. Run it only to report, never to tune.
HELD_OUT = [
    *(changed(devices=devices) for devices in (14, 37, 75, 130, 260, 640, 1500)),
    *(changed(bandwidth_hz=band) for band in (2e3, 7e4, 2.5e5, 8e5)),
    changed(devices=2, bandwidth_hz=1.2e5),
    changed(devices=45, bandwidth_hz=1.5e6, cpu_load=0.5),
    changed(devices=90, model_cache=False),
    changed(devices=170, data_cache=False),
    changed(devices=33, data_cache=False, model_cache=False),
    changed(devices=80, request_gap_s=0.5),
    changed(devices=120, request_gap_s=15, max_age_s=45),
    changed(devices=60, rounds_per_request=3, deadline_s=4),
    changed(devices=110, deadline_s=12),
    changed(devices=55, max_age_s=8),
    changed(devices=70, fading="none", model_bits=4e6),
    changed(devices=85, cost={"age_weight": 0.6}),
    changed(devices=140, cost={"energy_weight": 0.15}),
    changed(devices=28, cost={"energy_weight": 4, "latency_weight": 0.3}),
    changed("random", 35, devices=150),
    changed("oldest", 12, devices=48, bandwidth_hz=6e5),
    changed("best-channel", 70, devices=400),
    changed("random", 8, devices=300, bandwidth_hz=3e5, model_cache=False),
    changed(close_after=4, request_gap_s=2),
    changed(devices=9, close_after=9),
    changed(devices=65, close_after=20),
    changed(devices=220, close_after=150),
    changed(devices=40, close_after=7, model_cache=False),
    changed("oldest", 25, devices=90, close_after=15, bandwidth_hz=2e6),
    changed(deadline_s=0.9),
    changed(deadline_s=1.1, model_cache=False),
    changed(devices=16, deadline_s=1.35, bandwidth_hz=2e7, cost={"energy_weight": 2.5}),
]


def cell(count=None, selector="random", cost=None, model="cnn", **network):
    selection = {"name": selector, "count": count}
    return {"network": network, "selection": selection, "cost": cost or {}, "learning.model": model}


LOSSY, OFFLINE = {"loss_rate": 0.07, "loss_threshold_db": 6}, {"online_s": 45, "offline_s": 30}
COLLECTING = {"local_data": "buffer", "request_gap_s": 4}
# Changes to the preset `cell`, each with and without power control. Neither the solver, the policy
# for cells nor its guard was tuned on them. Run them only to report.
HELD_OUT_CELLS = [
    cell(18, cell_radius_m=380),
    cell(5, model="mlp", cell_radius_m=460),
    cell(devices=7, selector="all", cell_radius_m=720),
    cell(devices=41, selector="all", bandwidth_hz=1.8e7),
    cell(8, "best-channel", devices=64, fading="rician", cost={"energy_weight": 12}),
    cell(11, "round-robin", devices=37, speed_m_s=8, fading_correlation=0.7, downlink_bps=3e7),
    cell(devices=17, selector="all", cost={"latency_weight": 0.4, "age_weight": 0.2}),
    cell(14, "proportional-fair", devices=85, cost={"energy_weight": 40}),
    cell(13, **OFFLINE),
    cell(devices=23, selector="all", online_s=18, offline_s=14, request_gap_s=2),
    cell(deadline_s=0.65),
    cell(devices=30, selector="all", deadline_s=2.4, max_age_s=28, model_cache=False),
    cell(12, **LOSSY),
    cell(devices=14, selector="all", loss_threshold_db=11, max_age_s=24, deadline_s=3.5),
    cell(deadline_s=1.4, **LOSSY, **OFFLINE),
    cell(7, devices=36, deadline_s=6, model="mlp", cost={"energy_weight": 3}, **LOSSY, **OFFLINE),
    cell(8, "oldest", devices=34, deadline_s=3.2, max_age_s=40, **COLLECTING),
    cell(devices=11, selector="all", deadline_s=2.6, max_age_s=22, **COLLECTING),
    cell(5, devices=20, **COLLECTING, **OFFLINE),
]
CELL_ROUNDS = 300
SHAPES = (  # devices, channels, arrival rate, threshold
    *((20, 10, 1.0, age) for age in (3, 4, 5, 8, 11, 15)),
    *((10, 3, 0.6, 5), (10, 5, 1.0, 3), (12, 2, 0.4, 10), (20, 10, 1.5, 5), (20, 10, 2.0, 15)),
    *((20, 5, 1.0, 5), (20, 10, 0.7, 8), (50, 10, 0.4, 7), (50, 20, 1.0, 12), (60, 10, 1.0, 5)),
    *((100, 50, 1.0, 5), (100, 20, 0.3, 15), (200, 100, 1.0, 10), (200, 40, 0.5, 3)),
    *((200, 20, 0.2, 15), (40, 10, 1.0, 15), (200, 10, 0.1, 5), (100, 10, 1.0, 5)),
    (20, 10, np.linspace(0.2, 1.8, 20).tolist(), 5),
    (20, 10, [0.3, 2.0] * 10, 8),
    (50, 15, [0.2, 0.2, 0.2, 0.2, 2.5] * 10, 5),
)


def mean_costs(changes, scheduler):
    """The mean cost of a run's first SHORT_ROUNDS, and of all of its rounds."""
    experiment = load("demo", {"seed": SEED, "timing_only": True, "scheduler": scheduler} | changes)
    scenario = experiment.scenario
    clock = ClockBuilder(experiment, scenario).build(timing_without_training(experiment, scenario))
    rounds = [clock.simulator.step(clock.selector, clock.scheduler) for _ in range(ROUNDS)]
    costs = np.array([each.metrics.cost for each in rounds])
    return np.array([costs[:SHORT_ROUNDS].mean(), costs.mean()])


def held_out(policy):
    print(f"cost ÷ fixed's over {SHORT_ROUNDS} and {ROUNDS} rounds: solver, then ppo")
    for changes in HELD_OUT:
        fixed = mean_costs(changes, {"name": "fixed"})
        rivals = ({"name": "solver"}, {"name": "ppo", "policy": policy})
        ratios = np.concatenate([mean_costs(changes, rival) / fixed for rival in rivals])
        named = (f"{key}={value}" for table in changes.values() for key, value in table.items())
        print(*(f"{ratio:.3f}" for ratio in ratios), *named, flush=True)


def cells(policy):
    print(
        "solver ÷ fixed, ppo ÷ fixed, ppo ÷ solver, the share of rounds that the guard handed over"
    )
    for changes in HELD_OUT_CELLS:
        for power_control in (False, True):
            own = {"seed": SEED, "timing_only": True, "network.power_control": power_control}
            experiment, costs = load("cell", changes | own), {}
            network = timing_without_training(experiment, experiment.scenario)
            for name in ("fixed", "solver", "ppo"):
                rival = experiment.with_changes({"scheduler": {"name": name, "policy": policy}})
                clock = ClockBuilder(rival, rival.scenario).build(network)
                watched = WatchedScheduler(clock.scheduler)
                costs[name] = round_means(clock.simulator, clock.selector, watched, CELL_ROUNDS)[
                    "cost"
                ]
            fixed, solver, learnt = costs.values()
            shown = (
                solver / fixed,
                learnt / fixed,
                learnt / solver,
                np.mean(watched.solver_shares),
            )
            print(*(f"{each:.3f}" for each in shown), power_control, changes, flush=True)


def ppo(policy):
    print(f"{'network':34} {'fixed':>7} {'solver':>7} {'ppo':>7}  ppo / solver")
    for name, changes in NETWORKS.items():
        fixed, solver = (mean_costs(changes, {"name": rival})[1] for rival in ("fixed", "solver"))
        learnt = mean_costs(changes, {"name": "ppo", "policy": policy})[1]
        print(f"{name:34} {fixed:7.3f} {solver:7.3f} {learnt:7.3f}  {learnt / solver:.3f}")


def sddqn(policy):
    print("devices channels   rate threshold   max-rate max-weight      sddqn  lead")
    for devices, channels, rate, age in SHAPES:
        cell = Cell(devices=devices, channels=channels, arrival_rate=rate, max_age_slots=age)
        rivals = (MaxRate(), MaxWeight(), QScheduler(load_policy(policy, "sddqn"), cell))
        trial = (cell, SEED, 1000, max(400 // devices, 4))
        utilities = [slot_means(rival, *trial)["utility"] for rival in rivals]
        shape = (
            f"{devices:7} {channels:8} {'uneven' if isinstance(rate, list) else rate:>6} {age:9}"
        )
        print(
            shape,
            *(f"{each:10.2f}" for each in utilities),
            f" {utilities[2] - max(utilities[:2]):+.2f}",
        )


if __name__ == "__main__":
    lists = {"ppo": ppo, "held-out": held_out, "cells": cells, "sddqn": sddqn}
    lists[sys.argv[1]](sys.argv[2] if len(sys.argv) > 2 else None)
