"""`agefl run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agefl.engines.launch import EngineOptions, launch
from agefl.execution.dispatch import execute
from agefl.process.threads import cores
from agefl.progress import if_interrupted, progress_bar
from agefl.reports import draw
from agefl.runfolder.checkpoint import require_same_files
from agefl.runfolder.folder import Out, claim, is_finished
from agefl.runfolder.opened_files import OpenedFiles
from agefl.runfolder.results import Results
from agefl.scenario.arguments import MAX_WORKERS, count_of, with_timing_only
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import SCENARIO_FILE, Experiment, Source, load
from agefl.scenario.ineffective_keys import refuse_ineffective_keys
from agefl.scenario.values import user_path
from agefl_sim.errors import InputError, RunError
from agefl_sim.seeds import globals_restored

ENGINES = ("local", "ray", "superlink")
_PLUGIN_ARGUMENTS = {
    "scheduler": "scheduler.name",
    "selector": "selection.name",
    "strategy": "strategy.name",
    **{part: f"learning.{part}" for part in ("dataset", "model", "trainer", "drift")},
}


@globals_restored()
def run(
    scenario: Source | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    out: Out = None,
    timing_only: bool = False,
    engine: str = "local",
    connection: str | None = None,
    listen: str | None = None,
    workers: int | None = None,
    resume: bool = False,
    progress: bool = True,
    **plugins: Any,
) -> Results:
    """Run one experiment.

    Args:
        scenario: A TOML file or a preset; by default "demo", or with `resume` the one in `out`.
        overrides: New values by dotted key, as `--set` gives them.
        out: The folder to write; by default a new one under `runs/`.
        timing_only: Simulate the timeline, and train nothing.
        engine: Where the clients run: "local", "ray" or "superlink".
        connection: Your own SuperLink, as Flower's `config.toml` names it.
        listen: HOST:PORT, at which to start a SuperLink for nodes that you start.
        workers: How many clients train at once; by default, one for each core.
        resume: Carry on the interrupted run in `out`.
        progress: Whether to show a progress bar.
        **plugins: On the local engine, your own `scheduler`, `selector`, `strategy`, `dataset`,
            `model`, `trainer` or `drift`.

    Returns:
        The folder, with the tables `rounds`, `updates`, `decisions` and `devices`, or `slots`.

    Raises:
        InputError: If a setting, file or argument is wrong, or would have no effect.
        RunError: If a plug-in raised, training diverged, or no update was ever used.
    """
    if unknown := plugins.keys() - _PLUGIN_ARGUMENTS.keys():
        raise TypeError(f"run() got an unexpected keyword argument {unknown.pop()!r}")
    if resume:
        stored = _stored_scenario(out)
        scenario = scenario or stored
    scenario = scenario or "demo"
    objects = {_PLUGIN_ARGUMENTS[name]: plugin for name, plugin in plugins.items()}
    experiment = with_timing_only(load(scenario, overrides, objects), timing_only)
    if not resume:  # Its settings must equal the stored ones, which were accepted then.
        refuse_ineffective_keys(experiment, [experiment], overrides)
    workers = count_of("--workers", cores() if workers is None else workers, MAX_WORKERS)
    where = EngineOptions(engine, connection, listen, workers)
    _check_engine(experiment, where, resume)

    with claim(out, "run", pack(experiment), Path(scenario).stem, reuse=resume) as folder:
        if is_finished(folder):
            require_same_files(OpenedFiles(experiment, folder))
        else:
            with progress_bar("Running", progress) as report:
                if engine == "local":
                    with if_interrupted(f"agefl run --resume --out {folder}", progress):
                        execute(experiment, folder, report, workers)
                else:
                    launch(experiment, folder, report, where)
        results = draw(folder)
    if error := results.summary.get("error"):
        raise RunError(f"{error}\nThe tables so far are in {folder}")
    return results


def _stored_scenario(out: Out) -> Path:
    if out is None:
        raise InputError("--resume: needs --out, the folder of the run to carry on")
    if not (stored := user_path(out) / SCENARIO_FILE).is_file():
        raise InputError(f"--resume: {out} holds no run; to start one there, leave out --resume")
    return stored


def _check_engine(experiment: Experiment, where: EngineOptions, resume: bool) -> None:
    engine, connection, listen, _ = where
    if engine not in ENGINES:
        raise InputError(f"--engine: must be one of {', '.join(ENGINES)}, not {engine!r}")
    if (connection or listen) and engine != "superlink":
        raise InputError(
            f"{'--connection' if connection else '--listen'}: needs --engine superlink"
        )
    if connection and listen:
        raise InputError("--listen: starts a SuperLink, so it does not go with --connection")
    if engine == "local":
        return
    if resume:
        raise InputError("--resume: works on the local engine only")
    if experiment.objects:
        key = next(iter(experiment.objects))
        raise InputError(f'{key}: an object cannot travel to {engine}; name it as "module:Name"')
    if getattr(experiment.scenario, "timing_only", True):
        raise InputError(f"--engine {engine}: this run trains no clients, so use the local engine")
