"""Every name of Flower's that agefl uses and Flower does not offer publicly.

They may change in any release, which is why `pyproject.toml` caps Flower's version.
"""

from typing import Any

from flwr.app import Context, Message
from flwr.common.constant import ErrorCode
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["NODE_UNAVAILABLE", "Run"]

NODE_UNAVAILABLE = ErrorCode.NODE_UNAVAILABLE
"""The code of the error that a SuperLink sends for a node that has died."""


def act_as_server(run_id: int, node_id: int) -> None:
    """Give this process the identity without which Flower makes no `Message`."""
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = run_id, 1, node_id


def set_message_id(message: Message, message_id: str) -> None:
    """Give a message its id, as a `Grid` must when it sends one."""
    message.metadata.__dict__["_message_id"] = message_id


def connection_problem(name: str) -> str | None:
    """Why Flower's `config.toml` has no usable connection of this name, if it has none."""
    from click import ClickException
    from flwr.cli.flower_config import read_superlink_connection

    try:
        read_superlink_connection(name)
    except ClickException as error:
        return error.message
    return None


def replace_dead_actors() -> None:
    """Have the Ray simulation that is about to start replace each actor that dies.

    Flower puts a dead actor back into its pool, where it fails every later job that it is given.
    """
    from flwr.server.superlink.fleet.vce.backend import raybackend
    from flwr.simulation.ray_transport.ray_actor import BasicActorPool
    from ray.exceptions import RayActorError

    class HealingPool(BasicActorPool):
        def fetch_result_and_return_actor_to_pool(self, future: Any) -> tuple[Message, Context]:
            try:
                return super().fetch_result_and_return_actor_to_pool(future)
            except RayActorError:
                self._future_to_actor[future] = self.create_actor_fn()  # type: ignore[no-untyped-call]
                raise

    vars(raybackend)["BasicActorPool"] = HealingPool
