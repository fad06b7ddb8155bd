"""The local engine's `Grid` for clients that train a round's jobs together."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from pathlib import Path
from typing import Protocol

from flwr.app import Context, Message, MessageType
from flwr.clientapp import ClientApp

from agefl_server.backends.base_grid import simulated_context
from agefl_server.backends.threads import LocalGrid


class Clients(Protocol):
    """All devices' clients. See `batching.py` in the client."""

    def groups(self, messages: Sequence[Message]) -> Iterable[list[Message]]:
        """The train messages that are to be answered together."""

    def answer(self, group: Sequence[Message], contexts: Sequence[Context]) -> dict[str, Message]:
        """Their replies, by the ids of the messages."""


class BatchedGrid(LocalGrid):
    """Gives each of the pool's threads a group of jobs, where `LocalGrid` gives it one."""

    def __init__(
        self, app: ClientApp, nodes: int, pool: Executor, state_dir: Path, clients: Clients
    ) -> None:
        super().__init__(app, nodes, pool, state_dir)
        self.clients = clients

    def start(self, messages: Sequence[Message]) -> None:
        if any(message.metadata.message_type == MessageType.QUERY for message in messages):
            super().start(messages)
            return
        for group in self.clients.groups(messages):
            contexts = [simulated_context(message, self.state_dir) for message in group]
            replies = self.pool.submit(self.clients.answer, group, contexts)
            for message_id in (message.metadata.message_id for message in group):
                self.wait_for[message_id] = partial(_one_of, replies, message_id)


def _one_of(replies: Future[dict[str, Message]], message_id: str) -> Message:
    return replies.result()[message_id]
