"""The report of a run."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

from agefl.analysis.comparison_tables import METRICS, model_tests
from agefl.reports.chart import BLUE, GREEN, ORANGE, ROUND_TICKS, Chart, binned, label_axes
from agefl.reports.formatting import first_of
from agefl.reports.page import Page
from agefl.reports.timeline import add_timeline
from agefl.runfolder.results import Results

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
    else:
        if summary["accuracy"] is not None:
            _add_learning(page, model_tests(results))
        _add_cost(page, results.rounds, results.settings["cost"])
        _add_decisions(page, results.head("decisions", _DECISION_ROWS), summary["rounds"])
        add_timeline(page, results)
        devices = results.devices
        shown = [name for name in devices.loc[:, "pending":] if devices[name].any()]
        page.table(
            "devices",
            "Devices",
            "What became of each device's updates.",
            devices[["device", "distance_m", "max_cpu_hz", *shown]],
        )
    metrics = {name: summary[name] for name in METRICS if summary.get(name) is not None}
    page.table("summary", "Summary", "The run's metrics.", pd.DataFrame([metrics]))


def _add_learning(page: Page, tests: pd.DataFrame) -> None:
    (tests, notice), chart = binned(tests, "tests"), Chart(2)
    for axes, metric in zip(chart.panels, ("accuracy", "loss"), strict=True):
        axes.plot(
            tests["time_s"],
            tests[metric],
            color=BLUE,
            marker="o" if len(tests) < _MAX_MARKERS else "",
        )
        label_axes(axes, "time_s", metric)
    caption = "The global model on the server's test set." + notice
    page.figure("accuracy", "Learning", caption, chart)


def _add_cost(page: Page, rounds: pd.DataFrame, weights: dict[str, float]) -> None:
    (rounds, notice), chart = binned(rounds, "rounds"), Chart()
    (axes,) = chart.panels
    parts = {"latency": rounds["latency_s"], "energy": rounds["energy_j"], "age": rounds["age_s"]}
    step = rounds["round"].diff().max() if len(rounds) > 1 else 1
    edges = [*(rounds["round"] - step / 2), rounds["round"].iloc[-1] + step / 2]
    below = 0 * rounds["round"]
    for (name, values), colour in zip(parts.items(), (BLUE, ORANGE, GREEN), strict=True):
        above = below + weights[f"{name}_weight"] * values
        area = axes.stairs(
            above, edges, baseline=below.to_numpy(), fill=True, color=colour, linewidth=0
        )
        chart.name(f"{weights[f'{name}_weight']:g} × {name}", area)
        below = above
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=ROUND_TICKS, min_n_ticks=1))
    label_axes(axes, "Round", "cost")
    caption = "Latency and age are in seconds, and energy in joules a device." + notice
    page.figure("cost", "The parts of the cost", caption, chart)


def _add_decisions(page: Page, decisions: pd.DataFrame, rounds: int) -> None:
    chosen, chart = decisions[decisions["selected"]], Chart(3)
    devices = sorted(chosen["device"].unique())
    by_device = chosen[chosen["device"].isin(devices[:_DEVICES_DRAWN])].groupby("device")
    variables = {
        "collect_interval": ("Collection interval (sample times)", 1),
        "cpu_hz": ("CPU frequency (GHz)", 1e9),
        "bandwidth_hz": ("Bandwidth (MHz)", 1e6),
    }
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
