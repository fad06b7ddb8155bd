"""What release 0.1.0 stored still opens, and runs as it did."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import agefl
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import load
from agefl.training.agents import agent_for
from agefl_scheduler.policy import load_policy
from agefl_sim.errors import Note
from agefl_sim.rounds.features import V0_FEATURES
from tests.support import ROOT, played, same_results

STORED = ROOT / "tests" / "stored" / "format-1"
THREE_EPOCHS = STORED / "three-epochs" / "scenario.toml"
pytestmark = pytest.mark.filterwarnings("ignore::agefl_sim.errors.Note")


@pytest.mark.parametrize("name", ["run", "iiot-run", "ppo", "sddqn"])
def test_a_stored_folder_of_format_1_opens(name):
    results = agefl.report(shutil.copytree(STORED / name, name))
    assert results.summary["format"] == 1 and (results.folder / "report.html").exists()


@pytest.mark.parametrize(
    ("name", "policy", "metric"), [("run", "ppo", "cost"), ("iiot-run", "sddqn", "utility")]
)
def test_a_stored_scenario_and_policy_give_their_stored_results(name, policy, metric):
    again = played({"scheduler.policy": STORED / policy}, STORED / name / "scenario.toml")
    assert again.summary[metric] == pytest.approx(
        agefl.Results(STORED / name).summary[metric], rel=1e-4
    )


def test_an_old_scenario_keeps_its_cycles_and_its_strategys_defaults():
    with pytest.warns(Note, match="from agefl 0.1.0.* fewer samples than its buffer"):
        again = agefl.run(THREE_EPOCHS, progress=False)
    stored = agefl.Results(THREE_EPOCHS.parent)
    pd.testing.assert_frame_equal(again.updates[stored.updates.columns], stored.updates)
    assert again.summary["loss"] == pytest.approx(stored.summary["loss"], rel=1e-3)
    assert again.settings["format"] == 2
    assert again.settings["strategy"]["options"] == {"server_momentum": 0}
    assert load(again.folder / "scenario.toml").scenario.network.train_cycles == 3e6


def test_what_a_migration_keeps_gives_way_to_a_later_change():
    folder = Path(shutil.copytree(THREE_EPOCHS.parent, "old"))
    file = folder / "scenario.toml"
    text = file.read_text().replace("train_cycles = 9000000.0\n", "")
    file.write_text(text.replace('model = "cnn"', 'model = "mine:net"'))
    assert load(file).scenario.network.train_cycles == 3e6  # as its summary has them
    changed = load(file, {"strategy.name": "FedAdam", "learning.model": "cnn"}).scenario
    assert (changed.network.train_cycles, changed.strategy.options) == (None, {})


def test_a_users_own_file_is_not_migrated(recwarn):
    Path("scenario.toml").write_text("network.train_cycles = 9e6\nlearning.epochs = 3")
    assert load("scenario.toml").scenario.network.train_cycles == 9e6 and not recwarn


def test_an_unfinished_old_run_is_completed_from_its_beginning():
    shutil.copytree(STORED / "unfinished", "old")
    with pytest.warns(Note, match="starts from its beginning"):
        agefl.run(out="old", resume=True, progress=False)
    assert same_results("old", played({}, STORED / "unfinished" / "scenario.toml").folder)


def test_a_newer_format_is_refused():
    summary = Path(shutil.copytree(STORED / "run", "run"), "summary.json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 3}))
    Path("s.toml").write_bytes(pack(load("demo"))["scenario.toml"].replace(b"= 2", b"= 3", 1))
    for attempt in (lambda: agefl.report("run"), lambda: load("s.toml")):
        with pytest.raises(agefl.InputError, match=r"has format 3.*upgrade agefl"):
            attempt()


def test_a_new_policy_stores_the_names_of_its_features():
    experiment = load("demo", {"agent": {"steps": 16, "envs": 16}})
    Path("policy").write_bytes(next(agent_for(experiment).train()).policy.to_bytes())
    assert load_policy("policy", "ppo").details["features"] == list(V0_FEATURES)
