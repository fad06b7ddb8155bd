"""`agefl train`."""

from collections.abc import Mapping
from typing import Any

from agefl.progress import progress_bar
from agefl.reports import draw
from agefl.runfolder.folder import Out, claim
from agefl.runfolder.results import Results
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import Source, load
from agefl.training.fitting import AGENTS, fit, for_training


def train(
    scenario: Source | None = None,
    *,
    agent: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Out = None,
    progress: bool = True,
) -> Results:
    """Train a scheduler on a scenario's timing, and return the tables `training` and `baselines`.

    `agent` is "ppo", "sddqn" or "dqn"; by default, the scenario's own. The folder that is written
    serves as `scheduler.policy`, and holds the best policy so far if training is interrupted.
    """
    default = "iiot" if agent in AGENTS["iiot"] else "demo"
    experiment = for_training(load(default if scenario is None else scenario, overrides), agent)
    label = experiment.scenario.scheduler.name
    with claim(out, label, pack(experiment)) as folder:
        with progress_bar(f"Training {label}", progress) as report:
            fit(experiment, folder, report, with_baselines=True)
        return draw(folder)
