"""The clients of `learning.backend = "batched"`: a round's jobs are trained in stacks."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from flwr.app import Context, Message

from agefl_client import accelerator, protocol
from agefl_client.app import error_reply
from agefl_client.jobs import ReceivedJob
from agefl_client.protocol import Assignment, State
from agefl_client.task import Task
from agefl_client.training.job import LocalJob, Trained
from agefl_client.training.sgd import StepSettings
from agefl_client.training.stack import Footprint, Stack
from agefl_sim.errors import AgeflError, Note
from agefl_sim.state import Stateful

ONE_AT_A_TIME = "one at a time"


class BatchedClients(Stateful):
    """Answers train messages in groups, and trains one at a time the jobs that it cannot stack."""

    STATE = ("has_stacked", "obstacles")

    def __init__(self, task: Task) -> None:
        self.task, self.has_stacked = task, False
        self.obstacles: set[str] = set()
        """The reasons for which jobs were trained one at a time."""
        self.footprint: Footprint | None = None
        self.updates_may_stay = False
        """Whether all of this round's updates fit where they are trained."""
        if task.parts.trainer:
            self._note("learning.trainer is your own")
        elif task.runner.tensors.keeps_unsaved_state:
            self._note("the model changes a buffer that is not in its state dict")
        else:
            self.footprint = Footprint(task.runner)

    def summary(self) -> dict[str, Any]:
        """Which way the jobs were trained, and why, for a run's summary."""
        way = "partly batched" if self.obstacles else "batched"
        return {
            "jobs_trained": way if self.has_stacked else ONE_AT_A_TIME,
            "not_batched_because": min(self.obstacles, default=None),
        }

    def groups(self, messages: Sequence[Message]) -> Iterator[list[Message]]:
        """Jobs of like size that fit into memory together. The workers' number has no say."""
        if self.footprint is None:
            yield from ([message] for message in messages)
            return
        runner = self.task.runner
        updates_bytes = len(messages) * runner.tensors.usual_bits / 8
        has_room = accelerator.has_room_for_updates(runner.device, updates_bytes)
        self.updates_may_stay = has_room and self.task.codec is None
        most_bytes = accelerator.bytes_for_a_stack(runner.device)
        group, group_bytes = list[Message](), 0.0
        sizes = [Assignment.of(message.content).buffer_samples for message in messages]
        for samples, message in sorted(
            zip(sizes, messages, strict=True), key=lambda pair: -pair[0]
        ):
            sent = protocol.config_of(message.content).get("batch_size")
            batch_size = sent if isinstance(sent, int) else self.task.settings.batch_size
            job_bytes = self.footprint.bytes_of(samples, batch_size)
            if group and group_bytes + job_bytes > most_bytes:
                yield group
                group, group_bytes = [], 0.0
            group.append(message)
            group_bytes += job_bytes
        if group:
            yield group

    def answer(self, group: Sequence[Message], contexts: Sequence[Context]) -> dict[str, Message]:
        """The replies to a group, by message id. A job that fails takes no other with it."""
        replies, starts = [], dict[int, State]()
        alike: dict[StepSettings, list[tuple[Message, ReceivedJob]]] = defaultdict(list)
        for message, context in zip(group, contexts, strict=True):
            try:
                arrays = protocol.arrays_of(message.content)
                if id(arrays) not in starts:  # Jobs that share a model upload it once.
                    starts[id(arrays)] = protocol.state_of(arrays)
                received = ReceivedJob(self.task, message.content, context, starts[id(arrays)])
                alike[StepSettings.of(received.job.config)].append((message, received))
            except Exception as error:
                replies.append(error_reply(message, error))
        for pairs in alike.values():
            stacked = self._stacked([received.job for _, received in pairs])
            for row, (message, received) in enumerate(pairs):
                try:
                    trained = stacked[row] if stacked else self.task.train(received.job)
                    replies.append(Message(received.reply_with(trained), reply_to=message))
                except Exception as error:
                    replies.append(error_reply(message, error))
        return {reply.metadata.reply_to_message_id: reply for reply in replies}

    def _stacked(self, jobs: Sequence[LocalJob]) -> list[Trained] | None:
        """The results of some jobs, unless they have to be trained one at a time."""
        if self.footprint is None:
            return None
        try:
            stack = Stack(self.task.runner, jobs, self.task, self.task.objective.loss)
            stack.train()
            results = stack.results(self.updates_may_stay)
        except torch.OutOfMemoryError:
            self._note("a stack of jobs did not fit into the free memory")
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raised = "" if isinstance(error, AgeflError) else f"{type(error).__name__}: "
            self._note(f"the model cannot be stacked: {raised}{cause}")
        else:
            self.has_stacked = True
            return results
        return None

    def _note(self, obstacle: str) -> None:
        if obstacle not in self.obstacles:
            self.obstacles.add(obstacle)
            warnings.warn(f"jobs are trained one at a time, since {obstacle}", Note, stacklevel=1)
