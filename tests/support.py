"""What many tests need. Every test starts in an empty folder of its own."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agefl.execution.dispatch import execute
from agefl.progress import silent
from agefl.results import Results
from agefl.scenario.bundle import pack, unpack
from agefl.scenario.experiment import load

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
AGEFL = [sys.executable, "-m", "agefl"]
MNIST = os.environ.get("AGEFL_TEST_MNIST")
"""A torchvision root that holds all of MNIST, for the tests that need it."""
LATE = {"network.deadline_s": 1.3, "network.request_gap_s": 1.0, "scheduler.name": "fixed"}
"""Settings under which several updates miss their round."""
SMALL = {"learning.dataset": "tests.plugins:blobs", "learning.model": "tests.plugins:linear"}
SMALL |= {"network.train_cycles": 3_249_024, "network.model_bits": 1_495_360, "rounds": 8}
"""A task that trains in milliseconds, with the default model's timing."""
BLOBS = {"learning.dataset": "tests.plugins:blobs", "learning.model": "tests.plugins:linear"}
BLOBS |= {"scheduler.name": "fixed", "network.buffer_samples": 64, "rounds": 8}
BLOBS |= {"learning.batch_size": 16}
"""The same task with its own timing, under which every job is on time."""


def played(overrides=None, scenario="demo", workers=1, **objects):
    """A run's tables, without the time that its report takes."""
    folder = Path(tempfile.mkdtemp(dir="."))
    objects = {key.replace("_", "."): plugin for key, plugin in objects.items()}
    execute(experiment := load(scenario, overrides, objects), folder, silent, workers)
    unpack(pack(experiment), folder)
    return Results(folder)


def sets(overrides):
    """Settings as command-line arguments."""
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]


def cli(*arguments, **options):
    """The command line, in a process of its own."""
    command = [*AGEFL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def with_test_plugins():
    """Let other processes find `tests.plugins`, as they would a module of the user's."""
    Path("tests").mkdir()
    shutil.copy(ROOT / "tests" / "plugins.py", "tests")


def same_results(first, second):
    """Whether two run folders hold the same tables, summary and models, byte for byte."""

    def contents(folder):
        paths = [
            path
            for path in Path(folder).iterdir()
            if path.suffix in (".csv", ".json", ".safetensors")
        ]
        return {path.name: path.read_bytes() for path in paths}

    return "summary.json" in contents(first) and contents(first) == contents(second)


def without_job_metrics(results):
    """The part of `updates.csv` that the simulator wrote."""
    return results.updates.loc[:, :"bits"]


def need(available, what):
    """Skip a test that this machine cannot run, except in CI, where that is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
