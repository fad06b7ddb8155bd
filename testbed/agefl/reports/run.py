"""The report of a run."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.ticker import MaxNLocator

from agefl.analysis.comparison_tables import (
    CURVES_DRAWN,
    METRICS,
    learning_metrics,
    model_tests,
    own_test_metrics,
)
from agefl.reports.cell import add_cell
from agefl.reports.chart import BLUE, GREEN, ORANGE, ROUND_TICKS, Chart, binned, label_axes
from agefl.reports.formatting import first_of
from agefl.reports.page import Page
from agefl.reports.timeline import add_timeline
from agefl.results import Results
from agefl.runfolder.metric_columns import TRAIN_PREFIX

_DECISION_ROWS = 100_000
_DEVICES_DRAWN = 100
_MAX_MARKERS = 50
"""A line or a row with more points than this is too crowded for full-size markers."""
_BARS_WIDTH_PT, _MAX_BAR_WIDTH_PT = 120, 6


def fill(page: Page, results: Results) -> None:
    """Add a run's figures and tables."""
    summary = results.summary
    if summary["kind"] == "iiot":
        _add_slots(page, results.slots)
        if "devices" in results.tables:  # A folder of format 1 has none.
            page.table("devices", "Devices", "Each device's packets and age.", results.devices)
    else:
        if not summary["timing_only"]:
            _add_learning(page, results)
        _add_cost(page, results.rounds, results.settings["cost"])
        if "upload_j" in results.rounds:  # A folder of format 1 has no parts of the energy.
            _add_energy(page, results.rounds)
        decisions = results.head("decisions", _DECISION_ROWS)
        _add_decisions(page, decisions, summary["rounds"])
        add_timeline(page, results)
        add_cell(page, results, decisions)
        devices = results.devices
        shown = [name for name in devices.loc[:, "pending":] if devices[name].any()]
        if "available_share" in shown and (devices["available_share"] == 1).all():
            shown.remove("available_share")
        if "samples" in devices and devices["samples"].any():
            shown.insert(0, "samples")
        page.table(
            "devices",
            "Devices",
            "What became of each device's updates.",
            devices[["device", "distance_m", "max_cpu_hz", *shown]],
        )
    metrics = {name: summary[name] for name in METRICS if summary.get(name) is not None}
    metrics |= own_test_metrics(summary)
    page.table("summary", "Summary", "The run's metrics.", pd.DataFrame([metrics]))


def _add_learning(page: Page, results: Results) -> None:
    tests, is_an_app = model_tests(results), "app" in results.summary
    where = "as the app evaluates it" if is_an_app else "on the server's test set"
    if metrics := learning_metrics(tests):
        chart, notice = _against_time(tests, metrics, "tests")
        page.figure("accuracy", "Learning", f"The global model {where}.{notice}", chart)
    rounds = results.rounds
    if is_an_app and (names := [name for name in rounds if str(name).startswith(TRAIN_PREFIX)]):
        trained = rounds[names[:CURVES_DRAWN]].assign(time_s=rounds["open_s"] + rounds["latency_s"])
        chart, notice = _against_time(trained, list(trained)[:-1], "rounds")
        caption = f"The clients' metrics, as the app's strategy aggregates them.{notice}"
        page.figure("training", "Training", caption, chart)


def _against_time(tests: pd.DataFrame, metrics: Sequence[Any], rows: str) -> tuple[Chart, str]:
    """A panel for each metric, and a notice if the `rows` had to be binned."""
    (tests, notice), chart = binned(tests, rows), Chart(len(metrics))
    for axes, metric in zip(chart.panels, metrics, strict=True):
        known = tests.dropna(subset=metric)
        marker = "o" if len(known) < _MAX_MARKERS else ""
        axes.plot(known["time_s"], known[metric], color=BLUE, marker=marker)
        label_axes(axes, "time_s", metric)
    return chart, notice


def _add_cost(page: Page, rounds: pd.DataFrame, weights: dict[str, float]) -> None:
    rounds, notice = binned(rounds, "rounds")
    columns = {"latency": "latency_s", "energy": "energy_j", "age": "age_s"}
    parts = {
        f"{weights[f'{name}_weight']:g} × {name}": weights[f"{name}_weight"] * rounds[column]
        for name, column in columns.items()
    }
    caption = "Latency and age are in seconds, and energy in joules a device." + notice
    page.figure("cost", "The parts of the cost", caption, _stacked(rounds["round"], parts, "cost"))


