"""`AgeAwareCache`: late updates are kept, and used once if they are young enough."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from logging import INFO
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from agefl_server import aggregation
from agefl_server.link import Exchange, Link, Update, keys_of, record_of
from agefl_server.realtime import RealTimeLink
from agefl_server.settings import StalenessRule
from agefl_sim.ages import FATE_NAMES, Fate, is_used, settle
from agefl_sim.errors import RunError
from agefl_sim.wire import EXAMPLES, state_of

if TYPE_CHECKING:
    import pandas as pd


class Settlement(NamedTuple):
    """One job's fate."""

    device: int
    node_id: int
    round: int
    fate: str
    settled_round: int | None = None
    age_s: float | None = None
    reason: str | None = None


class RoundResult(NamedTuple):
    """The model after a round, and how it came about."""

    arrays: ArrayRecord
    metrics: MetricRecord | None
    close_s: float
    settlements: list[Settlement]


class AgeAwareCache(Strategy):
    """Gives any Flower strategy a deadline, a model cache and an age threshold.

        strategy = AgeAwareCache(FedAvg(), deadline_s=10, max_age_s=60)

    An update's age runs from its `data_time_s` metric (`time.time()` seconds; by default when its
    message was sent) to the close. `buffers` names the arrays that are averaged outside `inner`;
    by default those are integer arrays and BatchNorm's statistics. `rule` takes the fields of
    `StalenessRule`. The replies that `inner` gets have the further metrics `device`, `age_s`,
    `staleness` and `staleness_weight`.
    """

    def __init__(
        self,
        inner: Strategy,
        *,
        deadline_s: float | None = None,
        max_age_s: float = float("inf"),
        buffers: Collection[str] | None = None,
        **rule: Any,
    ) -> None:
        self.inner = inner
        self.deadline_s = deadline_s
        self.max_age_s = max_age_s
        self.buffers = buffers
        self.rule = StalenessRule.parse(rule)
        self.weight_key = getattr(innermost(inner), "weighted_by_key", EXAMPLES)
        self.guard: Callable[[int], AbstractContextManager[None]] = lambda _: nullcontext()
        self.settlements: list[Settlement] = []

    @property
    def fates(self) -> "pd.DataFrame":
        """One row for each job that `start` has sent."""
        import pandas as pd

        table = pd.DataFrame(self.settlements, columns=list(Settlement._fields))
        return table.sort_values(["round", "device"], ignore_index=True)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        first_round: int = 1,
    ) -> Result:
        """Flower's `start` on the wall clock, with one exchange a round and central evaluation."""
        deadline_s = timeout if self.deadline_s is None else self.deadline_s
        link = RealTimeLink(grid, deadline_s, self.weight_key)
        result, self.settlements = Result(arrays=initial_arrays), []
        for server_round in range(first_round - 1, num_rounds + 1):
            if server_round >= first_round:
                played = self.play_round(link, server_round, result.arrays, train_config)
                log(INFO, "Round %d: %s", server_round, [each.fate for each in played.settlements])
                self.settlements += played.settlements
                result.arrays = played.arrays
                if played.metrics is not None:
                    result.train_metrics_clientapp[server_round] = played.metrics
            if evaluate_fn and (scores := evaluate_fn(server_round, result.arrays)) is not None:
                result.evaluate_metrics_serverapp[server_round] = scores
        self.settlements += [Settlement(*job[:3], "pending") for job in link.jobs.values()]
        return result

    def play_round(
        self, link: Link, server_round: int, arrays: ArrayRecord, config: ConfigRecord | None = None
    ) -> RoundResult:
        """One round over any link. With nothing to use, the model stays as it is."""
        with self.guard(server_round):
            config = ConfigRecord(dict(config or {}))
            messages = list(self.configure_train(server_round, arrays, config, link.nodes))
        exchange = link.exchange(server_round, messages)
        used, settlements = self._settle(server_round, exchange)
        metrics = None
        if used:
            with self.guard(server_round):
                arrays, metrics = self._aggregate(server_round, exchange.close_s, used, arrays)
        return RoundResult(arrays, metrics, exchange.close_s, settlements)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """The inner strategy's messages. It never sees the buffers, which are added here."""
        buffers = self._buffers(arrays)
        trained = ArrayRecord({name: a for name, a in arrays.items() if name not in buffers})
        whole: dict[int, ArrayRecord] = {}  # Messages that shared a model still do.
        messages = list(self.inner.configure_train(server_round, trained, config, grid))
        for message, content in [(message, message.content) for message in messages if buffers]:
            sent = record_of(content, ArrayRecord)
            if id(sent) not in whole:
                whole[id(sent)] = ArrayRecord({**arrays, **sent})
            key = keys_of(content, ArrayRecord)[0]
            message.content = RecordDict({**content, key: whole[id(sent)]})
        return messages

    def _settle(
        self, server_round: int, exchange: Exchange
    ) -> tuple[list[Update], list[Settlement]]:
        """The updates to use, in device order, and the fate of everything that arrived."""
        newest = {update.device: update for update in exchange.updates}
        used = []
        settlements = [
            Settlement(*failure[:3], "failed", server_round, reason=failure.reason)
            for failure in exchange.failures
        ]
        for update in sorted(exchange.updates, key=lambda update: update.device):
            fate, age_s = Fate.SUPERSEDED.value, None
            if update is newest[update.device]:
                age_s = exchange.close_s - update.data_time_s
                fate = int(settle(age_s, server_round - update.round, self.max_age_s))
            if is_used(fate):
                used.append(update)
            settlements.append(Settlement(*update[:3], FATE_NAMES[fate], server_round, age_s))
        return used, settlements

    def _aggregate(
        self, server_round: int, close_s: float, updates: list[Update], arrays: ArrayRecord
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        model, buffers = state_of(arrays), self._buffers(arrays)
        trained = [name for name in model if name not in buffers]
        replies, weights = [], []
        for update in updates:
            staleness = server_round - update.round
            metrics = dict(record_of(update.content, MetricRecord))
            metrics |= {"device": update.device, "age_s": close_s - update.data_time_s}
            metrics |= {"staleness": staleness, "staleness_weight": self.rule.weight(staleness)}
            metrics[self.weight_key] *= metrics["staleness_weight"]
            weights.append(metrics[self.weight_key])
            rebase_on = model if staleness and self.rule.rebase else None
            replies.append(aggregation.reply_from(update, trained, rebase_on, metrics))

        merged, merged_metrics = self.aggregate_train(server_round, replies)
        if merged is None:
            return arrays, merged_metrics
        state = state_of(merged)
        if {n: a.shape for n, a in state.items()} != {name: model[name].shape for name in trained}:
            raise RunError("aggregate_train must return arrays with the model's names and shapes")
        state = aggregation.cast_like(
            state | aggregation.averaged(updates, weights, buffers), model
        )
        if not all(np.isfinite(values).all() for values in state.values()):
            raise RunError("training diverged: the aggregated model holds NaN or infinite values")
        return aggregation.as_record(state), merged_metrics

    def _buffers(self, arrays: ArrayRecord) -> Collection[str]:
        return aggregation.likely_buffers(arrays) if self.buffers is None else self.buffers

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self.inner.aggregate_train(server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """None: evaluation is central, since a second exchange would wait for busy nodes."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        log(INFO, "\t├──> Age threshold: %s s; %s", self.max_age_s, self.rule)
        self.inner.summary()


def innermost(strategy: Any) -> Any:
    """The strategy inside any wrappers, such as Flower's for differential privacy."""
    return innermost(strategy.strategy) if hasattr(strategy, "strategy") else strategy
