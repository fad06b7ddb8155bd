"""Refusing a setting that the user gave and that would do nothing.

A key is ineffective in a run when other settings keep it from having any effect. The user's value
is refused if that is so in every run of the command. Nothing is refused that equals the default,
comes from a preset or a run folder, belongs to a table for another command or engine, or stands in
a file and lost its effect only through a later `--set`.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from agefl.scenario.experiment import TABLES_WITH_OPTIONS, Experiment
from agefl.scenario.plugins import is_built
from agefl.scenario.schema import ONLY_FOR_RUNS, FederatedScenario, IIoTScenario, Scenario
from agefl.scenario.values import Values, changed, dotted
from agefl_client.settings import TORCHVISION_CLASSES, Learning
from agefl_scheduler.rounds.selector_names import SELECTORS
from agefl_server.settings import ASYNCHRONOUS, UNWEIGHTED
from agefl_sim.errors import InputError
from agefl_sim.radio import Radio
from agefl_sim.slots.settings import Cell

Reasons = Iterator[tuple[str, str]]
"""Patterns of ineffective keys, split by spaces, each with the rest of "KEY has no effect ..."."""

_FADING = "fading fading_correlation rician_k_db"
_REPLACED = "since every run replaces it: a variant, --vary or the command itself sets this key"


def refuse_ineffective_keys(
    base: Experiment,
    runs: Sequence[Experiment],
    overrides: Mapping[str, Any] | None,
    varied: Collection[str] = (),
    trains_a_policy: bool = False,
) -> None:
    """Raise an `InputError` for the first value of the user's that no run would feel.

    Args:
        base: The scenario with `overrides` applied.
        runs: Every run of the command; one for all its seeds.
        overrides: What `--set` gave.
        varied: The keys that `--vary` gave.
        trains_a_policy: Whether the command is `agefl train`.
    """
    defaults = dotted(type(base.scenario).parse({"kind": base.scenario.kind}).model_dump())
    settings, planned = dotted(base.values), [_Run(run, trains_a_policy) for run in runs]
    for key in sorted(dotted(changed({}, overrides or {})).keys() & settings.keys()):
        if settings[key] != defaults.get(key) and not key.startswith("variants"):
            _refuse(key, _why_ineffective(key, settings[key], planned, if_replaced=_REPLACED))
    for key, value in _values_in(planned, defaults):
        if any(f"{key}.".startswith(f"{each}.") for each in varied):
            _refuse(key, _why_ineffective(key, value, planned))
    alone = list(_runs_of_the_file_alone(base))
    for key, value in _values_in(alone, defaults):
        if _why_ineffective(key, value, alone):
            _refuse(key, _why_ineffective(key, value, planned))


class _Run:
    """One run's settings by dotted key, and the reasons for which some are ineffective."""

    def __init__(self, experiment: Experiment, trains_a_policy: bool = False) -> None:
        self.settings = dotted(experiment.values)
        self.reasons = [
            *_reasons(experiment.scenario, trains_a_policy),
            *_object_reasons(experiment.objects),
        ]

    def why_ineffective(self, key: str) -> str | None:
        for patterns, reason in self.reasons:
            if any(fnmatchcase(key, pattern) for pattern in patterns.split()):
                return reason
        return None


def _values_in(runs: Sequence[_Run], defaults: Values) -> Iterable[tuple[str, Any]]:
    """Each key and value that is ineffective in some run and is not the default, once."""
    return {
        (key, repr(value)): (key, value)
        for run in runs
        for key, value in run.settings.items()
        if value != defaults.get(key) and run.why_ineffective(key)
    }.values()


def _why_ineffective(
    key: str, value: Any, runs: Sequence[_Run], if_replaced: str | None = None
) -> str | None:
    """The reason that a value is ineffective in all the runs that have it."""
    reason = if_replaced
    for run in runs:
        has_it = run.settings.get(key) == value or repr(run.settings.get(key)) == repr(value)  # NaN
        if has_it and not (reason := run.why_ineffective(key)):
            return None
    return reason


def _refuse(key: str, reason: str | None) -> None:
    if reason:
        raise InputError(f"{key}: has no effect {reason}")


def _runs_of_the_file_alone(base: Experiment) -> Iterator[_Run]:
    """The user's own file and each of its variants, before any `--set`, if they are valid so."""
    file: Values = base.own_file or {}
    with suppress(InputError):
        runs = [alone := Experiment(changed(file, {"variants": None}), base.folders)]
        variants = Experiment(file, base.folders).scenario.variants.values()
        runs += [alone.with_changes({**each, "train": None, "tune": None}) for each in variants]
        yield from [_Run(run) for run in runs]


