from pathlib import Path

import numpy as np
import pytest

import agefl
from agefl.scenario.experiment import load
from agefl.scenario.traces import read_traces
from agefl.training.agents import agent_for
from agefl_sim.errors import Note
from agefl_sim.rounds.conditions import Measured
from tests.support import played

pytestmark = pytest.mark.filterwarnings("error::agefl_sim.errors.Note")
RATES = {"time_s": "Time", "rate_mbps": "Rate"}
NUMBERED = {"time_s": 0, "rate_mbps": 1}
BYTES = {"time_s": 0, "bytes": 1, "interval_ms": 2}
MAHIMAHI = {"format": "mahimahi"}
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


# In each of these the rate is 5 at time 0, missing at 1 and 10 at 2. Its neighbour is 20 at 1.
WITH_A_HEADER = {
    "commas": "Time,Rate,Peak\n0,5,15\n1,,20\n2,10,15\n",
    "ragged tabs": "Time\tRate\tPeak\tEvent\n0\t5\t15\n1\t\t20\n2\t10\t15\tnew cell\n",
    "tabs under a title": "Lap\tnorth\nTime\tRate\tPeak\n0\t5\t15\n1\t\t20\n2\t10\t15\n",
    "last tabs dropped": "Time\tPeak\tRate\n0\t15\t5\n1\t20\n2\t15\t10\n",
    "mostly empty": "Time\tRate\n0\t5\n0.5\n1\n1.5\t\n2\t10\n",
    "empty first cell": "Time\tRate\tPeak\n0\t5\t15\n\t1\t20\n2\t10\t15\n",
    "aligned left": "Time Rate Peak\n0    5    15\n1         20\n2    10   15\n",
    "aligned right": "Time  Rate  Peak\n   0     5    15\n   1          20\n   2    10    15\n",
    "unused column": "Time Rate Peak Event\n0    5    15\n1         20\n2    10   15\n",
    "padded with tabs": "Time\t\tRate\tPeak\n0\t\t5\t15\n1.0000000\t\t20\n2.0000000\t10\t15\n",
    "header out of line": "# Time Rate Peak\n0   5  15\n1      20\n2  10  15\n",
}


@pytest.mark.parametrize("text", WITH_A_HEADER.values(), ids=WITH_A_HEADER)
def test_an_empty_cell_never_takes_its_neighbours_value(text):
    assert snr_at([0, 1, 2], text) == pytest.approx([1, 1, 3])


@pytest.mark.parametrize(
    "text",
    [
        "0\t5\t15\n1\t\t20\n2\t10\t15\tnew cell\n",
        "0   5  15\n1      20\n2  10  15\n",
        "0   5  15\n1      20  handover\n2  10  15\n",
        "-1      20\n 0   5  15\n 2  10  15\n",
    ],
)
def test_an_empty_cell_is_found_without_a_header(text):
    assert snr_at([0, 1, 2], text, NUMBERED) == pytest.approx([1, 1, 3])


@pytest.mark.parametrize("ending", ["\t", ""])
def test_a_time_with_a_space_in_it_stays_one_cell_before_an_empty_one(ending):
    text = f"Time\tRate\nMay 00\t5\nMay 01{ending}\nMay 02\t10\n"
    assert snr_at([0, 1, 2], text, RATES | {"time_format": "%b %S"}) == pytest.approx([1, 1, 3])


@pytest.mark.parametrize(
    "text",
    [
        "Time\t\tRate\n0\t\t5\n1.0000000\t10\n",
        "Time (s) Rate [Mbit/s]\n0 5\n1 10\n",
        "Time\tRate\tEvent\n0\t5\tstart\n1 10\n",
        "Time Rate Event\n0 5\n1.0 10 handover\n",
        "Time;Rate\n0.000;5.000\n1.000;10.000\n",
        "Time\xa0Rate\n0\xa05\n1\xa010\n",
        "# Time Rate\n0,5\n1,10\n",
        "Rate over Time\nTime,Rate\ns,Mbit/s\n0,5\n1,10\n",
        'Time,Note,Rate\n0,"a; b\nc",5\n1,d;e,10\n',
        'Time\tRate\tNote\n0\t5\t"a\nb c"\n1\t10\n',
        '"Cell name" "Time" "Rate"\n"a b" 0 5\n"c" 1 10\n',
    ],
)
def test_padding_remarks_and_quotes_do_not_move_a_column(text):
    assert snr_at([0, 1], text) == pytest.approx([1, 3])


