"""The parts of Flower's `Grid` that are the same in each of agefl's grids."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from agefl_client.protocol import PARTITION_ID, STATE_DIR
from agefl_server.backends.polling import poll
from agefl_server.flower_internals.messages import Run, act_as, set_message_id
from agefl_server.flower_internals.simulation import is_simulated

SIMULATED_RUN_ID = 1
FIRST_NODE_ID = 2
"""Of simulated nodes, which are numbered in the order of their devices. The server is node 1."""


class BaseGrid(Grid, ABC):
    """A subclass gives `get_node_ids`, `push_messages` and `pull_messages`."""

    has_actors = False

    def __init__(self, run_id: int = SIMULATED_RUN_ID) -> None:
        act_as(run_id)
        self._run = Run.create_empty(run_id)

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

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        ids = self.push_messages(messages)
        return list(poll(self, ids, math.inf if timeout is None else timeout).values())


class SimulatedGrid(BaseGrid):
    """A grid of a fixed number of simulated nodes. A subclass gives `start` and `pull_messages`."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.nodes, self._ids = nodes, count()

    def get_node_ids(self) -> Iterable[int]:
        return range(FIRST_NODE_ID, FIRST_NODE_ID + self.nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        by_id = {str(next(self._ids)): message for message in messages}
        for message_id, message in by_id.items():
            set_message_id(message, message_id)
        self.start(list(by_id.values()))
        return list(by_id)

    @abstractmethod
    def start(self, messages: Sequence[Message]) -> None:
        """Take on some messages, which now have their ids."""


def has_actors(grid: Grid) -> bool:
    """Whether a grid's jobs wait, unseen, for any Ray actor that is free."""
    return grid.has_actors if isinstance(grid, BaseGrid) else is_simulated(grid)


def simulated_context(message: Message, state_dir: Path | None = None) -> Context:
    """The context of the simulated node that a message is for."""
    node = message.metadata.dst_node_id
    config: dict[str, Any] = {PARTITION_ID: node - FIRST_NODE_ID}
    config |= {STATE_DIR: str(state_dir)} if state_dir else {}
    return Context(SIMULATED_RUN_ID, node, config, RecordDict(), {})
