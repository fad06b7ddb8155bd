"""`--engine ray`: a Flower `Grid` whose nodes are played by Ray actors.

Ray's driver is a worker process, because Ray reads its settings from the environment, once.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from flwr.app import Message
from flwr.serverapp import Grid

from agefl.engines import ray_actors
from agefl.engines.options import EngineOptions
from agefl.engines.packaging import files_for_clients
from agefl.engines.ray_cluster import only_the_named_gpu, ray_environment, require_ray
from agefl.execution.federated import Connect
from agefl.process.children import Processes, log_tail
from agefl.process.worker import Worker, WorkerDiedError
from agefl.scenario.bundle import Files
from agefl.scenario.schema import FederatedScenario
from agefl_server.backends.base_grid import SimulatedGrid
from agefl_sim.errors import RunError

_DRIVER = "Ray"


class RayGrid(SimulatedGrid):
    """Hands the driver all of a round's messages at once."""

    has_actors = True

    def __init__(self, driver: Worker, nodes: int) -> None:
        super().__init__(nodes)
        self.driver = driver
        self._waiting: dict[str, Message] = {}

    def start(self, messages: Sequence[Message]) -> None:
        self._waiting |= {message.metadata.message_id: message for message in messages}

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits for the replies, since the driver holds each job to its own time limit."""
        messages = [self._waiting.pop(message_id) for message_id in message_ids]
        return self.driver.submit(ray_actors.answer_all, messages).result()


@contextmanager
def ray_engine(
    processes: Processes, scenario: FederatedScenario, inputs: Files, options: EngineOptions
) -> Iterator[Connect]:
    """Start Ray, or join the cluster at `RAY_ADDRESS`, while the server gets ready."""
    require_ray("--engine ray", os.environ.get("RAY_ADDRESS") or None)
    environment = ray_environment(processes.scratch) | only_the_named_gpu(scenario.learning.device)
    driver = Worker(processes, _DRIVER, environment)
    started = driver.submit(ray_actors.start, scenario, files_for_clients(inputs), options.workers)

    def connect() -> Grid:
        started.result()
        return RayGrid(driver, scenario.network.devices)

    try:
        yield connect
    except WorkerDiedError:
        raise RunError(f"Ray stopped:\n{log_tail(processes.log_of(_DRIVER))}") from None
