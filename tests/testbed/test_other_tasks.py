"""Tasks beside classification, the metrics that runs keep, and using a run's model."""

import importlib
import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import TensorDataset

import agefl
from agefl.analysis.comparison_tables import model_tests
from agefl.comparison.objects import digest_of
from agefl.reports.comparison_headline import comparison_headline
from agefl.runfolder.csv_files import GrowingTable
from agefl_client.data.datasets import SAMPLE
from tests.plugins import blobs, linear
from tests.support import BLOBS, LATE, ROOT, SMALL, played

INPUTS = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
TOKENS = torch.randint(5, (300, 4), generator=torch.Generator().manual_seed(0))
PADDED = ((TOKENS + 1) % 5).masked_fill(TOKENS == 0, -100)


def trained(inputs, targets, model, changes=None, **more):
    objects = {"dataset": [TensorDataset(inputs, targets)] * 2, "model": model, **more}
    keyed = {f"learning_{name}": each for name, each in objects.items()}
    return agefl.Results(played(BLOBS | (changes or {}), **keyed).folder, **objects)


class ClassesFirst(nn.Embedding):
    def forward(self, tokens):
        return super().forward(tokens).movedim(-1, 1)


@pytest.mark.parametrize(
    ("inputs", "targets", "model", "loss"),
    [
        (INPUTS, (INPUTS[:, 0] > 0).long(), lambda: nn.Linear(8, 1), "cross-entropy"),
        (INPUTS, (INPUTS[:, :1] > 0).float(), lambda shape, n: nn.Linear(8, n), "binary"),
        (INPUTS, INPUTS[:, :3] > 0, lambda shape, n: nn.Linear(8, n), "Binary"),
        (TOKENS, PADDED, lambda shape, n: nn.Embedding(5, n), "cross-entropy"),
        (TOKENS.view(-1, 2, 2), PADDED.view(-1, 2, 2), lambda: ClassesFirst(5, 5), "cross-entropy"),
    ],
)
def test_other_kinds_of_label_are_learnt_and_predicted(inputs, targets, model, loss):
    changes = {"learning.loss": loss, "learning.learning_rate": 1, "network.train_cycles": 100}
    results = trained(inputs, targets, model, changes)
    labels = targets.numpy()
    right = (results.predict(inputs) == labels)[labels != -100]
    assert results.summary["accuracy"] == pytest.approx(right.mean()) and right.mean() > 0.95


def mean_error(outputs, targets):
    return (outputs[:, 0] - targets).abs().mean()


@pytest.mark.parametrize(("objects", "power"), [({}, 2), ({"loss": mean_error}, 1)])
def test_a_regression_has_a_loss_and_no_accuracy(objects, power):
    targets = 2 * INPUTS[:, 0] + 0.5
    results = trained(INPUTS, targets, lambda: nn.Linear(8, 1), {"learning.loss": "mse"}, **objects)
    errors = np.abs(results.predict(INPUTS).ravel() - targets.numpy())
    assert results.summary["loss"] == pytest.approx(np.mean(errors**power), rel=1e-4)
    assert errors.mean() < 0.3 and results.summary["accuracy"] is None
    assert results.devices["accuracy"].isna().all() and results.rounds["accuracy"].isna().all()


@pytest.mark.parametrize(
    ("targets", "outputs", "changes", "message"),
    [
        (INPUTS[:, 0], 1, {}, 'for regression, set learning.loss = "mse"'),
        (TOKENS[:, 0], 1, {"learning.loss": "binary"}, "must be 0 or 1"),
        (TOKENS[:, 0], 1, {}, "it scores 1 classes, but a label is 4"),
        (TOKENS, 5, {}, r"must give \(samples, 4, classes\) scores"),
        (INPUTS[:, 0], 2, {"learning.loss": "mse"}, "one output for each target"),
        (
            INPUTS[:, 0],
            1,
            {"learning.loss": "mse", "stop_at_accuracy": 0.9},
            "there is no accuracy",
        ),
        (INPUTS[:, 0], 1, {"learning": {"loss": "mse", "partition": "shards"}}, "needs one class"),
    ],
)
def test_targets_that_do_not_fit_are_refused(targets, outputs, changes, message):
    with pytest.raises(agefl.InputError, match=message):
        trained(INPUTS, targets, lambda: nn.Linear(8, outputs), changes)


