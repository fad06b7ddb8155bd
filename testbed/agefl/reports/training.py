"""The report of a training."""

import numpy as np

from agefl.reports.chart import Chart
from agefl.reports.headings import name_and_unit
from agefl.reports.page import Page
from agefl.reports.table import Table
from agefl.reports.training_headline import is_general, validation
from agefl.results import Results

_PARTS = {
    "federated": ("cost", "latency_s", "age_s", "energy_j"),
    "iiot": ("utility", "aoi", "violations"),
}


def fill(page: Page, results: Results) -> None:
    """Add the learning curve, its parts, and the other schedulers."""
    headline, *parts = _PARTS[results.summary["kind"]]
    caption = f"The policy with no exploration, in {validation(results)}."
    if _has_levels(results):
        caption += " Level lines are other schedulers in the final test."
    page.figure("learning", "Learning curve", caption, _curve(results, headline))
    for part in parts:
        page.figure(part, f"{name_and_unit(part)[0]} in training", caption, _curve(results, part))
    if "baselines" in results.tables:
        caption = (
            "The final test: the best policy and other schedulers on this scenario, with the same "
            "draws, which training never met."
        )
        page.table("baselines", "Schedulers", caption, Table.of(results.baselines))


def _has_levels(results: Results) -> bool:
    """Whether the other schedulers were tried on the same scenario as the curve."""
    return "baselines" in results.tables and not is_general(results)


def _curve(results: Results, metric: str) -> Chart:
    chart, curve, agent = Chart("step", metric), results.training, results.summary["agent"]
    chart.line(curve["step"], curve[metric], agent)
    if _has_levels(results):
        levels = results.baselines.set_index("scheduler")[metric].drop(agent).dropna()
        for index, (name, level) in enumerate(levels.items(), start=1):
            chart.level(level, str(name), index)
            chart.record(str(name), {"step": np.nan, metric: [level]})
    return chart
