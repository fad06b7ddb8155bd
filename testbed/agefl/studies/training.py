"""`agefl train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from agefl.engines.agents import agent_for
from agefl.engines.allocator import keep_freed_memory
from agefl.progress import Report, progress_bar
from agefl.results.folder import Out, claim, write, write_summary
from agefl.results.outputs import Results
from agefl.results.report import draw
from agefl.results.tables import to_csv
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import Experiment, Source, load
from agefl.scenario.plugins import importable
from agefl_scheduler.policy import FILE_NAME
from agefl_sim.errors import InputError

AGENTS = {"federated": ("ppo",), "iiot": ("sddqn", "dqn")}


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


def for_training(experiment: Experiment, agent: str | None = None) -> Experiment:
    """The experiment with `agent` as its scheduler, and no policy yet."""
    scenario = experiment.scenario
    agents, named = AGENTS[scenario.kind], scenario.scheduler.name
    agent = agent or (named if named in agents else agents[0])
    if agent not in agents:
        choices = " or ".join(agents)
        raise InputError(
            f"--agent: a scenario of kind {scenario.kind} trains {choices}, not {agent}"
        )
    if scenario.script:
        raise InputError("script: replaces the scheduler, so there is nothing to train")
    return experiment.with_changes({"scheduler": {"name": agent, "policy": None, "options": None}})


def fit(experiment: Experiment, folder: Path, report: Report, with_baselines: bool) -> None:
    """Fill a training's folder."""
    from agefl_scheduler.learning import one_thread  # torch loads only once the input is accepted.

    scenario, curve, best = experiment.scenario, [], None
    headline = "utility" if scenario.kind == "iiot" else "cost"
    keep_freed_memory()
    with importable(experiment), one_thread():
        agent = agent_for(experiment)
        for point in agent.train():
            if best is None or point.score > best.score:
                best = point
                write(folder / FILE_NAME, point.policy.to_bytes())
            curve.append({"step": point.step, **point.figures})
            write(folder / "training.csv", to_csv(pd.DataFrame(curve)))
            note = f"step {point.step:,}, {headline} {point.figures[headline]:.3f}"
            report(point.step / scenario.agent.steps, note)
        assert best is not None
        figures = best.figures
        if with_baselines:
            trials = agent.baselines(best.policy)
            rows = [{"scheduler": name, **means} for name, means in trials.items()]
            write(folder / "baselines.csv", to_csv(pd.DataFrame(rows)))
            figures = trials[best.policy.agent]
    facts = {"kind": scenario.kind, "seed": scenario.seed, "agent": best.policy.agent}
    write_summary(folder, "train", facts | {"steps": point.step, "best_step": best.step} | figures)
