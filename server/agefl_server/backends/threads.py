"""A Flower `Grid` whose nodes are threads of this process: the local engine."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path

from flwr.app import Message
from flwr.clientapp import ClientApp

from agefl_server.backends.base_grid import SimulatedGrid, simulated_context


class LocalGrid(SimulatedGrid):
    """Hands each message to the ClientApp on a pool, with no copy and no serialisation."""

    def __init__(
        self, app: ClientApp, nodes: int, pool: Executor, state_dir: Path | None = None
    ) -> None:
        super().__init__(nodes)
        self.app, self.pool, self.state_dir = app, pool, state_dir
        self.wait_for: dict[str, Callable[[], Message]] = {}
        """By message id, a function that waits for the reply."""

    def start(self, messages: Sequence[Message]) -> None:
        """Put the work on the pool."""
        for message in messages:
            reply = self.pool.submit(self.app, message, simulated_context(message, self.state_dir))
            self.wait_for[message.metadata.message_id] = reply.result

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits for the replies: a thread, unlike a node, cannot go missing."""
        return [self.wait_for.pop(id_)() for id_ in message_ids]
