"""What each release stored still opens, and runs as it did."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import agefl
from agefl.execution.dispatch import execute
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import load
from agefl.training.agents import agent_for
from agefl_scheduler.policy import load_policy
from agefl_sim.errors import Note
from agefl_sim.rounds.features import V0_FEATURES
from tests.support import ROOT, played, same_results

FORMAT_1, FORMAT_2 = (ROOT / "tests" / "stored" / f"format-{number}" for number in (1, 2))
THREE_EPOCHS = FORMAT_1 / "three-epochs" / "scenario.toml"
pytestmark = pytest.mark.filterwarnings("ignore::agefl_sim.errors.Note")
in_each_format = pytest.mark.parametrize("stored", [FORMAT_1, FORMAT_2], ids=["1", "2"])


@in_each_format
@pytest.mark.parametrize("name", ["run", "iiot-run", "ppo", "sddqn"])
def test_a_stored_folder_opens(stored, name):
    results = agefl.report(shutil.copytree(stored / name, name))
    assert f"format-{results.summary['format']}" == stored.name
    assert (results.folder / "report.html").exists()


@in_each_format
@pytest.mark.parametrize(
    ("name", "policy", "metric"), [("run", "ppo", "cost"), ("iiot-run", "sddqn", "utility")]
)
def test_a_stored_scenario_and_policy_give_their_stored_results(stored, name, policy, metric):
    again = played({"scheduler.policy": stored / policy}, stored / name / "scenario.toml")
    assert again.summary[metric] == pytest.approx(
        agefl.Results(stored / name).summary[metric], rel=1e-4
    )


def test_a_stored_comparison_opens():
    results = agefl.report(shutil.copytree(FORMAT_2 / "comparison", "comparison"))
    drawn = pd.read_csv(results.folder / "tables" / "cost.csv")
    runs = pd.read_csv(FORMAT_2 / "comparison" / "results.csv")
    assert drawn["cost"].tolist() == pytest.approx(runs.groupby("label")["cost"].mean().tolist())


def test_a_stored_checkpoint_resumes_after_its_third_round():
    folder, rounds_played = Path(shutil.copytree(FORMAT_2 / "unfinished", "old")), []
    scenario = FORMAT_2 / "unfinished" / "scenario.toml"
    execute(load(scenario), folder, lambda done, note: rounds_played.append(note), 1)
    assert len(rounds_played) == 3
    pd.testing.assert_frame_equal(agefl.Results(folder).updates, played({}, scenario).updates)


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
    shutil.copytree(FORMAT_1 / "unfinished", "old")
    with pytest.warns(Note, match="starts from its beginning"):
        agefl.run(out="old", resume=True, progress=False)
    assert same_results("old", played({}, FORMAT_1 / "unfinished" / "scenario.toml").folder)


def test_a_newer_format_is_refused():
    summary = Path(shutil.copytree(FORMAT_1 / "run", "run"), "summary.json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 3}))
    Path("s.toml").write_bytes(pack(load("demo"))["scenario.toml"].replace(b"= 2", b"= 3", 1))
    for attempt in (lambda: agefl.report("run"), lambda: load("s.toml")):
        with pytest.raises(agefl.InputError, match=r"has format 3.*upgrade agefl"):
            attempt()


def test_a_new_policy_stores_the_names_of_its_features():
    experiment = load("demo", {"agent": {"steps": 16, "envs": 16}})
    Path("policy").write_bytes(next(agent_for(experiment).train()).policy.to_bytes())
    assert load_policy("policy", "ppo").details["features"] == list(V0_FEATURES)
