"""agefl beside stock Flower, pfl and the bare training loop, each a process doing the same work.

Usage: peers.py [REPEATS] [WORDS THAT A CASE'S NAME MUST HOLD]

A round's time runs from a side's first test to its last, so it includes tests but not the start.
Sides take turns within each repeat, and a ratio is a side's time over agefl's in that repeat.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from agefl.process.threads import cores

SIDES = Path(__file__).parent.resolve() / "sides"
PEERS_PYTHON = SIDES.parents[1] / ".venv-peers" / "bin" / "python"
ACCURACY_TOLERANCE = 0.05
_TEST_LINE = re.compile(r"round (\d+), accuracy ([\d.]+)%(?: at ([\d.]+))?")

# Each side's program, and whether it gets the tuned CNN.
PEERS = {"Flower": ("with_flower.py", False), "pfl": ("with_pfl.py", False)}
FROM_PYTHON = {"agefl.run": ("api", False)}
CNN_SIDES = (
    PEERS
    | FROM_PYTHON
    | {
        "Flower, tuned model": ("with_flower.py", True),
        "pfl, tuned model": ("with_pfl.py", True),
        "bare tuned loop": ("bare_loop.py", True),
        "agefl --engine ray": ("ray", False),
    }
)
CASES = {  # model, devices, rounds, rounds between tests, sides
    "CNN, 6 devices": ("cnn", 6, 100, 10, CNN_SIDES),
    "CNN, 100 devices": ("cnn", 100, 8, 4, CNN_SIDES),
    "MLP, 6 devices": ("mlp", 6, 50, 10, PEERS),
    "MLP, 100 devices": (
        "mlp",
        100,
        12,
        4,
        PEERS | FROM_PYTHON | {"agefl, batched": ("batched", False)},
    ),
    "ResNet-8, 6 devices": ("resnet8", 6, 20, 10, PEERS),
}


def command_for(program, job, out):
    if program.endswith(".py"):
        is_apart = "pfl" in program and PEERS_PYTHON.exists()
        return [PEERS_PYTHON if is_apart else sys.executable, SIDES / program]
    settings = {
        "rounds": job["rounds"],
        "learning.evaluate_every": job["evaluate_every"],
        "network.devices": job["devices"],
        "network.deadline_s": 1e9,  # so that every device is on time
        "network.max_age_s": 1e9,
        "scheduler.name": "fixed",
        "learning.device": job["processor"],
    }
    if program == "batched":
        settings["learning.backend"], program = "batched", "local"
    if job["model"] != "cnn":
        settings |= {"learning.model": f"work:{job['model']}", "learning.dataset": "work:datasets"}
    if program == "api":
        call = f"import agefl; agefl.run(overrides={settings!r}, out={out!r})"
        return [sys.executable, "-c", call]
    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    return [sys.executable, "-m", "agefl", "run", "--engine", program, "--out", out, *sets]


def measure(program, job):
    """Seconds a round, seconds for the whole process, and the final accuracy."""
    with tempfile.TemporaryDirectory() as out:
        started_at, tests, output = time.time(), [], ""
        environment = os.environ | {"BENCHMARK_JOB": json.dumps(job)}
        environment["PFL_PYTORCH_DEVICE"] = job["processor"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(
            command_for(program, job, out), cwd=SIDES, env=environment, **pipes
        ) as side:
            for line in side.stdout:
                output += line
                if (test := _TEST_LINE.search(line)) and int(test[1]) % job["evaluate_every"] == 0:
                    tests.append(
                        (int(test[1]), float(test[3] or time.time()), float(test[2]) / 100)
                    )
    if side.returncode or len(tests) < 2:
        sys.exit(f"{program} failed:\n{output[-3000:]}")
    (first, first_at, _), (last, last_at, accuracy) = tests[0], tests[-1]
    return (last_at - first_at) / (last - first), time.time() - started_at, accuracy


def ratios(theirs, ours, column):
    each = [their[column] / our[column] for their, our in zip(theirs, ours, strict=True)]
    return f"{median(each):5.2f}× ({min(each):.2f} to {max(each):.2f})"


def compare(name, case, processor, our_program, repeats):
    """Print a case's table, and return the sides that ended far from agefl's accuracy."""
    model, devices, rounds, every, sides = case
    job = {
        "model": model,
        "devices": devices,
        "rounds": rounds,
        "evaluate_every": every,
        "cores": cores(),
        "processor": processor,
    }
    sides = {"agefl": (our_program, False)} | sides
    results = {side: [] for side in sides}
    for _ in range(repeats):
        for side, (program, tuned) in sides.items():
            results[side].append(measure(program, job | ({"model": "tuned_cnn"} if tuned else {})))
    print(f"\n{name}, {rounds} rounds: seconds a round; the whole process; accuracy")
    accuracies = {}
    for side, runs in results.items():
        round_s, whole_s, accuracies[side] = map(median, zip(*runs, strict=True))
        ours = results["agefl"]
        print(
            f"{side:20} {round_s:6.3f} s {ratios(runs, ours, 0)}   {whole_s:5.1f} s "
            f"{ratios(runs, ours, 1)}   {accuracies[side]:.1%}",
            flush=True,
        )
    return [
        side
        for side, accuracy in accuracies.items()
        if abs(accuracy - accuracies["agefl"]) > ACCURACY_TOLERANCE
    ]


def compare_all(cases, processor, our_program):
    """Run the cases that the command line names."""
    repeats, words = int(sys.argv[1]) if sys.argv[1:] else 3, " ".join(sys.argv[2:])
    astray = {
        name: sides
        for name, case in cases.items()
        if words in name and (sides := compare(name, case, processor, our_program, repeats))
    }
    if astray:
        sys.exit(f"These sides did not reach agefl's accuracy: {astray}")


if __name__ == "__main__":
    compare_all(CASES, "cpu", "local")
