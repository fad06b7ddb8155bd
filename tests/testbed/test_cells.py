"""Real cells and unreliable devices, as a user meets them."""

import math
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import agefl
from agefl.comparison.sweep import points_of
from agefl.reports.comparison_headline import comparison_headline
from agefl.scenario.experiment import load
from agefl.scenario.traces import read_measured
from tests.support import BLOBS, SMALL, played, same_results, without_job_metrics

TIMING = {"timing_only": True, "scheduler.name": "fixed"}
RIVALS = [
    ("noise_w", 2e-9, "noise_dbm_hz", -170),
    ("power_w", 0.3, "power_dbm", 20),
    ("distance_m", 80, "cell_radius_m", 200),
]


@pytest.mark.parametrize(("preset", "table"), [("demo", "network"), ("iiot", "cell")])
@pytest.mark.parametrize("pair", RIVALS + [pair[2:] + pair[:2] for pair in RIVALS], ids=str)
def test_a_later_layer_replaces_a_rival_key_and_one_layer_may_not_hold_both(preset, table, pair):
    earlier, later = {f"{table}.{pair[0]}": pair[1]}, {f"{table}.{pair[2]}": pair[3]}
    (variant,) = points_of(load(preset, earlier | {"variants": {"v": later}}), {}, 1)
    for experiment in (load(preset, earlier).with_changes(later), variant.experiment):
        written = experiment.scenario.model_dump(exclude_none=True)[table]
        assert written[pair[2]] == pair[3] and pair[0] not in written
    with pytest.raises(agefl.InputError, match="set only one of them"):
        load(preset, earlier | later)


def test_dbm_gives_the_same_run_as_watts():
    watts, dbm = (
        played(TIMING | {"network": power}) for power in ({"power_w": 1}, {"power_dbm": 30})
    )
    assert same_results(watts.folder, dbm.folder)


def test_whole_partitions_set_the_work_and_the_weights_with_and_without_training():
    seen = {}

    def trainer(model, inputs, labels, config):
        seen[config["device"]] = len(inputs.unique(dim=0)), len(inputs)
        model.bias.data[:] = config["device"]

    changes = SMALL | {"network.devices": 12, "learning.partition": "dirichlet", "rounds": 5}
    trained = played(changes, "cell", learning_trainer=trainer)
    samples = trained.devices["samples"]
    assert samples.nunique() > 3 and seen == {k: (samples[k],) * 2 for k in seen}
    last = trained.updates.query("round == 5")["device"]
    bias = load_file(trained.folder / "model.safetensors")["bias"]
    assert bias == pytest.approx(np.average(last, weights=samples[last]))
    timed = played(changes | {"timing_only": True}, "cell")
    assert timed.devices.equals(trained.devices.assign(accuracy=math.nan))
    assert timed.updates.equals(without_job_metrics(trained))
    assert not trained.rounds["collect_j"].any()


def test_the_fedavg_preset_uses_ten_of_a_hundred_devices_in_rounds_with_no_gap():
    results = played(SMALL | {"rounds": 3}, "fedavg")
    assert results.devices["samples"].tolist() == [6] * 100
    assert results.rounds["used"].tolist() == [10] * 3 and not results.rounds["gap_s"].any()


def test_a_runs_table_shows_its_devices_moving_and_going_offline():
    network = {"devices": 1000, "cell_radius_m": 200, "speed_m_s": 5}
    network |= {"online_s": 30, "offline_s": 10}
    decisions = played(TIMING | {"network": network, "rounds": 2}).decisions
    first, second = decisions["distance_m"].to_numpy().reshape(2, -1)
    assert np.mean(first != second) > 0.99
    assert decisions["available"].mean() == pytest.approx(0.75, abs=0.04)


def test_a_run_ends_at_the_first_test_that_reaches_its_accuracy():
    changes = BLOBS | {
        "learning.evaluate_every": 1,
        "learning.learning_rate": 0.002,
        "rounds": None,
    }
    results = played(changes | {"stop_at_accuracy": 0.7})
    *before, last = results.rounds["accuracy"]
    assert max(before) < 0.7 <= last and results.summary["ended_by"] == "stop_at_accuracy"
    assert load("fedavg", {"stop_at_accuracy": 0.9}).scenario.length == 1000


