"""The cache around an app's strategy, for arrays of which agefl knows nothing but their values."""

import warnings
from collections.abc import Collection
from functools import partial

from flwr.app import ArrayRecord, RecordDict

from agefl_client.array_records import record_of
from agefl_client.protocol import State, model_key_of, state_of, view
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
            rebase = partial(_rebased, current=state_of(model), buffers=likely_buffers(model))
            used = [
                each._replace(reply=rebase(each.reply)) if each.staleness else each for each in used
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

    def _should_rebase(self) -> bool:
        """Clients may send a strategy of the app's own their changes, which no rebase suits."""
        if self.rule.rebase is not None:
            return self.rule.rebase
        if all(traits.is_built_in(layer.aggregate_train) for layer in traits.layers(self.inner)):
            return True
        note = "late updates reach the app's own aggregate_train as they were sent; if they are "
        warnings.warn(f"{note}whole models, set strategy.rebase = true", Note, stacklevel=1)
        return False


def _rebased(reply: Reply, current: State, buffers: Collection[str]) -> Reply:
    """A stale reply, brought up to date in the arrays that appear to be trained.

    Names do not always show a variance, so an array also stays as it is if only the rebase would
    give it negative values.
    """
    assert reply.content is not None
    untrained = {*buffers, *likely_buffers(reply.arrays)}
    start, end = state_of(reply.started_on), state_of(reply.arrays)
    moved = {
        name: array
        for name, array in rebased(reply, current, [n for n in end if n not in untrained]).items()
        if (view(array) >= 0).all() or any((each[name] < 0).any() for each in (start, end, current))
    }
    arrays = record_of({**reply.arrays, **moved})
    return reply._replace(
        content=RecordDict({**reply.content, model_key_of(reply.content): arrays})
    )
