"""Choosing how a scenario runs: as a cell, as timing only, with real training, or as an app."""

from collections.abc import Callable
from pathlib import Path

from agefl.build.scheduling import ClockBuilder, build_slot_scheduler
from agefl.build.tasks import find_parts
from agefl.execution.federated import Connect, run_timing_only, run_with_training
from agefl.execution.iiot import run_cell
from agefl.process.allocator import keep_freed_memory
from agefl.progress import OnProgress
from agefl.runfolder.checkpoint import Checkpoints
from agefl.runfolder.opened_files import OpenedFiles
from agefl.scenario.experiment import Experiment
from agefl.scenario.plugins import importable
from agefl.scenario.schema import FederatedScenario, IIoTScenario
from agefl_sim.seeds import derive, seed_globals


def execute(
    experiment: Experiment,
    folder: Path,
    report: OnProgress,
    workers: int,
    connect: Connect | None = None,
    is_delivered: Callable[[], bool] | None = None,
) -> None:
    """Fill a run folder, up to its summary. A run that fails says why in `summary["error"]`.

    `connect` gives an engine's grid, and `is_delivered` is that of `Checkpoints`.
    """
    scenario = experiment.scenario
    keep_freed_memory()
    seed_globals(derive(scenario.seed, "set-up"))
    with importable(experiment), OpenedFiles(experiment, folder).watching() as opened:
        checkpoints = Checkpoints(folder, opened, is_delivered)
        if isinstance(scenario, IIoTScenario):
            run_cell(experiment, scenario, checkpoints, report)
        elif scenario.app:
            from agefl.execution.user_app.takeover import run_app

            run_app(experiment, scenario, checkpoints, report, connect)
        elif scenario.timing_only:
            run_timing_only(experiment, scenario, checkpoints, report)
        else:
            run_with_training(experiment, scenario, checkpoints, report, workers, connect)


def check(experiment: Experiment) -> None:
    """Refuse what `execute` would, as far as it can without loading data or solving anything."""
    scenario = experiment.scenario
    with importable(experiment):
        if isinstance(scenario, FederatedScenario):
            ClockBuilder(experiment, scenario)
            find_parts(experiment, scenario)
            if not scenario.timing_only and not scenario.app:
                from agefl.build.strategies import build_strategy

                build_strategy(experiment, scenario)
        elif scenario.scheduler.name == "index":
            from agefl_scheduler.slots.relaxed import require_small

            require_small(scenario.placed_cell)
        elif not scenario.script:
            build_slot_scheduler(experiment, scenario)
