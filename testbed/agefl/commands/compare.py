"""`agefl compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agefl.comparison.plan import DEFAULT_SEEDS, DEFAULT_TARGET, Comparison
from agefl.comparison.sweep import Vary
from agefl.reports import draw
from agefl.runfolder.folder import (
    Out,
    claim,
    write_summary,
)
from agefl.runfolder.results import Results
from agefl.scenario.arguments import timed_only
from agefl.scenario.experiment import Source, load
from agefl_sim.seeds import globals_restored


@globals_restored()
def compare(
    scenario: Source = "demo",
    *,
    vary: Vary | None = None,
    seeds: int = DEFAULT_SEEDS,
    overrides: Mapping[str, Any] | None = None,
    out: Out = None,
    timing_only: bool = False,
    target_accuracy: float = DEFAULT_TARGET,
    jobs: int | None = None,
    ray_address: str | None = None,
    progress: bool = True,
) -> Results:
    """Run a scenario's variants × the values in `vary` × `seeds`, and return the tables.

    These are `results` (a row for each run), `means` and `differences`, both with 95% intervals.
    A repeated call with the same `out` skips finished runs. A run that fails has its reason in
    the column `error`; an error is raised only if no run left any tables.
    """
    experiment = timed_only(load(scenario, overrides), timing_only)
    comparison = Comparison(experiment, vary or {}, seeds, target_accuracy, jobs, ray_address)
    comparison.refuse_idle_keys(overrides)
    label = f"compare-{Path(scenario).stem}"
    with claim(out, "compare", comparison.inputs, label, again=True) as folder:
        write_summary(folder, "compare", comparison.fill(folder, folder, progress))
        return draw(folder)