def test_a_run_ends_when_every_battery_is_spent_and_its_report_shows_the_cell():
    network = {"battery_j": [3, 9, 6, 6, 6, 6], "cell_radius_m": 200, "downlink_bps": 1e7}
    results = agefl.run(overrides=TIMING | {"network": network, "rounds": 500}, progress=False)
    devices, page = results.devices, (results.folder / "report.html").read_text()
    assert results.summary["ended_by"] == "batteries" and "Every battery was spent" in page
    assert (devices["energy_j"] >= devices["battery_j"]).all()
    first_short = results.rounds.query("available < 6")["open_s"].iloc[0]
    assert results.summary["lifetime_s"] == pytest.approx(first_short)
    assert np.hypot(devices["x_m"], devices["y_m"]).to_numpy() == pytest.approx(
        devices["distance_m"]
    )
    figures = {path.stem for path in (results.folder / "figures").iterdir()}
    assert figures >= {"map", "availability", "batteries", "energy"}


def test_a_comparison_does_not_call_spent_batteries_cheap():
    results = agefl.compare(overrides=TIMING, vary={"network.battery_j": [5, 20]}, jobs=1)
    page = (results.folder / "report.html").read_text()
    assert "Best mean cost" not in page and "lifetime_s" in set(results.means["figure"])
    (about_cost,) = (line for line in comparison_headline(results) if "cost" in line)
    assert about_cost.startswith("Batteries were spent") and about_cost in page


def test_plug_ins_see_the_gain_and_the_batteries_and_may_set_powers_and_choose_nobody():
    class Frugal:
        def select(self, seen):
            return [] if seen.round == 2 else np.flatnonzero(seen.available)

        def decide(self, seen):
            assert seen.gain == pytest.approx(seen.snr * 1e-9 / 0.5)
            self.left_j = seen.battery_j
            return agefl.Decision(2, seen.available_hz, 5e6 / 6, power_w=0.1)

    changes, plugin = {"timing_only": True, "network.battery_j": 100, "rounds": 3}, Frugal()
    results = played(changes, scheduler_name=plugin, selection_name=plugin)
    assert set(results.decisions["power_w"]) == {0.1} and 2 not in set(results.updates["round"])
    assert 100 - plugin.left_j.mean() == pytest.approx(results.rounds["energy_j"][:2].sum())


def test_a_lost_update_reaches_neither_the_model_nor_the_selector():
    class Watching:
        def select(self, seen):
            self.losses = seen.metric("train_loss")
            return seen.available

    def trainer(model, inputs, labels, config):
        model.bias.data[:] = config["device"]
        return {"train_loss": 1}

    changes = BLOBS | {"network.loss_rate": [1, 0, 0, 0, 0, 0]}
    lossy = played(changes, selection_name=(it := Watching()), learning_trainer=trainer)
    assert load_file(lossy.folder / "model.safetensors")["bias"] == pytest.approx(3)
    assert np.isnan(it.losses).tolist() == [True] + [False] * 5
    assert lossy.devices["lost"].tolist() == [8, 0, 0, 0, 0, 0] and set(lossy.rounds["used"]) == {5}


@pytest.mark.parametrize(
    ("network", "cause"),
    [({"loss_rate": 1}, "uploads were lost"), ({"online_s": 1, "offline_s": 1e9}, "no device was")],
)
def test_a_run_that_used_nothing_says_why(network, cause):
    with pytest.raises(agefl.RunError, match=cause):
        agefl.run(overrides={"timing_only": True, "network": network, "rounds": 3}, progress=False)


CLEAN = "device,start_s,end_s\n0,0,2.5\n0,6,10\n1,2.5,7\n"