def test_ones_own_loss_and_metrics_get_the_targets_in_their_stored_shape():
    def error(outputs, targets):
        assert targets.shape == outputs.shape
        return (outputs - targets).abs().mean()

    def metrics(outputs, targets):
        calls.append(len(calls))
        return {"late": 2} | {"error": error(outputs, targets)} if len(calls) > 1 else {}

    calls = []
    results = trained(INPUTS, INPUTS[:, :1], lambda: nn.Linear(8, 1), loss=error, metrics=metrics)
    last = model_tests(results).iloc[-1]
    assert last["test_late"] == 2 and last["test_error"] == pytest.approx(last["loss"], rel=1e-5)
    assert last["loss"] < 0.2


def test_samples_with_no_label_count_in_no_accuracy():
    labels = (INPUTS[:, 0] > 0).long().masked_fill(INPUTS[:, 1] > 0, -1)
    loss = nn.CrossEntropyLoss(ignore_index=-1)
    results = trained(INPUTS, labels, lambda: nn.Linear(8, 2), loss=loss)
    assert min(results.summary["accuracy"], *results.devices["accuracy"]) > 0.9


class Reporting(FedAvg):
    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        metrics.update({"cost": -1.0, "pair": [1, 2]} if server_round > 2 else {})
        return arrays, metrics


def test_every_metric_is_kept_under_a_name_of_its_own():
    def trainer(model, inputs, labels, config):
        return {"f1": config["device"] / 10, "fate": config["round"], "of": {"a": 0.5}}

    def metrics(outputs, targets):
        return {"cost": len(outputs), "labels": targets.sum()}

    objects = {"learning_trainer": trainer, "learning_metrics": metrics}
    results = played(BLOBS | {"learning.epochs": 2}, strategy_name=Reporting(), **objects)
    updates, last = results.updates, results.rounds.iloc[-1]
    assert updates["f1"].equals(updates["device"] / 10) and (updates["of_a"] == 0.5).all()
    assert updates["metric_fate"].tolist() == updates["round"].tolist()
    assert updates.loc[0, ["samples", "epochs", "bits"]].tolist() == [64, 2, 27 * 32]
    assert last[["metric_cost", "labels", "metric_metric_cost", "pair_1"]].tolist() == [
        300,
        300,
        -1,
        2,
    ]
    assert last["f1"] == pytest.approx(0.25) and results.rounds["pair_0"].count() == 6
    assert results.summary["test_metrics"] == {"cost": 300, "labels": 300}


def test_a_table_gains_columns_and_loses_them_again_when_it_goes_back_to_a_checkpoint():
    (table := GrowingTable(Path("t.csv"))).append({"a": [1], "reason": ['x,"y"\nz']})
    checkpoint = table.state_dict()
    table.append({"a": [2], "=b": [3.5]})
    assert table.path.read_text() == 'a,reason,\'=b\n1,"x,""y""\nz",\n2,,3.5\n'
    table.load_state_dict(checkpoint)
    table.append({"a": [4]})
    assert table.path.read_text() == 'a,reason\n1,"x,""y""\nz"\n4,\n'


class WithoutDevice0(FedAvg):
    def aggregate_train(self, server_round, replies):
        for reply in replies:
            if reply.content["metrics"]["device"] == 0:
                agefl.discard(reply)
        kept = [reply for reply in replies if reply.content["metrics"]["device"] != 0]
        return super().aggregate_train(server_round, kept)


def test_a_discarded_update_counts_like_a_lost_one():
    changes = SMALL | LATE | {"network.distance_m": [400, 100, 100, 100, 100, 100], "rounds": 12}
    discarded = played(changes, strategy_name=WithoutDevice0())
    lost = played(changes | {"network.loss_rate": [1 - 1e-12, 0, 0, 0, 0, 0]})
    columns = ["used", "age_s", "fleet_age_s", "cost", "accuracy"]
    pd.testing.assert_frame_equal(discarded.rounds[columns], lost.rounds[columns])
    assert discarded.summary["fairness"] == lost.summary["fairness"]
    own = discarded.updates.query("fate == 'discarded'")
    assert set(own["device"]) == {0} and (own["settled_round"] > own["round"]).any()


def test_the_example_strategy_reports_the_update_that_it_leaves_out():
    strategy = runpy.run_path(str(ROOT / "examples/strategy.py"))["DropLargest"]()
    updates = played(BLOBS | {"rounds": 1}, strategy_name=strategy).updates
    assert updates.query("fate == 'discarded'").index.tolist() == [updates["norm"].idxmax()]


def test_krum_uses_one_update_a_round():
    results = played(BLOBS | {"strategy.name": "Krum"})
    assert (results.rounds["used"] == 1).all() and results.summary["fates"]["discarded"] == 8 * 5


