"""The report of a comparison."""

from collections.abc import Mapping

import pandas as pd

from agefl.analysis.comparison_tables import (
    OWN_PREFIX,
    by_label_and_seed,
    curves_from_time_0,
    learning_metrics,
)
from agefl.analysis.defaults import NO_VARIANT
from agefl.analysis.sweep_layout import SweepLayout
from agefl.reports.chart import Chart
from agefl.reports.error_bars import against_setting, in_rows
from agefl.reports.formatting import first_of
from agefl.reports.headings import described, in_a_sentence, name_and_unit, with_target
from agefl.reports.means_tables import differences_table, means_table, shared_reference
from agefl.reports.over_seeds import curves_caption, draw_curve, seeds_caption
from agefl.reports.page import Page
from agefl.reports.style import MAX_LINES
from agefl.reports.table import Table
from agefl.results import Results

_MAX_ROWS = 40
_CURVES_IN_ONE_PLOT = 6
"""A sweep with more curves gets a plot for each varied value, if that gives few enough plots."""
_MAX_CURVE_PLOTS = 8
_TOPICS = {
    "learning": ("accuracy", "time_to_target_s", "energy_to_target_j", "loss", "reached_target"),
    "cost": ("cost", "latency_s", "age_s", "energy_j", "fleet_age_s", "fairness", "lifetime_s"),
    "utility": ("utility", "aoi", "violations", "drop_ratio", "packets_per_joule"),
}
"""The metrics in each topic's tables."""
_METRICS_DRAWN = 3
"""The first metrics of a topic are also drawn."""


def fill(page: Page, results: Results) -> None:
    """Add a comparison's figures and tables."""
    layout = SweepLayout(results.results, results.summary["varied"])
    if "curves" in results.tables:
        curves = curves_from_time_0(results)
        for metric in learning_metrics(curves):
            _add_curves(page, results, layout, curves, "time_s", metric)
    for topic in _TOPICS:
        measured = _measured(results, topic)
        first = _TOPICS[topic][:_METRICS_DRAWN]
        drawn = [metric for metric in measured if metric in first] or measured[:_METRICS_DRAWN]
        for metric in drawn:
            _add_means(page, results, layout, metric)
        for metric in drawn if len(results.differences) else ():
            _add_differences(page, results, layout, metric)
        add_tables(page, results, topic)
    if "training" in results.tables:
        metric = "utility" if results.summary["kind"] == "iiot" else "cost"
        _add_curves(page, results, layout, results.training, "step", metric)
    if results.summary["failed"]:
        failed = Table.of(results.results.dropna(subset="error")[["label", "seed", "error"]])
        page.table("failed", "Runs that failed", "They are left out of every mean.", failed)


def add_tables(page: Page, results: Results, topic: str) -> None:
    """Add the means and the paired differences of one topic, if the runs measured it."""
    if not (metrics := _measured(results, topic)):
        return
    seeds_run, title = results.summary["seeds"], topic.capitalize()
    intervals = seeds_caption(seeds_run, "ci", "± and brackets")
    caption = intervals + _target(results) * ("reached_target" in metrics)
    table = means_table(results, metrics)
    if any(column.bold for column in table.columns):
        among = " of its group" * bool(table.group_starts)
        caption += f" Bold marks a row that beats every other{among}, by paired 95% intervals."
    if table.total_rows > len(table.values):
        caption += " A variant that does not take a varied option is repeated in each group."
    page.table(topic, f"{title}: means", caption, table)
    if len(results.differences):
        caption = (
            f"Each minus {shared_reference(results) or 'its reference'}, seed by seed. {intervals}"
        )
        table = differences_table(results, metrics)
        page.table(f"{topic}-differences", f"{title}: paired differences", caption, table)


def _measured(results: Results, topic: str) -> list[str]:
    measured = list(results.means["figure"].unique())
    own = [name for name in measured if topic == "learning" and name.startswith(OWN_PREFIX)]
    return [metric for metric in _TOPICS[topic] if metric in measured] + own


def _target(results: Results) -> str:
    return (
        f" The target is an accuracy of {results.summary['target_accuracy']:g} at a test; time "
        "and energy are means over only the runs that reached it."
    )