def _add_energy(page: Page, rounds: pd.DataFrame) -> None:
    columns = {"computing": "compute_j", "uploading": "upload_j", "collecting": "collect_j"}
    spent_j = {
        name: rounds[column].sum() for name, column in columns.items() if rounds[column].any()
    }
    if not spent_j:
        return
    shares = (f"{joules / sum(spent_j.values()):.1%} {name}" for name, joules in spent_j.items())
    rounds, notice = binned(rounds, "rounds")
    chart = _stacked(rounds["round"], {name: rounds[columns[name]] for name in spent_j}, "energy_j")
    caption = f"Over the whole run: {', '.join(shares)}.{notice}"
    page.figure("energy", "Where the energy went", caption, chart)


def _stacked(rounds: pd.Series, parts: dict[str, pd.Series], metric: str) -> Chart:
    """Up to three parts of a metric, on top of each other."""
    (axes,) = (chart := Chart()).panels
    step = rounds.diff().max() if len(rounds) > 1 else 1
    edges, below = [*(rounds - step / 2), rounds.iloc[-1] + step / 2], 0 * rounds.to_numpy()
    for (name, values), colour in zip(parts.items(), (BLUE, ORANGE, GREEN), strict=False):
        above = below + values.to_numpy()
        area = axes.stairs(above, edges, baseline=below, fill=True, color=colour, linewidth=0)
        chart.name(name, area)
        below = above
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=ROUND_TICKS, min_n_ticks=1))
    label_axes(axes, "Round", metric)
    return chart


def _add_decisions(page: Page, decisions: pd.DataFrame, rounds: int) -> None:
    if (chosen := decisions[decisions["selected"]]).empty:
        return
    devices = sorted(chosen["device"].unique())
    by_device = chosen[chosen["device"].isin(devices[:_DEVICES_DRAWN])].groupby("device")
    variables: dict[str, tuple[str, float]] = {
        "collect_interval": ("Collection interval (sample times)", 1),
        "cpu_hz": ("CPU frequency (GHz)", 1e9),
        "bandwidth_hz": ("Bandwidth (MHz)", 1e6),
    }
    if (chosen["collect_interval"] == 1).all():
        del variables["collect_interval"]
    if "power_w" in chosen and by_device["power_w"].nunique().max() > 1:
        variables["power_w"] = ("Transmit power (mW)", 1e-3)
    chart = Chart(len(variables))
    for axes, (name, (label, unit)) in zip(chart.panels, variables.items(), strict=True):
        low, median, high = (by_device[name].quantile(share) / unit for share in (0.1, 0.5, 0.9))
        width_pt = min(_BARS_WIDTH_PT / len(median), _MAX_BAR_WIDTH_PT)
        axes.vlines(median.index, low, high, color=BLUE, alpha=0.35, linewidth=width_pt)
        axes.plot(
            median.index,
            median,
            "o",
            color=BLUE,
            markersize=4 if len(median) < _MAX_MARKERS else 1.5,
        )
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set_ylim(bottom=0)
        label_axes(axes, "Device", label)
    caption = "The median and the range from 10% to 90%, over the rounds that selected a device."
    caption += first_of(decisions["round"].max(), rounds, "rounds")
    caption += first_of(_DEVICES_DRAWN, len(devices), "selected devices")
    page.figure("decisions", "The scheduler's decisions", caption, chart)


def _add_slots(page: Page, slots: pd.DataFrame) -> None:
    (slots, notice), chart = binned(slots, "slots"), Chart(3)
    for axes, metric in zip(chart.panels, ("utility", "aoi", "violations"), strict=True):
        axes.plot(slots["slot"], slots[metric], color=BLUE, linewidth=0.9)
        label_axes(axes, "Slot", metric)
    page.figure("utility", "Utility and age", "Slot by slot." + notice, chart)
    chart = Chart()
    for metric, colour in (("sent", BLUE), ("dropped", ORANGE)):
        chart.name(metric, chart.panels[0].plot(slots["slot"], slots[metric], color=colour)[0])
    label_axes(chart.panels[0], "Slot", "Packets a slot")
    page.figure("packets", "Packets", "Over all devices." + notice, chart)
