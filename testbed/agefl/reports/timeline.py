"""The figure of what each device did, and what became of its updates."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from agefl.reports.chart import BLACK, BLUE, GREEN, GREY, ORANGE, RED, Chart, label_axes
from agefl.reports.page import Page
from agefl.results import Results
from agefl_sim.rounds.settings import Network

_ROUNDS = 6
_DEVICES = 16
_ROUNDS_SEARCHED, _MAX_ROWS_READ = 100, 100_000
"""How far into `updates.csv` to look for an update that was not on time."""
_PHASES = {"downloading": GREY, "collecting": GREEN, "computing": BLUE, "uploading": ORANGE}
_FATES = {
    "on_time": ("o", BLACK),
    "cached": ("D", "white"),
    "too_old": ("s", RED),
    "superseded": ("^", "white"),
    "aborted": ("X", RED),
    "failed": ("v", RED),
    "lost": ("P", RED),
    "dropped": ("<", RED),
    "discarded": ("d", RED),
    "pending": (">", GREY),
}


def add_timeline(page: Page, results: Results) -> None:
    """Add a few rounds of a few devices, around the first update that was not on time."""
    summary = results.summary
    rows_read = min(_MAX_ROWS_READ, _ROUNDS_SEARCHED * summary["devices"])
    jobs = results.head("updates", rows_read)
    if jobs.empty:
        return
    notable = jobs[~jobs["fate"].isin(["on_time", "pending"])]
    first = max(notable["round"].min() - 1, 1) if len(notable) else 1
    rounds = results.rounds.set_index("round")
    first = max(min(first, jobs["round"].max() - _ROUNDS + 1), 1)
    last = first + _ROUNDS - 1
    if len(jobs) == rows_read:  # Later rounds would be drawn without their jobs.
        last = min(last, jobs["round"].max())
    closes_s, shown = rounds["open_s"] + rounds["latency_s"], rounds.loc[first:last]
    start_s, end_s = shown["open_s"].iloc[0], closes_s[shown.index[-1]]

    jobs = jobs[jobs["round"] <= shown.index[-1]]
    network = results.settings["network"]
    aborted_s = jobs["settled_round"].map(closes_s).where(jobs["fate"] == "aborted")
    stopped_s = jobs.get("stopped_s", aborted_s)  # A folder of format 1 has no such column.
    if "downlink_bps" not in network:
        jobs = jobs.assign(downloaded_s=jobs["start_s"])
    jobs = jobs.assign(end_s=jobs["finish_s"].fillna(stopped_s).fillna(np.inf))
    jobs = jobs.assign(next_s=jobs.groupby("device")["start_s"].shift(-1).fillna(np.inf))
    devices = sorted(jobs.loc[jobs["end_s"] >= start_s, "device"].unique())[:_DEVICES] or [0]
    jobs = jobs[jobs["device"].isin(devices)]
    jobs = jobs.assign(row=np.searchsorted(devices, jobs["device"]))

    chart = Chart.of_rows([f"Device {device}" for device in devices], 1)
    (axes,) = chart.panels
    margin_s = 0.02 * (end_s - start_s) + 1e-6
    axes.set_xlim(start_s - margin_s, end_s + margin_s)
    _draw_jobs(
        chart,
        axes,
        jobs,
        end_s + 2 * margin_s,
        network["data_cache"] and Network.parse(network).collects_samples,
    )
    moments = {
        "close": (closes_s[shown.index], "-"),
        "deadline": (shown["open_s"] + network["deadline_s"], ":"),
    }
    if network["deadline_s"] == np.inf:
        del moments["deadline"]
    for name, (times_s, dashes) in moments.items():
        chart.name(name, axes.vlines(times_s, -0.5, len(devices), GREY, ls=dashes, linewidth=0.8))
    label_axes(axes, "time_s")
    caption = (
        f"Rounds {shown.index[0]:,} to {shown.index[-1]:,} of {len(rounds):,}, and {len(devices)} "
        f"of {summary['devices']:,} devices. A job's mark shows its update's fate."
    )
    page.figure("timeline", "Timeline", caption, chart)


def _draw_jobs(
    chart: Chart, axes: Axes, jobs: pd.DataFrame, until_s: float, collects_while_idle: bool
) -> None:
    # A phase with no recorded end lasted until the job stopped.
    names = ("start_s", "downloaded_s", "collected_s", "computed_s", "end_s", "next_s")
    times_s = jobs[list(names)].bfill(axis="columns").clip(upper=until_s).to_numpy().T
    for (phase, colour), begin_s, end_s in zip(_PHASES.items(), times_s, times_s[1:], strict=False):
        if np.any(end_s > begin_s):
            chart.name(phase, axes.hlines(jobs["row"], begin_s, end_s, colour, linewidth=8))
    if collects_while_idle:
        chart.name(
            "idle collecting",
            axes.hlines(jobs["row"], times_s[-2], times_s[-1], GREEN, linewidth=1),
        )
    for fate, (marker, colour) in _FATES.items():
        if len(ended := jobs[(jobs["fate"] == fate) & jobs["end_s"].between(*axes.get_xlim())]):
            (marks,) = axes.plot(
                ended["end_s"], ended["row"], marker, color=BLACK, mfc=colour, ms=5, mew=0.7
            )
            chart.name(fate.replace("_", " "), marks)
