"""The tables and the metrics of a federated run, gathered as it goes."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from agefl.runfolder.csv_files import GrowingTable, to_csv
from agefl.runfolder.folder import Summary, write
from agefl.runfolder.metric_columns import metric_columns
from agefl.runfolder.totals import WAITING_ROWS, WAITING_STEPS, Totals, one_or_each, stacked
from agefl.runfolder.updates_table import JobLog
from agefl_server.records import RoundRecord
from agefl_sim.ages import FATE_NAMES, Fate
from agefl_sim.arrays import Floats
from agefl_sim.rounds.fleet import DEVICE_SETTINGS, NEUTRAL, Fleet
from agefl_sim.rounds.outcome import Events, Outcome, RoundMetrics
from agefl_sim.state import Stateful

_AFTER_THE_TEST = RoundMetrics._fields[RoundMetrics._fields.index("gap_s") :]
"""The columns of `rounds.csv` that follow `accuracy` and `loss`."""
_DECISION_COLUMNS = (
    *("selected", "collect_interval", "cpu_hz", "bandwidth_hz", "snr"),
    *("power_w", "distance_m", "available"),
)


class ModelTest(NamedTuple):
    """A round's test of the model, with the user's own metrics. NaN stands for no value."""

    accuracy: float
    loss: float
    metrics: Mapping[str, float]


NO_TEST = ModelTest(math.nan, math.nan, {})


class RoundTables(Stateful):
    """Writes `rounds.csv`, `updates.csv`, `decisions.csv` and `devices.csv`."""

    STATE = ("tables", "jobs", "totals", "peak_aoi_s", "last_close_s", "spent_at_s")

    def __init__(self, folder: Path, devices: int) -> None:
        self.folder = folder
        self.tables = {
            name: GrowingTable(folder / f"{name}.csv")
            for name in ("rounds", "updates", "decisions")
        }
        self.jobs = JobLog(devices)
        self.totals = Totals()
        self.peak_aoi_s = np.zeros(devices)
        self.last_close_s = 0.0
        self.spent_at_s = np.full(devices, np.nan)
        """The open at which each device's battery was first found spent."""
        self.waiting: list[tuple[Outcome, ModelTest, dict[str, Any]]] = []

    def add(self, record: RoundRecord, test: ModelTest, strategys: Mapping[str, Any]) -> None:
        """Take in a closed round, its test, and the metrics that the strategy returned."""
        assert record.outcome is not None
        for reply in record.replies:
            self.jobs.note(reply)
        # Flower averages every metric of the replies, even their devices' numbers.
        metrics = {name: each for name, each in strategys.items() if name != "device"}
        self.waiting.append((record.outcome, test, metrics))
        if len(self.waiting) >= min(WAITING_STEPS, WAITING_ROWS / self.jobs.devices):
            self.flush()

    def flush(self) -> None:
        """Write the rounds that are waiting."""
        if not self.waiting:
            return
        outcomes, tests, strategys = zip(*self.waiting, strict=True)
        accuracy, loss, own = zip(*tests, strict=True)
        self.waiting = []
        metrics = RoundMetrics(*(a[:, 0] for a in stacked([each.metrics for each in outcomes])))
        events = Events(*stacked([each.events for each in outcomes]))
        rounds, devices = self.totals.rows + 1 + np.arange(len(outcomes)), self.jobs.devices

        row = {"round": rounds, **metrics._asdict(), "accuracy": accuracy, "loss": loss}
        last = {name: row.pop(name) for name in _AFTER_THE_TEST}
        row |= last
        if any(own) or any(strategys):
            row |= metric_columns(list(zip(own, strategys, strict=True)), taken=row)
        self.tables["rounds"].append(row)
        chosen = {name: getattr(events, name).ravel() for name in _DECISION_COLUMNS}
        self.tables["decisions"].append(
            {
                "round": rounds.repeat(devices),
                "device": np.tile(np.arange(devices), len(rounds)),
                **chosen,
            }
        )
        self.jobs.add(rounds, metrics.open_s, events, _job_sizes(outcomes, devices))
        self.tables["updates"].append(self.jobs.take(everything=False))

        by_device = {"aoi_s": events.aoi_s, "device_j": events.energy_j, "up": events.available}
        self.totals.add(metrics._asdict() | by_device)
        next_open_s = (metrics.open_s + metrics.latency_s + metrics.gap_s)[:, None]
        spent_at_s = np.where(events.battery_j == 0, next_open_s, np.nan)
        self.spent_at_s = np.fmin(self.spent_at_s, np.fmin.reduce(spent_at_s))
        self.peak_aoi_s = np.maximum(self.peak_aoi_s, events.peak_aoi_s.max(axis=0))
        self.last_close_s = float(metrics.open_s[-1] + metrics.latency_s[-1])

    def finish(self, fleet: Fleet, samples: Floats | None, accuracies: Floats | None) -> Summary:
        """Complete the flushed tables with what is known of each device. Returns the metrics."""
        self.tables["updates"].append(self.jobs.take(everything=True))
        totals, fates = self.totals, self.jobs.fates
        devices = {
            "device": np.arange(self.jobs.devices),
            **_settings_of_devices(fleet),
            "samples": samples,
            **dict(zip(FATE_NAMES, fates.T, strict=True)),
            "mean_aoi_s": totals.sums["aoi_s"] / totals.rows,
            "peak_aoi_s": self.peak_aoi_s,
            "energy_j": totals.sums["device_j"],
            "available_share": totals.sums["up"] / totals.rows,
            **({"spent_at_s": self.spent_at_s} if fleet.has_batteries else {}),
            "accuracy": np.nan if accuracies is None else accuracies,
        }
        table = pd.DataFrame(devices).astype({"buffer_samples": int, "samples": "Int64"})
        write(self.folder / "devices.csv", to_csv(table))
        used = (fates[:, Fate.ON_TIME] + fates[:, Fate.CACHED]).astype(float)
        return {
            "devices": self.jobs.devices,
            "rounds": totals.rows,
            "virtual_time_s": self.last_close_s,
            **totals.means("cost", "age_s", "energy_j", "latency_s", "used", "fleet_age_s"),
            "peak_age_s": float(self.peak_aoi_s.max()),
            "fairness": float(used.mean() ** 2 / np.mean(used**2)) if used.any() else None,
            "fates": dict(zip(FATE_NAMES, fates.sum(axis=0).tolist(), strict=True)),
            "model_bits": fleet.model_bits.item(),
            "train_cycles": one_or_each(fleet.train_cycles[0]),
            "distance_m": one_or_each(fleet.distance_m[0]),
            **(
                {"lifetime_s": float(np.fmin.reduce(self.spent_at_s))}
                if fleet.has_batteries
                else {}
            ),
        }


def _job_sizes(outcomes: Sequence[Outcome], devices: int) -> dict[str, Any]:
    """What a job that started in each of some rounds was charged for, on each device."""
    samples, epochs, bits = np.empty((3, len(outcomes), devices))
    for row, outcome in enumerate(outcomes):
        size, fleet = outcome.size, outcome.fleet
        samples[row] = fleet.buffer_samples
        epochs[row] = fleet.epochs if size.epochs is None else size.epochs
        bits[row] = fleet.upload_bits if size.bits is None else size.bits
    return {"samples": samples.astype(int), "epochs": epochs, "bits": bits}


def _settings_of_devices(fleet: Fleet) -> dict[str, Floats]:
    """Those that are set, and the first places and mean channels that a seed drew."""
    settings = {name: getattr(fleet, name)[0] for name in DEVICE_SETTINGS}
    if fleet.placement and fleet.cell_radius_m.item():
        place_m = fleet.distance_m[0] * np.exp(1j * fleet.placement.bearing[0])
        settings |= {"x_m": place_m.real, "y_m": place_m.imag}
    if fleet.placement:
        settings["mean_snr"] = fleet.mean_snr[0]
    return {name: each for name, each in settings.items() if np.any(each != NEUTRAL.get(name))}
