"""The cache around an app's strategy, for arrays of which agefl knows nothing but their values."""

import warnings

from flwr.app import ArrayRecord, RecordDict

from agefl_client.array_records import as_record
from agefl_client.protocol import model_key_of, state_of
from agefl_server.aggregation import UsedUpdate, aggregate, rebased
from agefl_server.cache import AgeAwareCache
from agefl_server.records import Aggregate, Reply
from agefl_server.strategies import traits
from agefl_server.strategies.model_buffers import likely_buffers
from agefl_sim.errors import Note


class AppCache(AgeAwareCache):
    """As under Flower, the strategy sees every array, and the model is whatever it returns."""

    def _merge(self, server_round: int, model: ArrayRecord, used: list[UsedUpdate]) -> Aggregate:
        if any(each.staleness for each in used) and self._should_rebase():
            used = [
                each._replace(reply=self._rebased(each.reply, model)) if each.staleness else each
                for each in used
            ]
        return aggregate(
            self.inner,
            server_round,
            model,
            used,
            rule=self.rule.model_copy(update={"rebase": False}),
            buffers=(),
            weight_key=self.weight_key,
            keeps_types=False,
        )

    def _rebased(self, reply: Reply, model: ArrayRecord) -> Reply:
        """A stale reply, brought up to date in the arrays that appear to be trained.

        Names do not always show a variance, so an array also stays as it is if only the rebase
        would give it negative values.
        """
        assert reply.content is not None
        current, buffers = state_of(model), {*likely_buffers(model), *likely_buffers(reply.arrays)}
        end = {name: each for name, each in state_of(reply.arrays).items() if name not in buffers}
        start = state_of(reply.started_on)
        moved = {
            name: values
            for name, values in state_of(rebased(reply, current, list(end))).items()
            if (values >= 0).all() or any((each[name] < 0).any() for each in (start, end, current))
        }
        arrays = ArrayRecord({**reply.arrays, **as_record(moved)})
        return reply._replace(
            content=RecordDict({**reply.content, model_key_of(reply.content): arrays})
        )

    def _should_rebase(self) -> bool:
        """Clients may send a strategy of the app's own their changes, which no rebase suits."""
        if self.rule.rebase is not None:
            return self.rule.rebase
        if all(traits.is_built_in(layer.aggregate_train) for layer in traits.layers(self.inner)):
            return True
        note = "late updates reach the app's own aggregate_train as they were sent; if they are "
        warnings.warn(f"{note}whole models, set strategy.rebase = true", Note, stacklevel=1)
        return False
