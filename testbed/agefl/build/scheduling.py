"""The virtual clock, with its selector and scheduler, that a scenario describes."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from agefl.build.adapters import UserScheduler, UserSelector, UserSelectors, UserSlotScheduler
from agefl.build.tasks import Timing
from agefl.scenario.experiment import Experiment
from agefl.scenario.plugins import built, find, instance
from agefl.scenario.schema import FederatedScenario, IIoTScenario
from agefl.scenario.traces import read_measured
from agefl_scheduler.policy import load_policy
from agefl_scheduler.rounds.schedulers import Fixed, ppo_scheduler
from agefl_scheduler.rounds.selector_names import SELECTORS
from agefl_scheduler.rounds.solver import Solver
from agefl_scheduler.settings import RoundSchedulerSettings, SlotSchedulerSettings
from agefl_scheduler.slots.baselines import BASELINES
from agefl_scheduler.slots.qnetwork import QScheduler
from agefl_server.clocks.virtual import VirtualClock
from agefl_sim.errors import ConstraintError, InputError, blame
from agefl_sim.rounds.conditions import Conditions, RandomConditions
from agefl_sim.rounds.decisions import Scheduler, Selector
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.observation import Signals
from agefl_sim.rounds.script import RoundScript
from agefl_sim.rounds.simulator import RoundSimulator
from agefl_sim.seeds import stream
from agefl_sim.slots.simulator import SlotScheduler


class ClockBuilder:
    """Reads and checks what the virtual clock needs, before the slow work of building the model."""

    def __init__(self, experiment: Experiment, scenario: FederatedScenario) -> None:
        self.scenario = scenario
        self.has_plugins = bool(experiment.plugin_modules or experiment.objects)
        self.measured = read_measured(scenario)
        if not scenario.script:
            self.selector = build_selector(experiment, scenario)
            self.scheduler = _round_scheduler(experiment, scenario)

    def build(
        self,
        timing: Timing,
        signals: Signals | None = None,
        update_bits: float = 1,
        kind: Callable[..., VirtualClock] = VirtualClock,
    ) -> VirtualClock:
        """A clock of some `kind` for a task's timing. The other arguments are `VirtualClock`'s."""
        scenario = self.scenario
        usual_job = (scenario.epochs, timing.upload_share)
        fleet = Fleet.of([(timing.network, scenario.cost)], 1, *usual_job)
        fleet = fleet.placed(scenario.seed)
        conditions: Conditions = RandomConditions(fleet, scenario.seed)
        if scenario.script:
            conditions = self.selector = self.scheduler = RoundScript(fleet, scenario.script)
            self._check_script(RoundSimulator(fleet, self.measured.over(conditions)))
        return kind(
            RoundSimulator(fleet, self.measured.over(conditions)),
            self.selector,
            self.scheduler,
            seed=scenario.seed if signals or self.has_plugins else None,
            signals=signals,
            update_bits=update_bits,
            strategy_selects=scenario.strategy_selects,
        )

    def _check_script(self, simulator: RoundSimulator) -> None:
        """Refuse a script whose decisions break a constraint, before anything is trained."""
        for number in range(1, self.scenario.length + 1):
            try:
                simulator.step(self.selector, self.scheduler)
            except ConstraintError as error:
                raise InputError(f"script, round {number}: {error}") from None


def build_selector(
    experiment: Experiment, scenario: FederatedScenario, *, for_training: bool = False
) -> Selector | None:
    """The scenario's selector, or None where all devices are selected or the strategy chooses.

    One that is built `for_training` a scheduler serves a batch of networks, over many episodes.
    """
    settings, culprit = scenario.selection, f"selection {scenario.selection.name}"
    plugin = find(experiment, "selection.name", settings.name, ("all", *SELECTORS, "strategy"))
    selector: Selector | None = None
    chooser = None
    if plugin is not None:
        counted = {"count": settings.count} if settings.count else {}
        make = partial(instance, plugin, culprit, "select", counted | settings.options)
        chooser = make()
        selector = UserSelector(chooser, culprit)
        if for_training:
            selector = UserSelectors(partial(_unshared, make, chooser, culprit), culprit)
    elif settings.name in SELECTORS:
        arguments: list[Any] = [scenario.asked_devices, stream(scenario.seed, "selection")]
        if settings.name == "fedcs":
            arguments += [scenario.scheduler, scenario.scheduler.name == "fixed"]
        make = partial(SELECTORS[settings.name], *arguments)
        chooser = selector = built(make, culprit, settings.options)
    elif settings.options:
        raise InputError(f"selection.options: {settings.name} takes none; set selection.name")
    timing_only = for_training or scenario.timing_only
    if timing_only and (settings.name == "strategy" or getattr(chooser, "needs_training", False)):
        raise InputError(
            f"selection.name: {settings.name} needs real training, not only its timing"
        )
    return selector


def _unshared(make: Callable[[], Any], first: Any, culprit: str) -> Any:
    """A plug-in that no other network holds: a new one, or a copy if `make` has only the one."""
    if (made := make()) is not first:
        return made
    with blame(f"{culprit}: copying it for each network (give its class instead)", InputError):
        return deepcopy(first)


def _round_scheduler(experiment: Experiment, scenario: FederatedScenario) -> Scheduler:
    settings = scenario.scheduler
    if plugin := _scheduler_plugin(experiment, settings, ("fixed", "solver", "ppo"), "decide"):
        return UserScheduler(*plugin, settings)
    if settings.name == "ppo":
        shipped = "ppo" if scenario.network.is_basic else "ppo-cell"
        return ppo_scheduler(load_policy(settings.policy, "ppo", shipped), settings)
    return Solver(settings) if settings.name == "solver" else Fixed(settings)


def build_slot_scheduler(experiment: Experiment, scenario: IIoTScenario) -> SlotScheduler:
    """The scheduler of an IIoT scenario that has no script."""
    settings, names = scenario.scheduler, (*BASELINES, "index", "sddqn", "dqn")
    if plugin := _scheduler_plugin(experiment, settings, names, "choose"):
        return UserSlotScheduler(*plugin)
    if settings.name == "index":
        from agefl_scheduler.slots.relaxed import relax  # scipy is slow to load

        return relax(scenario.placed_cell)
    if settings.name not in BASELINES:
        return QScheduler(load_policy(settings.policy, settings.name), scenario.placed_cell)
    return BASELINES[settings.name]()


def _scheduler_plugin(
    experiment: Experiment,
    settings: RoundSchedulerSettings | SlotSchedulerSettings,
    built_in: tuple[str, ...],
    method: str,
) -> tuple[object, str] | None:
    """The user's scheduler and its name, or None for a built-in one."""
    culprit = f"scheduler {settings.name}"
    if (plugin := find(experiment, "scheduler.name", settings.name, built_in)) is not None:
        return instance(plugin, culprit, method, settings.options), culprit
    if settings.options:
        raise InputError(f"scheduler.options: {settings.name} takes none")
    return None
