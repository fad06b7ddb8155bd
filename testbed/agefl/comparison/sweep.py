"""The points of a comparison: each variant, crossed with the varied values."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from agefl.analysis.defaults import NO_VARIANT
from agefl.comparison.options import options_not_taken, without
from agefl.execution.dispatch import check
from agefl.scenario.experiment import Experiment
from agefl.scenario.schema import ONLY_FOR_RUNS
from agefl.scenario.values import plain
from agefl.training.fitting import for_training
from agefl_sim.errors import InputError, blame

MAX_RUNS = 10_000

Vary = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Point:
    """Settings that are run once for each seed."""

    label: str
    reference: str
    """The label of the point from which this one's differences are taken."""
    columns: dict[str, Any]
    """The variant and the varied values, as tables show them; None for an option not taken."""
    experiment: Experiment
    trained_on: Experiment | None
    tune: bool


Keeps = Callable[[Point], bool]
"""Says whether a point is to be run."""


def points_of(base: Experiment, vary: Vary, seeds: int, keeps: Keeps | None = None) -> list[Point]:
    """Every point, checked. A variant wins over the scenario, and varied values over both.

    A varied option, such as `strategy.options.rate`, applies only to the variants that take it.
    """
    named = base.scenario.variants
    variants = named or {NO_VARIANT: {}}
    lists = {key: _values(key, values) for key, values in vary.items()}
    if (runs := len(variants) * math.prod(map(len, lists.values())) * seeds) > MAX_RUNS:
        raise InputError(
            f"variants × --vary × --seeds: make {runs:,} runs; the limit is {MAX_RUNS:,}"
        )
    base, labels = base.with_changes({"variants": None}), set[str]()
    points: dict[tuple[Any, ...], Point] = {}
    references: dict[tuple[int, ...], str] = {}
    combinations = product(*(range(len(values)) for values in lists.values()))
    for (variant, changes), places in product(variants.items(), combinations):
        place_of = dict(zip(lists, places, strict=True))
        varied = {key: lists[key][place] for key, place in place_of.items()}
        with blame(f'variants."{variant}"' if named else "the scenario", InputError):
            taken, settings = _settings(base, dict(changes), varied)
        # Values of an option that a variant does not take all give the same point.
        identity = (variant, *((key, place_of[key]) for key in taken))
        shown = {key: _shown(varied[key]) for key in taken}
        parts = [f"{key.rpartition('.')[2]} = {value}" for key, value in shown.items()]
        label = ", ".join([variant] * bool(named or not parts) + parts).strip() or "(no name)"
        if identity in points:
            label = points[identity].label
        elif label in labels:
            label += f" ({len(points) + 1})"
        point = Point(
            label, label, {"variant": variant, **dict.fromkeys(lists), **shown}, *settings
        )
        if keeps is None or keeps(point):
            labels.add(label)
            reference = references.setdefault(places if len(variants) > 1 else (), label)
            points.setdefault(identity, replace(point, reference=reference))
    for key in lists:
        if all(point.columns[key] is None for point in points.values()):
            raise _taken_by_none(key, points.values())
    return list(points.values())


def _taken_by_none(key: str, points: Iterable[Point]) -> InputError:
    table, _, option = key.partition(".options.")
    names = dict.fromkeys(getattr(point.experiment.scenario, table).name for point in points)
    return InputError(
        f"--vary {key}: has no effect, since no variant's {table} takes the option {option}; "
        f"{table}.name is {' or '.join(names)}"
    )


def _values(key: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not hasattr(values, "__len__") or len(values) == 0:
        raise InputError(f"--vary {key}: needs a list of values")
    if len(values) > MAX_RUNS:
        raise InputError(f"--vary {key}: has over {MAX_RUNS:,} values")
    return [plain(value) for value in values]


def _shown(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else json.dumps(value, default=str)


def _settings(
    base: Experiment, changes: dict[str, Any], varied: dict[str, Any]
) -> tuple[list[str], tuple[Experiment, Experiment | None, bool]]:
    """The varied keys that apply, and a point's `experiment`, `trained_on` and `tune`."""
    train, tune = changes.pop("train", False), changes.pop("tune", False)
    if train not in (True, False, "once"):
        raise InputError(f'train: must be true, false or "once", not {train!r:.60}')
    if not isinstance(tune, bool):
        raise InputError(f"tune: must be true or false, not {tune!r:.60}")
    if shared := (changes.keys() | varied.keys()) & {"seed", "kind", "variants"}:
        raise InputError(f"{shared.pop()}: is shared by all runs; use --set or --seeds")
    variant = base.with_changes(changes, checked=train == "once")
    experiment = variant.with_changes(varied)
    not_taken = options_not_taken(experiment, varied)
    experiment, taken = without(experiment, not_taken), [k for k in varied if k not in not_taken]
    if not train:
        check(experiment)
        return taken, (experiment, None, tune)
    trained_on = for_training(variant if train == "once" else experiment)
    agent = trained_on.scenario.scheduler.name
    if experiment.scenario.scheduler.name != agent:
        raise InputError(
            f"train: the scheduler {experiment.scenario.scheduler.name} does not learn"
        )
    stand_in = "fixed" if agent == "ppo" else "greedy"  # Its policy does not exist yet.
    check(experiment.with_changes({"scheduler.name": stand_in}))
    trained_on = trained_on.with_changes(dict.fromkeys([*ONLY_FOR_RUNS, "nodes"]))
    return taken, (experiment, trained_on, tune)
