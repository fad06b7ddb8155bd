"""A repair to Flower's simulation runtime, which is loaded only there.

Flower puts a dead Ray actor back into its pool, where it fails every later job that it is given.
This module relies on the pool's private `_future_to_actor`.
"""

from typing import Any

from flwr.app import Context, Message
from flwr.server.superlink.fleet.vce.backend import raybackend
from flwr.simulation.ray_transport.ray_actor import BasicActorPool
from ray.exceptions import RayActorError


class _HealingPool(BasicActorPool):
    def fetch_result_and_return_actor_to_pool(self, future: Any) -> tuple[Message, Context]:
        try:
            return super().fetch_result_and_return_actor_to_pool(future)
        except RayActorError:
            self._future_to_actor[future] = self.create_actor_fn()  # type: ignore[no-untyped-call]
            raise


def replace_dead_actors() -> None:
    """Have the simulation that is about to start replace each actor that dies."""
    vars(raybackend)["BasicActorPool"] = _HealingPool
