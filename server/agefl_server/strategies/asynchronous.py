"""FedAsync and FedBuff, which take updates one at a time, in the order of their arrival.

They count an update's staleness τ in the server's own steps since the model that its job started
from, and weight it by the staleness rule s(τ). With the model x, an update y, and the change Δ that
its job made:

    FedAsync (Xie et al., 2019)            x ← (1 − a)·x + a·y,      a = rate · s(τ)
    FedBuff (Nguyen et al., AISTATS 2022)  x ← x + rate · mean(s(τ)·Δ), over `buffer` updates

Neither weights an update by its samples. They are meant for `close_after = 1` with no request gap,
where a device starts again as soon as it has finished.
"""

from collections.abc import Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from agefl_client.array_records import as_record
from agefl_client.protocol import State, arrays_of, metrics_of, state_of
from agefl_server.settings import StalenessRule
from agefl_server.strategies.stepping import SteppingStrategy, plus


class AsynchronousStrategy(SteppingStrategy):
    """Counts the server's steps. The cache gives it its `rule`, and replies as they arrived."""

    def __init__(self, rate: float, **options: Any) -> None:
        super().__init__(rate, **options)
        self.rule, self.steps = StalenessRule(), 0
        self.steps_at_open: dict[int, int] = {}
        """By round, the steps behind the model on which its jobs started."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.steps_at_open[server_round] = self.steps
        return super().configure_train(server_round, arrays, config, grid)

    def staleness_weight(self, server_round: int, content: RecordDict) -> float:
        """s(τ) for an update that is taken now."""
        started_in = server_round - metrics_of(content)["staleness"]
        return self.rule.weight(self.steps - self.steps_at_open[started_in])


class FedAsync(AsynchronousStrategy):
    """Mixes each update into the model as it arrives.

    Args:
        rate: The share of the model that a fresh update replaces, at most 1. The paper's α.
        **options: Those of `FedAvg`.
    """

    REBASE = False

    def __init__(self, rate: float = 0.6, **options: Any) -> None:
        super().__init__(rate, **options)
        if rate > 1:
            raise ValueError(f"rate must be at most 1, not {rate}")

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        contents, model = [reply.content for reply in replies], state_of(self.current)
        self.buffer_shares = []
        for content in contents:
            share = self.rate * self.staleness_weight(server_round, content)
            update = state_of(arrays_of(content))
            model = {name: (1 - share) * x + share * update[name] for name, x in model.items()}
            self.buffer_shares = [(1 - share) * each for each in self.buffer_shares] + [share]
            self.steps += 1
        return as_record(model), self.mean_metrics(contents)


class FedBuff(AsynchronousStrategy):
    """Gathers changes, and moves the model each time that it has `buffer` of them.

    Args:
        buffer: The changes in one step. The paper's K.
        rate: The server's step size.
        **options: Those of `FedAvg`.
    """

    REBASE = True

    def __init__(self, buffer: int = 10, rate: float = 1.0, **options: Any) -> None:
        super().__init__(rate, **options)
        if type(buffer) is not int or buffer < 1:
            raise ValueError(f"buffer must be a whole number from 1, not {buffer!r}")
        self.buffer, self.gathered = buffer, 0
        self.gathered_step: State = {}

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        contents, step = [reply.content for reply in replies], State()
        for content in contents:
            share = self.staleness_weight(server_round, content) / self.buffer
            self.gathered_step = plus(self.gathered_step, self.change_in(content), share)
            self.gathered += 1
            if self.gathered == self.buffer:
                step = plus(step, self.gathered_step, 1)
                self.steps, self.gathered, self.gathered_step = self.steps + 1, 0, {}
        self.buffer_shares = [1 / max(self.buffer, len(contents))] * len(contents)
        return self.moved_by(step) if self.steps else None, self.mean_metrics(contents)
