"""The report of a training."""

from agefl.reports.chart import Chart, label_axes, line_style
from agefl.reports.page import Page
from agefl.runfolder.results import Results

_PARTS = {
    "federated": ("cost", "latency_s", "age_s", "energy_j"),
    "iiot": ("utility", "aoi", "violations"),
}


def fill(page: Page, results: Results) -> None:
    """Add the learning curve, its parts, and the other schedulers."""
    headline, *parts = _PARTS[results.summary["kind"]]
    caption = (
        "The policy with no exploration, on validation draws. Level lines are other schedulers."
    )
    page.figure("learning", "Learning curve", caption, _curves(results, [headline]))
    page.figure("parts", "Its parts", caption, _curves(results, parts))
    if "baselines" in results.tables:
        caption = (
            "The best policy and other schedulers, on the same draws, which training never met."
        )
        page.table("baselines", "Schedulers", caption, results.baselines)


def _curves(results: Results, figures: list[str]) -> Chart:
    chart, curve, agent = Chart(len(figures)), results.training, results.summary["agent"]
    for axes, figure in zip(chart.panels, figures, strict=True):
        chart.name(agent, axes.plot(curve["step"], curve[figure], **line_style(0))[0])
        label_axes(axes, "step", figure)
        # A general policy is validated on other networks than the scenario's.
        if "baselines" in results.tables and results.settings["agent"]["preset"] != "general":
            levels = results.baselines.set_index("scheduler")[figure].drop(agent).dropna()
            for index, (name, level) in enumerate(levels.items(), start=1):
                chart.name(str(name), axes.axhline(level, linewidth=1, **line_style(index)))
    return chart
