"""A Flower `Grid` whose nodes are threads of this process: the local engine."""

from collections.abc import Iterable
from concurrent.futures import Executor, Future
from itertools import count

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from agefl_client.protocol import PARTITION_ID
from agefl_server.flower_internals import Run, act_as_server, set_message_id

_RUN_ID = 1
_SERVER_NODE_ID = 1
_FIRST_NODE_ID = 2


class LocalGrid(Grid):
    """Hands each message to the ClientApp on a pool, with no copy and no serialisation."""

    def __init__(self, app: ClientApp, nodes: int, pool: Executor) -> None:
        act_as_server(_RUN_ID, _SERVER_NODE_ID)
        self.app, self.nodes, self.pool = app, nodes, pool
        self._run = Run.create_empty(_RUN_ID)
        self._ids = count()
        self._replies: dict[str, Future[Message]] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return range(_FIRST_NODE_ID, _FIRST_NODE_ID + self.nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(str(next(self._ids)))
            set_message_id(message, ids[-1])
            node = message.metadata.dst_node_id
            context = Context(
                _RUN_ID, node, {PARTITION_ID: node - _FIRST_NODE_ID}, RecordDict(), {}
            )
            self._replies[ids[-1]] = self.pool.submit(self.app, message, context)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits for the replies: a thread, unlike a node, cannot go missing."""
        return [self._replies.pop(id_).result() for id_ in message_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))
