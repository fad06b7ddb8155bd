"""A federated run from its first round to its summary. Every engine's server runs this."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agefl.engines.diagnosis import why_nothing_was_used
from agefl.engines.scheduling import TimelinePlan
from agefl.engines.tasks import build_task, workload_of
from agefl.progress import Report
from agefl.results.checkpoint import Checkpoints
from agefl.results.folder import Summary, write_summary
from agefl.results.ledger import RoundLedger
from agefl.scenario.experiment import Experiment
from agefl.scenario.schema import FederatedScenario
from agefl_sim.ages import within
from agefl_sim.rounds.timeline import Timeline
from agefl_sim.seeds import derive, seed_globals

if TYPE_CHECKING:
    from flwr.serverapp import Grid

    from agefl.engines.learner import Learner


def play_federated(
    experiment: Experiment,
    scenario: FederatedScenario,
    folder: Path,
    report: Report,
    workers: int,
    grid: "Grid | None" = None,
) -> None:
    """Fill a run folder, carrying on from its checkpoint. With no grid, clients are threads."""
    seed_globals(derive(scenario.seed, "set-up"))
    plan = TimelinePlan(experiment, scenario)
    with ExitStack() as stack:
        if scenario.timing_only:
            timeline, learner = plan.build(workload_of(experiment, scenario)), None
        else:
            timeline, learner = _with_learning(
                experiment, scenario, plan, workers, grid, stack.enter_context
            )
        _Run(scenario, folder, timeline, learner).play(report)


def _with_learning(
    experiment: Experiment,
    scenario: FederatedScenario,
    plan: TimelinePlan,
    workers: int,
    grid: "Grid | None",
    enter: Callable[[Any], Any],
) -> tuple[Timeline, "Learner"]:
    # Flower and torch load only now, once the quick checks have passed.
    from agefl.engines.strategies import build_cache, build_strategy

    strategy = build_strategy(experiment, scenario)
    task = build_task(experiment, scenario)
    timeline = plan.build(workload_of(experiment, scenario, task))

    from flwr.app import ConfigRecord

    from agefl.engines.learner import Learner, worker_pool
    from agefl.engines.local import LocalGrid
    from agefl_client.app import client_app
    from agefl_server.roster import Roster
    from agefl_server.wireless import WirelessLink

    pool, devices = enter(worker_pool(workers)), scenario.network.devices
    if grid is None:
        grid = LocalGrid(client_app(lambda context, classes: task), len(task.partitions), pool)
    roster = Roster(grid, devices, ConfigRecord({"classes": task.classes}), scenario.nodes)
    roster.wait_for_all()
    link = WirelessLink(
        timeline, roster, scenario.selection.name == "strategy" and not scenario.script
    )
    return timeline, Learner(task, build_cache(scenario, strategy, task.runner.buffers), link, pool)


class _Run:
    def __init__(
        self,
        scenario: FederatedScenario,
        folder: Path,
        timeline: Timeline,
        learner: "Learner | None",
    ) -> None:
        self.scenario, self.folder, self.timeline, self.learner = (
            scenario,
            folder,
            timeline,
            learner,
        )
        self.simulator = timeline.simulator
        self.ledger = RoundLedger(folder, self.simulator.fleet)
        self.note = ""
        state: dict[str, Any] = {"timeline": timeline, "ledger": self.ledger}
        if learner:
            state |= {
                "strategy": learner.cache.inner,
                "link": learner.link.air,
                "model": learner.standing,
            }
        self.checkpoints = Checkpoints(folder, state, self.ledger.flush)

    @property
    def is_over(self) -> bool:
        stop_at_s, simulator = self.scenario.stop_at_s, self.simulator
        out_of_time = (
            stop_at_s and simulator.round > 1 and within(stop_at_s, simulator.open_s.item())
        )
        return bool(out_of_time) or simulator.round > self.scenario.length

    def play(self, report: Report) -> None:
        scenario = self.scenario
        self.checkpoints.restore()
        first_seed = derive(scenario.seed, "globals")
        while not self.is_over:
            number = self.simulator.round
            seed_globals(first_seed + number)
            if self.learner is None:
                self.ledger.add(self.timeline.step())
            elif error := self._learn(self.learner, number):
                return self._finish(error)
            self.checkpoints.save_if_due()
            elapsed = self.simulator.open_s.item() / (scenario.stop_at_s or math.inf)
            report(min(max(number / scenario.length, elapsed), 1), f"round {number}{self.note}")
        return self._finish(None)

    def _learn(self, learner: "Learner", number: int) -> str | None:
        """Play a round of real training, and return the reason to end the run if there is one."""
        played = learner.play(number)
        for failed in played.settlements:
            if failed.reason:
                self.ledger.jobs.note_failure(
                    number, failed.device, failed.reason.partition("\n")[0]
                )
        hopeless, accuracy, loss = learner.hopeless(), math.nan, math.nan
        if hopeless or self.is_over or number % self.scenario.learning.evaluate_every == 0:
            accuracy, loss, _ = learner.evaluate(number, played.close_s)
            self.note = f", accuracy {accuracy:.1%}"
        self.ledger.add(learner.link.outcome, accuracy, loss)
        return hopeless

    def _finish(self, error: str | None) -> None:
        scenario, learner = self.scenario, self.learner
        summary: Summary = {
            "kind": scenario.kind,
            "seed": scenario.seed,
            "timing_only": scenario.timing_only,
        }
        summary["scheduler"] = "script" if scenario.script else scenario.scheduler.name
        summary |= self.ledger.finish()
        summary |= (
            learner.finish(self.folder)
            if learner
            else dict.fromkeys(("accuracy", "loss", "model_sha256"))
        )
        summary["error"] = (
            error
            or why_nothing_was_used(summary, self.simulator.fleet)
            or (learner.divergence() if learner else None)
        )
        write_summary(self.folder, "run", summary)
        self.checkpoints.discard()
