"""The figure of what each device did, and what became of its updates."""

import numpy as np
import pandas as pd

from agefl.reports.chart import Chart
from agefl.reports.page import Page
from agefl.reports.style import BLACK, BLUE, GREEN, GREY, ORANGE, PALE_GREEN, RED
from agefl.results import Results
from agefl_sim.rounds.settings import Network

_ROUNDS = 6
_DEVICES = 16
_ROUNDS_SEARCHED, _MAX_ROWS_READ = 100, 100_000
"""How far into `updates.csv` to look for an update that was not on time."""
_PHASES = {"downloading": BLACK, "collecting": PALE_GREEN, "computing": BLUE, "uploading": ORANGE}
_PHASE_WIDTH_PT, _IDLE_WIDTH_PT = 6.0, 0.8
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

    chart = Chart("time_s", rows=[str(device) for device in devices])
    axes, chart.y_label = chart.axes, "Device"
    margin_s = 0.02 * (end_s - start_s) + 1e-6
    axes.set_xlim(start_s - margin_s, end_s + margin_s)
    _draw_jobs(
        chart,
        jobs,
        network["data_cache"] and Network.parse(network).collects_samples,
    )
    moments = {
        "close": (closes_s[shown.index], "-"),
        "deadline": (shown["open_s"] + network["deadline_s"], ":"),
    }
    for name, (times_s, dashes) in moments.items():
        if (times_s := times_s[times_s <= end_s + margin_s]).empty:
            continue
        chart.name(name, axes.vlines(times_s, -0.5, len(devices), GREY, ls=dashes, linewidth=0.7))
        chart.record(name, {"time_s": times_s})
    caption = (
        f"Rounds {shown.index[0]:,} to {shown.index[-1]:,} of {len(rounds):,}, and {len(devices)} "
        f"of {summary['devices']:,} devices. A job's mark shows its update's fate."
    )
    page.figure("timeline", "Timeline", caption, chart)


def _draw_jobs(chart: Chart, jobs: pd.DataFrame, collects_while_idle: bool) -> None:
    # A phase with no recorded end lasted until the job stopped.
    names = ("start_s", "downloaded_s", "collected_s", "computed_s", "end_s", "next_s")
    span_s = chart.axes.get_xlim()
    times_s = jobs[list(names)].bfill(axis="columns").clip(*span_s).to_numpy().T
    bars = [(phase, colour, _PHASE_WIDTH_PT) for phase, colour in _PHASES.items()]
    bars += [("idle collecting", GREEN, _IDLE_WIDTH_PT)] * collects_while_idle
    for (phase, colour, width_pt), begin_s, end_s in zip(bars, times_s, times_s[1:], strict=False):
        if (lasts := end_s > begin_s).any():
            own, begin_s, end_s = jobs[lasts], begin_s[lasts], end_s[lasts]
            bar = chart.axes.hlines(own["row"], begin_s, end_s, colour, linewidth=width_pt)
            chart.name(phase, bar)
            chart.record(phase, {"device": own["device"], "time_s": begin_s, "until_s": end_s})
    for fate, (marker, colour) in _FATES.items():
        if len(ended := jobs[(jobs["fate"] == fate) & jobs["end_s"].between(*span_s)]):
            (marks,) = chart.axes.plot(
                ended["end_s"], ended["row"], marker, color=BLACK, mfc=colour, mew=0.6
            )
            chart.name(name := fate.replace("_", " "), marks)
            chart.record(name, {"device": ended["device"], "time_s": ended["end_s"]})
