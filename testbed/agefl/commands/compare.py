"""`agefl compare`."""

import os
from collections.abc import Mapping
from typing import Any

from agefl.analysis.defaults import DEFAULT_SEEDS, DEFAULT_TARGET
from agefl.comparison.plan import Comparison
from agefl.comparison.sweep import Vary
from agefl.reports import draw
from agefl.results import Results
from agefl.runfolder.folder import Out, claim, write_summary
from agefl.scenario.arguments import label_of, objects_by_key, with_app, with_timing_only
from agefl.scenario.experiment import Source, load
from agefl_sim.seeds import globals_restored


@globals_restored()
def compare(
    scenario: Source = "demo",
    *,
    app: str | os.PathLike[str] | None = None,
    vary: Vary | None = None,
    seeds: int = DEFAULT_SEEDS,
    overrides: Mapping[str, Any] | None = None,
    out: Out = None,
    timing_only: bool = False,
    target_accuracy: float = DEFAULT_TARGET,
    jobs: int | None = None,
    ray_address: str | None = None,
    progress: bool = True,
    **plugins: Any,
) -> Results:
    """Run a scenario's variants × the values in `vary` × `seeds`.

    Args:
        scenario: A TOML file or a preset.
        app: The folder of a Flower app, to run in place of `[learning]` and `[strategy]`.
        vary: The values to try, by dotted key. An option of a plug-in, such as
            `strategy.options.rate`, applies only to the variants that take it.
        seeds: The runs of each, from the scenario's seed up.
        overrides: New values by dotted key, as `--set` gives them.
        out: The folder to write. A repeated call does only its missing or outdated runs.
        timing_only: Simulate the timelines, and train nothing.
        target_accuracy: The accuracy, from 0 to 1, to which time and energy are measured.
        jobs: How many runs go at once; by default, one for each core.
        ray_address: HOST:PORT of a Ray cluster that is to do the runs.
        progress: Whether to show a progress bar.
        **plugins: Your own objects, as for `run`. Each run gets a copy, unless its variant or
            `vary` names another.

    Returns:
        The folder, with the tables `results` (a row for each run, and the `error` of any that
        failed), and `means` and `differences`, both with 95% intervals.

    Raises:
        InputError: If a setting, file or argument is wrong, or would have no effect in any run.
        RunError: If no run left any tables, or a file that the runs read changed meanwhile.
    """
    overrides = with_app(overrides, app)
    experiment = with_timing_only(load(scenario, overrides, objects_by_key(plugins)), timing_only)
    comparison = Comparison(experiment, vary or {}, seeds, target_accuracy, jobs, ray_address)
    comparison.refuse_ineffective_keys(overrides)
    label = f"compare-{label_of(scenario, app)}"
    with claim(out, "compare", comparison.inputs, label, reuse=True) as folder:
        write_summary(folder, "compare", comparison.fill(folder, folder, progress))
        return draw(folder, progress=progress)
