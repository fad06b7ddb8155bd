import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Context, RecordDict
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import TensorDataset

import agefl
from agefl_client.state_stores import JobsState, StateFolder
from agefl_client.training.device_state import DeviceState
from agefl_server.backends.device_states import DeviceStates
from agefl_server.backends.roster import Roster
from tests.plugins import counting
from tests.support import BLOBS, LATE, SMALL, played, same_results

UNRELIABLE = {"network.online_s": 4, "network.offline_s": 1, "network.loss_rate": 0.2, "rounds": 25}
COUNTING = SMALL | LATE | {"learning.trainer": "tests.plugins:counting"}


@pytest.mark.parametrize(
    ("changes", "fates"),
    [
        ({"network.max_age_s": 3}, {"dropped", "lost", "failed", "too_old", "cached"}),
        ({"network.model_cache": False, "selection": {"name": "random", "count": 3}}, {"aborted"}),
    ],
)
def test_a_job_starts_from_the_last_one_that_was_not_failed_aborted_or_dropped(changes, fates):
    def sometimes_diverging(model, inputs, labels, config):
        metrics = counting(model, inputs, labels, config)
        model.weight.data[0, 0] *= np.nan if config["round"] % 5 == 0 else 1
        return metrics

    updates = played(COUNTING | UNRELIABLE | changes, learning_trainer=sometimes_diverging).updates
    assert fates <= set(updates["fate"])
    kept = updates["round"].where(~updates["fate"].isin(["failed", "aborted", "dropped"]))
    expected = kept.groupby(updates["device"]).transform(lambda rounds: rounds.ffill().shift())
    assert updates["last_kept"].tolist() == expected.fillna(0).tolist()


def test_states_that_travel_with_the_jobs_give_the_same_run(monkeypatch):
    on_the_nodes = played(COUNTING | UNRELIABLE)
    monkeypatch.setattr(Roster, "plays_any", lambda *_: True)
    monkeypatch.setattr(JobsState, "_store", None)
    assert same_results(played(COUNTING | UNRELIABLE).folder, on_the_nodes.folder)


def test_only_a_few_versions_are_kept_and_the_last_one_stays_for_the_user(monkeypatch):
    counts, save = [], StateFolder.save

    def counted(folder, device, *rest):
        save(folder, device, *rest)
        counts.append(len(list((folder.path / str(device)).iterdir())))

    monkeypatch.setattr(StateFolder, "save", counted)
    results = played(BLOBS | {"learning.trainer": "tests.plugins:counting", "rounds": 12})
    files = sorted((results.folder / "state").iterdir())
    assert [file.name for file in files] == [f"device-{n}.safetensors" for n in range(6)]
    assert 2 <= max(counts) <= 6 and load_file(files[0])["bias"].shape == (3,)
    assert DeviceState.read(files[0].read_bytes(), torch.device("cpu")).trainers["round"] == 12


def test_only_the_devices_that_hold_state_are_followed_and_stored(monkeypatch):
    def only_device_4(model, inputs, labels, config):
        config["state"] |= {"round": config["round"]} if config["device"] == 4 else {}

    followed, settle = [], DeviceStates.settle

    def noting(states, settlements):
        followed.append(([*states.versions], [each.name for each in states.folder.path.iterdir()]))
        settle(states, settlements)

    monkeypatch.setattr(DeviceStates, "settle", noting)
    played(BLOBS | {"rounds": 2}, learning_trainer=only_device_4)
    assert followed == [([4], ["4"])] * 2


def test_a_node_that_has_lost_a_state_says_so_and_starts_again(monkeypatch):
    load = StateFolder.load

    def forgetful(folder, device, version):
        return None if (device, version[:2]) == (1, "2-") else load(folder, device, version)

    monkeypatch.setattr(StateFolder, "load", forgetful)
    with pytest.warns(agefl.Note, match="the node of device 1 has lost its state"):
        updates = played(BLOBS | {"rounds": 5}, learning_trainer=counting).updates
    own = updates.query("device == 1")
    assert own["last_kept"].fillna(-1).tolist() == [0, 1, -1, 0, 4]
    assert own["reason"].iloc[2] == "the device's state has been lost, as it was after round 2"


def test_a_stock_node_keeps_the_versions_in_its_context():
    context = Context(1, 2, {}, RecordDict(), {})

    def job(round, version="", keep=()):
        return JobsState({"agefl.state": {"version": version, "keep": keep}}, context, 0, round)

    first = job(1).save(b"one")["agefl.state"]["version"]
    second = job(2, first, [first]).save(b"two")["agefl.state"]["version"]
    assert (job(3, first).load(), job(3, second).load()) == (b"one", b"two")
    job(3, second, [second]).save(b"three")
    with pytest.raises(agefl.RunError, match="has been lost"):
        job(4, first).load()


