"""Runs the stock Flower app in simulation mode, on a SuperLink that ends with it."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from agefl.engines.launch import EngineOptions, start_federation
from agefl.engines.processes import Processes

PROJECT = """
[project]
name = "stock"
version = "1.0.0"

[tool.flwr.app]
publisher = "agefl"
components = { serverapp = "flower_app:server", clientapp = "flower_app:client" }
"""

job = json.loads(os.environ["BENCHMARK_JOB"])
with tempfile.TemporaryDirectory() as scratch, Processes(Path(scratch)) as processes:
    app = shutil.copytree(Path(__file__).parent, Path(scratch, "app"))
    (app / "pyproject.toml").write_text(PROJECT)
    start_federation(processes, job["devices"], EngineOptions("ray", None, None, job["cores"]))
    resources = f"num-supernodes={job['devices']} client-resources-num-cpus=1"
    resources += f" init-args-num-cpus={job['cores']}"
    command = ["flwr", "run", app, "--stream", "--federation-config", resources]
    for line in processes.start("flwr", command, piped=True).stdout:
        print(line, end="", flush=True)
