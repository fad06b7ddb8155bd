"""The report of a training."""

from agefl.reports.chart import Chart, label_axes, line_style
from agefl.reports.page import Page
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
    page.figure("learning", "Learning curve", caption, _curves(results, [headline]))
    page.figure("parts", "Its parts", caption, _curves(results, parts))
    if "baselines" in results.tables:
        caption = (
            "The final test: the best policy and other schedulers on this scenario, with the same "
            "draws, which training never met."
        )
        page.table("baselines", "Schedulers", caption, results.baselines)


def _has_levels(results: Results) -> bool:
    """Whether the other schedulers were tried on the same scenario as the curve."""
    return "baselines" in results.tables and not is_general(results)


def _curves(results: Results, metrics: list[str]) -> Chart:
    chart, curve, agent = Chart(len(metrics)), results.training, results.summary["agent"]
    for axes, metric in zip(chart.panels, metrics, strict=True):
        chart.name(agent, axes.plot(curve["step"], curve[metric], **line_style(0))[0])
        label_axes(axes, "step", metric)
        if _has_levels(results):
            levels = results.baselines.set_index("scheduler")[metric].drop(agent).dropna()
            for index, (name, level) in enumerate(levels.items(), start=1):
                chart.name(str(name), axes.axhline(level, linewidth=1, **line_style(index)))
    return chart
