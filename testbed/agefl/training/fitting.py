"""One training of a policy, from its scenario to its filled folder."""

from pathlib import Path

import pandas as pd

from agefl.process.allocator import keep_freed_memory
from agefl.progress import OnProgress
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import write, write_summary
from agefl.scenario.experiment import Experiment
from agefl.scenario.plugins import importable
from agefl.training.agents import agent_for
from agefl_scheduler.policy import FILE_NAME
from agefl_sim.errors import InputError

AGENTS = {"federated": ("ppo",), "iiot": ("sddqn", "dqn")}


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
    if experiment.app:
        raise InputError(
            "app: a policy is trained on the timing alone, which an app does not state; leave out "
            "[app], and set network.buffer_samples, train_cycles and model_bits as its runs show"
        )
    if scenario.script:
        raise InputError("script: replaces the scheduler, so there is nothing to train")
    return experiment.with_changes({"scheduler": {"name": agent, "policy": None, "options": None}})


def fit(experiment: Experiment, folder: Path, report: OnProgress, with_baselines: bool) -> None:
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
            curve.append({"step": point.step, **point.metrics})
            write(folder / "training.csv", to_csv(pd.DataFrame(curve)))
            note = f"step {point.step:,}, validation {headline} {point.metrics[headline]:.3f}"
            report(min(point.step / scenario.agent.steps, 1), note)
        assert best is not None
        metrics = best.metrics
        if with_baselines:
            report(1, "the final test, beside other schedulers")
            trials = agent.baselines(best.policy)
            rows = [{"scheduler": name, **means} for name, means in trials.items()]
            write(folder / "baselines.csv", to_csv(pd.DataFrame(rows)))
            metrics = trials[best.policy.agent]
    facts = {"kind": scenario.kind, "seed": scenario.seed, "agent": best.policy.agent}
    write_summary(folder, "train", facts | {"steps": point.step, "best_step": best.step} | metrics)
