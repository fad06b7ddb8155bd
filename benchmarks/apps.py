"""A light Flower app under `flwr run` and under agefl, and whether both give one model.

Usage: apps.py [APP'S FOLDER [MORE SETTINGS FOR AGEFL]]

A round's time is the difference between a long run and a short one, so it leaves out the start.
The app must have the keys `num-server-rounds` and, for the check of the model, `save-to`.
"""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
from engines import AGEFL, start_superlink

from agefl.engines.ray_cluster import ray_environment
from agefl.process.children import Processes, scratch_folder
from agefl.process.threads import cores

EXAMPLE = Path(__file__).parents[1] / "examples" / "flower_app"
CASES = {6: (5, 105), 100: (2, 14)}
"""By the number of devices, the rounds of the short run and of the long one."""
REPEATS = 3


def under_flower(processes, app, devices, config):
    processes.environment |= ray_environment(processes.scratch)
    for name in ("RAY_AUTH_MODE", "RAY_max_direct_call_object_size"):  # A stock app has neither.
        del processes.environment[name]
    start_superlink(processes, "--simulation")
    resources = f"num-supernodes={devices} client-resources-num-cpus=1 init-args-num-cpus={cores()}"
    words = " ".join(f"{key}={value!r}" for key, value in config.items())
    options = ["--stream", "--federation-config", resources, "--run-config", words]
    return ["flwr", "run", app, "lab", *options]


def under_agefl(engine, processes, app, devices, config):
    sets = [f"network.devices={devices}", *sys.argv[2:]]
    sets += [f"app.config.{key}={value!r}" for key, value in config.items()]
    options = ["--engine", engine, "--out", processes.scratch / "out"]
    return [*AGEFL, "run", "--app", app, *options, *(f"--set={each}" for each in sets)]


def seconds(side, *case):
    with Processes() as processes:
        command, started_at = side(processes, *case), time.monotonic()
        if processes.start("run", command).wait():
            sys.exit(processes.log_of("run"))
        return time.monotonic() - started_at


SIDES = {
    "agefl": partial(under_agefl, "local"),
    "flwr run": under_flower,
    "agefl --engine ray": partial(under_agefl, "ray"),
}

if __name__ == "__main__":
    app = Path(sys.argv[1]).resolve() if sys.argv[1:] else EXAMPLE
    for devices, rounds in CASES.items():
        round_s, whole_s, models = {name: [] for name in SIDES}, {}, {}
        for name in [*SIDES] * REPEATS:
            with scratch_folder() as scratch:
                saving = {"save-to": str(scratch / "model")} if app == EXAMPLE else {}
                configs = ({"num-server-rounds": count, **saving} for count in rounds)
                short_s, whole_s[name] = (seconds(SIDES[name], app, devices, c) for c in configs)
                models[name] = torch.load(scratch / "model") if saving else {}
            round_s[name].append((whole_s[name] - short_s) / (rounds[1] - rounds[0]))
        for name, times in round_s.items():
            ratios = [theirs / ours for theirs, ours in zip(times, round_s["agefl"], strict=True)]
            print(
                f"{devices:3} devices  {name:18} {statistics.median(times):6.3f} s a round  "
                f"{statistics.median(ratios):5.1f}× ({min(ratios):.1f} to {max(ratios):.1f})  "
                f"{whole_s[name]:5.1f} s for {rounds[1]} rounds",
                flush=True,
            )
            torch.testing.assert_close(models[name], models["agefl"], rtol=0, atol=1e-4)
