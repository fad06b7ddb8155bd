"""The points of a comparison: each variant, crossed with the varied values."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from agefl.execution.dispatch import check
from agefl.scenario.experiment import Experiment
from agefl.scenario.schema import ONLY_FOR_RUNS
from agefl.scenario.values import plain
from agefl.training.fitting import for_training
from agefl_sim.errors import InputError, blame

MAX_RUNS = 10_000
_NO_VARIANT = "scenario"

Vary = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Point:
    """Settings that are run once for each seed."""

    label: str
    reference: str
    """The label of the point from which this one's differences are taken."""
    columns: dict[str, Any]
    """The variant and the varied values, as tables show them."""
    experiment: Experiment
    trained_on: Experiment | None
    tune: bool


def points_of(base: Experiment, vary: Vary, seeds: int) -> list[Point]:
    """Every point, checked. A variant wins over the scenario, and varied values over both."""
    named = base.scenario.variants
    variants = named or {_NO_VARIANT: {}}
    lists = {key: _values(key, values) for key, values in vary.items()}
    if (runs := len(variants) * math.prod(map(len, lists.values())) * seeds) > MAX_RUNS:
        raise InputError(
            f"variants × --vary × --seeds: make {runs:,} runs; the limit is {MAX_RUNS:,}"
        )
    combinations = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    base, labels, points = base.with_changes({"variants": None}), set[str](), list[Point]()
    for (variant, changes), (place, varied) in product(variants.items(), enumerate(combinations)):
        shown = {key: _shown(value) for key, value in varied.items()}
        parts = [f"{key.rpartition('.')[2]} = {value}" for key, value in shown.items()]
        label = ", ".join([variant] * bool(named or not parts) + parts).strip() or "(no name)"
        if label in labels:
            label += f" ({len(points) + 1})"
        labels.add(label)
        first = place if len(variants) > 1 else 0
        reference = points[first].label if first < len(points) else label
        with blame(f'variants."{variant}"' if named else "the scenario", InputError):
            settings = _settings(base, dict(changes), varied)
        points.append(Point(label, reference, {"variant": variant, **shown}, *settings))
    return points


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
) -> tuple[Experiment, Experiment | None, bool]:
    train, tune = changes.pop("train", False), changes.pop("tune", False)
    if train not in (True, False, "once"):
        raise InputError(f'train: must be true, false or "once", not {train!r:.60}')
    if not isinstance(tune, bool):
        raise InputError(f"tune: must be true or false, not {tune!r:.60}")
    if shared := (changes.keys() | varied.keys()) & {"seed", "kind", "variants"}:
        raise InputError(f"{shared.pop()}: is shared by all runs; use --set or --seeds")
    variant = base.with_changes(changes, checked=train == "once")
    experiment = variant.with_changes(varied)
    if not train:
        check(experiment)
        return experiment, None, tune
    trained_on = for_training(variant if train == "once" else experiment)
    agent = trained_on.scenario.scheduler.name
    if experiment.scenario.scheduler.name != agent:
        raise InputError(
            f"train: the scheduler {experiment.scenario.scheduler.name} does not learn"
        )
    stand_in = "fixed" if agent == "ppo" else "greedy"  # Its policy does not exist yet.
    check(experiment.with_changes({"scheduler.name": stand_in}))
    return experiment, trained_on.with_changes(dict.fromkeys([*ONLY_FOR_RUNS, "nodes"])), tune
