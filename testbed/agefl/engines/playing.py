"""A run of either kind, in this process."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from agefl.engines.allocator import keep_freed_memory
from agefl.engines.cell import play_cell
from agefl.engines.federated import play_federated
from agefl.engines.scheduling import TimelinePlan, build_slot_scheduler
from agefl.engines.tasks import find_parts
from agefl.progress import Report
from agefl.scenario.experiment import Experiment
from agefl.scenario.plugins import importable
from agefl.scenario.schema import FederatedScenario, IIoTScenario

if TYPE_CHECKING:
    from flwr.serverapp import Grid


def play(
    experiment: Experiment, folder: Path, report: Report, workers: int, grid: "Grid | None" = None
) -> None:
    """Fill a run folder, up to its summary. A run that fails says why in `summary["error"]`."""
    scenario = experiment.scenario
    keep_freed_memory()
    with importable(experiment):
        if isinstance(scenario, IIoTScenario):
            play_cell(experiment, scenario, folder, report)
        else:
            play_federated(experiment, scenario, folder, report, workers, grid)


def check(experiment: Experiment) -> None:
    """Refuse what `play` would, as far as is possible without loading data or solving anything."""
    scenario = experiment.scenario
    with importable(experiment):
        if isinstance(scenario, FederatedScenario):
            TimelinePlan(experiment, scenario)
            find_parts(experiment, scenario)
            if not scenario.timing_only:
                from agefl.engines.strategies import build_strategy

                build_strategy(experiment, scenario)
        elif scenario.scheduler.name == "index":
            from agefl_scheduler.slots.relaxed import require_small

            require_small(scenario.cell)
        elif not scenario.script:
            build_slot_scheduler(experiment, scenario)


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
