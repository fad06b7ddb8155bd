"""How real training is going: tests of the global model, its best version, and failed jobs."""

import hashlib
import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from flwr.app import ArrayRecord

from agefl.runfolder.folder import Summary, write
from agefl.runfolder.metric_columns import INITIAL_PREFIX
from agefl.runfolder.run_tables import NO_TEST, ModelTest
from agefl.scenario.experiment import MODEL_FILE
from agefl_server.records import RoundRecord
from agefl_sim.arrays import Floats
from agefl_sim.state import Stateful

FAILED_ROUNDS = 3
FAILED_JOBS = 10
"""A run ends once every job has failed for this many rounds, and this many jobs, in a row."""


class TrainingState(Stateful, ABC):
    """Follows the global model from round to round. A subclass says how it is tested and stored."""

    STATE: ClassVar[tuple[str, ...]] = (
        *("model", "initial_test", "last_test", "best_model", "best_accuracy", "least_loss"),
        *("was_aggregated", "first_failure", "streak_reason", "streak_rounds", "streak_jobs"),
    )

    def __init__(self, model: ArrayRecord, test_every: int) -> None:
        self.model, self.test_every, self.last_test = model, test_every, NO_TEST
        self.initial_test = NO_TEST
        """That of the untrained model, at time 0."""
        self.best_model: ArrayRecord | None = None
        """That of the highest accuracy so far or, where there is none, of the lowest loss."""
        self.best_accuracy, self.least_loss = -math.inf, math.inf
        self.was_aggregated = False
        self.first_failure: str | None = None
        # The present streak of rounds in which every job failed.
        self.streak_reason, self.streak_rounds, self.streak_jobs = "", 0, 0

    def add(self, record: RoundRecord, model: ArrayRecord) -> None:
        """Take in a round, and the model after it."""
        self.was_aggregated |= model is not self.model
        self.model = model
        failures = [reply for reply in record.replies if reply.failure]
        if len(failures) < len(record.replies):
            self.streak_rounds = self.streak_jobs = 0
        elif failures:
            self.streak_rounds += 1
            self.streak_jobs += len(failures)
        if failures:
            reason = f"round {record.round}, device {failures[0].job.device}: {failures[0].failure}"
            self.first_failure = self.first_failure or reason
            if self.streak_rounds == 1:
                self.streak_reason = reason

    def test(self, record: RoundRecord) -> ModelTest:
        """Test the model as it is at a round's close, and keep it if it is the best so far."""
        accuracy, loss, _ = self.last_test = self._test(record)
        if accuracy > self.best_accuracy:
            self.best_accuracy, self.best_model = accuracy, self.model
        elif self.best_accuracy == -math.inf and loss < self.least_loss:
            self.least_loss, self.best_model = loss, self.model
        return self.last_test

    def failure_streak_error(self) -> str | None:
        """The reason to end a run in which every job fails."""
        if self.streak_rounds < FAILED_ROUNDS or self.streak_jobs < FAILED_JOBS:
            return None
        return (
            f"every job failed for {self.streak_rounds} rounds in a row, first in "
            f"{self.streak_reason}"
        )

    def fault_in_the_model(self) -> str | None:
        """How the final model shows that it was never trained, or diverged, if it does."""
        if not self.was_aggregated:
            return (
                "the strategy declined to aggregate in every round; it may need more updates "
                "than it got, as FedBuff does to fill strategy.options.buffer"
            )
        return None

    def finish(self, folder: Path) -> Summary:
        """Write the final and the best model, and return the metrics of learning."""
        write(folder / MODEL_FILE, final := self._as_file(self.model))
        write(folder / "best.safetensors", self._as_file(self.best_model or self.model))
        return {
            **_for_the_summary(self.last_test),
            "best_accuracy": None if self.best_accuracy == -math.inf else self.best_accuracy,
            **_for_the_summary(self.initial_test, INITIAL_PREFIX),
            "model_sha256": hashlib.sha256(final).hexdigest(),
            "first_failure": self.first_failure,
        }

    @abstractmethod
    def accuracy_by_device(self, now_s: float) -> Floats:
        """Each device's own test accuracy at the end; NaN where it is not known."""

    @abstractmethod
    def _test(self, record: RoundRecord) -> ModelTest:
        """Test the present model."""

    @abstractmethod
    def _as_file(self, model: ArrayRecord) -> bytes:
        """A model as the content of a safetensors file."""


def _for_the_summary(test: ModelTest, prefix: str = "") -> Summary:
    own = {name: each if math.isfinite(each) else None for name, each in test.metrics.items()}
    values = {"accuracy": test.accuracy, "loss": test.loss} | ({"test_metrics": own} if own else {})
    return {prefix + name: value for name, value in values.items()}