@pytest.mark.parametrize(
    ("text", "rates_bps"),
    [
        ("1\n", {0: 12e6, 7.3: 12e6}),
        # Three packets in the first second, none in the next, and one in the last half second.
        ("0\n999\n1000\n2500\n", {0: 36e3, 1: 0, 2: 24e3, 2.4: 24e3, 2.5: 36e3, 3.5: 0}),
        ("1001\n2000\n", {0: 0, 1: 24e3, 2: 0}),
    ],
)
def test_a_mahimahi_file_repeats_at_its_last_timestamp(text, rates_bps):
    snr = np.array(snr_at(list(rates_bps), text, MAHIMAHI))
    assert 5e6 * np.log2(1 + snr) == pytest.approx(list(rates_bps.values()))


def test_bytes_are_divided_by_their_interval():
    # 312,500 bytes are 2.5 Mbit: 5 Mbit/s over half a second, and 10 over a quarter.
    assert snr_at([0, 1], "0 312500 500\n1 312500 250\n", BYTES) == pytest.approx([1, 3])
    columns = {"time_s": "t", "bytes": "n", "interval_s": "dt"}
    assert snr_at([0], "t,dt,n\n0,0.25,312500\n", columns) == pytest.approx([3])


@pytest.mark.parametrize(
    ("text", "columns", "note", "snrs"),
    [
        ("0,5\n2,0\n1,10\n3,5\n", NUMBERED, "line 3: '1' is earlier", [1, 3, 0]),
        ("1,10\n0,5\n2,0\n3,5\n", NUMBERED, "line 2: '0' is earlier", [1, 3, 0]),
        ("0,0,0\n1,625000,1000\n", BYTES, "line 1: '0' is an interval of 0", [1, 1, 1]),
        ("0,5\n1e9,0\n1000000001,0\n1000000002,0", NUMBERED, "line 2: .* an hour", [1, 1, 1]),
        ("".join(f"{t},{t * 625_000},1000\n" for t in range(20)), BYTES, "a total", [0, 1, 3]),
    ],
)
def test_an_odd_file_is_read_with_a_note(text, columns, note, snrs):
    with pytest.warns(Note, match=note):
        assert snr_at([0, 1, 2], text, columns) == pytest.approx(snrs)


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("Time,Rate\n0,1\n1,fast\n", RATES, "line 3: 'fast' is not a number"),
        ("Time,Rate\n0,1\n99,1\n\n88,1\n", RATES, "line 5: '88' is earlier than"),
        ("0,1\n1,1\n2,1\n0,1\n1,1\n", NUMBERED, "line 4: '0' is earlier than"),
        ("Time,Rate\n0,1\n1,-2\n", RATES, "line 3: '-2' is a negative rate"),
        ("Time,Rate\n0,1\n1\n", RATES, "line 3: has 1 columns"),
        ("Time,Rate\n0,1\n1,2,5\n", RATES, "line 3: has 3 columns"),
        ("Time;Rate\n0;1,250\n", RATES, "line 2: .* thousands separator"),
        ("Time;Rate\n0;850\n1;1.250\n", RATES, "line 3: .* thousands separator"),
        ("Time,Rates\n0,1\n", RATES, "no column named 'Rate'; did you mean Rates"),
        ("Time Rate Peak\n0 5 15\n1 200\n2 10 15\n", RATES, "line 3: .* unclear"),
        ("Cell id Time Rate\n7 0 5\n", RATES, "line 2: .* unclear"),
        ("Time\tRate\n0\t5\n1\t\t20\n", RATES, "line 3: has 3 columns"),
        ("Time\t\tRate\n0\t\t5\n1\t20\n", RATES, "line 3: .* unclear"),
        ("Time\tPeak\tRate\tEvent\n0 1000 5\n1\t1500\t10\n", RATES, "line 2: .* unclear"),
        ("0\t5\n1\t\t20\n", NUMBERED, "line 2: has 3 columns"),
        ("# columns: Time Rate Peak\n0,5,15\n", RATES, "line 1: names 4 columns"),
        ('Time,Rate,Note\n0,5,"a\n1,10,b\n', RATES, "line 2: .* never closed"),
        ("Time,Rate\n0,5\n", {"time_s": "Time", "rate_mbps": 0}, "the same column"),
        ("0,10,-1\n", BYTES, "line 1: '-1' is a negative interval"),
        ("0\t10\n1\t20\n", MAHIMAHI, "line 1: has 2 columns"),
        ("0\n", MAHIMAHI, "line 1: .* at least 1 ms"),
    ],
)
def test_a_bad_or_ambiguous_line_is_refused_with_its_cause(text, columns, message):
    with pytest.raises(agefl.InputError, match=message):
        snr_at([0], text, columns)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (MAHIMAHI | {"time_format": "%S"}, "traces.time_format: has no effect .* traces.format"),
        (MAHIMAHI | {"interval_ms": 1}, "traces.interval_ms: has no effect .* traces.format"),
        (NUMBERED | {"interval_s": 2}, "traces.interval_s: has no effect without traces.bytes"),
        ({"time_s": 0, "bytes": 1}, "one of interval_s, interval_ms"),
        (BYTES | {"rate_bps": 3}, "one of snr_db, .* bytes"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(columns, message):
    with pytest.raises(agefl.InputError, match=message):
        snr_at([0], "", columns)


def test_folders_and_patterns_give_their_files_in_sorted_order():
    def files(*entries):
        traces = load("demo", {"traces": {"files": list(entries), **NUMBERED}}).scenario.traces
        return [Path(file).relative_to(Path.cwd() / "set[1]").as_posix() for file in traces.files]

    Path("set[1]/bus").mkdir(parents=True)
    for name in ("c.log", "a[2].log", "a2.log", "bus/1.txt", ".DS_Store"):
        Path("set[1]", name).touch()
    assert files("set[1]") == ["a2.log", "a[2].log", "bus/1.txt", "c.log"]
    assert files("set[1]/[bc]*.log", "set[1]/a[2].log") == ["c.log", "a[2].log"]
    assert files("set[1]/**/*.txt") == ["bus/1.txt"]
    with pytest.raises(agefl.InputError, match=r"traces.files: .*\*.csv gives no files"):
        files("set[1]/*.csv")


def test_files_are_dealt_to_the_devices_in_turn():
    Path("set").mkdir()
    for name, rate in (("b", 10), ("a", 5)):
        Path("set", name).write_text(f"Time,Rate\n0,{rate}\n")
    decisions = played(
        {"timing_only": True, "rounds": 1, "traces": {"files": ["set"], **RATES}}
    ).decisions
    assert decisions["snr"].tolist() == pytest.approx([1, 3] * 3)


def test_a_training_validates_on_other_stretches_than_it_trains_on(monkeypatch):
    starts_s, unwatched = [], Measured.starts_s

    def watched(*arguments):
        starts_s.append(unwatched(*arguments))
        return starts_s[-1]

    monkeypatch.setattr(Measured, "starts_s", watched)
    Path("day").write_text("Time,Rate\n" + "".join(f"{3600 * hour},20\n" for hour in range(24)))
    agent = {"steps": 64, "envs": 64, "copies": 1}  # as many networks as a validation has
    experiment = load("demo", {"traces": {"files": ["day"], **RATES}, "agent": agent})
    next(agent_for(experiment).train())  # The first point of the curve comes before any update.
    training, validation = starts_s
    assert set((training // 3600).flat) == set(range(24))
    assert not set(training.flat) & set(validation.flat)
