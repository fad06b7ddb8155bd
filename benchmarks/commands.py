"""The time and peak memory of each command, as a whole process, on small and large inputs.

Usage: commands.py [WORDS THAT A COMMAND MUST HOLD]
"""

import os
import subprocess
import sys
import tempfile
import time

FIXED = "--timing-only --set scheduler.name=fixed"
FLEET = "--set selection.name=random --set selection.count=50 --set network.bandwidth_hz=4e7"
CROWD = (
    "run --timing-only --set rounds=100 --set network.devices=10000 --set network.bandwidth_hz=8e9"
)
ON_THE_MOVE = "--set network.speed_m_s=10 --set network.online_s=60 --set network.offline_s=30"
SMALL_JOBS = (
    "--set network.buffer_samples=16 --set learning.batch_size=16 --set learning.learning_rate=0.01"
)
COMMANDS = (
    "--help",
    "run --set network.devices=0",
    "init project",
    "run --out demo",
    "report demo",
    "run --timing-only",
    f"run {FIXED} --set rounds=20000 --out long",
    "report long",
    f"run {FIXED} --set rounds=200000",
    "run --timing-only --set rounds=100 --set network.devices=1000 --set network.bandwidth_hz=8e8",
    CROWD,
    f"{CROWD} --set network.cell_radius_m=200 {ON_THE_MOVE}",
    "run fedavg",
    "run cell --out cell",
    f"run --set rounds=10 --set network.devices=1000 {FLEET}",
    f"run --set rounds=200 --set learning.evaluate_every=100 {SMALL_JOBS}",
    f"run --set rounds=2000 --set learning.evaluate_every=100 {SMALL_JOBS}",
    "run iiot",
    "run iiot --set cell.devices=1000 --set cell.channels=500",
    "train",
    "train iiot",
    "compare --timing-only",
    "compare --timing-only --vary network.deadline_s=1,1.5,2,3,5 --seeds 100",
)

with tempfile.TemporaryDirectory() as folder:
    for command in (command for command in COMMANDS if " ".join(sys.argv[1:]) in command):
        started_at, quiet = time.perf_counter(), subprocess.DEVNULL
        process = subprocess.Popen(
            [sys.executable, "-m", "agefl", *command.split()],
            cwd=folder,
            stdout=quiet,
            stderr=quiet,
        )
        _, status, usage = os.wait4(process.pid, 0)
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        seconds, status = time.perf_counter() - started_at, os.waitstatus_to_exitcode(status)
        print(f"{seconds:6.2f} s {megabytes:5.0f} MB  status {status}  agefl {command}", flush=True)
