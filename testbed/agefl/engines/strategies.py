"""The strategy that a scenario describes, inside the cache."""

import inspect
from collections.abc import Collection
from typing import Any

from flwr.serverapp import strategy as stock

from agefl.scenario.experiment import Experiment
from agefl.scenario.plugins import find, instance
from agefl.scenario.schema import FederatedScenario
from agefl_server.cache import AgeAwareCache, innermost
from agefl_server.damped import DampedAvg
from agefl_server.settings import StalenessRule
from agefl_sim.errors import InputError, blame

STRATEGIES: dict[str, type] = {
    name: kind
    for name, kind in vars(stock).items()
    if isinstance(kind, type) and issubclass(kind, stock.Strategy) and not inspect.isabstract(kind)
} | {"DampedAvg": DampedAvg}


def build_cache(
    scenario: FederatedScenario, inner: stock.Strategy, buffers: Collection[str]
) -> AgeAwareCache:
    """The cache around `inner`, whose errors will name the strategy and the round."""
    settings = scenario.strategy
    rule = settings.model_dump(include=set(StalenessRule.model_fields))
    cache = AgeAwareCache(inner, max_age_s=scenario.network.max_age_s, buffers=buffers, **rule)
    cache.guard = lambda server_round: blame(f"round {server_round}: strategy {settings.name}")
    return cache


def build_strategy(experiment: Experiment, scenario: FederatedScenario) -> stock.Strategy:
    """The inner strategy, set never to wait for nodes: it always sees all the devices."""
    settings, devices = scenario.strategy, scenario.network.devices
    strategy = _build(experiment, scenario, "strategy.name", settings.name, settings.options)
    sampler = innermost(strategy)
    for key in ("min_train_nodes", "min_available_nodes"):
        if hasattr(sampler, key):
            setattr(
                sampler, key, min(getattr(sampler, key), devices) if key in settings.options else 1
            )
    fraction = getattr(sampler, "fraction_train", 1)
    if not isinstance(fraction, int | float) or not 0 < fraction <= 1:
        raise InputError("strategy.options.fraction_train: must be above 0 and at most 1")
    return strategy


def _build(
    experiment: Experiment,
    scenario: FederatedScenario,
    key: str,
    name: str,
    options: dict[str, Any],
) -> stock.Strategy:
    if name.startswith("FedXgb"):
        raise InputError(f"{key}: {name} joins XGBoost trees, and cannot aggregate a torch model")
    kind = find(experiment, key, name, STRATEGIES)
    if name.startswith("DifferentialPrivacy"):  # These wrap a strategy, named among their options.
        wrapped = options.get("strategy", "FedAvg")
        wrapped = wrapped if isinstance(wrapped, dict) else {"name": wrapped}
        name_key, inner_name = "strategy.options.strategy", str(wrapped.get("name", "FedAvg"))
        inner = _build(experiment, scenario, name_key, inner_name, wrapped.get("options", {}))
        options = options | {"strategy": inner}
    elif name == "QFedAvg":
        options = {"client_learning_rate": scenario.learning.learning_rate} | options
    return instance(
        STRATEGIES[name] if kind is None else kind, f"strategy {name}", "aggregate_train", options
    )