def _reasons(scenario: Scenario, trains_a_policy: bool) -> Reasons:
    scheduler = scenario.scheduler
    if trains_a_policy:
        yield (
            " ".join(f"{key} {key}.*" for key in ONLY_FOR_RUNS),
            "on `agefl train`, which simulates agent.steps of the timing alone",
        )
    if scenario.script:
        replaced = "rounds slots scheduler.* selection.* cell.arrival_rate network.cpu_load "
        replaced += "network.request_gap_s network.rounds_per_request network.power_control "
        replaced += f"network.o*line_s network.loss_* {_keys_of_either_radio(_FADING)}"
        yield replaced, "while a [[script]] sets each step; remove script"
    if scheduler.name not in ("ppo", "sddqn", "dqn"):
        learner = "sddqn or dqn" if scenario.kind == "iiot" else "ppo"
        yield "scheduler.policy", f"unless scheduler.name is {learner}"
    yield from _radio_reasons(
        scenario.cell if isinstance(scenario, IIoTScenario) else scenario.network
    )
    if isinstance(scenario, IIoTScenario):
        hybrid = scenario.agent.hybrid_updates
        if trains_a_policy and not (scheduler.name == "sddqn" if hybrid is None else hybrid):
            yield "agent.soft_update_rate", "unless agent.hybrid_updates is true"
        return
    if scenario.app:
        yield from _app_reasons()
    yield from _network_reasons(scenario, trains_a_policy)
    yield from _selection_reasons(scenario)
    yield from _compression_reasons(scenario, trains_a_policy)
    if scenario.timing_only and not trains_a_policy:
        yield "strategy.*", "while timing_only is true, since nothing is aggregated"
        yield "stop_at_accuracy", "while timing_only is true, since no model is tested"
    elif not trains_a_policy:
        yield from _strategy_reasons(scenario)
        yield from _learning_reasons(scenario)


def _app_reasons() -> Reasons:
    yield "rounds", "on an app, which sets its own number of rounds; see app.config"
    yield "learning.epochs", "on an app; app.epochs says what its jobs are charged for"
    learning = [f"learning.{key}" for key in Learning.model_fields if key != "device"]
    yield " ".join([*learning, "compression.*"]), "on an app, which trains in its own way"
    yield "strategy.name strategy.options.*", "on an app, which brings its own strategy"
    yield "network.buffer_samples network.collect_cycles", "on an app, whose data is stored"


def _keys_of_either_radio(names: str) -> str:
    return " ".join(f"{table}.{name}" for table in ("network", "cell") for name in names.split())


def _radio_reasons(radio: Radio) -> Reasons:
    table = "cell" if isinstance(radio, Cell) else "network"
    if radio.cell_radius_m is None:
        yield f"{table}.min_distance_m {table}.speed_m_s", f"unless {table}.cell_radius_m is set"
    if radio.fading != "rician":
        yield f"{table}.rician_k_db", f"unless {table}.fading is rician"
    if radio.fading == "none":
        yield f"{table}.fading_correlation", f"unless {table}.fading is rayleigh or rician"


def _network_reasons(scenario: FederatedScenario, trains_a_policy: bool) -> Reasons:
    network, scheduler = scenario.network, scenario.scheduler
    if scenario.traces and scenario.traces.files:
        channel = f"{_FADING} *distance_m cell_radius_m speed_m_s path_loss_* reference_m "
        channel += "shadowing_db noise_w"
        yield _keys_of_either_radio(channel), "while traces.files gives the channel"
    if network.local_data == "partition":
        yield "network.buffer_samples network.collect_cycles", "unless network.local_data is buffer"
    if not network.collects_samples:
        reason = "unless network.local_data is buffer and network.collect_cycles is above 0"
        yield "network.data_cache scheduler.collect_interval", reason
        if scheduler.fix == "collect_interval":
            yield "scheduler.fix", reason
    if network.request_gap_s == 0:
        yield "network.rounds_per_request", "unless network.request_gap_s is above 0"
    if not network.data_cache:
        yield "scheduler.collect_interval", "unless network.data_cache is true"
    if scheduler.name == "fixed":
        yield "scheduler.fix", "while scheduler.name is fixed, which holds all three variables"
        yield "network.power_control", "while scheduler.name is fixed, which sends at full power"
    elif not trains_a_policy:  # A training tries `fixed` beside its policy.
        for key, variable in (("collect_interval", "collect_interval"), ("cpu_share", "cpu_hz")):
            if scheduler.fix != variable:
                reason = f"unless scheduler.name is fixed or scheduler.fix is {variable}"
                yield f"scheduler.{key}", reason


