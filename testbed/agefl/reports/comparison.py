"""The report of a comparison."""

import pandas as pd

from agefl.analysis.comparison_tables import OWN_PREFIX, learning_metrics
from agefl.reports.bands import CURVES_CAPTION, against_key, draw_bands, label_by_label
from agefl.reports.chart import Chart
from agefl.reports.formatting import first_of, with_bound, with_margins
from agefl.reports.page import Page
from agefl.results import Results

_MAX_LINES = 12
_MAX_ROWS = 40
_TOPICS = {
    "learning": ("accuracy", "time_to_target_s", "energy_to_target_j", "loss", "reached_target"),
    "cost": ("cost", "latency_s", "age_s", "energy_j", "fleet_age_s", "fairness", "lifetime_s"),
    "utility": ("utility", "aoi", "violations", "drop_ratio", "packets_per_joule"),
}
"""The metrics in each topic's tables."""
_PANELS = 3
"""The first metrics of a topic are also drawn."""


def fill(page: Page, results: Results) -> None:
    """Add a comparison's figures and tables."""
    seeds_run = results.summary["seeds"]
    if "curves" in results.tables:
        figure = _curves(results.curves, "time_s", learning_metrics(results.curves), seeds_run)
        title = "Accuracy" if results.curves["accuracy"].notna().any() else "Loss"
        page.figure("accuracy", f"{title} against virtual time", *figure)
    for topic in _TOPICS:
        add_topic(page, results, topic, drawn=True)
    if "training" in results.tables:
        metric = "utility" if results.summary["kind"] == "iiot" else "cost"
        figure = _curves(results.training, "step", (metric,), seeds_run)
        page.figure("training", "Training the policies", *figure)
    if results.summary["failed"]:
        failed = results.results.dropna(subset="error")[["label", "seed", "error"]]
        page.table("failed", "Runs that failed", "They are left out of every mean.", failed)


def add_topic(page: Page, results: Results, topic: str, drawn: bool) -> None:
    """Add the means and the paired differences of one topic, if the runs measured it."""
    means, differences, seeds_run = results.means, results.differences, results.summary["seeds"]
    measured = list(means["figure"].unique())
    known = [metric for metric in _TOPICS[topic] if metric in measured]
    known += [name for name in measured if topic == "learning" and name.startswith(OWN_PREFIX)]
    if not known:
        return
    plotted = [metric for metric in known if metric in _TOPICS[topic][:_PANELS]] or known[:_PANELS]
    intervals = "with 95% intervals" if seeds_run > 1 else "with no intervals from one seed"
    caption = f"Means over seeds, {intervals}."
    if "reached_target" in known:
        caption += (
            f" The target is an accuracy of {results.summary['target_accuracy']:g} at a test; time "
            "and energy are means over only the runs that reached it."
        )
    title = topic.capitalize()
    if drawn:
        page.figure(topic, title, *_means_chart(results, plotted, caption))
    table = with_margins(means, known, seeds_run)
    page.table(topic, f"{title}: means", caption, with_bound(table, results))
    if differences.empty:
        return
    caption = f"Each minus its reference, seed by seed, {intervals}."
    name, title = f"{topic}-differences", f"{title}: paired differences"
    if drawn:
        chart = label_by_label(
            _first_labels(differences, _MAX_ROWS), plotted, seeds_run, from_zero=True
        )
        page.figure(name, title, caption + _notice(differences, _MAX_ROWS), chart)
    page.table(name, title, caption, with_margins(differences, known, seeds_run))


def _means_chart(results: Results, metrics: list[str], caption: str) -> tuple[str, Chart]:
    """Lines against the varied key if there is one with numbers; otherwise a row for each label."""
    caption += _notice(results.means, _MAX_ROWS)
    means, varied = _first_labels(results.means, _MAX_ROWS), results.summary["varied"]
    if (
        len(varied) == 1
        and means[varied[0]].dtype.kind in "if"
        and means["variant"].nunique() <= _MAX_LINES
    ):
        caption += " A band may run past the axis."
        return caption, against_key(means, results.results, varied[0], metrics)
    return caption, label_by_label(means, metrics, results.summary["seeds"], from_zero=False)


def _curves(
    curves: pd.DataFrame, x: str, metrics: tuple[str, ...], seeds_run: int
) -> tuple[str, Chart]:
    """A caption, and a panel for each metric with a line for each of the first labels."""
    chart, labels = Chart(len(metrics), height=2.8), curves["label"].unique()[:_MAX_LINES]
    for axes, metric in zip(chart.panels, metrics, strict=True):
        draw_bands(chart, axes, curves, x, metric, {label: label for label in labels}, seeds_run)
    return CURVES_CAPTION + _notice(curves, _MAX_LINES), chart


def _first_labels(table: pd.DataFrame, labels: int) -> pd.DataFrame:
    return table[table["label"].isin(table["label"].unique()[:labels])]


def _notice(table: pd.DataFrame, labels: int) -> str:
    return first_of(labels, table["label"].nunique(), "variants")
