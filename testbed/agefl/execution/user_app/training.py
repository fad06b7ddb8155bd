"""An app's own tests of its model, and the `Result` that it gets back."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp.strategy import Result

from agefl.execution.recorder import RunRecorder
from agefl.execution.training_state import TrainingState
from agefl.execution.user_app.client import JOB_CYCLES
from agefl.execution.user_app.grid import AppGrid
from agefl.execution.user_app.scores import Scores, likeliest_name
from agefl.runfolder.folder import Summary
from agefl.runfolder.metric_columns import FEDERATED_PREFIX, TRAIN_PREFIX, flattened
from agefl.runfolder.run_tables import ModelTest
from agefl_client.protocol import DATA_TIME, EPOCHS_RUN, UPLOAD_BITS, keys_of, state_of
from agefl_server.cache import AgeAwareCache
from agefl_server.records import Aggregate, RoundRecord
from agefl_sim.arrays import Floats
from agefl_sim.errors import Note, blame

EvaluateFn = Callable[[int, ArrayRecord], MetricRecord | None]

_ADDED_BY_AGEFL = (
    *("device", "age_s", "staleness", "staleness_weight", "compute_s", "upload_s"),
    *(DATA_TIME, EPOCHS_RUN, UPLOAD_BITS, JOB_CYCLES),
)


class AppTraining(TrainingState):
    """After each round, runs the federated evaluation and then `evaluate_fn`, as Flower does."""

    STATE = (
        *TrainingState.STATE,
        *("result", "evaluate_config", "scores", "clients_metrics"),
    )

    def __init__(
        self,
        name: str,
        scores: Scores,
        cache: AgeAwareCache,
        grid: AppGrid,
        model: ArrayRecord,
        evaluate_config: ConfigRecord,
        evaluate_fn: EvaluateFn | None,
    ) -> None:
        super().__init__(model, test_every=1)
        self.name, self.cache, self.grid = name, cache, grid
        self.evaluate_config, self.evaluate_fn = evaluate_config, evaluate_fn
        self.result = Result()
        self.scores = scores
        self.clients_metrics: dict[int, dict[str, Any]] = {}
        """By device, from the last round's federated evaluation."""
        self.scores.begin(self._test_centrally(0))

    def accuracy_by_device(self, now_s: float) -> Floats:
        accuracies = np.full(len(self.grid.get_node_ids()), np.nan)
        for device, metrics in self.clients_metrics.items():
            if name := likeliest_name("accuracy", metrics):
                accuracies[device] = metrics[name]
        return accuracies / 100 if (accuracies > 1).any() else accuracies

    def finish(self, folder: Path) -> Summary:
        self.initial_test, self.last_test = self.scores.initial(), self.scores.final()
        return {"app": self.name, "metric_names": self.scores.names, **super().finish(folder)}

    def _test(self, record: RoundRecord) -> ModelTest:
        prefix = FEDERATED_PREFIX if self.evaluate_fn else ""
        federated = {prefix + name: each for name, each in self._test_on_devices(record).items()}
        return self.scores.of_a_round(self._test_centrally(record.round), federated)

    def _test_centrally(self, server_round: int) -> dict[str, Any]:
        with blame(f"round {server_round}: the app's evaluate_fn"):
            arrays = ArrayRecord(dict(self.model))
            metrics = self.evaluate_fn(server_round, arrays) if self.evaluate_fn else None
            if metrics is None:
                return {}
            self.result.evaluate_metrics_serverapp[server_round] = metrics
            return {name: float(each) for name, each in flattened(metrics).items()}

    def _test_on_devices(self, record: RoundRecord) -> dict[str, Any]:
        assert record.outcome is not None
        strategy, available = self.cache.inner, record.outcome.events.available[0]
        self.grid.round, arrays = record.round, ArrayRecord(dict(self.model))
        with self.cache.blamed(record.round):
            messages = strategy.configure_evaluate(
                record.round, arrays, self.evaluate_config, self.grid
            )
            replies = self.grid.send_and_receive(
                message for message in messages if available[message.metadata.dst_node_id]
            )
            self._take_in(replies)
            if (metrics := strategy.aggregate_evaluate(record.round, replies)) is None:
                return {}
            self.result.evaluate_metrics_clientapp[record.round] = metrics
            return flattened(metrics)

    def _take_in(self, replies: list[Message]) -> None:
        self.clients_metrics = {}
        for reply in replies:
            if reply.has_error():
                reason = (reply.error.reason or "").partition("\n")[0]
                warnings.warn(f"a device's evaluation failed: {reason}", Note, stacklevel=1)
            elif keys := keys_of(reply.content, "MetricRecord"):
                self.clients_metrics[reply.metadata.src_node_id] = flattened(reply.content[keys[0]])

    def _as_file(self, model: ArrayRecord) -> bytes:
        arrays = {name: np.array(each, order="C") for name, each in state_of(model).items()}
        return safetensors.numpy.save(arrays)


class AppRecorder(RunRecorder):
    """Also gives the app's `Result` the metrics of training, without those that agefl added."""

    training: AppTraining

    def add(self, record: RoundRecord, aggregate: Aggregate) -> None:
        own = {k: v for k, v in (aggregate.metrics or {}).items() if k not in _ADDED_BY_AGEFL}
        if aggregate.metrics is not None:
            self.training.result.train_metrics_clientapp[record.round] = MetricRecord(own)
        shown = {TRAIN_PREFIX + name.removeprefix(TRAIN_PREFIX): each for name, each in own.items()}
        super().add(record, aggregate._replace(metrics=MetricRecord(shown)))
