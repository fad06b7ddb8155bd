"""The Flower ClientApp. It keeps nothing between messages, and its samples never leave it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from agefl_client.buffer import fill_buffer
from agefl_client.task import Task
from agefl_sim.channel import upload_time_s
from agefl_sim.errors import InputError, RunError, describe
from agefl_sim.rounds.buffers import job_cycles
from agefl_sim.wire import (
    ASSIGNMENT,
    DATA_TIME,
    EXAMPLES,
    PARTITION_ID,
    Assignment,
    State,
    state_of,
)

TaskSource = Callable[[Context, int], Task]
"""Gives a node its prepared task, for the number of classes that the server states."""


def client_app(task_for: TaskSource) -> ClientApp:
    """An app that says which partition its node holds, and does the jobs that it is assigned."""
    app = ClientApp()
    app.query()(partial(_answer, _introduce, task_for))
    app.train()(partial(_answer, _train, task_for))
    return app


def _answer(
    handle: Callable[[Task, RecordDict, Context], RecordDict],
    task_for: TaskSource,
    message: Message,
    context: Context,
) -> Message:
    try:
        classes: Any = message.content["task"]["classes"]
        return Message(
            handle(task_for(context, classes), message.content, context), reply_to=message
        )
    except Exception as error:  # Flower would send our traceback; the user needs only theirs.
        return Message(
            Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, describe(error)), reply_to=message
        )


def _introduce(task: Task, content: RecordDict, context: Context) -> RecordDict:
    device = context.node_config.get(PARTITION_ID)
    if not isinstance(device, int) or device < 0:
        raise InputError(f'a node must be started with --node-config "{PARTITION_ID}=N"')
    samples = len(task.partitions[device]) if device < task.devices else 0
    return RecordDict({"node": MetricRecord({PARTITION_ID: device, EXAMPLES: samples})})


def _train(task: Task, content: RecordDict, context: Context) -> RecordDict:
    records: dict[str, Any] = dict(content)
    job = Assignment(**records.pop(ASSIGNMENT))
    del records["task"]
    start = next(state_of(record) for record in records.values() if isinstance(record, ArrayRecord))
    config = {
        key: value
        for record in records.values()
        if not isinstance(record, ArrayRecord)
        for key, value in record.items()
    }

    buffer = fill_buffer(job, len(task.partitions[job.device]), task.seed)
    state, metrics = task.train(job, *buffer, start, config)
    trained = [name for name in state if name not in task.runner.buffers]
    for name in trained:
        if state[name].shape != start[name].shape:
            raise RunError(f"training left {name} with shape {state[name].shape}")
    with np.errstate(all="ignore"):  # The server refuses an update that is not finite.
        norm = float(np.sqrt(sum(np.square(state[name] - start[name]).sum() for name in trained)))
        if "clipping_norm" in config:  # from Flower's client-side differential privacy
            metrics["norm_bit"] = int(norm > config["clipping_norm"])
            state |= _clipped(state, start, trained, config["clipping_norm"] / max(norm, 1e-30))

    missing = max(job.buffer_samples - job.collected, 0)
    cycles = job_cycles(missing, job.buffer_samples, job.collect_cycles, job.train_cycles)
    reported = {
        EXAMPLES: job.buffer_samples,
        "norm": norm,
        **metrics,
        DATA_TIME: float(buffer.stamps_s.mean()),
        "compute_s": float(cycles / job.cpu_hz),
        "upload_s": float(upload_time_s(job.model_bits, job.bandwidth_hz, job.snr)),
    }
    arrays = ArrayRecord({name: Array(values) for name, values in state.items()})
    return RecordDict({"arrays": arrays, "metrics": MetricRecord(reported)})


def _clipped(state: State, start: State, names: list[str], scale: float) -> State:
    return {
        name: np.asarray(start[name] + (state[name] - start[name]) * min(scale, 1))
        for name in names
    }
