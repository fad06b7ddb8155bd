"""The ServerApp and the ClientApp that Flower's runtimes load."""

import atexit
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from agefl.build.tasks import build_task
from agefl.engines.packaging import BUNDLE_FILE, scenario_files
from agefl.process.allocator import keep_freed_memory
from agefl.scenario.bundle import Files, pack, unpack
from agefl.scenario.experiment import Experiment, load
from agefl.scenario.plugins import importable
from agefl.scenario.schema import FederatedScenario
from agefl.scenario.values import parse_value
from agefl_client.app import client_app
from agefl_client.task import Task
from agefl_sim.errors import AgeflError, InputError, RunError

_Items = tuple[tuple[str, Any], ...]


class Apps(NamedTuple):
    """The two halves of a Flower app."""

    server: ServerApp
    client: ClientApp


def flower_apps(folder: str | os.PathLike[str]) -> Apps:
    """Make a Flower app that runs a scenario, as the project from `init` does.

    Args:
        folder: The app's folder. Its run config names the scenario, and may change any setting.

    Returns:
        A pair with the attributes `server`, a ServerApp, and `client`, a ClientApp. Errors in the
        scenario are raised when Flower runs them.
    """
    if Path(sys.argv[0]).name.startswith("flwr-simulation"):
        from agefl_server.flower_internals import replace_dead_actors

        replace_dead_actors()
    files, server = scenario_files(Path(folder)), ServerApp()
    serve = (
        _serve_through_the_log if (Path(folder) / BUNDLE_FILE).exists() else _serve_into_a_folder
    )
    server.main()(lambda grid, context: serve(files, grid, context.run_config))
    # Ray's workers may be on machines without the app's folder, so the ClientApp carries the files.
    carried = tuple(
        (name, content) for name, content in files.items() if name.endswith((".py", ".toml"))
    )
    return Apps(server, client_app(partial(_task_for, carried)))


def _serve_through_the_log(files: Files, grid: Grid, config: Mapping[str, Any]) -> None:
    """For `agefl run --engine`: send progress and results back through the log."""
    from agefl.engines.relay import Sender
    from agefl.execution.dispatch import execute
    from agefl.process.threads import cores

    sender, error = Sender(), None
    with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as out:
        try:
            execute(
                _experiment(files, Path(inputs), config), Path(out), sender.report, cores(), grid
            )
        except AgeflError as raised:
            error = raised
        sender.finish(Path(out), error)


def _serve_into_a_folder(files: Files, grid: Grid, config: Mapping[str, Any]) -> None:
    """For a plain `flwr run`: write the run folder on the server."""
    from agefl.execution.dispatch import execute
    from agefl.process.threads import cores
    from agefl.progress import progress_bar
    from agefl.reports import draw
    from agefl.reports.headline import headline
    from agefl.runfolder.folder import claim

    with tempfile.TemporaryDirectory() as inputs:
        experiment = _experiment(files, Path(inputs), config)
        with claim(config.get("out") or None, "run", pack(experiment), "flower") as folder:
            with progress_bar("Running", shown=True) as report:
                execute(experiment, folder, report, cores(), grid)
            results = draw(folder)
    print(*headline(results), f"The run's folder is {folder.resolve()}", sep="\n")
    if error := results.summary["error"]:
        raise RunError(error)


def _experiment(files: Files, folder: Path, config: Mapping[str, Any]) -> Experiment:
    unpack(files, folder)
    overrides = {
        key: parse_value(value) if isinstance(value, str) else value
        for key, value in config.items()
        if value != "" and key not in ("scenario", "out")
    }
    experiment = load(folder / config["scenario"], overrides)
    if getattr(experiment.scenario, "timing_only", True):
        raise InputError("this scenario trains no clients, so run it with `agefl run`")
    return experiment


def _task_for(files: _Items, context: Context, classes: int) -> Task:
    config, node = dict(context.run_config), context.node_config
    if "data-dir" in node:
        config["learning.data_dir"] = node["data-dir"]
    return _task(files, tuple(config.items()), classes, node.get("dataset"))


@lru_cache(maxsize=1)
def _task(files: _Items, config: _Items, classes: int, own_data: str | None) -> Task:
    """Built once in a process, however many nodes that process plays."""
    torch.set_num_threads(1)
    keep_freed_memory()
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    folder = Path(until_exit.enter_context(tempfile.TemporaryDirectory(prefix="agefl-node-")))
    experiment = _experiment(dict(files), folder, dict(config))
    until_exit.enter_context(importable(experiment))
    assert isinstance(experiment.scenario, FederatedScenario)
    return build_task(experiment, experiment.scenario, classes, own_data)
