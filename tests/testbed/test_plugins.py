import runpy
from pathlib import Path

import numpy as np
import pytest

import agefl
from tests.plugins import blobs, linear
from tests.support import ROOT, SMALL, cli, played, same_results

SOURCE = """
from flwr.serverapp.strategy import FedAvg
import agefl

class Mine(FedAvg):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault

    def decide(self, seen):
        share = 2 if seen.round == 3 and self.fault else 1
        return agefl.Decision(6, seen.available_hz * share, 5e6 / 6)

    def select(self, seen):
        return [0] if seen.round < 3 else {}["missing"]

    def choose(self, seen):
        return range(seen.slot + 8)

    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies) if server_round < 3 else 1 / 0
"""


def with_mine(changes, scenario=""):
    Path("lab").mkdir(exist_ok=True)
    Path("lab/mine.py").write_text(SOURCE)
    Path("lab/s.toml").write_text(scenario)
    return played(changes, "lab/s.toml")


def test_a_scheduler_beside_the_scenario_acts_like_a_built_in_one():
    mine = with_mine({"scheduler.name": "mine:Mine", "timing_only": True})
    assert mine.rounds.equals(played({"scheduler.name": "fixed", "timing_only": True}).rounds)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"scheduler": {"name": "mine:Mine", "options": {"fault": True}}},
            "round 3: scheduler mine:Mine: device 0: cpu_hz",
        ),
        (
            {"selection.name": "mine:Mine"},
            r"(?s)round 3: selection mine:Mine raised KeyError.*mine\.py.*in select",
        ),
        (
            {"strategy.name": "mine:Mine"},
            r"(?s)round 3: strategy mine:Mine raised ZeroDivisionError.*1 / 0",
        ),
        (
            {"strategy.name": "nowhere:Mine"},
            "strategy.name: importing nowhere:Mine raised ModuleNotFoundError",
        ),
        (
            {"strategy": {"name": "mine:Mine", "options": {"size": 1}}},
            "strategy mine:Mine: has no option 'size'",
        ),
    ],
)
def test_a_faulty_plug_in_is_named_with_its_own_traceback_alone(changes, message):
    with pytest.raises((agefl.InputError, agefl.RunError), match=message) as raised:
        with_mine(SMALL | changes)
    assert str(ROOT / "testbed") not in str(raised.value) and "site-packages" not in str(
        raised.value
    )


def test_a_slot_scheduler_cannot_exceed_the_channels():
    with pytest.raises(agefl.RunError, match="slot 3: scheduler mine:Mine: 11 devices are chosen"):
        with_mine({"scheduler.name": "mine:Mine"}, "kind = 'iiot'")


def test_a_model_and_data_sets_can_be_passed_as_they_are():
    model = linear()
    before = model.weight.clone()
    results = played({"rounds": 3}, learning_model=model, learning_dataset=blobs())
    assert results.summary["accuracy"] > 0.7 and model.weight.equal(before)


def test_observations_are_copies():
    class Selector:
        def __init__(self, scribbles):
            self.scribbles = scribbles

        def select(self, seen):
            for values in [*vars(seen).values(), *vars(seen.fleet).values(), seen.samples]:
                if self.scribbles and isinstance(values, np.ndarray):
                    values[...] = 0
            return [0, 3]

    assert same_results(
        *(played(SMALL, selection_name=Selector(flag)).folder for flag in (True, False))
    )


LENGTHY_EXAMPLES = {"pretrained": pytest.mark.long}
"""It downloads a model."""


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(path, id=path.stem, marks=LENGTHY_EXAMPLES.get(path.stem, ()))
        for path in sorted((ROOT / "examples").glob("*.py"))
    ],
)
@pytest.mark.slow
def test_an_example_runs(example, capsys):
    summary = runpy.run_path(str(example), run_name="__main__")["results"].summary
    assert capsys.readouterr().out
    if summary["kind"] == "iiot":
        assert summary["utility"] > 12
    else:
        assert summary["used"] > 1 and (summary["timing_only"] or summary["accuracy"] > 0.6)


@pytest.mark.slow
def test_a_scheduler_that_loads_torch_itself_is_seeded():
    source = "import torch\nclass Mine:\n def __init__(self): self.x = 1 + torch.rand(1).item()\n"
    Path("mine.py").write_text(source + " def decide(self, seen): return self.x, 1e9, 8e5")
    for out in "ab":
        cli("run", "--timing-only", "--set", "scheduler.name=mine:Mine", "--out", out)
    assert same_results("a", "b")


def test_a_drift_that_fails_late_names_the_round_and_loses_nothing():
    def drift(inputs, times_s):
        if len(times_s) == 250 and times_s.max() > 0:  # a batch of the test set
            raise IndexError("the table has run out")
        return inputs

    with pytest.raises(agefl.RunError, match=r"round 5, testing: learning\.drift .* run out"):
        agefl.run(overrides=SMALL, drift=drift, out="out", progress=False)
    assert Path("out/checkpoint.safetensors").exists()


def test_highest_loss_needs_a_trainer_that_reports_one():
    with pytest.raises(agefl.RunError, match="must return a train_loss"):
        played(SMALL | {"selection.name": "highest-loss"}, learning_trainer=lambda *job: None)
