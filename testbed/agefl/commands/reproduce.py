"""`agefl reproduce`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from agefl.analysis.defaults import PAPER_SEEDS
from agefl.comparison.plan import Comparison
from agefl.comparison.sweep import Point
from agefl.papers.claims import CACHE_SCHEMES, THRESHOLD, dual_cache_claims, iiot_claims, judged
from agefl.reports import draw
from agefl.results import Results
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import Out, claim, write, write_summary
from agefl.scenario.experiment import Source, load
from agefl.scenario.schema import FederatedScenario, IIoTScenario
from agefl_sim.errors import InputError
from agefl_sim.seeds import globals_restored

PAPERS = {"dual-cache": "dual-cache", "iiot": "iiot-paper"}
"""The preset behind each reproduction."""


class _Size(NamedTuple):
    """How much a reproduction runs.

    Attributes:
        seeds: The runs of each variant, each with a policy of its own.
        changes: To the paper's preset.
        thresholds: The IIoT cell's age thresholds, beside the scenario's own.
        seeds_for_each_policy: In the runs that count the rounds to the target. That count varies
            widely, and a run that stops there is short.
    """

    seeds: int
    changes: Mapping[str, Any] = {}
    thresholds: tuple[int, ...] = ()
    seeds_for_each_policy: int = 1


_FULL = {
    "dual-cache": _Size(PAPER_SEEDS["dual-cache"], seeds_for_each_policy=8),
    "iiot": _Size(PAPER_SEEDS["iiot"], thresholds=(3, 5, 10, 15)),
}
_QUICK = {
    "dual-cache": _Size(seeds=2, changes={"rounds": 12, "agent.steps": 40_000}),
    "iiot": _Size(seeds=2, changes={"slots": 1000, "agent.steps": 100}, thresholds=(3, 15)),
}
_TIMED_ROUNDS_EACH = 50
"""Timing is cheap, so its runs are this many times as long as those with real training."""


@globals_restored()
def reproduce(
    paper: Source,
    *,
    quick: bool = False,
    seeds: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Out = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Results:
    """Reproduce a paper's figures, and test its claims.

    Args:
        paper: "dual-cache", "iiot", or a changed copy of a reproduction's `scenario.toml`.
        quick: Only show that everything works. Its hardly trained policies prove little.
        seeds: The runs of each variant; by default 5 for "dual-cache" and 4 for "iiot".
        overrides: New values by dotted key, as `--set` gives them.
        out: The folder to write. A repeated call does only its missing or outdated runs.
        jobs: How many runs go at once; by default, one for each core.
        progress: Whether to show a progress bar.

    Returns:
        The folder, with a comparison's tables and the table `claims`.

    Raises:
        InputError: If a setting, file or argument is wrong, or would have no effect in any run.
        RunError: If no run left any tables.
    """
    if str(paper) not in PAPERS and not Path(paper).is_file():
        raise InputError(f"{paper}: must be {' or '.join(PAPERS)}, or a copy of its scenario file")
    experiment = load(PAPERS.get(str(paper), paper))
    name = "iiot" if experiment.scenario.kind == "iiot" else "dual-cache"
    size = (_QUICK if quick else _FULL)[name]
    experiment = experiment.with_changes({**size.changes, **(overrides or {})})
    planned = partial(Comparison, seeds=size.seeds if seeds is None else seeds, jobs=jobs)
    if isinstance(scenario := experiment.scenario, IIoTScenario):
        own = scenario.cell.max_age_slots
        thresholds = sorted({*size.thresholds, own})
        keeps = partial(_is_worth_training, tested_at=(thresholds[0], own, thresholds[-1]))
        whole, parts = planned(experiment, {THRESHOLD: thresholds}, keeps=keeps), {}
    else:
        whole = planned(experiment, {})
        parts = _dual_cache_parts(whole, scenario, size)

    whole.refuse_ineffective_keys(overrides)
    with claim(out, "reproduce", whole.inputs, f"reproduce-{name}", reuse=True) as folder:
        summary = whole.fill(folder, folder, progress)
        write_summary(folder, "compare", summary)
        for part, comparison in parts.items():
            its = comparison.fill(folder / part, folder, progress)
            write_summary(folder / part, "compare", its)
            summary |= {count: summary[count] + its[count] for count in ("runs", "failed")}
        claims_of = iiot_claims if name == "iiot" else dual_cache_claims
        claims = claims_of(Results(folder), **{part: Results(folder / part) for part in parts})
        write(folder / "claims.csv", to_csv(judged(claims)))
        write_summary(folder, "reproduce", summary | {"quick": quick})
        return draw(folder, progress=progress)


def _is_worth_training(point: Point, tested_at: Collection[int]) -> bool:
    """A learner runs only where it was trained; the paper's slow ones, only where a claim asks."""
    if point.trained_on is None:
        return True
    threshold, training = point.columns[THRESHOLD], cast(IIoTScenario, point.trained_on.scenario)
    is_slow = training.agent.preset == "paper"
    return threshold == training.cell.max_age_slots and (threshold in tested_at or not is_slow)


def _dual_cache_parts(
    whole: Comparison, scenario: FederatedScenario, size: _Size
) -> dict[str, Comparison]:
    """The further comparisons, by their folders. They use the policies of the `whole` one."""
    ends = {"rounds": scenario.rounds, "stop_at_s": scenario.stop_at_s}
    longer = {key: end * _TIMED_ROUNDS_EACH for key, end in ends.items() if end}
    to_target = {} if scenario.timing_only else {"stop_at_accuracy": whole.target_accuracy}
    return {
        "timing": replace(
            whole, experiment=whole.experiment.with_changes(longer | {"timing_only": True})
        ),
        "convergence": replace(
            whole,
            experiment=whole.experiment.with_changes(to_target),
            seeds=whole.seeds * size.seeds_for_each_policy,
            policy_seeds=whole.seeds,
            keeps=lambda point: point.label in (whole.points[0].label, *CACHE_SCHEMES),
        ),
    }
