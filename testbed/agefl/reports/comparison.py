"""The report of a comparison."""

import pandas as pd

from agefl.reports.bands import against_key, draw_bands, point_by_point
from agefl.reports.chart import Chart
from agefl.reports.formatting import with_bound, with_margins
from agefl.reports.page import Page
from agefl.runfolder.results import Results

_LINES = 12
_ROWS = 40
_TOPICS = {
    "learning": ("accuracy", "time_to_target_s", "energy_to_target_j", "loss", "reached_target"),
    "cost": ("cost", "latency_s", "age_s", "energy_j", "fleet_age_s", "fairness"),
    "utility": ("utility", "aoi", "violations", "drop_ratio", "packets_per_joule"),
}
"""The figures of each topic's tables. The first three are also drawn."""


def fill(page: Page, results: Results) -> None:
    """Add a comparison's figures and tables."""
    if "curves" in results.tables:
        chart = _bands(results.curves, "time_s", ("accuracy", "loss"))
        page.figure("accuracy", "Accuracy against virtual time", _banded(results.curves), chart)
    for topic in _TOPICS:
        add_topic(page, results, topic, drawn=True)
    if "training" in results.tables:
        figure = "utility" if results.summary["kind"] == "iiot" else "cost"
        chart = _bands(results.training, "step", (figure,))
        page.figure("training", "Training the policies", _banded(results.training), chart)
    if results.summary["failed"]:
        failed = results.results.dropna(subset="error")[["label", "seed", "error"]]
        page.table("failed", "Runs that failed", "They are left out of every mean.", failed)


def add_topic(page: Page, results: Results, topic: str, drawn: bool) -> None:
    """Add the means and the paired differences of one topic, if the runs measured it."""
    means, differences, figures = results.means, results.differences, _TOPICS[topic]
    known = [figure for figure in figures if figure in set(means["figure"])]
    if not known:
        return
    plotted = [figure for figure in known if figure in figures[:3]]
    caption = "Means over seeds, with 95% intervals."
    if topic == "learning":
        caption += (
            f" The target is an accuracy of {results.summary['target_accuracy']:g} at a test; time "
            "and energy count only the share of runs that reached it."
        )
    title = topic.capitalize()
    if drawn:
        page.figure(topic, title, caption + _first(means, _ROWS), _means_chart(results, plotted))
    table = with_margins(means, known)
    page.table(topic, f"{title}: means", caption, with_bound(table, results))
    if differences.empty:
        return
    caption = "Each minus its reference, seed by seed, with 95% intervals."
    name, title = f"{topic}-differences", f"{title}: paired differences"
    if drawn:
        chart = point_by_point(_limited(differences, _ROWS), plotted, from_zero=True)
        page.figure(name, title, caption + _first(differences, _ROWS), chart)
    page.table(name, title, caption, with_margins(differences, known))


def _means_chart(results: Results, figures: list[str]) -> Chart:
    means, varied = _limited(results.means, _ROWS), results.summary["varied"]
    if (
        len(varied) == 1
        and means[varied[0]].dtype.kind in "if"
        and means["variant"].nunique() <= _LINES
    ):
        return against_key(means, results.results, varied[0], figures)
    return point_by_point(means, figures, from_zero=False)


def _bands(curves: pd.DataFrame, x: str, figures: tuple[str, ...]) -> Chart:
    chart, labels = Chart(len(figures), height=2.8), curves["label"].unique()[:_LINES]
    for axes, figure in zip(chart.panels, figures, strict=True):
        draw_bands(chart, axes, curves, x, figure, {label: label for label in labels})
    return chart


def _banded(curves: pd.DataFrame) -> str:
    return "Means over seeds, with 95% bands." + _first(curves, _LINES)


def _limited(table: pd.DataFrame, labels: int) -> pd.DataFrame:
    return table[table["label"].isin(table["label"].unique()[:labels])]


def _first(table: pd.DataFrame, labels: int) -> str:
    count = table["label"].nunique()
    return f" The first {labels} of {count:,} are drawn." if count > labels else ""
