"""What agefl knows about how Flower's strategies, and its own, choose nodes and merge updates."""

from collections.abc import Iterator
from typing import Any

from flwr.serverapp import strategy as flower

from agefl_server.strategies.damped import DampedAvg
from agefl_server.strategies.scaffold import SCAFFOLD

ROBUST = (flower.MultiKrum, flower.Bulyan, flower.FedMedian, flower.FedTrimmedAvg)
"""These leave some updates out. Krum is a kind of MultiKrum."""
PRIVATE = (
    flower.DifferentialPrivacyServerSideFixedClipping,
    flower.DifferentialPrivacyServerSideAdaptiveClipping,
    flower.DifferentialPrivacyClientSideFixedClipping,
    flower.DifferentialPrivacyClientSideAdaptiveClipping,
)
FROM_THE_MEAN = (
    flower.FedAvg,
    flower.FedAvgM,
    flower.FedAdam,
    flower.FedAdagrad,
    flower.FedYogi,
    DampedAvg,
)
"""These see the updates only through their weighted mean."""


def wrapped_by(strategy: Any) -> dict[str, Any]:
    """The strategies that another keeps in its attributes, by their names."""
    attributes = getattr(strategy, "__dict__", {}).items()
    return {name: each for name, each in attributes if isinstance(each, flower.Strategy)}


def layers(strategy: Any, outer: tuple[Any, ...] = ()) -> Iterator[Any]:
    """A strategy, and then those inside it."""
    yield strategy
    for inner in wrapped_by(strategy).values():
        if not any(inner is each for each in (*outer, strategy)):
            yield from layers(inner, (*outer, strategy))


def innermost(strategy: Any) -> Any:
    """The strategy inside any wrappers."""
    return list(layers(strategy))[-1]


def is_private(strategy: Any) -> bool:
    """Whether a strategy promises differential privacy."""
    return any(isinstance(layer, PRIVATE) for layer in layers(strategy))


def is_built_in(method: Any) -> bool:
    """Whether a strategy's class or method is Flower's or agefl's, and not the user's own."""
    return getattr(method, "__module__", "").startswith(("flwr.", "agefl_server."))


def reads_further_arrays(strategy: Any) -> bool:
    """Whether a strategy may want the arrays that a reply holds beside the model."""
    return any(
        isinstance(layer, SCAFFOLD) or not is_built_in(layer.aggregate_train)
        for layer in layers(strategy)
    )


def takes_a_mean_for_its_updates(strategy: Any) -> bool:
    """Whether one reply with the weighted mean of several, and their weight, does as well as they.

    `DampedAvg` also counts its replies, and a user's class or function for metrics may read them.
    """
    rules = {kind.aggregate_train for kind in FROM_THE_MEAN if kind is not DampedAvg}
    rule = getattr(strategy.aggregate_train, "__func__", None)
    return rule in rules and all(map(is_built_in, (type(strategy), strategy.train_metrics_aggr_fn)))


def fewest_nodes_to_show(strategy: Any) -> int | None:
    """The nodes that a strategy waits for, if it then simply writes to every node of its grid.

    Such a strategy can be shown only the devices that start a job. For any other this is None, and
    it is shown all devices, since it may count them, sample them or keep a record of each.
    """
    sampler = innermost(strategy)
    for layer in layers(strategy):
        if not is_built_in(layer.configure_train) or getattr(layer, "accountant", None):
            return None
    if not isinstance(sampler, flower.FedAvg) or sampler.fraction_train != 1:
        return None
    return max(sampler.min_train_nodes, sampler.min_available_nodes, 1)
