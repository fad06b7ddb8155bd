"""The vector environments beside Gymnasium's SyncVectorEnv, and how a step grows with devices."""

import time
from functools import partial

import gymnasium

from agefl.build.scheduling import ClockBuilder, build_slot_scheduler
from agefl.build.tasks import timing_without_training
from agefl.scenario.experiment import load
from agefl_scheduler.trials import slot_means

SLOTS = 50


def seconds_each(action, least_s):
    calls, started_at = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - started_at) < least_s:
        action()
        calls += 1
    return elapsed_s / calls


def steps_a_second(name, mode, envs=1024, least_s=2.0):
    env = gymnasium.make_vec(name, envs, mode)
    env.reset(seed=0)
    return envs / seconds_each(partial(env.step, env.action_space.sample()), least_s)


def step_times_s(devices, least_s=1.0):
    """The time of a round or a slot, by its scheduler."""
    times_s = {}
    for name in ("fixed", "solver", "ppo"):
        network = {"devices": devices, "bandwidth_hz": 5e6 * devices / 6}
        experiment = load("demo", {"network": network, "scheduler.name": name})
        timing = timing_without_training(experiment, experiment.scenario)
        clock = ClockBuilder(experiment, experiment.scenario).build(timing)
        times_s[name] = seconds_each(partial(clock.simulator.step, None, clock.scheduler), least_s)
    experiment = load("iiot", {"cell": {"devices": devices, "channels": devices // 2}})
    scheduler = build_slot_scheduler(experiment, experiment.scenario)
    play = partial(slot_means, scheduler, experiment.scenario.cell, 0, SLOTS, 1)
    return times_s | {"sddqn": seconds_each(play, least_s) / SLOTS}


if __name__ == "__main__":
    for name in ("agefl/Rounds-v0", "agefl/Slots-v0"):
        ours, theirs = (steps_a_second(name, mode) for mode in ("vector_entry_point", "sync"))
        print(f"{name}: {ours:,.0f} steps/s, against {theirs:,.0f}: {ours / theirs:.0f}×")
    for devices in (6, 60, 600, 6000):
        times = (f"{name} {1000 * each:.2f}" for name, each in step_times_s(devices).items())
        print(f"{devices} devices, ms a round or slot:", *times)
