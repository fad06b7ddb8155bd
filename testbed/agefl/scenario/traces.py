"""Measured channels, from the files that a `[traces]` table names."""

import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from agefl.scenario.columns import Column, read_columns
from agefl.scenario.schema import FederatedScenario
from agefl.scenario.trace_settings import Traces
from agefl.scenario.values import read_text
from agefl_sim.arrays import Bools, Floats
from agefl_sim.channel import snr_for_rate
from agefl_sim.rounds.conditions import Trace

MAX_TRACE_MEGABYTES = 32
MAHIMAHI_PACKET_BITS = 1500 * 8

_UNITS = {"time_s": 1.0, "time_ms": 1e-3, "rate_mbps": 1e6, "rate_kbps": 1e3, "rate_bps": 1.0}
_MAX_SNR_DB = 3000
_MAX_MAHIMAHI_MS = 10**10


def read_traces(scenario: FederatedScenario) -> list[Trace]:
    """One trace for each of the scenario's files."""
    settings, band_hz = scenario.traces, scenario.network.bandwidth_hz
    if settings is None:
        return []
    read = _read_mahimahi if settings.format == "mahimahi" else _read_table
    return [read(Path(file), settings, band_hz) for file in settings.files]


def _read_table(path: Path, settings: Traces, band_hz: float) -> Trace:
    (time_key,), (value_key,) = settings.given("time_s", "time_ms"), settings.given("rate", "snr")
    wanted = [getattr(settings, time_key), getattr(settings, value_key)]
    times, values = read_columns(path, read_text(path, MAX_TRACE_MEGABYTES), wanted)
    if settings.time_format:
        time_s = _clock_times_s(times, settings.time_format)
    else:
        time_s = np.array(times.numbers())
        time_s = (time_s - time_s[0]) * _UNITS[time_key]
    _require_in_order(times, time_s)

    numbers = np.array(values.numbers())
    if value_key == "snr_db":
        _require(values, numbers <= _MAX_SNR_DB, "is too large for an SNR in dB")
        snr = 10 ** (numbers / 10)
    else:
        _require(values, numbers >= 0, "is a negative rate")
        rate_bps = numbers * _UNITS[value_key]
        _require(values, rate_bps < 1000 * band_hz, "is beyond any rate for network.bandwidth_hz")
        snr = snr_for_rate(rate_bps, band_hz)

    last_at_its_time = np.append(np.diff(time_s) > 0, True)
    time_s, snr = time_s[last_at_its_time], snr[last_at_its_time]
    return Trace(time_s, snr, 2 * time_s[-1] - time_s[-2] if len(time_s) > 1 else np.inf)


def _read_mahimahi(path: Path, settings: Traces, band_hz: float) -> Trace:
    (packets,) = read_columns(path, read_text(path, MAX_TRACE_MEGABYTES), [0])
    time_ms = np.array(packets.numbers())
    valid = (time_ms >= 0) & (time_ms <= _MAX_MAHIMAHI_MS) & (time_ms == np.floor(time_ms))
    _require(packets, valid, "is not a whole number of milliseconds from the start")
    _require_in_order(packets, time_ms)
    seconds = max(int(np.ceil(time_ms[-1] / 1000)), 1)
    # A packet at the very end belongs to the last second, not to one more.
    counts = np.bincount(np.minimum(time_ms // 1000, seconds - 1).astype(int), minlength=seconds)
    rate_bps = np.minimum(counts * MAHIMAHI_PACKET_BITS, 1000 * band_hz)
    return Trace(np.arange(float(seconds)), snr_for_rate(rate_bps, band_hz), seconds)


def _clock_times_s(column: Column, time_format: str) -> Floats:
    moments = []
    for row, cell in enumerate(column.cells):
        try:
            moment = datetime.strptime(cell, time_format)
        except (ValueError, re.error):
            raise column.refuse(row, f"does not match traces.time_format {time_format!r}") from None
        moments.append(moment.replace(tzinfo=moment.tzinfo or UTC))
    return np.array([(moment - moments[0]).total_seconds() for moment in moments])


def _require_in_order(column: Column, times: Floats) -> None:
    _require(column, np.diff(times, prepend=times[0]) >= 0, "is earlier than the time before it")


def _require(column: Column, holds: Bools, problem: str) -> None:
    if not holds.all():
        raise column.refuse(int(holds.argmin()), problem)
