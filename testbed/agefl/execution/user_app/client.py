"""The ClientApp that a node runs for the user's own, and through which it reaches that one."""

import math
import sys
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cached_property
from typing import Any

from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from agefl.execution.user_app.loading import import_client
from agefl.scenario.experiment import Experiment
from agefl.scenario.schema import FederatedScenario
from agefl_client import protocol
from agefl_client.array_records import copy_as, record_of
from agefl_client.protocol import EPOCHS_RUN, EXAMPLES, PARTITION_ID, STATE_DIR, UPLOAD_BITS
from agefl_client.state_stores import JobsState
from agefl_server.flower_internals.messages import app_failed, from_bytes, to_bytes
from agefl_sim.errors import RunError, describe
from agefl_sim.seeds import derive, globals_restored, seed_globals

EXCHANGE = "agefl.exchange"
"""The key of the record that says whom a message that is no job is for, and its type."""
JOB_CYCLES = "job_cycles"
"""The metric in which a reply states the cycles that were counted."""
_OUR_RECORDS = (EXCHANGE, protocol.ASSIGNMENT, protocol.TASK, protocol.DEVICE_STATE)


class HostedApp(ClientApp):
    """Gives the user's ClientApp the message and the context that it would get from Flower.

    Its node id is its device's number, and each message starts the global generators afresh.
    """

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        scenario = experiment.scenario
        assert isinstance(scenario, FederatedScenario) and scenario.app and experiment.app
        self.scenario, self.app = scenario, import_client(experiment)
        self.run_config = experiment.app.run_config(scenario.app.config)

    def __call__(self, message: Message, context: Context) -> Message:
        content: Any = message.content
        try:
            if protocol.ASSIGNMENT in content:
                return self._do_job(message, context)
            if EXCHANGE in content:
                return self._forward(message, context, **content[EXCHANGE])
            return Message(self._introduction(context), reply_to=message)
        except (Exception, SystemExit) as error:
            return app_failed(message, describe(error))

    def _introduction(self, context: Context) -> RecordDict:
        """Which device the node plays. Only that device's first job will tell its samples."""
        answer: dict[str, Any] = {EXAMPLES: [0] * self.scenario.network.devices}
        if (device := protocol.device_of(context.node_config)) is not None:
            answer = {PARTITION_ID: device, EXAMPLES: 0}
        return RecordDict({"node": MetricRecord(answer)})

    def _do_job(self, message: Message, context: Context) -> Message:
        """Let the app train, and add to its metrics what the job is to be charged for."""
        assignment, counter = protocol.Assignment.of(message.content), self._counter
        counting: AbstractContextManager[Any] = counter.counting() if counter else nullcontext()
        with counting:
            kind = message.metadata.message_type
            reply = self._forward(message, context, assignment.device, assignment.round, kind)
        if reply.has_content() and protocol.keys_of(reply.content, "MetricRecord"):
            metrics = protocol.metrics_of(reply.content)
            metrics.setdefault(EPOCHS_RUN, self.scenario.epochs)
            metrics.setdefault(UPLOAD_BITS, sum(map(bits_of, _array_records(reply.content))))
            for name in (EXAMPLES, EPOCHS_RUN, UPLOAD_BITS):
                if isinstance(value := metrics.get(name, 1), list) or not 0 < value < math.inf:
                    raise RunError(f"the reply's {name} is {value}")
            if counter:
                metrics[JOB_CYCLES] = counter.cycles
        return reply

    def _forward(
        self,
        message: Message,
        context: Context,
        device: int,
        round: int,
        kind: str,
        number: int = 0,
    ) -> Message:
        """The app's reply. `number` tells apart the exchanges of one round, which are no jobs."""
        stored = JobsState(message.content, context, device, round)
        before = stored.load()
        node_config = {key: each for key, each in context.node_config.items() if key != STATE_DIR}
        node_config |= {PARTITION_ID: device, "num-partitions": self.scenario.network.devices}
        own = Context(context.run_id, device, node_config, from_bytes(before), {**self.run_config})
        with globals_restored():  # On the local engine, the strategy draws from them too.
            seed_globals(derive(self.scenario.seed, "app", device, round, number))
            reply = self.app(Message(_copy_of(message.content), device, kind), own)
        if not isinstance(reply, Message):
            raise RunError(f"the app's {kind} function must return a Message, not {reply!r:.60}")
        if reply.has_error():
            return Message(reply.error, reply_to=message)
        content = _copy_of(reply.content)
        if (after := to_bytes(own.state)) != before:
            content.update(stored.save(after))
        return Message(content, reply_to=message)

    @cached_property
    def _counter(self) -> Any:
        if self.scenario.network.train_cycles or "torch" not in sys.modules:
            return None
        from agefl.execution.user_app.cycles import CycleCounter

        return CycleCounter()


def bits_of(record: ArrayRecord) -> int:
    """The size of a record's values, without the headers that Flower sends with them."""
    return 8 * sum(protocol.view(array).nbytes for array in record.values())


def _array_records(content: Any) -> list[ArrayRecord]:
    return [content[key] for key in protocol.keys_of(content, "ArrayRecord")]


def _copy_of(content: RecordDict) -> RecordDict:
    """The app's own records, which it is free to change, as if they had crossed a network."""
    copy = RecordDict()
    for key, record in content.items():
        if isinstance(record, ArrayRecord):
            copy[key] = record_of({name: copy_as(Array, each) for name, each in record.items()})
        elif key not in _OUR_RECORDS:
            copy[key] = type(record)(deepcopy(dict(record)))  # type: ignore[arg-type]
    return copy