def test_a_stored_runs_model_takes_pixels_as_the_data_set_holds_them():
    results = agefl.Results(played({"rounds": 2, "network.devices": 2}).folder)
    with np.load(SAMPLE) as data:
        pixels, labels = data["x_test"], data["y_test"]
    predicted = results.predict(pixels)
    assert (predicted == labels).mean() == pytest.approx(results.summary["accuracy"], abs=0.002)
    scaled = (torch.from_numpy(pixels[:9]).view(9, 1, 28, 28) / 255 - 0.1307) / 0.3081
    scores = torch.from_numpy(results.predict(pixels[:9], scores=True))
    for inputs in (scaled, torch.from_numpy(pixels[:9])):
        assert results.model()(inputs).argmax(dim=1).tolist() == predicted[:9].tolist()
        torch.testing.assert_close(results.model()(inputs), scores)
    for wrong, message in ((pixels / 255, "do not scale them"), (pixels[0], "a batch of samples")):
        with pytest.raises(agefl.InputError, match=message):
            results.predict(wrong)


@pytest.mark.filterwarnings("ignore:.*is from agefl 0.1.0")
def test_a_folder_of_the_first_release_gives_its_model_and_a_timing_only_run_has_none():
    folder = ROOT / "tests/stored/format-1/run"
    stored = load_file(folder / "model.safetensors")
    torch.testing.assert_close(agefl.Results(folder).model().state_dict(), stored)
    with pytest.raises(agefl.InputError, match="holds no model"):
        played({"timing_only": True, "rounds": 1}).model()


def test_text_labels_are_predicted_as_text():
    labels = np.where(INPUTS[:, 0] > 0, "up", "down")
    np.savez("d.npz", x_train=INPUTS, y_train=labels, x_test=INPUTS, y_test=labels)
    results = played(BLOBS | {"learning.dataset": "d.npz", "learning.model": "mlp"})
    assert (results.predict(pd.DataFrame(INPUTS)) == labels).mean() > 0.9


class Scaled(FedAvg):
    def __init__(self, rate):
        super().__init__()
        self.rate, self.calls = rate, 0

    def configure_train(self, server_round, arrays, config, grid):
        self.calls += 1
        assert self.calls == server_round
        config["learning_rate"] = self.rate
        return super().configure_train(server_round, arrays, config, grid)


@pytest.mark.slow
def test_a_comparison_takes_objects_and_ranks_by_loss_where_there_is_no_accuracy():
    def compared(rate):
        return agefl.compare(
            "s.toml",
            seeds=2,
            out="out",
            jobs=1,
            progress=False,
            dataset=[TensorDataset(INPUTS, INPUTS[:, 0])] * 2,
            model=lambda: nn.Linear(8, 1),
            metrics=lambda outputs, targets: {"cost": mean_error(outputs, targets)},
            strategy=Scaled(rate),
        )

    Path("s.toml").write_text(
        'rounds = 2\nlearning.loss = "mse"\nscheduler.name = "fixed"\n'
        '[variants.mine]\n[variants.plain]\nstrategy.name = "FedAvg"\n'
    )
    results = compared(1e-6)
    means = results.means.set_index(["figure", "label"])["mean"]
    assert means["loss", "plain"] < 0.1 * means["loss", "mine"]
    assert results.curves["test_cost"].tolist() == results.results["test_cost"].tolist()
    page = Path("out/report.html").read_text()
    assert " loss" in page.partition("<figure")[0] and "test_cost" in page
    assert re.search(r'loss: plain|tell "plain" and "mine"', comparison_headline(results)[0])
    assert compared(0.05).results["loss"][0] < 0.1 * means["loss", "mine"]  # No run is reused.
    with pytest.raises(agefl.InputError, match="an object cannot go to a Ray cluster"):
        agefl.compare(dataset=blobs, model=linear, ray_address="127.0.0.1:1")


def test_an_object_is_another_one_once_a_module_that_it_needs_has_changed(monkeypatch):
    Path("rates.py").write_text("RATE = 1")
    Path("steps.py").write_text("import rates\ndef step(): return rates.RATE")
    monkeypatch.syspath_prepend(".")
    plugin = partial(importlib.import_module("steps").step)
    before = digest_of("learning.trainer", plugin)
    assert digest_of("learning.trainer", plugin) == before
    Path("rates.py").write_text("RATE = 2")
    assert digest_of("learning.trainer", plugin) != before
