"""How real training is going: tests of the global model, its best version, and failed jobs."""

import hashlib
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from flwr.app import ArrayRecord

from agefl.build.trained_model import MODEL_FILE
from agefl.runfolder.folder import Summary, write
from agefl_client.array_records import as_record
from agefl_client.batching import ONE_AT_A_TIME, BatchedClients
from agefl_client.evaluation import Score, device_accuracies, evaluate
from agefl_client.models.tensors import as_numpy
from agefl_client.protocol import state_of
from agefl_client.task import Task
from agefl_client.training.device_state import DeviceState
from agefl_server.backends.device_states import DeviceStates
from agefl_server.records import RoundRecord
from agefl_sim.arrays import Floats
from agefl_sim.errors import AgeflError, RunError, UnresumableError
from agefl_sim.state import Stateful

FAILED_ROUNDS = 3
FAILED_JOBS = 10
"""A run ends once every job has failed for this many rounds, and this many jobs, in a row."""
DIVERGED_LOSS_RATIO = 100


class TrainingState(Stateful):
    """Follows the global model from round to round, and tests it centrally.

    Args:
        task: The model and its data.
        pool: Runs the tests.
        batched: The clients, if they train in stacks.
        states: The devices' states.
        unseen: The devices whose data is on their nodes alone.
    """

    STATE = (
        *("fingerprint", "model", "score", "best_model", "best_merit", "was_aggregated"),
        *("first_failure", "streak_reason", "streak_rounds", "streak_jobs"),
    )

    def __init__(
        self,
        task: Task,
        pool: Executor,
        batched: BatchedClients | None,
        states: DeviceStates,
        unseen: Sequence[int],
    ) -> None:
        self.task, self.pool, self.batched = task, pool, batched
        self.states, self.unseen = states, unseen
        self.fingerprint = task.fingerprint()
        initial = task.runner.tensors.initial_state
        self.model = self.best_model = as_record(initial)
        self.score = self.untrained = evaluate(task, initial, 0.0, pool)
        self.best_merit = -math.inf
        """The highest accuracy so far or, where there is none, the lowest loss, negated."""
        self.was_aggregated = False
        self.first_failure: str | None = None
        # The present streak of rounds in which every job failed.
        self.streak_reason, self.streak_rounds, self.streak_jobs = "", 0, 0

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["fingerprint"] != self.fingerprint:
            raise UnresumableError(
                "--resume: the data, or the model's frozen parameters, are not those that the run "
                "started with; put them back, or start again in another folder"
            )
        super().load_state_dict(state)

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

    def evaluate(self, record: RoundRecord) -> Score:
        """Test the model as it is at a round's close, and keep it if it is the best so far."""
        try:
            self.score = evaluate(self.task, state_of(self.model), record.close_s, self.pool)
        except AgeflError as error:
            raise RunError(f"round {record.round}, testing: {error}") from None
        merit = self.score.accuracy if self.task.objective.has_accuracy else -self.score.loss
        if merit > self.best_merit:
            self.best_merit, self.best_model = merit, self.model
        return self.score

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
            return "the strategy declined to aggregate in every round; it may need more updates"
        before, after = self.untrained, self.score
        if not math.isfinite(after.loss) or after.loss > DIVERGED_LOSS_RATIO * max(before.loss, 1):
            symptom = f"the test loss went from {before.loss:.3g} to {after.loss:.3g}"
        elif after.ignores_input and not before.ignores_input:
            symptom = "the model gives the same answer for every sample"
        else:
            return None
        return f"training diverged: {symptom}; lower learning.learning_rate or the strategy's rate"

    def accuracy_by_device(self, now_s: float) -> Floats:
        """Each device's accuracy under the final model, with any personal values in its state."""
        task, model = self.task, state_of(self.model)
        accuracies = np.array(device_accuracies(task, self.score, range(task.devices)))
        accuracies[list(self.unseen)] = np.nan
        for device, content in self.states.newest(only_personal=True):
            if content is None or np.isnan(accuracies[device]):
                accuracies[device] = np.nan
                continue
            personal = DeviceState.read(content, torch.device("cpu")).personal_values(model)
            score = evaluate(task, model | as_numpy(personal, personal), now_s, self.pool)
            accuracies[[device]] = device_accuracies(task, score, [device])
        return accuracies

    def finish(self, folder: Path) -> Summary:
        """Write the models and what the user's trainer kept, and return the metrics of learning."""
        final, best = (
            safetensors.torch.save(self.task.runner.state_dict(state_of(model)))
            for model in (self.model, self.best_model)
        )
        write(folder / MODEL_FILE, final)
        write(folder / "best.safetensors", best)
        for device, content in self.states.newest() if self.task.parts.trainer else ():
            if content:
                write(self.states.folder.path / f"device-{device}.safetensors", content)
        own = {
            name: each if math.isfinite(each) else None for name, each in self.score.metrics.items()
        }
        return {
            "dataset": self.task.settings.dataset,
            "accuracy": self.score.accuracy,
            "loss": self.score.loss,
            "best_accuracy": self.best_merit if self.task.objective.has_accuracy else None,
            **({"test_metrics": own} if own else {}),
            "model_sha256": hashlib.sha256(final).hexdigest(),
            "first_failure": self.first_failure,
            **(self.batched.summary() if self.batched else {"jobs_trained": ONE_AT_A_TIME}),
        }
