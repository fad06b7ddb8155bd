"""The rows of `updates.csv`, pieced together from the simulator's events."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from agefl.runfolder.metric_columns import metric_columns
from agefl_client.protocol import DATA_TIME, EPOCHS_RUN
from agefl_server.records import Reply
from agefl_sim.ages import FATE_NAMES, Fate
from agefl_sim.arrays import Floats, Ints
from agefl_sim.rounds.outcome import Events, settled_jobs

Columns = dict[str, NDArray[Any]]
_OTHER_MOMENTS = ("collected_s", "computed_s", "downloaded_s", "stopped_s")
_SIZES = ("samples", "epochs", "bits")
_ALREADY_SHOWN = (DATA_TIME, EPOCHS_RUN)
_LONGEST_REASON = 2000


class JobLog:
    """Keeps each job's row until it, and all the rows before it, can no longer change."""

    def __init__(self, devices: int) -> None:
        self.devices = devices
        self.rows: Columns = {}
        self.reasons: dict[int, str] = {}
        self.metrics: dict[int, dict[str, Any]] = {}
        self.fates = np.zeros((devices, len(Fate)), dtype=int)

    def note(self, reply: Reply) -> None:
        """Keep a job's metrics, and why it failed if it did."""
        key = self._key(reply.job.round, reply.job.device)
        metrics = reply.metrics.items()
        self.metrics[key] = {name: each for name, each in metrics if name not in _ALREADY_SHOWN}
        if reply.failure:
            self.reasons[key] = reply.failure.partition("\n")[0][:_LONGEST_REASON]

    def add(self, rounds: Ints, open_s: Floats, events: Events, sizes: Mapping[str, Any]) -> None:
        """Take in some rounds, whose events and jobs' sizes are stacked as (rounds, devices)."""
        step, device = np.nonzero(events.started)
        new = {
            "device": device,
            "round": rounds[step],
            "start_s": open_s[step],
            "buffered": events.buffered[step, device].astype(int),
            "data_time_s": events.data_time_s[step, device],
            "fate": np.zeros(len(step), dtype=int),
            **{name: sizes[name][step, device] for name in _SIZES},
        }
        for name in ("finish_s", "settled_round", "age_s", *_OTHER_MOMENTS):
            new[name] = np.full(len(step), np.nan)
        rows = self.rows = {
            name: np.concatenate([self.rows.get(name, values[:0]), values])
            for name, values in new.items()
        }
        keys = self._key(rows["round"], rows["device"])
        for name in ("finish_s", *_OTHER_MOMENTS):
            at = np.nonzero(~np.isnan(getattr(events, name)))
            row = keys.searchsorted(self._key(events.job_round[at], at[1]))
            rows[name][row] = getattr(events, name)[at]
        settled = settled_jobs(events)
        row = keys.searchsorted(self._key(settled.job_round, settled.device))
        rows["fate"][row], rows["age_s"][row] = settled.fate, settled.age_s
        rows["settled_round"][row] = rounds[settled.row]

    def take(self, everything: bool) -> dict[str, Any]:
        """Remove the leading rows that are final, and return them as columns."""
        rows = self.rows
        still_works = np.isnan(rows["finish_s"]) & np.isnan(rows["stopped_s"])
        is_open = ((rows["fate"] == Fate.PENDING) | still_works) & (not everything)
        count = int(np.append(is_open, True).argmax())
        self.rows = {name: values[count:].copy() for name, values in rows.items()}
        done = {name: values[:count] for name, values in rows.items()}
        np.add.at(self.fates, (done["device"], done["fate"]), 1)
        reasons = np.full(count, None, dtype=object)
        failed = done["fate"] == Fate.FAILED
        keys = self._key(done["round"], done["device"])
        reasons[failed] = [self.reasons.pop(key) for key in keys[failed].tolist()]
        columns = {
            **{
                name: done[name]
                for name in ("device", "round", "start_s", "buffered", "data_time_s", "finish_s")
            },
            "fate": pd.Categorical.from_codes(done["fate"], pd.Index(FATE_NAMES)),
            "settled_round": pd.array(done["settled_round"], dtype="Int64"),
            "age_s": done["age_s"],
            "reason": reasons,
            **{name: done[name] for name in (*_OTHER_MOMENTS, *_SIZES)},
        }
        if not self.metrics:
            return columns
        metrics = [[self.metrics.pop(key)] for key in keys.tolist()]
        return columns | metric_columns(metrics, taken=columns)

    def _key(self, round: Any, device: Any) -> Any:
        """A number for a job, which grows in the order of the rows."""
        return round * self.devices + device
