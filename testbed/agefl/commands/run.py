"""`agefl run`."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agefl.engines.launch import launched
from agefl.engines.options import EngineOptions
from agefl.progress import if_interrupted, progress_bar
from agefl.reports import draw
from agefl.results import Results
from agefl.runfolder.checkpoint import CHECKPOINT_FILE, require_same_files
from agefl.runfolder.folder import Out, claim, is_finished, newest_unfinished_run
from agefl.runfolder.opened_files import OpenedFiles
from agefl.scenario.arguments import (
    MAX_WORKERS,
    count_of,
    label_of,
    objects_by_key,
    with_app,
    with_timing_only,
)
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import SCENARIO_FILE, Source, load
from agefl.scenario.ineffective_keys import refuse_ineffective_keys
from agefl.scenario.values import user_path
from agefl_sim.errors import InputError, RunError
from agefl_sim.seeds import globals_restored


@globals_restored()
def run(
    scenario: Source | None = None,
    *,
    app: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Out = None,
    timing_only: bool = False,
    engine: str = "local",
    connection: str | None = None,
    listen: str | None = None,
    keys: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    resume: bool = False,
    auto_resume: bool = False,
    progress: bool = True,
    **plugins: Any,
) -> Results:
    """Run one experiment.

    Args:
        scenario: A TOML file or a preset; by default "demo", or with `resume` the one in `out`.
        app: The folder of a Flower app, to run in place of `[learning]` and `[strategy]`.
        overrides: New values by dotted key, as `--set` gives them.
        out: The folder to write; by default a new one under `runs/`.
        timing_only: Simulate the timeline, and train nothing.
        engine: Where the clients run: "local", "ray" or "superlink".
        connection: Your own SuperLink, as Flower's `config.toml` names it.
        listen: HOST:PORT, at which to start a SuperLink for nodes that you start.
        keys: A folder, made if it is missing, whose keys give that SuperLink TLS and a token.
        workers: How many clients train at once; by default, one for each core.
        resume: Carry on the interrupted run in `out`.
        auto_resume: Carry on this same run if it was interrupted, in `out` or else in the newest
            folder under `runs/`, and otherwise start it. It suits a command that may be restarted.
        progress: Whether to show a progress bar.
        **plugins: On the local engine, your own `scheduler`, `selector`, `strategy` or
            `compression`, or any function of `[learning]`, such as `model`, under its key's name.

    Returns:
        The folder, with the tables `rounds`, `updates`, `decisions` and `devices`, or `slots`.

    Raises:
        InputError: If a setting, file or argument is wrong, or would have no effect.
        RunError: If a plug-in raised, training diverged, or no update was ever used.
    """
    objects = objects_by_key(plugins)
    if resume:
        stored = _stored_scenario(out)
        scenario = scenario or stored
    scenario = scenario or "demo"
    overrides = with_app(overrides, app)
    experiment = with_timing_only(load(scenario, overrides, objects), timing_only)
    if not resume:  # Its settings must equal the stored ones, which were accepted then.
        refuse_ineffective_keys(experiment, [experiment], overrides)
    workers = None if workers is None else count_of("--workers", workers, MAX_WORKERS)
    options = EngineOptions(engine, connection, listen, user_path(keys) if keys else None, workers)
    options.check(experiment)
    inputs, label = pack(experiment), label_of(scenario, app)
    if auto_resume and out is None:
        out = newest_unfinished_run(inputs, label)
        if out and OpenedFiles(experiment, out).changed_file():
            out = None
    with claim(out, "run", inputs, label, reuse=resume or auto_resume) as folder:
        if is_finished(folder):
            require_same_files(OpenedFiles(experiment, folder))
            results = draw(folder)
        else:
            if progress and (folder / CHECKPOINT_FILE).exists():
                print(f"Carrying on from the last checkpoint in {folder}", file=sys.stderr)
            hint = f"run {options.command_to_resume(folder)}"
            if experiment.objects:  # No command line could rebuild them.
                hint = f"repeat the call with resume=True and out={str(folder)!r}"
            with (
                if_interrupted(f"to carry on, {hint}", progress),
                launched(experiment, folder, options) as execute,
            ):
                with progress_bar("Running", progress) as report:
                    execute(report)
                results = draw(folder)  # Nodes are let go only now, so none ends before the server.
    if error := results.summary.get("error"):
        raise RunError(f"{error}\nThe tables so far are in {folder}")
    return Results(results.folder, **plugins)


def _stored_scenario(out: Out) -> Path:
    if out is None:
        raise InputError("--resume: needs --out, the folder of the run to carry on")
    if not (stored := user_path(out) / SCENARIO_FILE).is_file():
        raise InputError(f"--resume: {out} holds no run; to start one there, leave out --resume")
    return stored
