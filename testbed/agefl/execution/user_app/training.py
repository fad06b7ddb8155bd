"""An app's own tests of its model, and the `Result` that it gets back."""

import math
import re
import warnings
from collections.abc import Callable, Mapping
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
from agefl.runfolder.folder import Summary
from agefl.runfolder.metric_columns import flattened
from agefl.runfolder.run_tables import ModelTest
from agefl_client.protocol import DATA_TIME, EPOCHS_RUN, UPLOAD_BITS, keys_of, state_of
from agefl_server.cache import AgeAwareCache
from agefl_server.records import Aggregate, RoundRecord
from agefl_sim.arrays import Floats
from agefl_sim.errors import Note, blame

EvaluateFn = Callable[[int, ArrayRecord], MetricRecord | None]

_FEDERATED, _TRAIN = "federated_", "train_"
"""Prefixes that keep the names of an app's three kinds of metrics apart."""
_NAMES = {
    "accuracy": re.compile(r"(?<![a-z])acc(?![a-z])|accuracy", re.IGNORECASE),
    "loss": re.compile("loss", re.IGNORECASE),
}
_ADDED_BY_AGEFL = (
    *("device", "age_s", "staleness", "staleness_weight", "compute_s", "upload_s"),
    *(DATA_TIME, EPOCHS_RUN, UPLOAD_BITS, JOB_CYCLES),
)


class AppTraining(TrainingState):
    """After each round, runs the federated evaluation and then `evaluate_fn`, as Flower does."""

    STATE = (
        *TrainingState.STATE,
        *("result", "evaluate_config", "chosen", "is_in_percent", "clients_metrics"),
    )

    def __init__(
        self,
        name: str,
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
        self.chosen: dict[str, str] = {}
        """The names of the metrics that stand for `accuracy` and `loss`."""
        self.is_in_percent = False
        self.clients_metrics: dict[int, dict[str, Any]] = {}
        """By device, from the last round's federated evaluation."""
        self._choose_among(self._test_centrally(0))

    def accuracy_by_device(self, now_s: float) -> Floats:
        accuracies = np.full(len(self.grid.get_node_ids()), np.nan)
        for device, metrics in self.clients_metrics.items():
            if name := _name_for("accuracy", metrics):
                accuracies[device] = metrics[name]
        return accuracies / 100 if (accuracies > 1).any() else accuracies

    def finish(self, folder: Path) -> Summary:
        own = {k: v for k, v in self.last_test.metrics.items() if k not in self.chosen.values()}
        self.last_test = self.last_test._replace(metrics=own)  # The summary holds each just once.
        return {"app": self.name, "metric_names": self.chosen, **super().finish(folder)}

    def _test(self, record: RoundRecord) -> ModelTest:
        federated = self._test_on_devices(record)
        prefix = _FEDERATED if self.evaluate_fn else ""
        central = self._test_centrally(record.round)
        self._choose_among(central)
        self._choose_among(federated := {prefix + name: each for name, each in federated.items()})
        metrics = central | federated
        accuracy, loss = (metrics.get(self.chosen.get(kind, ""), math.nan) for kind in _NAMES)
        if accuracy > 1 and not self.is_in_percent:
            note = f"the app's {self.chosen['accuracy']} is above 1, so it is read as a percentage"
            warnings.warn(note, Note, stacklevel=1)
            self.is_in_percent = True
        own = {name: each for name, each in metrics.items() if self.chosen.get(name) != name}
        return ModelTest(accuracy / 100 if self.is_in_percent else accuracy, loss, own)

    def _choose_among(self, metrics: Mapping[str, Any]) -> None:
        for kind in _NAMES:
            if kind not in self.chosen and (name := _name_for(kind, metrics)):
                self.chosen[kind] = name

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
        shown = {_TRAIN + name.removeprefix(_TRAIN): each for name, each in own.items()}
        super().add(record, aggregate._replace(metrics=MetricRecord(shown)))


def _name_for(kind: str, metrics: Mapping[str, Any]) -> str | None:
    """The shortest of the names that speak of accuracy, or of loss."""
    return min(filter(_NAMES[kind].search, metrics), key=len, default=None)
