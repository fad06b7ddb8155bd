"""The format of what agefl writes, and bringing a scenario of an earlier format up to date.

Format 1 (release 0.1.0) wrote no number into `scenario.toml`, but spelt out every key, which is how
such a file is told from one that a user wrote.
"""

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from agefl.scenario.values import Values, changed, dotted
from agefl_server.settings import wrapped_strategy
from agefl_sim.errors import InputError, Note

FORMAT = 2

MigratedKeys = dict[str, tuple[str, ...]]
"""The keys that a migration added, each with the keys whose change makes it obsolete."""

_ALWAYS_WRITTEN = (
    "kind",
    "seed",
    "agent.preset",
    "agent.gamma",
    "agent.anneal",
    "scheduler.options",
)
_WRAPPED = "strategy.options.strategy"
_FLOWERS_DEFAULTS: dict[str, Values] = {
    "FedAvgM": {"server_momentum": 0.0},
    "FedProx": {"proximal_mu": 0.0},
    "Bulyan": {"num_malicious_nodes": 0},
    "MultiKrum": {"num_nodes_to_select": 1},
    "FedAdam": {"eta": 0.1},
    "FedAdagrad": {"eta": 0.1},
}
"""Under format 1, a strategy that was chosen by name had these."""


def require_readable(format_number: Any, path: Path) -> None:
    """Refuse a file from a later release."""
    if type(format_number) is not int or format_number < 1:
        raise InputError(f"{path}: format must be a whole number, not {format_number!r:.60}")
    if format_number > FORMAT:
        raise InputError(
            f"{path}: has format {format_number}, and this agefl reads up to {FORMAT}; "
            "upgrade agefl"
        )


def migrated(values: Values, path: Path) -> tuple[Values, MigratedKeys]:
    """A scenario file's settings as they are meant today, without the key `format`.

    Warns with a `Note` if the file is of format 1.
    """
    was_written = dotted(values).keys() >= set(_ALWAYS_WRITTEN)
    format_number = values.get("format", 1 if was_written else FORMAT)
    require_readable(format_number, path)
    values, kept = changed(values, {"format": None}), MigratedKeys()
    if format_number == FORMAT or values.get("kind") == "iiot":
        return values, kept
    with suppress(TypeError, ValueError, AttributeError):  # Checking the settings will say why.
        runs = [values]
        for name, variant in values.get("variants", {}).items():
            runs.append(changed(values, variant))
            values["variants"][name] = changed(
                variant, _per_epoch(runs[-1]) | _old_options(runs[-1])
            )
        kept = dict.fromkeys(_old_options(values).keys() - {_WRAPPED}, ("strategy.name",))
        if counted := _counted_cycles(values, path.with_name("summary.json")):
            kept["network.train_cycles"] = ("learning.model", "learning.dataset")
        if values.get("traces", {}).get("format") == "mahimahi":
            values["traces"].pop("time_format", None)  # It was ignored, and is now refused.
        values = changed(values, counted)
        values = changed(values, _per_epoch(values) | _old_options(values))
        fixes = dict.fromkeys(fix for run in runs for fix in _fixes_that_apply(dotted(run)))
        note = f"{path} is from agefl 0.1.0, and keeps its cycles and its strategy's defaults."
        if fixes:
            note += f" These fixes may change its results (see the changelog): {'; '.join(fixes)}."
        warnings.warn(note, Note, stacklevel=1)
    return values, kept


def _per_epoch(values: Values) -> Values:
    """`network.train_cycles` was for all the epochs of a job."""
    settings = dotted(values)
    cycles, epochs = settings.get("network.train_cycles"), settings.get("learning.epochs", 1)
    return {} if cycles is None else {"network.train_cycles": np.divide(cycles, epochs).tolist()}


def _counted_cycles(values: Values, summary: Path) -> Values:
    """The cycles that were counted for a user's model, which today's count may exceed."""
    settings = dotted(values)
    if "network.train_cycles" not in settings and settings.get("learning.model", "cnn") != "cnn":
        with suppress(OSError, ValueError, KeyError):
            return {"network.train_cycles": json.loads(summary.read_bytes())["train_cycles"]}
    return {}


def _old_options(values: Values) -> Values:
    """Flower's own defaults, for the options that agefl now fills in."""
    strategy = values.get("strategy", {})
    name, options = strategy.get("name", "FedAvg"), strategy.get("options", {})
    if wrapped := wrapped_strategy(name, options):
        old = _FLOWERS_DEFAULTS.get(wrapped[0])
        inner = {"name": wrapped[0], "options": (old or {}) | wrapped[1]}
        return {_WRAPPED: inner} if old else {}
    old = _FLOWERS_DEFAULTS.get(name, {})
    return {f"strategy.options.{key}": old[key] for key in old.keys() - options.keys()}


def _fixes_that_apply(settings: dict[str, Any]) -> Iterator[str]:
    def names(key: str, *parts: str) -> bool:
        return any(part in str(settings.get(key, "")) for part in parts)

    has_own_model = settings.get("learning.model", "cnn") != "cnn"
    scheduler, is_scripted = settings.get("scheduler.name"), "script" in settings
    is_shipped = scheduler == "ppo" and "scheduler.policy" not in settings
    if (scheduler == "solver" or is_shipped) and not is_scripted:
        yield "the built-in schedulers no longer starve devices"
    if "traces.files" in settings:
        yield "traces with empty cells, and Mahimahi files, are read differently"
    if has_own_model:
        yield "frozen parameters, constant buffers and shared tensors are not uploaded"
    if any(names(f"{table}.name", ":") for table in ("scheduler", "selection", "strategy")):
        yield "a plug-in that was passed as an object was stored without its arguments"
    if settings.get("timing_only"):
        return
    yield "a device with fewer samples than its buffer holds has less weight"
    if names("strategy.name", ":") or names("learning.trainer", ":"):
        yield "a job is charged for the epochs and bits that it really used"
    if names("strategy.name", "DifferentialPrivacy"):
        yield "the noise of differential privacy follows each round's updates and weights"
    if has_own_model and names("strategy.name", ":", "Krum", "Bulyan", "Median", "Trimmed"):
        yield "a robust strategy also covers BatchNorm's statistics"
    if names("strategy.name", "Krum", "Bulyan"):
        yield "the updates that the strategy leaves out do not count as used"
    if names("learning.dataset", ":"):
        yield "a data set's random transform is drawn afresh for each use"
    if names("learning.dataset", ".npz", ".NPZ"):
        yield "pixels that an .npz file holds as floats or wide integers are scaled"
