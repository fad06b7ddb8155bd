"""The recorder of a run on the wall clock: Flower's `Result`, and a table of fates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from logging import INFO
from typing import TYPE_CHECKING, Any

from flwr.app import ArrayRecord, MetricRecord
from flwr.common import log
from flwr.serverapp.strategy import Result

from agefl_server.records import Aggregate, JobId, RoundRecord
from agefl_sim.ages import FATE_NAMES, Fate

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = [*JobId._fields, "fate", "settled_round", "age_s", "reason"]


@dataclass
class History:
    """Fills in `result` as Flower's own loop would, and ends the run after `rounds_left` more."""

    result: Result
    rounds_left: int
    evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None
    rows: list[tuple[Any, ...]] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return self.rounds_left <= 0

    def add(self, record: RoundRecord, aggregate: Aggregate) -> None:
        assert aggregate.model is not None
        log(INFO, "Round %d: %s", record.round, [FATE_NAMES[s.fate] for s in record.settlements])
        self.rows += [
            (*each.job, FATE_NAMES[each.fate], record.round, each.age_s, each.reason)
            for each in record.settlements
        ]
        self.result.arrays = aggregate.model
        if aggregate.metrics is not None:
            self.result.train_metrics_clientapp[record.round] = aggregate.metrics
        self.evaluate(record.round)
        self.rounds_left -= 1

    def evaluate(self, server_round: int) -> None:
        """Test the present model centrally, if the app gave a function for that."""
        metrics = self.evaluate_fn(server_round, self.result.arrays) if self.evaluate_fn else None
        if metrics is not None:
            self.result.evaluate_metrics_serverapp[server_round] = metrics

    def add_pending(self, jobs: Iterable[JobId]) -> None:
        """Note the jobs that were still running at the end."""
        self.rows += [(*job, FATE_NAMES[Fate.PENDING], None, None, None) for job in jobs]

    def table(self) -> "pd.DataFrame":
        """One row for each job."""
        import pandas as pd

        table = pd.DataFrame(self.rows, columns=_COLUMNS)
        return table.sort_values(["round", "device"], ignore_index=True)
