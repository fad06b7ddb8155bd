"""The time that agefl's own code adds to a job, and the memory that a round of large models takes.

The first is a round's CPU time on one worker, less that of the training loop, over its jobs. So it
holds the simulator, a job's data, its messages and checks, Flower's FedAvg and the tables.
"""

import os
import resource
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from torch import nn
from torchvision.models import resnet18

import agefl_client.task
from agefl.execution.dispatch import execute
from agefl.scenario.experiment import load

os.environ["BENCHMARK_JOB"] = '{"devices": 1, "rounds": 1, "evaluate_every": 1, "model": "resnet8"}'
sys.path.insert(0, str(Path(__file__).parent / "sides"))
import work

ON_TIME = {"network.deadline_s": 1e9, "network.max_age_s": 1e9, "scheduler.name": "fixed"}
sgd, training_s = agefl_client.task.sgd, [0.0]


def timed_sgd(*arguments):
    started_at = time.thread_time()
    metrics = sgd(*arguments)
    training_s[0] += time.thread_time() - started_at
    return metrics


def run(settings, objects):
    """After each round, the process's CPU time and the part of it that was training."""
    marks = []

    def note(*progress):
        marks.append((time.process_time(), training_s[0]))

    with tempfile.TemporaryDirectory() as folder:
        experiment = load("demo", ON_TIME | {"learning.evaluate_every": 1000} | settings, objects)
        execute(experiment, Path(folder), note, workers=1)
    return marks


def overhead(name, devices, rounds, objects):
    marks = run({"network.devices": devices, "rounds": rounds}, objects)[:-1]  # The last one tests.
    steps = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(marks)]
    own_ms = 1000 * median(whole - training for whole, training in steps) / devices
    training_ms = 1000 * median(training for _, training in steps) / devices
    print(f"{name}, {devices} devices: {own_ms:.2f} ms a job, beside {training_ms:.1f} of training")


def memory(devices):
    model = resnet18(num_classes=10, norm_layer=lambda channels: nn.GroupNorm(2, channels))
    model_mb = sum(parameter.nbytes for parameter in model.parameters()) / 2**20
    settings = {"network.devices": devices, "rounds": 3, "network.buffer_samples": 2}
    settings |= {"learning.learning_rate": 0.001}
    run(settings, {"learning.model": model, "learning.dataset": work.datasets})
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"ResNet-18 of {model_mb:.0f} MB, {devices} devices: {peak_mb:.0f} MB at the peak")


if __name__ == "__main__":
    agefl_client.task.sgd = timed_sgd
    overhead("CNN", 100, 10, {})
    overhead("CNN", 6, 60, {})
    overhead("MLP", 100, 10, {"learning.model": work.mlp})
    if "time" not in sys.argv:
        memory(2)
        memory(50)
