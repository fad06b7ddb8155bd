"""The strategy that a scenario describes, inside the cache."""

import inspect
import warnings
from itertools import product
from typing import TYPE_CHECKING, Any

from flwr.serverapp import strategy as flower

from agefl.scenario.experiment import Experiment
from agefl.scenario.plugins import find, instance
from agefl.scenario.schema import FederatedScenario
from agefl_server.cache import AgeAwareCache
from agefl_server.settings import ASYNCHRONOUS, DEFAULT_OPTIONS, StalenessRule, wrapped_strategy
from agefl_server.strategies.asynchronous import FedAsync, FedBuff
from agefl_server.strategies.damped import DampedAvg
from agefl_server.strategies.model_buffers import refuse_if_private
from agefl_server.strategies.privacy import with_calibrated_noise
from agefl_server.strategies.remembering import MIFA, FedVARP
from agefl_server.strategies.scaffold import SCAFFOLD
from agefl_server.strategies.traits import innermost, layers
from agefl_sim.errors import InputError, Note, blame

if TYPE_CHECKING:
    from agefl_client.models.tensors import ModelTensors

STRATEGIES: dict[str, type] = {
    name: kind
    for name, kind in vars(flower).items()
    if isinstance(kind, type) and issubclass(kind, flower.Strategy) and not inspect.isabstract(kind)
} | {kind.__name__: kind for kind in (DampedAvg, FedAsync, FedBuff, FedVARP, MIFA, SCAFFOLD)}
_FLOWERS_MINIMUM_NODES = 2


def build_strategy(experiment: Experiment, scenario: FederatedScenario) -> flower.Strategy:
    """The strategy that goes inside the cache."""
    settings = scenario.strategy
    strategy = _build(experiment, scenario, "strategy.name", settings.name, settings.options)
    _never_wait_for_nodes(strategy, scenario)
    with blame("strategy.options.strategy", InputError):
        return with_calibrated_noise(strategy)


def build_cache(
    scenario: FederatedScenario, strategy: flower.Strategy, tensors: "ModelTensors"
) -> AgeAwareCache:
    """The cache around a strategy, whose errors will name the strategy and the round."""
    refuse_if_private(strategy, tensors.changing)
    # Without an accountant, the server clips each update again after it is decompressed.
    if scenario.compression.name != "none" and any(
        getattr(layer, "accountant", None) for layer in layers(strategy)
    ):
        raise InputError(
            "compression.name: it can lengthen a clipped update, which a privacy accountant would "
            "not allow for; leave out one of them"
        )
    cache = AgeAwareCache(
        strategy, buffers=tensors.buffers, name=scenario.strategy.name, **staleness_rule(scenario)
    )
    cache.averages_first = True
    return cache


def staleness_rule(scenario: FederatedScenario) -> dict[str, Any]:
    """The arguments of `AgeAwareCache` that say how stale updates count."""
    return scenario.strategy.model_dump(include=set(StalenessRule.model_fields))


def fit_an_apps_strategy(strategy: flower.Strategy, scenario: FederatedScenario) -> None:
    """Make the strategy that an app has built suit the network, or refuse it."""
    devices = scenario.network.devices
    for layer in layers(strategy):
        if isinstance(layer, flower.FedXgbBagging | flower.FedXgbCyclic):
            raise InputError(
                f"app: {type(layer).__name__} joins XGBoost's trees, but agefl's cache needs "
                "arrays of fixed shapes. To study its timing, run a scenario with --timing-only, "
                "and set network.model_bits and network.train_cycles"
            )
        for key in ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes"):
            if (fewest := getattr(layer, key, 0)) > max(devices, _FLOWERS_MINIMUM_NODES):
                raise InputError(
                    f"network.devices: is {devices}, but the app's strategy would wait for ever "
                    f"for {fewest} nodes ({key})"
                )
            if fewest > devices:
                setattr(layer, key, devices)
        if not scenario.strategy_selects and hasattr(layer, "fraction_train"):
            layer.fraction_train = 1.0  # It must write to whichever devices are selected.


def _never_wait_for_nodes(strategy: flower.Strategy, scenario: FederatedScenario) -> None:
    """Flower's strategies wait for ever for `min_…_nodes`, and no further device will ever join."""
    fraction = getattr(innermost(strategy), "fraction_train", 1)
    if not isinstance(fraction, int | float) or not 0 < fraction <= 1:
        raise InputError("strategy.options.fraction_train: must be above 0 and at most 1")
    options, devices = scenario.strategy.innermost[1], scenario.network.devices
    for sampler, key in product(layers(strategy), ("min_train_nodes", "min_available_nodes")):
        if hasattr(sampler, key):
            is_chosen = key in options or getattr(sampler, key) != _FLOWERS_MINIMUM_NODES
            setattr(sampler, key, min(getattr(sampler, key), devices) if is_chosen else 1)


def _build(
    experiment: Experiment,
    scenario: FederatedScenario,
    key: str,
    name: str,
    options: dict[str, Any],
) -> flower.Strategy:
    if name.startswith("FedXgb"):
        raise InputError(f"{key}: {name} joins XGBoost trees, and cannot aggregate a torch model")
    kind = find(experiment, key, name, STRATEGIES)
    options = DEFAULT_OPTIONS.get(name, {}) | options
    if wrapped := wrapped_strategy(name, options):
        inner = _build(experiment, scenario, "strategy.options.strategy", *wrapped)
        options = {"num_sampled_clients": scenario.network.devices} | options | {"strategy": inner}
    elif name == "QFedAvg":
        options = {"client_learning_rate": scenario.learning.learning_rate} | options
    elif name in ("FedVARP", "MIFA", "SCAFFOLD"):
        options = {"devices": scenario.network.devices} | options
    elif name in ASYNCHRONOUS and (
        scenario.network.close_after is None or scenario.network.request_gap_s
    ):
        note = f"{name}'s devices wait for rounds here; to have each start again at once, as in "
        note += "its paper, set network.close_after = 1 and network.request_gap_s = 0"
        warnings.warn(note, Note, stacklevel=1)
    elif name == "MultiKrum":  # Flower's default of one node would make it Krum.
        options = {"num_nodes_to_select": (scenario.selected_devices + 1) // 2} | options
    elif name == "FedProx" and scenario.learning.trainer != "sgd":
        note = 'FedProx is plain FedAvg unless your trainer applies config["proximal-mu"]'
        warnings.warn(note, Note, stacklevel=1)
    elif name == "Bulyan" and "num_malicious_nodes" not in options:
        options["num_malicious_nodes"] = _malicious_nodes_for_bulyan(scenario)
    if hasattr(kind, "aggregate_fit") and not hasattr(kind, "aggregate_train"):
        raise InputError(
            f"{key}: {name} is a strategy of Flower's legacy API, with aggregate_fit. Use its "
            "counterpart in flwr.serverapp.strategy, or derive yours from one there"
        )
    return instance(
        STRATEGIES[name] if kind is None else kind, f"strategy {name}", "aggregate_train", options
    )


def _malicious_nodes_for_bulyan(scenario: FederatedScenario) -> int:
    """Flower's default is to guard against none. Guarding against f takes 4f + 3 updates."""
    if scenario.selected_devices >= 7:
        return 1
    note = "Bulyan takes the plain mean here: leaving out one update needs 7 devices in a round"
    warnings.warn(note, Note, stacklevel=1)
    return 0
