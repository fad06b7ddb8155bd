from pathlib import Path

import numpy as np
import pytest

import agefl
from agefl.scenario.experiment import load
from agefl.scenario.traces import read_traces
from tests.support import played

RATES = {"time_s": "Time", "rate_mbps": "Rate"}
CLEAN = "Time,Rate\n10,5\n11,2.5\n11,10\n12,-\n14,0\n"


def snr_at(times_s, text, columns=RATES):
    Path("trace").write_bytes(text.encode())
    (trace,) = read_traces(load("demo", {"traces": {"files": ["trace"], **columns}}).scenario)
    return trace.snr_at(np.array(times_s, dtype=float)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.upper(),
        CLEAN.replace("\n", "\n\n,\n"),
        "Drive test, second lap, north\n\n" + CLEAN,
    ],
)
def test_a_table_gives_the_same_snrs_however_it_is_saved(text):
    # On 5 MHz, 5 Mbit/s is an SNR of 1 and 10 Mbit/s of 3. The last row holds for 3 s.
    assert snr_at([0, 0.9, 1, 3.9, 4, 6.9, 7, 8], text) == pytest.approx([1, 1, 3, 3, 0, 0, 1, 3])


def test_columns_by_number_clock_times_decibels_and_a_single_row():
    assert snr_at(
        [0, 0.5],
        "# lap 2\nExported: 2026-01-05\n0 \t5000\n500  10000\n",
        {"time_ms": 0, "rate_kbps": 1},
    ) == pytest.approx([1, 3])
    columns = {"time_s": "at", "time_format": "%H.%M.%S", "snr_db": "snr"}
    assert snr_at([1, 2], "at,snr\n09.59.59,10\n10.00.01,20\n", columns) == pytest.approx([10, 100])
    assert snr_at([1e6], "Time,Rate\n3,5\n") == pytest.approx([1])


def test_a_mahimahi_file_counts_packets_in_each_second():
    rates_bps = np.array([2, 0, 1, 2]) * 12_000
    assert snr_at([0, 1, 2, 3], "0\n999\n2500\n", {"format": "mahimahi"}) == pytest.approx(
        2 ** (rates_bps / 5e6) - 1
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Time,Rate\n0,1\n1,fast\n", "line 3: 'fast' is not a number"),
        ("Time,Rate\n5,1\n\n4,1\n", "line 4: '4' is earlier than"),
        ("Time,Rate\n0,1\n1,-2\n", "line 3: '-2' is a negative rate"),
        ("Time,Rate\n0,1\n1\n", "line 3: has 1 columns"),
        ("Time;Rate\n0;1,250\n", "line 2: .* thousands separator"),
        ("Time,Rates\n0,1\n", "no column named 'Rate'; did you mean Rates"),
    ],
)
def test_a_bad_line_is_refused_with_its_cause(text, message):
    with pytest.raises(agefl.InputError, match=message):
        snr_at([0], text)


def test_files_are_dealt_to_the_devices_in_turn():
    for name, rate in (("a", 5), ("b", 10)):
        Path(name).write_text(f"Time,Rate\n0,{rate}\n")
    decisions = played(
        {"timing_only": True, "rounds": 1, "traces": {"files": ["a", "b"], **RATES}}
    ).decisions
    assert decisions["snr"].tolist() == pytest.approx([1, 3] * 3)
