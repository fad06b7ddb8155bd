"""`DampedAvg`: a server step that shrinks as updates grow stale."""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord

from agefl_client.array_records import as_record
from agefl_client.protocol import metrics_of, state_of
from agefl_server.strategies.stepping import SteppingStrategy


class DampedAvg(SteppingStrategy):
    """Moves the model towards the average by `rate` × the updates' mean staleness weight.

    Under FedAvg, weights are relative, so an update that is used alone counts in full however
    stale it is.
    """

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        average, metrics = super().aggregate_train(server_round, replies)
        if average is None:
            return None, metrics
        weights = [metrics_of(reply.content)["staleness_weight"] for reply in replies]
        step, target = self.rate * float(np.mean(weights)), state_of(average)
        moved = {name: x + step * (target[name] - x) for name, x in state_of(self.current).items()}
        return as_record(moved), metrics
