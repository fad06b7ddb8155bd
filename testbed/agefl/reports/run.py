"""The report of a run."""

import numpy as np
import pandas as pd

from agefl.analysis.comparison_tables import (
    CURVES_DRAWN,
    initial_test,
    learning_metrics,
    model_tests,
    own_test_metrics,
)
from agefl.analysis.metrics import METRICS
from agefl.reports.cell import add_cell
from agefl.reports.chart import Chart, binned
from agefl.reports.formatting import first_of
from agefl.reports.headings import heading, name_and_unit
from agefl.reports.page import Page
from agefl.reports.style import BLUE, FILLS, GREY
from agefl.reports.table import Table
from agefl.reports.timeline import add_timeline
from agefl.results import Results
from agefl.runfolder.metric_columns import TRAIN_PREFIX

_DECISION_ROWS = 100_000
_DEVICES_DRAWN = 100
_MAX_MARKERS = 50
"""More devices than this are too crowded for full-size markers."""
_BARS_WIDTH_PT, _MAX_BAR_WIDTH_PT = 100, 1
_DECISION_POWERS = {"collect_interval": 0, "cpu_hz": 9, "bandwidth_hz": 6, "power_w": -3}
"""The power of ten in which each decision is drawn."""


def fill(page: Page, results: Results) -> None:
    """Add a run's figures and tables."""
    summary = results.summary
    if summary["kind"] == "iiot":
        _add_slots(page, results.slots)
        if "devices" in results.tables:  # A folder of format 1 has none.
            _add_devices(page, "Each device's packets and age.", results.devices)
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
        columns = ["device", "distance_m", "max_cpu_hz", *shown]
        _add_devices(page, "What became of each device's updates.", devices[columns])
    metrics = {name: summary[name] for name in METRICS if summary.get(name) is not None}
    metrics |= own_test_metrics(summary)
    page.table("summary", "Summary", "The run's metrics.", Table.of(pd.DataFrame([metrics])))


def _add_devices(page: Page, caption: str, devices: pd.DataFrame) -> None:
    page.table("devices", "Devices", caption, Table.of(devices, energy_j="total_energy_j"))


def _add_learning(page: Page, results: Results) -> None:
    tests, is_an_app = model_tests(results), "app" in results.summary
    where = "as the app evaluates it" if is_an_app else "on the server's test set"
    means, notice = binned(tests, "tests")
    means = pd.concat([initial_test(results), means])
    for metric in learning_metrics(tests):
        _add_curve(page, f"The global model {where}.{notice}", means, metric)
    rounds = results.rounds
    if is_an_app and (names := [name for name in rounds if str(name).startswith(TRAIN_PREFIX)]):
        trained = rounds[names[:CURVES_DRAWN]].assign(time_s=rounds["open_s"] + rounds["latency_s"])
        means, notice = binned(trained, "rounds")
        caption = f"The clients' metric, as the app's strategy aggregates it.{notice}"
        for metric in map(str, names[:CURVES_DRAWN]):
            _add_curve(page, caption, means, metric)


def _add_curve(page: Page, caption: str, points: pd.DataFrame, metric: str) -> None:
    chart, known = Chart("time_s", metric), points.dropna(subset=metric)
    chart.line(known["time_s"], known[metric])
    page.figure(metric, name_and_unit(metric)[0], caption, chart)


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
    chart = Chart("round", metric)
    step = rounds.diff().max() if len(rounds) > 1 else 1
    edges, below = [*(rounds - step / 2), rounds.iloc[-1] + step / 2], np.zeros(len(rounds))
    for (name, values), colour in zip(parts.items(), FILLS, strict=False):
        above = below + values.to_numpy()
        area = chart.axes.stairs(above, edges, baseline=below, fill=True, color=colour, linewidth=0)
        chart.name(name, area)
        chart.record(name, {"round": rounds, metric: values})
        below = above
    chart.axes.set_xlim(edges[0], edges[-1])
    return chart


def _add_decisions(page: Page, decisions: pd.DataFrame, rounds: int) -> None:
    if (chosen := decisions[decisions["selected"]]).empty:
        return
    devices = sorted(chosen["device"].unique())
    by_device = chosen[chosen["device"].isin(devices[:_DEVICES_DRAWN])].groupby("device")
    variables = ["cpu_hz", "bandwidth_hz"]
    if (chosen["collect_interval"] != 1).any():
        variables.insert(0, "collect_interval")
    if "power_w" in chosen and by_device["power_w"].nunique().max() > 1:
        variables.append("power_w")
    caption = "The median and the range from 10% to 90%, over the rounds that selected a device."
    caption += first_of(decisions["round"].max(), rounds, "rounds")
    caption += first_of(_DEVICES_DRAWN, len(devices), "selected devices")
    for name in variables:
        low, median, high = (by_device[name].quantile(share) for share in (0.1, 0.5, 0.9))
        chart, power = Chart("device", name), _DECISION_POWERS[name]
        chart.y_label, unit = heading(name, power), 10.0**power
        width_pt = min(_BARS_WIDTH_PT / len(median), _MAX_BAR_WIDTH_PT)
        size_pt = 4 if len(median) < _MAX_MARKERS else 1.5
        chart.axes.vlines(median.index, low / unit, high / unit, GREY, linewidth=width_pt)
        chart.axes.plot(median.index, median / unit, "o", color=BLUE, markersize=size_pt)
        chart.axes.set_ylim(0, 1.05 * high.max() / unit or 1)
        chart.record("median", {"device": median.index, name: median, "low": low, "high": high})
        page.figure(f"decisions-{name}", f"Decisions: {name_and_unit(name)[0]}", caption, chart)


def _add_slots(page: Page, slots: pd.DataFrame) -> None:
    slots, notice = binned(slots, "slots")
    for metric in ("utility", "aoi", "violations"):
        chart = Chart("slot", metric)
        chart.line(slots["slot"], slots[metric], marker="", linewidth=0.7)
        page.figure(metric, name_and_unit(metric)[0], "Slot by slot." + notice, chart)
    chart = Chart("slot", "packets")
    for index, metric in enumerate(("sent", "dropped")):
        chart.line(slots["slot"], slots[metric], metric, index, linewidth=0.7)
    page.figure("packets", "Packets", "Over all devices." + notice, chart)
