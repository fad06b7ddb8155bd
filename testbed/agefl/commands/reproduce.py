"""`agefl reproduce`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from agefl.comparison.plan import Comparison
from agefl.papers.claims import THRESHOLD, dual_cache_claims, iiot_claims, judged
from agefl.reports import draw
from agefl.results import Results
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import Out, claim, write, write_summary
from agefl.scenario.experiment import Source, load
from agefl.scenario.schema import IIoTScenario
from agefl_sim.errors import InputError
from agefl_sim.seeds import globals_restored

PAPERS = {"dual-cache": "dual-cache", "iiot": "iiot-paper"}
"""The preset behind each reproduction."""

_FULL: dict[str, dict[str, Any]] = {
    "dual-cache": {"seeds": 5, "changes": {}},
    "iiot": {"seeds": 3, "changes": {}, "thresholds": (3, 5, 10, 15)},
}
_QUICK: dict[str, dict[str, Any]] = {
    "dual-cache": {"seeds": 2, "changes": {"rounds": 12, "agent.steps": 40_000}},
    "iiot": {"seeds": 2, "changes": {"slots": 1000, "agent.steps": 100}, "thresholds": (3, 15)},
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
        seeds: The runs of each variant; by default 5 for "dual-cache" and 3 for "iiot".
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
    experiment = experiment.with_changes({**size["changes"], **(overrides or {})})
    scenario = experiment.scenario
    planned = partial(Comparison, seeds=size["seeds"] if seeds is None else seeds, jobs=jobs)
    if isinstance(scenario, IIoTScenario):
        thresholds = sorted({*size["thresholds"], scenario.cell.max_age_slots})
        whole, timing = planned(experiment, {THRESHOLD: thresholds}), None
    else:
        ends = {"rounds": scenario.rounds, "stop_at_s": scenario.stop_at_s}
        longer = {key: end * _TIMED_ROUNDS_EACH for key, end in ends.items() if end}
        longer["timing_only"] = True
        whole, timing = planned(experiment, {}), planned(experiment.with_changes(longer), {})

    whole.refuse_ineffective_keys(overrides)
    with claim(out, "reproduce", whole.inputs, f"reproduce-{name}", reuse=True) as folder:
        fill = partial(Comparison.fill, out=folder, progress=progress)
        summary = fill(whole, folder)
        write_summary(folder, "compare", summary)
        if timing is None:
            claims = iiot_claims(Results(folder))
        else:
            timed = fill(timing, folder / "timing")
            write_summary(folder / "timing", "compare", timed)
            summary |= {count: summary[count] + timed[count] for count in ("runs", "failed")}
            claims = dual_cache_claims(Results(folder / "timing"), Results(folder))
        write(folder / "claims.csv", to_csv(judged(claims)))
        write_summary(folder, "reproduce", summary | {"quick": quick})
        return draw(folder)
