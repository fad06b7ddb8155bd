"""The Flower ClientApp. It says which partition its node holds, and does that device's jobs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from flwr.app import (
    ConfigRecord,
    Context,
    Error,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.clientapp import ClientApp

from agefl_client import protocol
from agefl_client.jobs import ReceivedJob
from agefl_client.protocol import EXAMPLES, OWN_DATA, PARTITION_ID
from agefl_client.task import Task
from agefl_client.wire import wire_mod
from agefl_sim.errors import InputError, describe

TaskSource = Callable[[Context, int], Task]
"""Gives a node its task, for the number of classes that the server states."""

_CLIENT_RAISED = 2  # the code that Flower itself gives such an error


def client_app(task_for: TaskSource) -> ClientApp:
    """An app that says which partition its node holds, and does the jobs that it is assigned."""
    app = ClientApp(mods=[wire_mod])
    app.query()(partial(_answer, _introduce, task_for))
    app.train()(partial(_answer, _train, task_for))
    return app


def task_record(task: Task) -> ConfigRecord:
    """What the server tells every node, so that each builds the same model as it did."""
    return ConfigRecord({"classes": task.classes, "frozen": task.runner.tensors.frozen_checksum})


def _answer(
    handle: Callable[[Task, Any, Context], RecordDict],
    task_for: TaskSource,
    message: Message,
    context: Context,
) -> Message:
    try:
        classes: Any = message.content[protocol.TASK]["classes"]
        content = handle(task_for(context, classes), message.content, context)
    except Exception as error:
        return error_reply(message, error)
    return Message(content, reply_to=message)


def _introduce(task: Task, content: Any, context: Context) -> RecordDict:
    device = protocol.device_of(context.node_config, is_needed=bool(task.own_data))
    if content[protocol.TASK]["frozen"] != task.runner.tensors.frozen_checksum:
        raise InputError(
            "learning.model: this node built other frozen parameters than the server. They do not "
            "travel, so give every machine the same file, and draw them from torch's own generator"
        )
    if device is None:
        return RecordDict({"node": MetricRecord({EXAMPLES: list(map(len, task.partitions))})})
    samples = len(task.partitions[device]) if device < task.devices else 0
    return RecordDict(
        {
            "node": MetricRecord(
                {PARTITION_ID: device, EXAMPLES: samples, OWN_DATA: int(bool(task.own_data))}
            )
        }
    )


def _train(task: Task, content: Any, context: Context) -> RecordDict:
    received = ReceivedJob(task, content, context, protocol.state_of(protocol.arrays_of(content)))
    return received.reply_with(task.train(received.job))


def error_reply(message: Message, error: Exception) -> Message:
    """The reply of a job that raised. Flower would send our traceback; users need only theirs."""
    return Message(Error(_CLIENT_RAISED, describe(error)), reply_to=message)
