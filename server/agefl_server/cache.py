"""`AgeAwareCache`: late updates are kept, and used once if they are young enough."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from logging import INFO
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from agefl_client.protocol import EXAMPLES, arrays_of, model_key_of
from agefl_client.stacked_arrays import fetch_from_stacks
from agefl_server.aggregation import UsedUpdate, aggregate
from agefl_server.backends.grid import GridBackend
from agefl_server.clocks.virtual import DeviceList
from agefl_server.clocks.wall import WallClock
from agefl_server.history import History
from agefl_server.loop import run_rounds
from agefl_server.records import Aggregate, JobId, Opening, Reply, RoundRecord
from agefl_server.settings import StalenessRule
from agefl_server.strategies.asynchronous import AsynchronousStrategy
from agefl_server.strategies.model_buffers import likely_buffers
from agefl_server.strategies.privacy import with_calibrated_noise
from agefl_server.strategies.stepping import SteppingStrategy
from agefl_server.strategies.traits import fewest_nodes_to_show, innermost
from agefl_sim.ages import is_used
from agefl_sim.errors import InputError, RunError, blame
from agefl_sim.state import Stateful

if TYPE_CHECKING:
    import pandas as pd


class AgeAwareCache(Strategy, Stateful):
    """Gives any Flower strategy a deadline, a model cache and an age threshold.

        strategy = AgeAwareCache(FedAvg(), deadline_s=10, max_age_s=60)
        result = strategy.start(grid, initial_arrays, num_rounds=20)

    It must be the outermost strategy, since only its own `start` can keep a deadline. The replies
    that `inner` gets have the further metrics `device`, `age_s`, `staleness` and
    `staleness_weight`.

    Args:
        inner: The strategy that writes the messages and aggregates the updates that are used.
        deadline_s: The longest that a round waits; by default, the `timeout` of `start`.
        max_age_s: The age threshold, which `start` gives its clock. An update's age runs from its
            `data_time_s` metric (as `time.time()` gives it; by default when its message was sent)
            to the close.
        buffers: The arrays that are not trained, and so are neither rebased nor given to a server
            optimiser. By default, integer arrays, masks and BatchNorm's statistics.
        name: If given, what `inner` raises becomes a `RunError` with this name and the round.
        **rule: `staleness`, `staleness_exponent`, `hinge_after`, `hinge_slope` and `rebase`, as
            in a scenario's `[strategy]`.

    Raises:
        InputError: If `rule` is wrong, if `inner` is a differential-privacy strategy whose noise
            cannot cover what it wraps, or if another strategy tries to run this one.
    """

    STATE = ("inner", "held", "train_config")

    def __init__(
        self,
        inner: Strategy,
        *,
        deadline_s: float | None = None,
        max_age_s: float = math.inf,
        buffers: Collection[str] | None = None,
        name: str | None = None,
        **rule: Any,
    ) -> None:
        self.inner = with_calibrated_noise(inner)
        self.deadline_s, self.max_age_s = deadline_s, max_age_s
        self.buffers, self.name = buffers, name
        self.rule, algorithm = StalenessRule.parse(rule), innermost(inner)
        if isinstance(algorithm, SteppingStrategy) and algorithm.REBASE is not None:
            self.rule = self.rule.model_copy(update={"rebase": algorithm.REBASE})
        self.order = attrgetter("job")
        """Sorts the settlements of the used updates into the order in which `inner` gets them."""
        if isinstance(algorithm, AsynchronousStrategy):
            algorithm.rule, self.order = self.rule, attrgetter("arrival", "job")
        self.weight_key = getattr(algorithm, "weighted_by_key", EXAMPLES)
        self.train_config: ConfigRecord | None = None
        """As in Flower's loop, what the strategy writes into it stays for the next round."""
        self.held: dict[JobId, Reply] = {}
        """The model cache: every update whose fate is still open."""
        self.averages_first = False
        """Saves a message for each update, but Flower's log would count one reply a round."""
        self._history = History(Result(), rounds_left=0)

    @property
    def fates(self) -> "pd.DataFrame":
        """One row for each job that `start` has sent, with its fate."""
        return self._history.table()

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
        """Run rounds on the wall clock. Arguments and result are those of Flower's `start`.

        Evaluation is central, by `evaluate_fn`, since a second exchange would wait for busy nodes.
        `first_round` lets a stopped app carry on.
        """
        self.train_config = ConfigRecord() if train_config is None else train_config
        deadline_s = timeout if self.deadline_s is None else self.deadline_s
        clock = WallClock(
            grid, first_round=first_round, deadline_s=deadline_s, max_age_s=self.max_age_s
        )
        result = Result(arrays=initial_arrays)
        history = self._history = History(result, num_rounds - first_round + 1, evaluate_fn)
        history.evaluate(first_round - 1)
        backend = GridBackend(grid, self.weight_key)
        run_rounds(initial_arrays, clock=clock, backend=backend, cache=self, recorder=history)
        history.add_pending(clock.running)
        return result

    def instruct(self, opening: Opening, model: ArrayRecord | None) -> dict[int, Message]:
        """The inner strategy's messages by node id, with the buffers that it never sees added."""
        assert model is not None
        nodes, buffers = opening.nodes, self._buffers(model)
        if opening.starting is not None and (fewest := fewest_nodes_to_show(self.inner)):
            others = range(fewest) if len(opening.starting) < fewest else ()
            nodes = cast(Grid, DeviceList(sorted({*opening.starting, *others})))
        trained = ArrayRecord({name: array for name, array in model.items() if name not in buffers})
        config = ConfigRecord() if self.train_config is None else self.train_config
        with self.blamed(opening.round):
            messages = list(self.inner.configure_train(opening.round, trained, config, nodes))
            instructions = {message.metadata.dst_node_id: message for message in messages}
            if left_out := set(opening.starting or ()) - instructions.keys():
                raise RunError(
                    f"it sent nothing to device {min(left_out)}, which is selected; set "
                    'selection.name = "strategy" to let the strategy choose'
                )
            if buffers:
                _add_buffers(messages, model)
        return instructions

    def aggregate(self, record: RoundRecord, model: ArrayRecord | None) -> Aggregate:
        """Hold the new updates, let go of those that are settled, and merge the used ones."""
        assert model is not None
        self.held |= {reply.job: reply for reply in record.replies}
        settled = {each.job: self.held.pop(each.job) for each in record.settlements}
        used = [
            UsedUpdate(settled[each.job], each.age_s, staleness=record.round - each.job.round)
            for each in sorted((s for s in record.settlements if is_used(s.fate)), key=self.order)
        ]
        for reply in record.replies:
            if reply.job in self.held and reply.content:
                fetch_from_stacks(reply.arrays)
        if not used:
            return Aggregate(model=model)
        with self.blamed(record.round):
            return self._merge(record.round, model, used)

    def summary(self) -> None:
        """Log the settings, as every Flower strategy does."""
        log(INFO, "\t├──> Age threshold: %s s; %s", self.max_age_s, self.rule)
        self.inner.summary()

    def blamed(self, server_round: int) -> AbstractContextManager[None]:
        """Within it, an error is put down to the strategy, if that has a `name`."""
        return blame(f"round {server_round}: strategy {self.name}") if self.name else nullcontext()

    def _merge(self, server_round: int, model: ArrayRecord, used: list[UsedUpdate]) -> Aggregate:
        return aggregate(
            self.inner,
            server_round,
            model,
            used,
            rule=self.rule,
            buffers=self._buffers(model),
            weight_key=self.weight_key,
            averages_first=self.averages_first,
        )

    def _buffers(self, model: ArrayRecord) -> Collection[str]:
        if self.buffers is None:
            self.buffers = likely_buffers(model)
        return self.buffers

    def _refuse_a_wrapper(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(
            "AgeAwareCache is inside another strategy, which can give it neither a deadline nor "
            "the ages of updates, so its threshold would do nothing. Put it outermost, as in "
            "AgeAwareCache(Wrapper(FedAvg())). A scenario already has one: set network.max_age_s"
        )

    # Flower's own loop, and any wrapper, runs a strategy through these four.
    configure_train = aggregate_train = configure_evaluate = aggregate_evaluate = _refuse_a_wrapper


def _add_buffers(messages: Iterable[Message], model: ArrayRecord) -> None:
    """Complete each message's arrays from the model. Messages that shared arrays still do."""
    completed: dict[int, ArrayRecord] = {}
    for message, content in [(message, message.content) for message in messages]:
        sent = arrays_of(content)
        if id(sent) not in completed:
            completed[id(sent)] = ArrayRecord({**model, **sent})
        message.content = RecordDict({**content, model_key_of(content): completed[id(sent)]})
