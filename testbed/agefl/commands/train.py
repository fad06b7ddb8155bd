"""`agefl train`."""

from collections.abc import Mapping
from typing import Any

from agefl.progress import if_interrupted, progress_bar
from agefl.reports import draw
from agefl.results import Results
from agefl.runfolder.folder import TRAINING_FILE, Out, claim
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import Source, load
from agefl.scenario.ineffective_keys import refuse_ineffective_keys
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
    """Train a scheduler's policy on a scenario's timing.

    Args:
        scenario: A TOML file or a preset; by default "demo", or "iiot" for its agents.
        agent: "ppo", "sddqn" or "dqn"; by default, the scenario's own.
        overrides: New values by dotted key, as `--set` gives them.
        out: The folder to write; by default a new one under `runs/`.
        progress: Whether to show a progress bar.

    Returns:
        A folder that serves as `scheduler.policy`, with the tables `training` and `baselines`. If
        training is interrupted, it holds the best policy so far.

    Raises:
        InputError: If a setting, file or argument is wrong, or would have no effect.
        RunError: If a plug-in raised, or training diverged.
    """
    default = "iiot" if agent in AGENTS["iiot"] else "demo"
    given = load(default if scenario is None else scenario, overrides)
    experiment = for_training(given, agent)
    refuse_ineffective_keys(given, [experiment], overrides, trains_a_policy=True)
    label = experiment.scenario.scheduler.name
    # The empty learning curve marks the folder as a training's from the start.
    with claim(out, "train", pack(experiment) | {TRAINING_FILE: b""}, label) as folder:
        hint = f"a training cannot be resumed, but {folder} holds its best policy so far, if any"
        with if_interrupted(hint, progress), progress_bar(f"Training {label}", progress) as report:
            fit(experiment, folder, report, with_baselines=True)
        return draw(folder)