def online(text, devices=3):
    Path("spells.csv").write_text(text)
    scenario = load(
        "demo", {"traces.availability": "spells.csv", "network.devices": devices}
    ).scenario
    table = read_measured(scenario).availability
    return (
        table.online_at(np.array([[0], [2.5], [6.5], [9], [11.0]]), devices).T.astype(int).tolist()
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffPhones, day 1\n\nDevice;Start_S;END_S\n0;0;2,5\n;;\n0;6;10\n1;2,5;7\n",
        "end_s\tnote\tdevice\tstart_s\n7\tx\t10\t2.5\n10\t\t9\t6\n2.5\ty\t9\t0\n",
        "device start_s end_s\nphone-a 0 2\nPhone-A 1 2.5\nphone-b 2.5 7\nphone-a 6 10\n",
        CLEAN.partition("\n")[2],
        "# A weekend, from start to end\nsender9,0,2.5\nsender10,2.5,7\nsender9,6,10\n",
        "Uptime from the start of Monday\nstart-9,0,2.5\nstart-10,2.5,7\nstart-9,6,10\n",
    ],
)
def test_an_availability_table_is_dealt_in_turn_and_repeats_however_it_is_saved(text):
    assert online(text) == [[1, 0, 1, 1, 1], [0, 1, 1, 0, 0], [1, 0, 1, 1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,9,8\n", "line 5: '8' is before its spell's start"),
        (CLEAN + "1,8,\n", "line 5: lacks a value"),
        (CLEAN + "1,soon,8\n", "line 5: 'soon' is not a number"),
        ("start,stop,device\n0,1,2\n", "no column named"),
        (CLEAN.replace("end_s", "end"), "no column named 'end_s'"),
        ("device,start_s,end_s\n0,1700000000,1700000060\n", "looks like a date"),
    ],
)
def test_a_wrong_availability_table_is_refused_with_its_cause(text, message):
    with pytest.raises(agefl.InputError, match=message):
        online(text)


def test_a_device_that_an_availability_table_skips_is_noted():
    with pytest.warns(agefl.Note, match="no row for device 2"):
        online(CLEAN + "3,0,1\n", devices=4)
    with pytest.warns(agefl.Note, match="no row for device 0"):
        online("1,0,1\n2,0,1\n")


def test_a_cell_whose_channel_is_measured_reports_no_places():
    Path("trace.csv").write_text("t,snr\n0,20\n9,15\n")
    traces = {"files": ["trace.csv"], "time_s": "t", "snr_db": "snr"}
    devices = played({"timing_only": True, "rounds": 2, "traces": traces}, "cell").devices
    assert not {"x_m", "mean_snr"} & set(devices)


def test_a_radius_in_kilometres_is_refused():
    with pytest.raises(agefl.InputError, match=r"network\.cell_radius_m: is in metres"):
        load("cell", {"network.cell_radius_m": 0.5})


def test_ppo_saves_energy_in_a_cell_where_it_is_dear():
    changes = {"timing_only": True, "network.power_control": True, "cost.energy_weight": 20}
    ppo, solver = (played(changes | {"scheduler.name": name}).summary for name in ("ppo", "solver"))
    assert ppo["cost"] <= 1.05 * solver["cost"]


def test_a_run_folder_keeps_its_availability_table():
    Path("spells.csv").write_text(CLEAN)
    first = agefl.run(overrides=TIMING | {"traces.availability": "spells.csv"}, progress=False)
    Path("spells.csv").unlink()
    assert same_results(first.folder, played({}, first.folder / "scenario.toml").folder)
    assert set(first.rounds["available"]) == {3, 6}


@pytest.mark.parametrize("scheduler", ["sddqn", "index"])
def test_an_iiot_cell_without_fading_has_steady_links_and_a_table_of_devices(scheduler):
    # At 5 km a sub-channel carries no packet at all.
    cell = {"devices": 3, "channels": 2, "fading": "none", "distance_m": [50, 100, 5000]}
    results = played({"cell": cell, "slots": 300, "scheduler.name": scheduler}, "iiot")
    devices = results.devices
    assert devices["sent"][2] == 0 and (devices["sent"] > 0.95 * devices["arrived"])[:2].all()
    for column in ("sent", "dropped", "arrived", "chosen"):
        assert devices[column].sum() == results.slots[column].sum()
    assert devices["aoi"].mean() == pytest.approx(results.summary["aoi"])

    class Watching:
        def choose(self, seen):
            assert seen.snr == pytest.approx(2e-3 / np.square(cell["distance_m"]) / 1e-9)
            return [0]

    played({"cell": cell, "slots": 3}, "iiot", scheduler_name=Watching())
