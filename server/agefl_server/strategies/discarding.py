"""How a strategy says that it has left an update out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from flwr.app import Message
from flwr.serverapp import strategy as flower

from agefl_client.protocol import metrics_of

DISCARDED = "agefl.discarded"
"""The metric that marks such a reply."""


def discard(reply: Message) -> None:
    """Report an update that your strategy's `aggregate_train` leaves out of the model.

    Its fate becomes `discarded`. It then counts neither as used nor towards fairness, and its
    device's AoI goes on growing.

    Args:
        reply: One of the replies that `aggregate_train` was given. Do not pass it on to Flower.
    """
    metrics_of(reply.content)[DISCARDED] = 1


@contextmanager
def rejections_reported(strategy: Any, replies: Sequence[Message]) -> Iterator[None]:
    """Discard the replies that Krum, MultiKrum or Bulyan does not select.

    They show their selection only to the function that aggregates its metrics.
    """
    rules = (flower.MultiKrum.aggregate_train, flower.Bulyan.aggregate_train)
    if getattr(strategy.aggregate_train, "__func__", None) not in rules:
        yield
        return
    aggregate_metrics = strategy.train_metrics_aggr_fn

    def with_a_report(selected: list[Any], weight_key: str) -> Any:
        kept = set(map(id, selected))
        for reply in replies:
            if id(reply.content) not in kept:
                discard(reply)
        return aggregate_metrics(selected, weight_key)

    strategy.train_metrics_aggr_fn = with_a_report
    try:
        yield
    finally:
        strategy.train_metrics_aggr_fn = aggregate_metrics
