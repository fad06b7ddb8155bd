"""What agefl's own strategies share: each moves the present model by a step of its own."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from agefl_client.array_records import as_record
from agefl_client.protocol import State, arrays_of, state_of


class SteppingStrategy(FedAvg):
    """Writes to its nodes as FedAvg does, and keeps the model that it sent.

    Args:
        rate: The server's step size.
        **options: Those of `FedAvg`.
    """

    REBASE: ClassVar[bool | None] = None
    """Whether stale updates are rebased, where the algorithm leaves no choice."""

    def __init__(self, rate: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        if isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 < rate < math.inf:
            raise ValueError(f"rate must be a number above 0, not {rate!r}")
        self.rate, self.current = rate, ArrayRecord()
        self.buffer_shares: list[float] | None = None
        """The share of the model's buffers that each of the last replies replaces.

        None, for a strategy whose step rests on one round's updates alone, gives them their mean.
        """

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.current = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def change_in(self, content: RecordDict) -> State:
        """An update less the present model. If it was rebased, that is what its job changed."""
        update = state_of(arrays_of(content))
        return {name: update[name] - values for name, values in state_of(self.current).items()}

    def moved_by(self, step: State) -> ArrayRecord:
        """The present model plus `rate` × a step."""
        return as_record(plus(state_of(self.current), step, self.rate))

    def mean_metrics(self, contents: list[RecordDict]) -> MetricRecord:
        """The replies' metrics, aggregated as FedAvg does it."""
        return self.train_metrics_aggr_fn(contents, self.weighted_by_key)


def plus(state: State, other: State, factor: float) -> State:
    """`state` + `factor` × `other`, where an empty state counts as zeros."""
    return {name: state.get(name, 0) + factor * each for name, each in other.items()} or state
