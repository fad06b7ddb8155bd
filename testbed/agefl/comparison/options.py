"""Which of a comparison's varied options the plug-ins of a variant take."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agefl.execution.dispatch import check
from agefl.scenario.experiment import TABLES_WITH_OPTIONS, Experiment
from agefl.scenario.plugins import UNKNOWN_OPTION, find, importable, is_built
from agefl.scenario.values import dotted
from agefl_scheduler.rounds.selector_names import SELECTORS
from agefl_sim.errors import InputError

_OPTION = re.compile(
    rf"(?P<table>{'|'.join(TABLES_WITH_OPTIONS)})\.options\.(?P<name>[^.]+)(?P<inner>\..+)?"
)


def options_not_taken(experiment: Experiment, keys: Iterable[str]) -> set[str]:
    """Those of `keys` that name an option for which the experiment's plug-in has no argument.

    A signature does not show what a class does with `**options`: it may read one itself, or pass
    it on to its base class. So such a class is built, to see whether it refuses the keyword.

    Args:
        experiment: Has a value for each of the keys.
        keys: Dotted keys. Those that are not options, such as `rounds`, are always taken.
    """
    not_taken, in_doubt = set[str](), set[str]()
    for key in keys:
        if not (option := _OPTION.fullmatch(key)) or not _has_table(experiment, option["table"]):
            continue
        arguments = _arguments(experiment, option["table"])
        is_named = option["name"] in arguments
        takes_any = any(each.kind is each.VAR_KEYWORD for each in arguments.values())
        if not is_named and not takes_any:
            not_taken.add(key)
        elif not is_named or option["inner"]:
            in_doubt.add(key)
    while in_doubt and (refused := _refused(without(experiment, not_taken), in_doubt)):
        not_taken, in_doubt = not_taken | refused, in_doubt - refused
    return not_taken


def without(experiment: Experiment, keys: Iterable[str]) -> Experiment:
    """The experiment without some options, nor any inner table that holds nothing else."""
    for key in keys:
        experiment = experiment.with_changes({key: None})
        while dotted(experiment.values).get(key := key.rpartition(".")[0]) == {}:
            experiment = experiment.with_changes({key: None})
    return experiment


def _has_table(experiment: Experiment, table: str) -> bool:
    """An app brings its own strategy and compression, and other checks say so."""
    is_the_apps = experiment.app is not None and table in ("strategy", "compression")
    return hasattr(experiment.scenario, table) and not is_the_apps


def _arguments(experiment: Experiment, table: str) -> Mapping[str, inspect.Parameter]:
    """Those of the class or function that is called with a table's options, if there is one."""
    name = getattr(experiment.scenario, table).name
    if ":" not in name:
        maker = _built_in(table).get(name)
        return inspect.signature(maker).parameters if maker else {}
    with importable(experiment):
        plugin = find(experiment, f"{table}.name", name, ())
        if is_built(plugin, *TABLES_WITH_OPTIONS[table]) or not callable(plugin):
            return {}
        return inspect.signature(plugin).parameters


def _built_in(table: str) -> Mapping[str, Callable[..., Any]]:
    if table == "strategy":
        from agefl.build.strategies import STRATEGIES  # Flower is slow to load

        return STRATEGIES
    return SELECTORS if table == "selection" else {}


def _refused(experiment: Experiment, keys: set[str]) -> set[str]:
    """The keys whose keyword makes building the plug-ins fail. Other faults are reported later."""
    try:
        check(experiment)
    except InputError as error:
        if keyword := UNKNOWN_OPTION.search(str(error)):
            return {key for key in keys if f".options.{keyword[1]}." in f"{key}."}
    return set()
