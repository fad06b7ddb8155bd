"""The report of a reproduction: the paper's figures, and then its claims."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from agefl.analysis.comparison_tables import AGE_PERCENTILES, curves_from_time_0
from agefl.analysis.sweep_layout import SweepLayout
from agefl.reports.chart import Chart
from agefl.reports.comparison import add_tables
from agefl.reports.error_bars import against_setting
from agefl.reports.formatting import fewer_seeds
from agefl.reports.means_tables import claims_table
from agefl.reports.over_seeds import curves_caption, draw_curve, draw_level, seeds_caption
from agefl.reports.page import Page
from agefl.reports.style import BLUE, BOUND, BOUND_STYLE
from agefl.results import Results

_CACHES = ("Proposed", "OnlyModelCache", "OnlyLocalCache", "WithoutAnyCache", "solver")
_FIXES = ("Proposed", "FixFcol", "FixFcom", "FixBandwidth", "solver")
_LEVELS = " Level lines are schedulers that do not learn."
_ZOOM_BELOW, _ZOOM_ABOVE, _ZOOM_SLACK = 0.25, 0.02, 0.1
"""An enlarged plot spans these shares of the best utility, and a little more in case it is 0."""


def fill(page: Page, results: Results) -> None:
    """Add a paper's figures under its own numbers, and the verdicts."""
    (_iiot if results.summary["kind"] == "iiot" else _dual_cache)(page, results)
    caption = (
        "Each difference is paired by seed. A verdict needs a value from every seed, and rests on "
        'the whole 95% interval. With "no difference", all of it is too near 0 to matter.'
    )
    page.table("claims", "The paper's claims", caption, claims_table(results))


def _dual_cache(page: Page, learning: Results) -> None:
    results, band = Results(learning.folder / "timing"), page.options.around_curves
    runs = results.results.assign(reward=-results.results["cost"])
    caption = curves_caption(results.summary["seeds"], band) + _LEVELS
    for number, title, metric, variants in (
        (4, "Latency with and without the caches", "latency_s", _CACHES),
        (5, "Reward with and without the caches", "reward", _CACHES),
        (6, "Reward with one variable fixed", "reward", _FIXES),
        (7, "Age with one variable fixed", "age_s", _FIXES),
    ):
        chart = _over_training(results, runs, metric, variants, band)
        page.figure(f"figure-{number}", f"Figure {number}. {title}", caption, chart)
    caption = "The median, the quartiles, and 5% to 95% of a round's age; each a mean over seeds."
    page.figure("figure-8", "Figure 8. The spread of age", caption, _age_boxes(runs))

    if "curves" in learning.tables:
        curves, seeds_run = curves_from_time_0(learning), learning.summary["seeds"]
        caption = f"Real training on {learning.settings['learning']['dataset']}. "
        caption += curves_caption(seeds_run, band)
        for number, metric in ((9, "accuracy"), (10, "loss")):
            chart = Chart("round", metric)
            for index, label in enumerate(_CACHES):
                draw_curve(chart, curves[curves["label"] == label], label, index, band, seeds_run)
            page.figure(f"figure-{number}", f"Figure {number}. Test {metric}", caption, chart)
    add_tables(page, results, "cost")
    add_tables(page, learning, "learning")


def _iiot(page: Page, results: Results) -> None:
    key, runs, seeds_run = "cell.max_age_slots", results.results, results.summary["seeds"]
    own_cell = runs[runs[key] == results.settings["cell"]["max_age_slots"]]
    variants, layout = own_cell["variant"].unique().tolist(), SweepLayout(runs, [key])
    metrics = {"Utility": "utility", "AoI": "aoi", "Violations": "violations"}
    band = page.options.around_curves
    for number, (title, metric) in enumerate(metrics.items(), start=2):
        plot = partial(_over_training, results, own_cell, metric, variants, band)
        caption = curves_caption(seeds_run, band) + _LEVELS
        _add_with_detail(page, number, f"{title} over training", caption, plot)
    band = page.options.around_points
    for number, (title, metric) in enumerate(metrics.items(), start=5):
        plot = partial(against_setting, runs, layout, metric, band)
        caption = seeds_caption(seeds_run, band, "bars")
        _add_with_detail(page, number, f"{title} against the threshold", caption, plot)
    add_tables(page, results, "utility")


def _add_with_detail(
    page: Page, number: int, title: str, caption: str, plot: Callable[[], Chart]
) -> None:
    """Utility gets a second plot that shows only the best, since the worst have no lower limit."""
    page.figure(f"figure-{number}", f"Figure {number}. {title}", caption, whole := plot())
    if whole.y == "utility" and whole.axes.lines:
        detail, best = plot(), whole.drawn()["utility"].max()
        detail.cut_off(
            best - _ZOOM_BELOW * abs(best) - _ZOOM_SLACK,
            best + _ZOOM_ABOVE * abs(best) + _ZOOM_SLACK,
        )
        title = f"The top of figure {number}, enlarged"
        page.figure(f"figure-{number}-detail", title, caption, detail)


def _over_training(
    results: Results, runs: pd.DataFrame, metric: str, variants: Sequence[str], band: str
) -> Chart:
    chart, runs = Chart("step", metric), runs[runs["variant"].isin(variants)]
    curves = dict(iter(results.training.groupby("label"))) if "training" in results.tables else {}
    for index, (label, own) in enumerate(runs.groupby("label", sort=False)):
        name = own["variant"].iloc[0]
        if label in curves:
            draw_curve(chart, curves[label], name, index, band, results.summary["seeds"])
        else:
            draw_level(chart, own[metric].where(own["error"].isna()), name, index, band)
    if metric == "utility" and pd.notna(bound := runs["bound"].max()):
        chart.name(BOUND, chart.axes.axhline(bound, **BOUND_STYLE))
        chart.record(BOUND, {"step": np.nan, metric: [bound]})
    return chart


def _age_boxes(runs: pd.DataFrame) -> Chart:
    by_label = runs[runs["error"].isna()].groupby("label", sort=False)
    spreads, seeds_run = by_label[list(AGE_PERCENTILES)].mean(), runs["seed"].nunique()
    names = [f"{label}{fewer_seeds(len(own), seeds_run)}" for label, own in by_label]
    chart, rows = Chart("age_s", rows=names), range(len(spreads))
    lowest, lower, median, upper, highest = spreads.to_numpy().T
    chart.axes.hlines(rows, lowest, highest, BLUE, linewidth=1)
    chart.axes.hlines(rows, lower, upper, BLUE, linewidth=8)
    chart.axes.plot(median, rows, "|", color="white", markersize=8, mew=1.5)
    chart.record(spreads.index.tolist(), {name: spreads[name] for name in AGE_PERCENTILES})
    return chart