def _selection_reasons(scenario: FederatedScenario) -> Reasons:
    selection, devices = scenario.selection, scenario.network.devices
    if selection.name in ("all", "strategy"):
        yield "selection.count", f"unless selection.name is one of {', '.join(SELECTORS)}"
    if selection.name in SELECTORS.keys() - {"fedcs"} and scenario.selected_devices == devices:
        reason = f"unless selection.count is below the {devices} devices"
        yield "selection.name selection.options.*", reason
    options = _built_in_options(scenario)
    if (
        selection.name == "strategy"
        and options is not None
        and options.get("fraction_train", 1) == 1
    ):
        yield "selection.name", "unless strategy.options.fraction_train is below 1"


def _strategy_reasons(scenario: FederatedScenario) -> Reasons:
    strategy, weights = scenario.strategy, "strategy.staleness* strategy.hinge_*"
    # The asynchronous strategies also count the steps that they take within a round.
    if not scenario.network.model_cache and strategy.name not in ASYNCHRONOUS:
        yield f"{weights} strategy.rebase", "unless network.model_cache is true: nothing is stale"
    if strategy.name in UNWEIGHTED:
        yield weights, f"while strategy.name is {strategy.name}, which does not weight updates"
    if strategy.name in ("FedBuff", "MIFA", "FedVARP"):
        yield "strategy.rebase", f"while strategy.name is {strategy.name}, which works on changes"
    if strategy.staleness != "polynomial":
        yield "strategy.staleness_exponent", "unless strategy.staleness is polynomial"
    if strategy.staleness != "hinge":
        yield "strategy.hinge_*", "unless strategy.staleness is hinge"
    if (options := _built_in_options(scenario)) is None:
        return
    if options.get("fraction_evaluate") != 0:  # which says what agefl does anyway
        reason = "since the model is tested on the server; learning.evaluate_every says how often"
        yield "strategy.*.fraction_evaluate strategy.*.min_evaluate_nodes", reason
    yield "strategy.*.min_available_nodes", "since every run has all of network.devices"
    yield "strategy.*.eta_l", "since Flower only logs it; set learning.learning_rate"
    if scenario.selection.name != "strategy":
        yield "strategy.*.min_train_nodes", "unless selection.name is strategy"
        if options.get("fraction_train") != 1:
            yield "strategy.*.fraction_train", "unless selection.name is strategy"


def _learning_reasons(scenario: FederatedScenario) -> Reasons:
    learning = scenario.learning
    for key, partition in (("alpha", "dirichlet"), ("shards_per_device", "shards")):
        if learning.partition != partition:
            yield f"learning.{key}", f"unless learning.partition is {partition}"
    if scenario.strategy.has_control_variates and learning.momentum:
        yield "learning.momentum", "while strategy.name is SCAFFOLD, whose formula needs none"
    if ":" not in learning.dataset:
        yield "learning.input_column", "unless learning.dataset is a function"
        if ":" not in learning.partition:
            yield "learning.label_column", "unless learning.dataset is a function"
    if learning.dataset not in TORCHVISION_CLASSES:
        yield "learning.data_dir", f"unless learning.dataset is {' or '.join(TORCHVISION_CLASSES)}"


def _compression_reasons(scenario: FederatedScenario, trains_a_policy: bool) -> Reasons:
    name = scenario.compression.name
    for key, user in (("ratio", "top-k"), ("bits", "quantize")):
        if name != user:
            yield f"compression.{key}", f"unless compression.name is {user}"
    if ":" not in name:
        yield "compression.options.*", "unless compression.name is a class of your own"
    if name == "none":
        yield "compression.error_feedback", "unless compression.name is set"
    if scenario.timing_only or trains_a_policy:
        yield "compression.error_feedback", "on the timing, and nothing is trained"


def _object_reasons(objects: Mapping[str, Any]) -> Reasons:
    for table, methods in TABLES_WITH_OPTIONS.items():
        if is_built(objects.get(f"{table}.name"), *methods):
            reason = f"on an object that is already built; let {table}.name be its class"
            yield f"{table}.options.* {table}.count", reason


def _built_in_options(scenario: FederatedScenario) -> dict[str, Any] | None:
    """The options of the innermost strategy, unless it is the user's own and may read any."""
    name, options = scenario.strategy.innermost
    return None if ":" in name or scenario.app else options
