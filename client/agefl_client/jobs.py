"""From a train message to a job, and from its result to the reply, however it was trained."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from flwr.app import Array, Context, MetricRecord, RecordDict

from agefl_client import protocol
from agefl_client.array_records import as_array, as_record, record_of, unchecked
from agefl_client.models.tensors import as_numpy
from agefl_client.protocol import COMPRESSED, EPOCHS_RUN, EXAMPLES, UPLOAD_BITS, Assignment, State
from agefl_client.randomness import seeded
from agefl_client.state_stores import JobsState
from agefl_client.task import Task
from agefl_client.training.device_state import DeviceState
from agefl_client.training.job import CLIPPING_NORM, Metrics, Trained
from agefl_sim.errors import RunError
from agefl_sim.seeds import derive, stream

_MOST_WORK = 1e15
_METRICS = "metrics"


class ReceivedJob:
    """The job in a train message's content, whose model is `start`, with its device's state."""

    def __init__(self, task: Task, content: Any, context: Context, start: State) -> None:
        assignment = Assignment.of(content)
        self.task, processor = task, task.runner.device
        self.stored = JobsState(content, context, assignment.device, assignment.round)
        state, self.residual = DeviceState.read(self.stored.load(), processor)
        arrays = {
            key: {
                name: torch.tensor(values, device=processor)
                for name, values in protocol.state_of(content[key]).items()
            }
            for key in protocol.further_keys_of(content)
        }
        sent = protocol.config_of(content) | {"state": state, "arrays": arrays}
        self.job = task.prepare(assignment, start, sent)

    def reply_with(self, trained: Trained) -> RecordDict:
        """The reply's content. The device's new state is stored, under a version of its own."""
        metrics, records = {EPOCHS_RUN: self.job.config["epochs"]}, dict[str, Any]()
        arrays, bits, about_the_change = self._update_in(trained)
        for name, value in trained.metrics.items():
            if not isinstance(value, Mapping):
                metrics[name] = value
                continue
            if all(isinstance(each, int | float) for each in value.values()):
                metrics |= {f"{name}_{key}": each for key, each in value.items()}
                continue
            if name in (protocol.MODEL, _METRICS):
                raise RunError(f"the trainer's tensors need another name than {name}")
            tensors = {str(key): torch.as_tensor(each) for key, each in value.items()}
            records[name] = as_record(as_numpy(tensors, tensors))
            bits += 8 * sum(each.nbytes for each in tensors.values())
        metrics.setdefault(UPLOAD_BITS, bits)
        _check_work(metrics)
        reported = {EXAMPLES: self.job.distinct_samples, **about_the_change, **metrics}
        state = DeviceState(self.job.config["state"], self.residual)
        content = state.written()
        records |= self.stored.save(content, bool(state.personal_values(self.job.start)))
        update = {protocol.MODEL: record_of(arrays), _METRICS: MetricRecord(reported)}
        return unchecked(RecordDict, update | records)

    def _update_in(self, trained: Trained) -> tuple[dict[str, Array], float, Metrics]:
        """The model's arrays as they travel, their bits, and the metrics of the change."""
        tensors, codec, job = self.task.runner.tensors, self.task.codec, self.job
        buffers = {
            name: each for name, each in trained.state.items() if name not in tensors.trained
        }
        bits: float = tensors.bits_of(tensors.trained)
        if trained.in_a_stack:
            arrays, metrics = trained.in_a_stack.arrays, {"norm": trained.in_a_stack.change_norm}
        else:
            sent = {name: trained.state[name] for name in tensors.trained}
            metrics = {"norm": protocol.change_norm(sent, job.start)}
            if (most := job.config.get(CLIPPING_NORM)) is not None:
                metrics["norm_bit"] = int(metrics["norm"] > most)
                sent = protocol.clipped(sent, job.start, most)
            if codec:
                seed, is_own = job.config["seed"], self.task.parts.compressor is not None
                with seeded(derive(seed, "compression")) if is_own else nullcontext():
                    rng = stream(seed, "compression")
                    sent, bits, self.residual = codec.compress(sent, job.start, self.residual, rng)
                sent = {COMPRESSED + name: values for name, values in sent.items()}
            arrays = {name: as_array(values) for name, values in sent.items()}
        arrays = arrays | {name: as_array(values) for name, values in buffers.items()}
        return arrays, bits + tensors.bits_of(buffers), metrics


def _check_work(metrics: Metrics) -> None:
    """The job is charged for these, and a user's trainer may have set them."""
    if not 0 <= metrics[EPOCHS_RUN] <= _MOST_WORK:
        raise RunError(f"{EPOCHS_RUN} must be a number of at least 0, not {metrics[EPOCHS_RUN]}")
    if not 0 < metrics[UPLOAD_BITS] <= _MOST_WORK:
        raise RunError(f"{UPLOAD_BITS} must be a number above 0, not {metrics[UPLOAD_BITS]}")
