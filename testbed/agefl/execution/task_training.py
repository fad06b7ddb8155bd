"""The training of a scenario's own `[learning]` task, whose model is tested on the server."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from flwr.app import ArrayRecord

from agefl.execution.training_state import TrainingState
from agefl.runfolder.folder import Summary, write
from agefl.runfolder.run_tables import ModelTest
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

DIVERGED_LOSS_RATIO = 100


class TaskTraining(TrainingState):
    """Tests the global model on the task's test set.

    Args:
        task: The model and its data.
        pool: Runs the tests.
        batched: The clients, if they train in stacks.
        states: The devices' states.
        unseen: The devices whose data is on their nodes alone.
    """

    STATE = (*TrainingState.STATE, "fingerprint", "score")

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
        super().__init__(as_record(initial), task.settings.evaluate_every)
        self.score = self.untrained = evaluate(task, initial, 0.0, pool)
        self.initial_test = self.last_test = _as_test(self.score)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["fingerprint"] != self.fingerprint:
            raise UnresumableError(
                "--resume: the data, or the model's frozen parameters, are not those that the run "
                "started with; put them back, or start again in another folder"
            )
        super().load_state_dict(state)

    def fault_in_the_model(self) -> str | None:
        if fault := super().fault_in_the_model():
            return fault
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
        """Also writes what the user's trainer kept on each device."""
        for device, content in self.states.newest() if self.task.parts.trainer else ():
            if content:
                write(self.states.folder.path / f"device-{device}.safetensors", content)
        return {
            "dataset": self.task.settings.dataset,
            **super().finish(folder),
            **(self.batched.summary() if self.batched else {"jobs_trained": ONE_AT_A_TIME}),
        }

    def _test(self, record: RoundRecord) -> ModelTest:
        try:
            self.score = evaluate(self.task, state_of(self.model), record.close_s, self.pool)
        except AgeflError as error:
            raise RunError(f"round {record.round}, testing: {error}") from None
        return _as_test(self.score)

    def _as_file(self, model: ArrayRecord) -> bytes:
        return safetensors.torch.save(self.task.runner.state_dict(state_of(model)))


def _as_test(score: Score) -> ModelTest:
    return ModelTest(accuracy=score.accuracy, loss=score.loss, metrics=score.metrics)
