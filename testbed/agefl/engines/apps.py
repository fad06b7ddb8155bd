"""The ServerApp and the ClientApp that Flower's runtimes load."""

import atexit
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from agefl.build.tasks import build_task
from agefl.engines.packaging import CALLER, files_for_clients, scenario_files
from agefl.execution.user_app.client import HostedApp
from agefl.process.allocator import keep_freed_memory
from agefl.process.children import scratch_folder
from agefl.process.threads import cores
from agefl.progress import OnProgress, progress_bar
from agefl.scenario.bundle import Files, pack, unpack
from agefl.scenario.experiment import SCENARIO_FILE, Experiment, load
from agefl.scenario.plugins import importable
from agefl.scenario.schema import FederatedScenario
from agefl.scenario.values import parse_toml, parse_value
from agefl_client.accelerator import repeatable_kernels
from agefl_client.app import client_app, error_reply
from agefl_client.protocol import PARTITION_ID, STATE_DIR
from agefl_client.task import Task
from agefl_client.wire import wire_mod
from agefl_sim.errors import AgeflError, InputError, RunError, notes_handled_by
from agefl_sim.settings import suggest

_NODE_KEYS = [PARTITION_ID, STATE_DIR, "dataset", "data-dir", "num-partitions"]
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
        from agefl_server.flower_internals.simulation import replace_dead_actors

        replace_dead_actors()
    files, server = scenario_files(Path(folder)), ServerApp()
    server.main()(lambda grid, context: _serve(files, grid, context.run_config))
    return Apps(server, client_app_for(files_for_clients(files)))


def client_app_for(files: Files) -> ClientApp:
    """The ClientApp of a scenario. It carries the files, since a Ray actor may be far from them."""
    items = tuple(files.items())
    return (
        _UsersApp(items)
        if _names_an_app(files.get(SCENARIO_FILE, b""))
        else client_app(partial(_task_for, items))
    )


class _UsersApp(ClientApp):
    """Loads the user's own ClientApp when the first message comes."""

    def __init__(self, files: _Items) -> None:
        super().__init__()
        self.files = files

    def __call__(self, message: Message, context: Context) -> Message:
        try:
            hosted = _hosted(self.files, tuple(context.run_config.items()))
        except AgeflError as error:
            return error_reply(message, error)
        return wire_mod(message, context, hosted)


@lru_cache(maxsize=1)
def _names_an_app(scenario: bytes) -> bool:
    with suppress(InputError):  # The server will say what is wrong with the file.
        return "app" in parse_toml(scenario.decode(errors="replace"), SCENARIO_FILE)
    return False


def _serve(files: Files, grid: Grid, config: Mapping[str, Any]) -> None:
    with scratch_folder() as scratch:
        unpack(files, inputs := scratch / "inputs")
        if caller := config.get(CALLER):
            _serve_a_caller(int(caller), grid, inputs, config)
        else:
            _serve_into_a_folder(grid, inputs, config)


def _serve_a_caller(caller: int, grid: Grid, inputs: Path, config: Mapping[str, Any]) -> None:
    """For `agefl run --connection`: send the run folder to the caller, as it fills."""
    from agefl.engines.relay import Sender

    (folder := inputs.with_name("out")).mkdir()
    sender, error = Sender(grid, caller, folder), None
    try:
        with notes_handled_by(sender.notes.append):
            experiment = _experiment(inputs, config)
            _execute(
                experiment, folder, sender.report, grid, caller, sender.has_sent_the_checkpoint
            )
    except AgeflError as raised:
        error = raised
    sender.finish(error)


def _serve_into_a_folder(grid: Grid, inputs: Path, config: Mapping[str, Any]) -> None:
    """For a plain `flwr run`: write the run folder on the server."""
    from agefl.reports import draw
    from agefl.reports.headline import headline
    from agefl.runfolder.folder import claim

    experiment = _experiment(inputs, config)
    with claim(config.get("out") or None, "run", pack(experiment), "flower") as folder:
        with progress_bar("Running", shown=True) as report:
            _execute(experiment, folder, report, grid)
        results = draw(folder)
    print(*headline(results), f"The run's folder is {folder.resolve()}", sep="\n")
    if error := results.summary["error"]:
        raise RunError(error)


def _execute(
    experiment: Experiment,
    folder: Path,
    report: OnProgress,
    grid: Grid,
    ignored: int | None = None,
    is_delivered: Callable[[], bool] | None = None,
) -> None:
    from agefl.execution.dispatch import execute
    from agefl_server.backends.packing import PackingGrid
    from agefl_server.flower_internals.apps import look_for_objects_sooner
    from agefl_server.flower_internals.simulation import is_simulated

    assert isinstance(experiment.scenario, FederatedScenario)
    if not is_simulated(grid):
        look_for_objects_sooner()
        grid = PackingGrid(grid, experiment.scenario.nodes.reply_timeout_s, ignored)
    execute(experiment, folder, report, cores(), lambda: grid, is_delivered)


def _experiment(folder: Path, config: Mapping[str, Any]) -> Experiment:
    overrides = {
        key: parse_value(value) if isinstance(value, str) else value
        for key, value in config.items()
        if value != "" and key not in ("scenario", "out", CALLER)
    }
    experiment = load(folder / config["scenario"], overrides)
    if getattr(experiment.scenario, "timing_only", True):
        raise InputError("this scenario trains no clients, so run it with `agefl run`")
    return experiment


def _task_for(files: _Items, context: Context, classes: int) -> Task:
    config, node = dict(context.run_config), context.node_config
    for key in node.keys() - set(_NODE_KEYS):  # Other keys may be meant for other apps.
        if hint := suggest(key, _NODE_KEYS):
            raise InputError(f"--node-config: {key} is unknown{hint}")
    if "data-dir" in node:
        config["learning.data_dir"] = node["data-dir"]
    return _task(files, tuple(config.items()), classes, node.get("dataset"))


@lru_cache(maxsize=1)
def _task(files: _Items, config: _Items, classes: int, own_data: str | None) -> Task:
    """Built once in a process, however many nodes that process plays."""
    experiment = _installed(files, config)
    assert isinstance(experiment.scenario, FederatedScenario)
    return build_task(experiment, experiment.scenario, classes, own_data)


@lru_cache(maxsize=1)
def _hosted(files: _Items, config: _Items) -> HostedApp:
    return HostedApp(_installed(files, config))


def _installed(files: _Items, config: _Items) -> Experiment:
    """Set this process up, until it exits, as a client of the scenario in some files."""
    torch.set_num_threads(1)
    keep_freed_memory()
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    unpack(dict(files), folder := until_exit.enter_context(scratch_folder()))
    experiment = _experiment(folder, dict(config))
    until_exit.enter_context(importable(experiment))
    assert isinstance(experiment.scenario, FederatedScenario)
    until_exit.enter_context(repeatable_kernels(experiment.scenario.learning.device))
    return experiment