def _name_the_target(chart: Chart, results: Results, metric: str) -> None:
    target = results.summary["target_accuracy"]
    if chart.rows:
        chart.x_label = with_target(chart.x_label, metric, target)
    else:
        chart.y_label = with_target(chart.y_label, metric, target)


def _add_means(page: Page, results: Results, layout: SweepLayout, metric: str) -> None:
    """Lines against the varied setting if there is one with numbers; else a row for each label."""
    runs, band, title = results.results, page.options.around_points, name_and_unit(metric)[0]
    caption = seeds_caption(results.summary["seeds"], band, "bars")
    caption += _target(results) * ("_to_target" in metric)
    if layout.axis and len(layout.lines()) <= MAX_LINES:
        chart, setting = against_setting(runs, layout, metric, band), name_and_unit(layout.axis)[0]
        title += f" against {in_a_sentence(setting)}"
        caption += " A long bar may run past the axis." * bool(chart.axes.containers)
        if runs[layout.axis].isna().any():
            caption += f" A level line is a variant that does not take {layout.axis}."
        if chart.axes.texts:
            caption += " A fraction says how many of the seeds gave a value."
    else:
        values = by_label_and_seed(runs, metric)
        caption += first_of(_MAX_ROWS, len(values), "variants")
        values = values.head(_MAX_ROWS)
        chart = in_rows(values, [described(layout.settings[k]) for k in values.index], metric, band)
    _name_the_target(chart, results, metric)
    # A learning curve has the name of its metric.
    is_a_curve_too = metric in ("accuracy", "loss") or metric.startswith(OWN_PREFIX)
    page.figure(f"final-{metric}" if is_a_curve_too else metric, title, caption, chart)


def _add_differences(page: Page, results: Results, layout: SweepLayout, metric: str) -> None:
    pairs, band = results.differences.drop_duplicates("label"), page.options.around_points
    notice, pairs = first_of(_MAX_ROWS, len(pairs), "variants"), pairs.head(_MAX_ROWS)
    values = by_label_and_seed(results.results, metric)
    paired = values.loc[pairs["label"]] - values.loc[pairs["reference"]].to_numpy()
    if paired.isna().all(axis=None):
        return
    names = [described(layout.settings[label]) for label in pairs["label"]]
    reference = shared_reference(results)
    caption = f"Each minus {reference or 'its reference in the table below'}, seed by seed. "
    caption += seeds_caption(results.summary["seeds"], band, "bars") + notice
    title = f"{name_and_unit(metric)[0]}: paired differences"
    chart = in_rows(paired, names, metric, band, is_difference=True)
    _name_the_target(chart, results, metric)
    chart.x_label += f" from {reference}" if reference else ""
    page.figure(f"{metric}-differences", title, caption, chart)


def _add_curves(
    page: Page, results: Results, layout: SweepLayout, curves: pd.DataFrame, x: str, metric: str
) -> None:
    """A line for each label that has curves, in one plot or in one for each group of rivals."""
    band, seeds_run = page.options.around_curves, results.summary["seeds"]
    by_label = dict(iter(curves.groupby("label")))
    groups = layout.rivals()
    if len(by_label) <= _CURVES_IN_ONE_PLOT or len(groups) > _MAX_CURVE_PLOTS:
        groups = [({}, list(layout.settings))]
    for shared, labels in groups:
        chart = Chart(x, metric)
        # A variant that has no curve keeps its place, so that styles match those of other plots.
        places = {label: place for place, label in enumerate(labels) if label in by_label}
        for order, label in enumerate(list(places)[:MAX_LINES]):
            index = places[label] if len(labels) <= MAX_LINES else order
            name = _legend_name(layout.settings[label], shared)
            draw_curve(chart, by_label[label], name, index, band, seeds_run)
        name = "training" if x == "step" else metric
        name += "".join(f"-{value}" for value in shared.values())
        title = f"{name_and_unit(metric)[0]} against {in_a_sentence(name_and_unit(x)[0])}"
        title += f" ({described(shared)})" * bool(shared)
        caption = curves_caption(seeds_run, band) + first_of(MAX_LINES, len(places), "variants")
        if chart.axes.lines:
            page.figure(name, title, caption, chart)


def _legend_name(settings: Mapping[str, object], shared: Mapping[str, object]) -> str:
    name = described({key: value for key, value in settings.items() if key not in shared})
    return "" if name == NO_VARIANT else name