def test_a_state_holds_an_optimiser_and_refuses_other_objects_by_name():
    optimiser = torch.optim.Adam((model := nn.Linear(2, 1).bfloat16()).parameters())
    model(torch.ones(2).bfloat16()).backward()
    optimiser.step()
    state = {"adam": optimiser.state_dict(), "a.b": np.arange(2), "a": {"b": torch.ones(1)}}
    read = DeviceState.read(DeviceState(state, {}).written(), torch.device("cpu")).trainers
    assert repr(read) == repr(state)
    with pytest.raises(agefl.RunError, match=r"""config\["state"\]\['head'\]\[0\] is a Linear"""):
        DeviceState({"head": [model]}, {}).written()


def test_further_arrays_travel_both_ways_and_the_trainers_are_charged():
    class Asking(FedAvg):
        def configure_train(self, *arguments):
            messages = list(super().configure_train(*arguments))
            for message in messages:
                question = ArrayRecord({"x": torch.ones(5) * message.metadata.dst_node_id})
                message.content = RecordDict({"question": question, **message.content})
            return messages

        def aggregate_train(self, server_round, replies):
            answers.extend(reply.content.pop("answer")["y"].numpy()[0] for reply in replies)
            return super().aggregate_train(server_round, replies)

    def doubling(model, inputs, labels, config):
        assert config["torch_device"] == model.bias.device
        return {"answer": {"y": 2 * config["arrays"].get("question", {"x": inputs[0]})["x"]}}

    answers = []
    results = played(BLOBS | {"rounds": 1}, strategy_name=Asking(), learning_trainer=doubling)
    assert answers == [0, 2, 4, 6, 8, 10]
    assert results.updates["bits"].tolist() == pytest.approx([(27 + 5) * 32] * 6)
    with pytest.warns(agefl.Note, match="the arrays answer, which this strategy does not read"):
        played(BLOBS | {"rounds": 1}, learning_trainer=doubling)


def test_scaffold_matches_a_hand_calculation_over_two_rounds():
    """Device i has the loss (aᵢ·w − bᵢ)², with (a, b) = (1, 1) and (2, 0), so its gradients are
    2(w − 1) and 8w. Each takes two steps at the rate 0.1, from w = 0.

    Round 1: device 0 goes to 0.2 and 0.36, so c₀ = −1.8. Device 1 stays, so c₁ = 0.
             The model is 0.18, and c = −0.9.
    Round 2: device 0 adds 0.9 to its gradients, and goes to 0.254 and 0.3132.
             Device 1 adds −0.9, and goes to 0.126 and 0.1152. The model is 0.2142.
    Round 3: c₀ = −0.9 − 0.666, c₁ = 0.9 + 0.324 and c = −0.171. Device 0 adds 1.395, and goes to
             0.23186 and 0.245988. Device 1 adds −1.395, and goes to 0.18234 and 0.175968.
    """
    data = TensorDataset(torch.tensor([[1.0], [2.0]]), torch.tensor([1.0, 0.0]))
    model = nn.Linear(1, 1, bias=False)
    model.weight.data[:] = 0
    changes = {"network": {"devices": 2, "local_data": "partition"}, "strategy.name": "SCAFFOLD"}
    changes |= {"learning": {"loss": "mse", "epochs": 2, "learning_rate": 0.1}}
    objects = {"learning_dataset": (data, data), "learning_model": model}
    objects |= {"learning_partition": lambda labels, devices, rng: [[0], [1]]}
    for rounds, expected in enumerate([0.18, 0.2142, 0.210978], start=1):
        results = played(changes | {"rounds": rounds, "scheduler.name": "fixed"}, **objects)
        weight = load_file(results.folder / "model.safetensors")["weight"].item()
        assert weight == pytest.approx(expected, rel=1e-5)
    assert (results.updates["bits"] == 2 * 32).all()


def test_a_timing_only_run_charges_scaffolds_control_variates():
    results = played(BLOBS | {"strategy.name": "SCAFFOLD", "timing_only": True})
    assert (results.updates["bits"] == 2 * 27 * 32).all()


def test_a_devices_accuracy_is_that_of_its_personal_values():
    def contrary(model, inputs, labels, config):
        values = {"weight": -torch.eye(8)[:3], "bias": torch.zeros(3)}
        config["state"] = {"personal": values} if config["device"] == 0 else values
        model.load_state_dict({"weight": torch.eye(8)[:3], "bias": torch.zeros(3)})

    accuracies = played(BLOBS | {"rounds": 1}, learning_trainer=contrary).devices["accuracy"]
    assert accuracies[0] < 0.1 and (accuracies[1:] > 0.8).all()
