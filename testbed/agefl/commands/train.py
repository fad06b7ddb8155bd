"""`agefl train`."""

from collections.abc import Mapping
from typing import Any

from agefl.progress import progress_bar
from agefl.reports import draw
from agefl.runfolder.folder import TRAINING_FILE, Out, claim
from agefl.runfolder.results import Results
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import Source, load
from agefl.scenario.idle_keys import refuse_idle_keys
from agefl.training.fitting import AGENTS, fit, for_training
from agefl_sim.seeds import globals_restored


@globals_restored()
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
    given = load(default if scenario is None else scenario, overrides)
    experiment = for_training(given, agent)
    refuse_idle_keys(given, [experiment], overrides, trains_a_policy=True)
    label = experiment.scenario.scheduler.name
    # The empty learning curve marks the folder as a training's from the start.
    with claim(out, "train", pack(experiment) | {TRAINING_FILE: b""}, label) as folder:
        with progress_bar(f"Training {label}", progress) as report:
            fit(experiment, folder, report, with_baselines=True)
        return draw(folder)
