"""The recorder of a federated run: its tables, tests, checkpoints, progress and end."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from agefl.execution.diagnosis import why_nothing_was_used
from agefl.progress import OnProgress
from agefl.runfolder.checkpoint import Checkpoints
from agefl.runfolder.folder import Summary
from agefl.runfolder.run_tables import NO_TEST, RoundTables
from agefl.scenario.schema import FederatedScenario
from agefl_server.records import Aggregate, RoundRecord
from agefl_sim.ages import within
from agefl_sim.arrays import Floats
from agefl_sim.rounds.outcome import Outcome
from agefl_sim.rounds.simulator import RoundSimulator
from agefl_sim.state import Stateful

if TYPE_CHECKING:
    from agefl.execution.training_state import TrainingState


class RunRecorder(Stateful):
    """Appends each round to a run folder, tests the model, and says when the run is over.

    Args:
        scenario: Says when the run ends, and when the model is tested.
        checkpoints: Those of the run folder.
        simulator: Holds the network's settings.
        training: Follows the model; None in a timing-only run.
        report: Is told the progress after each round.
    """

    STATE = ("tables", "training", "ended_by")

    def __init__(
        self,
        scenario: FederatedScenario,
        checkpoints: Checkpoints,
        *,
        simulator: RoundSimulator,
        training: "TrainingState | None",
        report: OnProgress,
    ) -> None:
        self.scenario, self.checkpoints, self.simulator = scenario, checkpoints, simulator
        self.training, self.report = training, report
        self.tables = RoundTables(checkpoints.folder, scenario.network.devices)
        self.ended_by: str | None = None
        self._last_test = ""

    @property
    def is_over(self) -> bool:
        return self.ended_by is not None

    def add(self, record: RoundRecord, aggregate: Aggregate) -> None:
        assert record.outcome is not None
        scenario, training, test = self.scenario, self.training, NO_TEST
        if training and aggregate.model is not None:
            training.add(record, aggregate.model)
            test = NO_TEST._replace(metrics=dict.fromkeys(training.last_test.metrics, math.nan))
        next_open_s = record.close_s + record.outcome.metrics.gap_s.item()
        self.ended_by = self._rule_that_ends(record.round, next_open_s, record.outcome)
        if training and (self.is_over or record.round % training.test_every == 0):
            accuracy, loss, _ = test = training.test(record)
            self._last_test = "" if math.isnan(loss) else f", loss {loss:.4g}"
            if not math.isnan(accuracy):
                self._last_test = f", accuracy {accuracy:.1%}"
            if accuracy >= (scenario.stop_at_accuracy or math.inf):
                self.ended_by = "stop_at_accuracy"
        self.tables.add(record, test, aggregate.metrics or {})
        self.checkpoints.save_if_due()
        done = max(record.round / scenario.length, next_open_s / (scenario.stop_at_s or math.inf))
        self.report(min(done, 1), f"round {record.round}{self._last_test}")

    def finish(self, samples: Floats | None, error: str | None = None) -> None:
        """Complete the tables, and write the models and the summary.

        Args:
            samples: The size of each device's partition, where that is known.
            error: What went wrong after the last round, if anything did.
        """
        scenario, training, fleet = self.scenario, self.training, self.simulator.fleet
        if scenario.traces and scenario.traces.files:  # The channel owes nothing to any places.
            fleet = replace(fleet, placement=None)
        self.tables.flush()
        accuracies = training.accuracy_by_device(self.tables.last_close_s) if training else None
        summary: Summary = {
            "kind": scenario.kind,
            "seed": scenario.seed,
            "timing_only": scenario.timing_only,
            "scheduler": "script" if scenario.script else scenario.scheduler.name,
            "ended_by": self.ended_by,
            "round_size": min(scenario.selected_devices, scenario.network.close_after or math.inf),
            **self.tables.finish(fleet, samples, accuracies),
        }
        untrained = dict.fromkeys(("accuracy", "loss", "model_sha256"))
        summary |= training.finish(self.checkpoints.folder) if training else untrained
        summary["error"] = (
            (training and training.failure_streak_error())
            or why_nothing_was_used(summary, fleet)
            or (training and training.fault_in_the_model())
            or error
        )
        self.checkpoints.finish(summary)

    def _rule_that_ends(self, round: int, next_open_s: float, outcome: Outcome) -> str | None:
        """The summary's `ended_by`, if the run ends after this round."""
        scenario = self.scenario
        if self.training and self.training.failure_streak_error():
            return "failures"
        if outcome.fleet.has_batteries and not outcome.events.battery_j.any():
            return "batteries"
        if scenario.stop_at_s and within(scenario.stop_at_s, next_open_s):
            return "stop_at_s"
        if round < scenario.length:
            return None
        return "script" if scenario.script else "rounds" if scenario.rounds else "limit"
